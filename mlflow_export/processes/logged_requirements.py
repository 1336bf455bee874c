"""The environment that a model was logged in, and how this one differs from it."""

from __future__ import annotations

import contextlib
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from mlflow_export.errors import UsageError
from mlflow_export.routes import SOURCES
from mlflow_export.system.textfile import read_text
from mlflow_export.system.versions import installed_versions, package_of

_FRAMEWORKS = {own.package: own for route in SOURCES.values() for own in route.frameworks}
_COMMENT = re.compile(r"(^|\s)#.*")
_PYTHON = re.compile(r"(\d+)\.(\d+)")


@dataclass(frozen=True)
class Logged:
    lines: tuple[str, ...]
    """Requirements in pip's format."""
    pins: Mapping[str, str]
    """The exact version of each package that has one."""
    python: tuple[int, int] | None
    mlflow: str = ""
    """The version that wrote the MLmodel file."""


def read_logged(folder: Path) -> Logged:
    """What cannot be read is left out: a model loads without these files."""
    described = _yaml(folder / "MLmodel")
    flavors = _mapping(described.get("flavors")).values()
    notes = {key: value for flavor in flavors for key, value in _mapping(flavor).items()}
    lines = list(_requirement_lines(folder))
    named = {package_of(line) for line in lines}
    pins = dict(filter(None, map(_pin, lines)))
    for package, framework in _FRAMEWORKS.items():
        key = framework.noted_as or ""
        # A local version, such as +cpu, is on no index.
        line = f"{package}=={str(notes.get(key)).partition('+')[0]}"
        if key in notes and not {package, f"{package}-cpu"} & pins.keys() and (pin := _pin(line)):
            pins[package] = pin[1]
            lines += [] if f"{package}-cpu" in named else [line]
    python = _yaml(folder / "python_env.yaml").get("python") or notes.get("python_version")
    found = _PYTHON.match(str(python))
    minor = (int(found[1]), int(found[2])) if found else None
    return Logged(tuple(lines), pins, minor, str(described.get("mlflow_version", "")))


def newer_mlflow(logged: Logged) -> str | None:
    """A note for a failure. The model's own environment is no cure: it gets our MLflow too."""
    installed = installed_versions(["mlflow"])["mlflow"]
    if _release(logged.mlflow)[:2] <= _release(installed)[:2]:
        return None
    return (
        f"The model was logged by MLflow {logged.mlflow}, and {installed} is installed, which may "
        "not read its format. If it does not load, upgrade MLflow."
    )


def differences(logged: Logged, frameworks_only: bool) -> list[str]:
    """Phrases such as `scikit-learn 1.3.2 (1.9.1 is installed)`, frameworks first."""
    frameworks: list[str] = []
    others: list[str] = []
    for name, version in logged.pins.items():
        package = name.removesuffix("-cpu")
        installed = next(iter(installed_versions([package]).values()), None)
        parts = _FRAMEWORKS[package].stable_parts if package in _FRAMEWORKS else 1
        if installed is None:
            others.append(f"{package} {version} (not installed)")
        elif package != "mlflow" and _release(version)[:parts] != _release(installed)[:parts]:
            found = frameworks if package in _FRAMEWORKS else others
            found.append(f"{package} {version} ({installed} is installed)")
    if logged.python and logged.python != tuple(map(int, platform.python_version_tuple()[:2])):
        others.insert(
            0, "Python {}.{} (this is {})".format(*logged.python, platform.python_version())
        )
    return list(dict.fromkeys(frameworks if frameworks_only else frameworks + others))


def _release(version: str) -> tuple[int, ...]:
    try:
        return (*Version(version).release, 0)
    except InvalidVersion:
        return ()


def _pin(line: str) -> tuple[str, str] | None:
    if (name := package_of(line)) is None:
        return None
    requirement = Requirement(line.partition(" --hash")[0])
    if requirement.marker is not None and not requirement.marker.evaluate():
        return None
    exact = [s.version for s in requirement.specifier if s.operator == "==" and _release(s.version)]
    return (name, exact[0]) if exact else None


def _requirement_lines(folder: Path) -> Iterator[str]:
    """Models from before MLflow wrote requirements.txt have them in conda.yaml alone."""
    if (path := folder / "requirements.txt").is_file():
        lines = _text(path).replace("\\\n", " ").splitlines()
    else:
        sections = _yaml(folder / "conda.yaml").get("dependencies") or ()
        lines = [str(line) for section in sections for line in _mapping(section).get("pip") or ()]
    return filter(None, (_COMMENT.sub("", line).strip() for line in lines))


def _text(path: Path) -> str:
    try:
        return read_text(path, "the model's environment")
    except UsageError:
        return ""


def _yaml(path: Path) -> Mapping[str, Any]:
    with contextlib.suppress(yaml.YAMLError, RecursionError):
        return _mapping(yaml.safe_load(_text(path)))
    return {}


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
