"""A call's arguments, validated before anything is downloaded or started, and its keys."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mlflow_export.errors import UsageError, suggest
from mlflow_export.jobs.check_options import CheckOptions
from mlflow_export.jobs.detection_options import DetectionOptions
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.jobs.target_options import EmbedOptions, PrecisionOptions, TargetOptions
from mlflow_export.normalization.given import Given, NormalizationOptions, read_given
from mlflow_export.processes import WorkerOptions
from mlflow_export.records.manifest import Precision
from mlflow_export.records.options import Scope
from mlflow_export.redaction import keep_whole
from mlflow_export.routes import TARGETS, TargetRoute, target_route
from mlflow_export.samples.stage import fingerprint, stage_samples
from mlflow_export.system import dotted

_Scope = TypeVar("_Scope", bound=Scope)
_SHARED_SCOPES = ("source", "normalization", "detection", "check", "worker")
# These serve to find and open the source, whose identity is in the key.
_FINDING = {"catalog", "code_paths", "trusted_types", "factory", "weights"}


@dataclass(frozen=True)
class Target:
    """One export that is asked for."""

    route: TargetRoute
    options: TargetOptions

    @property
    def precision(self) -> Precision:
        return self.options.precision if isinstance(self.options, PrecisionOptions) else "fp32"

    @property
    def resizing(self) -> str:
        return self.options.resizing if isinstance(self.options, EmbedOptions) else "fast"

    @property
    def postprocesses(self) -> bool:
        return isinstance(self.options, EmbedOptions) and "postprocess" in self.options.embed

    @property
    def label(self) -> str:
        parts = (self.options.variant,) if self.options.variant else self.options.label_parts
        return keep_whole("_".join((self.route.name, *parts)))


@dataclass(frozen=True)
class Request:
    """Everything about a call but the model."""

    targets: tuple[Target, ...]
    source: SourceOptions
    normalization: NormalizationOptions
    detection: DetectionOptions
    check: CheckOptions
    worker: WorkerOptions
    given: Given
    samples: Path | None
    samples_hash: str | None
    warnings: tuple[str, ...]

    def changed_options(self, target: Target) -> dict[str, dict[str, Any]]:
        """The options that shape this export and differ from their defaults, by scope."""
        scopes = {
            target.route.name: target.options,
            "source": self.source,
            "normalization": self.normalization,
            "detection": self.detection if target.postprocesses else DetectionOptions(),
            "check": self.check,
        }
        changed = {
            name: scope.model_dump(mode="json", exclude_defaults=True, exclude=_FINDING)
            for name, scope in scopes.items()
        }
        return {name: options for name, options in changed.items() if options}

    def key(self, identity: str, target: Target) -> str:
        """The same source, options and files give the same key, in every release."""
        unused = {"resizing"} if target.resizing == "fast" else None
        content = {
            "source": identity,
            "label": target.label,
            "options": self.changed_options(target),
            "given": self.given.model_dump(mode="json", exclude_defaults=True, exclude=unused),
            "samples": self.samples_hash,
        }
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def make_request(
    work: Path,
    to: str | Iterable[str] = "onnx",
    samples: Any = None,
    normalization: Any = None,
    labels: Any = None,
    options: Mapping[str, Any] | None = None,
) -> Request:
    """Validate a call. Samples that are not a file yet are written below `work`."""
    routes = [target_route(name) for name in _target_names(to)]
    scopes = _by_scope(options or {})
    parsed = {
        name: _parse(dotted.load(route.options), name, scopes)
        for name, route in TARGETS.items()
        if route in routes or name in scopes
    }
    staged = None if samples is None else stage_samples(samples, work)
    request = Request(
        targets=tuple(Target(route, parsed[route.name]) for route in routes),
        source=_parse(SourceOptions, "source", scopes),
        normalization=_parse(NormalizationOptions, "normalization", scopes),
        detection=_parse(DetectionOptions, "detection", scopes),
        check=_parse(CheckOptions, "check", scopes),
        worker=_parse(WorkerOptions, "worker", scopes),
        given=read_given(normalization, labels),
        samples=staged,
        samples_hash=None if staged is None else fingerprint(staged),
        warnings=tuple(
            f"The options for {name} have no effect, because it is not among the targets."
            for name in parsed
            if TARGETS[name] not in routes
        ),
    )
    for target in request.targets:
        if target.precision == "int8" and staged is None:
            raise UsageError(
                f"{target.route.name}.precision=int8 is calibrated and judged on real rows, and "
                "there are none. Pass a few hundred with --samples FILE."
            )
    if "detection" in scopes and not any(target.postprocesses for target in request.targets):
        unused = "The options for detection have no effect, because no target embeds postprocess."
        request = replace(request, warnings=(*request.warnings, unused))
    if request.check.truth is None:
        return request
    if staged is None:
        raise UsageError(
            "check.truth names the samples' true answers, and there are no samples. Pass a few "
            "hundred labelled rows with --samples FILE."
        )
    if all(target.precision == "fp32" for target in request.targets):
        unused = "check.max_drop has no effect, because no target's precision is fp16 or int8."
        return replace(request, warnings=(*request.warnings, unused))
    return request


def parse_settings(settings: Iterable[str]) -> dict[str, str]:
    """Split `--set` values into a mapping that `make_request` takes as `options`."""
    options = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or "." not in name:
            raise UsageError(
                f"Cannot read the option '{setting}'. Write SCOPE.OPTION=VALUE, "
                "such as onnx.opset=18."
            )
        options[name.strip()] = value
    return options


def _target_names(to: str | Iterable[str]) -> list[str]:
    items = to if isinstance(to, Iterable) and not isinstance(to, str) else [to]
    names = [name.strip() for item in items for name in str(item).split(",") if name.strip()]
    if not names:
        raise UsageError(f"No target is named. {suggest('', TARGETS)}")
    return list(dict.fromkeys(names))


def _by_scope(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Accept `{"onnx": {"opset": 18}}` and `{"onnx.opset": 18}` alike."""
    example = 'Write them by scope, such as {"onnx": {"opset": 18}}.'
    if not isinstance(options, Mapping):
        raise UsageError(f"The options are not a mapping. {example}")
    scopes: dict[str, dict[str, Any]] = {}
    for key, value in options.items():
        scope, dot, name = str(key).partition(".")
        if scope not in (known := (*TARGETS, *_SHARED_SCOPES)):
            raise UsageError(f"There is no option scope '{scope}'. {suggest(scope, known)}")
        if not dot and not isinstance(value, Mapping):
            raise UsageError(f"The options for '{scope}' are not a mapping. {example}")
        scopes.setdefault(scope, {}).update({name: value} if dot else value)
    return scopes


def _parse(kind: type[_Scope], scope: str, scopes: Mapping[str, Mapping[str, Any]]) -> _Scope:
    values = scopes.get(scope, {})
    for name in values:
        if name not in kind.model_fields:
            hint = suggest(str(name), kind.model_fields)
            raise UsageError(f"There is no option '{name}' for {scope}. {hint}")
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        if not first["loc"]:
            raise UsageError(f"Cannot use the options for {scope}: {reason}.") from None
        name = str(first["loc"][0])
        raise UsageError(f"Cannot use {scope}.{name}={values.get(name)}: {reason}.") from None
