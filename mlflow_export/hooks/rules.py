"""The rules file: which versions get which exports. All of it is validated when it is read."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError, suggest
from mlflow_export.hooks import yaml_tree
from mlflow_export.hooks.yaml_tree import LineError, Node
from mlflow_export.pipeline.request import Request, make_request
from mlflow_export.routes import SOURCES
from mlflow_export.system.textfile import read_text
from mlflow_export.system.versions import installed_versions

MAX_BYTES = 1 << 20

_FILES = ("samples", "normalization", "labels")
_STAGES = {stage.lower(): stage for stage in ("None", "Staging", "Production", "Archived")}
_WHEN = "Write {stage: Production}, {alias: champion} or {created_since: 2027-01-01}."


@dataclass(frozen=True)
class When:
    """Exactly one field is set."""

    stage: str | None = None
    alias: str | None = None
    created_since: datetime | None = None

    def holds(self, version: Any, aliases: Collection[str]) -> bool:
        if self.created_since is not None:
            return bool(version.creation_timestamp >= self.created_since.timestamp() * 1000)
        return self.alias in aliases if self.alias else bool(version.current_stage == self.stage)

    def __str__(self) -> str:
        if self.created_since is not None:
            return f"was created since {self.created_since.isoformat()}"
        return f"has the alias {self.alias}" if self.alias else f"is in {self.stage}"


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
        root = yaml_tree.parse(text)
        fields = _fields(root, "The file", required=("version", "rules"))
        if fields["version"].value != "1":
            raise LineError(fields["version"].line, "This release reads only 'version: 1'.")
        rules = fields["rules"]
        if not isinstance(rules.value, list) or not rules.value:
            raise LineError(rules.line, "'rules' lists no rules. Start each with '- model: NAME'.")
        return tuple(_rule(node, path.parent) for node in rules.value)
    except LineError as error:
        raise UsageError(f"Cannot use the rules in {path}, line {error.line}: {error}") from None


def _rule(node: Node, folder: Path) -> Rule:
    fields = _fields(node, "A rule", required=("model", "when"), optional=("to", "set", *_FILES))
    model, when = _pattern(fields["model"]), _when(fields["when"])
    settings = _settings(fields.get("set"))
    for name in _FILES:
        if name in settings and name not in fields:
            fields[name] = settings.pop(name)
    files = {
        name: folder / os.path.expanduser(_text(fields[name], name))  # noqa: PTH111 - never raises
        for name in _FILES
        if name in fields
    }
    request = _request(node, fields, settings, files)
    packages = (package for target in request.targets for package in target.route.packages)
    converters = _converters(tuple(packages))
    setup = json.dumps([converters, request.worker.model_dump(mode="json")], sort_keys=True)
    return Rule(
        line=node.line,
        model=model,
        when=when,
        request=request,
        recipes={target.label: request.key("", target) for target in request.targets},
        setup=hashlib.sha256(setup.encode()).hexdigest()[:8],
        files=tuple(files.values()),
    )


def _request(
    rule: Node, fields: Mapping[str, Node], settings: Mapping[str, Node], files: Mapping[str, Path]
) -> Request:
    to = _targets(fields["to"]) if "to" in fields else ["onnx"]
    options = {name: node.plain() for name, node in settings.items()}
    make = functools.partial(make_request, Path())  # samples are files, so nothing is written
    try:
        return make(to, options=options, **files)
    except UsageError as error:
        cause = str(error)
    # The line at fault is that of the part which gives the same error on its own.
    parts: list[tuple[Node, dict[str, Any]]] = [(fields.get("to", rule), {})]
    parts += [(node, {"options": {name: options[name]}}) for name, node in settings.items()]
    parts += [(fields[name], {name: path}) for name, path in files.items()]
    line = fields.get("set", rule).line
    for node, arguments in parts:
        try:
            make(to, **arguments)
        except UsageError as error:
            if str(error) == cause:
                line = node.line
                break
    raise LineError(line, cause.replace("--samples FILE", "'samples: FILE'"))


@functools.cache
def _converters(target_packages: tuple[str, ...]) -> dict[str, str]:
    of_sources = (package for route in SOURCES.values() for package in route.packages)
    return installed_versions({"mlflow-export", *target_packages, *of_sources})


def _fields(
    node: Node, what: str, required: tuple[str, ...] = (), optional: tuple[str, ...] = ()
) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        keys = " and ".join(f"'{key}: ...'" for key in required)
        raise LineError(node.line, f"{what} must be a mapping, with {keys}.")
    for key, item in node.value.items():
        if key not in (known := (*required, *optional)):
            raise LineError(item.line, f"{what} takes no key '{key}'. {suggest(key, known)}")
    for key in required:
        if key not in node.value:
            raise LineError(node.line, f"{what} needs the key '{key}'. Add it.")
    return dict(node.value)


def _text(node: Node, key: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise LineError(node.line, f"'{key}' takes one value. Write it after the colon.")
    return node.value.strip()


def _pattern(node: Node) -> str:
    pattern = _text(node, "model")
    if re.match("[\u2018\u201c\u201e]", pattern):
        raise LineError(node.line, f'{pattern} has typographic quotes. Use plain ones: "...".')
    if pattern.startswith("models:/"):
        raise LineError(node.line, "'model' takes a registered name or a pattern, not a URI.")
    return pattern


def _when(node: Node) -> When:
    if not isinstance(node.value, dict) or len(node.value) != 1:
        raise LineError(node.line, f"'when' takes exactly one condition. {_WHEN}")
    ((key, item),) = _fields(node, "'when'", optional=("stage", "alias", "created_since")).items()
    value = _text(item, key)
    if key == "stage":
        if value.lower() not in _STAGES:
            hint = suggest(value, _STAGES.values())
            raise LineError(item.line, f"MLflow has no stage '{value}'. {hint}")
        return When(stage=_STAGES[value.lower()])
    if key == "alias":
        if not re.fullmatch(r"[\w-]+", value):
            raise LineError(item.line, f"'{value}' is no alias. Use letters, digits, _ and -.")
        return When(alias=value)
    try:
        since = datetime.fromisoformat(value)
    except ValueError:
        raise LineError(
            item.line,
            f"Cannot read the date '{value}'. Write it year first, as 2027-01-31 or "
            "2027-01-31T09:00+01:00.",
        ) from None
    return When(created_since=since if since.tzinfo else since.replace(tzinfo=UTC))


def _targets(node: Node) -> list[str]:
    return [_text(item, "to") for item in (node.value if isinstance(node.value, list) else [node])]


def _settings(node: Node | None) -> dict[str, Node]:
    """By dotted name, whether written `onnx.opset: 18` or `onnx: {opset: 18}`."""
    if node is None or node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise LineError(node.line, "'set' takes a mapping, such as {openvino.precision: fp16}.")
    settings: dict[str, Node] = {}
    for key, item in node.value.items():
        named = {key: item}
        if "." not in key and isinstance(item.value, dict):
            named = {f"{key}.{name}": value for name, value in item.value.items()}
        for name, value in named.items():
            if name in settings:
                raise LineError(value.line, f"{name} is set twice. Keep one.")
            if value.value is None:
                raise LineError(value.line, f"'{name}' has no value. Write SCOPE.OPTION: VALUE.")
            settings[name] = value
    return settings
