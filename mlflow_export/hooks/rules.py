"""The rules file: which versions get which exports. All of it is validated when it is read."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.hooks.rules_schema import Place, RuleError, When, WrittenRule, parse_rules
from mlflow_export.pipeline.address_name import AddressName
from mlflow_export.pipeline.request import Request, make_request
from mlflow_export.pipeline.resolve.loose import user_code
from mlflow_export.routes import SOURCES
from mlflow_export.system.textfile import read_text
from mlflow_export.system.versions import installed_versions
from mlflow_export.tracking.registry import WILDCARD
from mlflow_export.tracking.store import Store

MAX_BYTES = 1 << 20

_FILES = ("samples", "normalization", "labels")


@dataclass(frozen=True)
class Rule:
    line: int
    model: str
    when: When
    request: Request
    recipes: Mapping[str, str]
    """By label: a hash of all that is in an export's key, but the source."""
    setup: str
    """A hash of what else decides whether a model converts: converters and workers' limits."""
    files: tuple[Path, ...]
    register: AddressName | None = None

    @property
    def is_pattern(self) -> bool:
        return bool(WILDCARD.search(self.model))

    def covers(self, name: str) -> bool:
        return fnmatch.fnmatchcase(name, self.model)


class RulesFile:
    """The rules as last read without error."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.rules = read_rules(self.path)
        self._seen = self._modification_times()

    def refresh(self) -> bool:
        """Read the file again if it, or one that it names, has changed. Return whether it had."""
        if (seen := self._modification_times()) == self._seen:
            return False
        before, self.rules = self.rules, read_rules(self.path)
        same_files = [rule.files for rule in before] == [rule.files for rule in self.rules]
        self._seen = seen if same_files else self._modification_times()
        return True

    def _modification_times(self) -> dict[Path, tuple[int, int, int]]:
        times = {}
        for named in {self.path, *(file for rule in self.rules for file in rule.files)}:
            with contextlib.suppress(OSError):
                for path in named.rglob("*") if named.is_dir() else [named]:
                    status = path.stat()
                    times[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
        return times


def read_rules(path: Path) -> tuple[Rule, ...]:
    text = read_text(path, "the rules", MAX_BYTES)
    try:
        written, line_of = parse_rules(text)
        return tuple(
            _rule(rule, path.parent, functools.partial(line_of, "rules", number))
            for number, rule in enumerate(written)
        )
    except RuleError as error:
        raise UsageError(f"Cannot use the rules in {path}, line {error.line}: {error}") from None


def _rule(rule: WrittenRule, folder: Path, line_of: Callable[..., int]) -> Rule:
    _require_support(rule, line_of)
    options, files = {}, {}
    places: dict[str, Place] = {}
    named = rule.model_dump(include=set(_FILES), exclude_unset=True)
    for place, value in [*(((key,), value) for key, value in named.items()), *rule.settings()]:
        name = ".".join(place[1:] or place)
        if name in places:
            raise RuleError(line_of(*place), f"{name} is set twice. Keep one.")
        if value is None:
            raise RuleError(line_of(*place), f"'{name}' has no value. Write SCOPE.OPTION: VALUE.")
        places[name] = place
        if name in _FILES:
            files[name] = folder / os.path.expanduser(str(value).strip())  # noqa: PTH111
        else:
            options[name] = value
    make = functools.partial(make_request, Path(), rule.to)  # samples are files: nothing is written
    try:
        request = make(options=options, **files)
    except UsageError as error:
        # The line at fault is that of the part which gives the same error on its own.
        parts: dict[Place, dict[str, Any]] = {("to",): {}}
        parts |= {places[name]: {"options": {name: value}} for name, value in options.items()}
        parts |= {places[name]: {name: path} for name, path in files.items()}
        at_fault = (place for place, part in parts.items() if _error(make, part) == str(error))
        cause = str(error).replace("--samples FILE", "'samples: FILE'")
        raise RuleError(line_of(*next(at_fault, ("set",))), cause) from None
    try:
        request, code, identity = _with_code(request, folder)
    except (UsageError, OSError) as error:
        raise RuleError(line_of(*places.get("source.code_paths", ("set",))), str(error)) from None
    packages = (package for target in request.targets for package in target.route.packages)
    converters = _converters(tuple(packages))
    setup = json.dumps([converters, request.worker.model_dump(mode="json")], sort_keys=True)
    return Rule(
        line=line_of(),
        model=rule.model,
        when=rule.when,
        request=request,
        recipes={target.label: request.key(identity, target) for target in request.targets},
        setup=hashlib.sha256(setup.encode()).hexdigest()[:8],
        files=(*files.values(), *code),
        register=_address_name(rule, request, line_of),
    )


def _address_name(
    rule: WrittenRule, request: Request, line_of: Callable[..., int]
) -> AddressName | None:
    if not rule.register_as:
        return None
    labels = [target.label for target in request.targets]
    try:
        name = AddressName.parse(rule.register_as, labels, bool(WILDCARD.search(rule.model)))
        Store().service.require_name(name.of("CATALOG.SCHEMA.MODEL", labels[0]))
    except UsageError as error:
        raise RuleError(line_of("register"), str(error)) from None
    return name


def _require_support(rule: WrittenRule, line_of: Callable[..., int]) -> None:
    """Refuse a rule that could never apply in this kind of registry."""
    service = Store().service
    try:
        if rule.when.stage:
            service.require_stages("The rule")
        if rule.when.alias:
            service.require_aliases("The rule")
        if not WILDCARD.search(rule.model):
            service.require_name(rule.model)
    except UsageError as error:
        raise RuleError(line_of(), str(error)) from None


def _with_code(request: Request, folder: Path) -> tuple[Request, list[Path], str]:
    """For versions that are bare files: the user's code, and a text that changes when it does."""
    paths = tuple(folder / path.expanduser() for path in request.source.code_paths)
    source = request.source.model_copy(update={"code_paths": paths})
    code, hashes = user_code(source)
    parts = [hashes, source.factory, source.weights]
    identity = json.dumps(parts) if any(parts) else ""
    return replace(request, source=source), list(code.values()), identity


def _error(make: Callable[..., Request], arguments: Mapping[str, Any]) -> str | None:
    try:
        make(**arguments)
    except UsageError as error:
        return str(error)
    return None


@functools.cache
def _converters(target_packages: tuple[str, ...]) -> dict[str, str]:
    of_sources = (package for route in SOURCES.values() for package in route.packages)
    return installed_versions({"mlflow-export", *target_packages, *of_sources})
