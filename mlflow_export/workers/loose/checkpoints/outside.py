"""Notes the user's files that a factory reads and that the export's key does not follow."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlflow_export
from mlflow_export.jobs.loose import LooseJob

_listening: list[set[str]] = []


@contextlib.contextmanager
def warning_of_reads(job: LooseJob, warnings: list[str]) -> Iterator[None]:
    _install_hook()
    _listening.append(opened := set[str]())
    try:
        yield
    finally:
        _listening.pop()
    if names := sorted({file.name for file in map(_source, opened) if _is_outside(file, job)}):
        warnings.append(
            f"The factory reads files that are not logged with the model ({', '.join(names[:12])})"
            ". If one changes, this export is still reused. Name them in source.code_paths: "
            "Python files as they are, and others by the package that holds them."
        )


@functools.cache
def _install_hook() -> None:
    """Python cannot remove one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _listening and event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                _listening[-1].add(os.fsdecode(path))

    sys.addaudithook(hook)


def _source(opened: str) -> Path:
    with contextlib.suppress(ValueError):
        opened = importlib.util.source_from_cache(opened)
    return Path(opened).resolve()


def _home(script: Path) -> Path:
    return _home(script.parent) if script.with_name("__init__.py").is_file() else script.parent


def _is_outside(file: Path, job: LooseJob) -> bool:
    """The user's files are those below the folders that hold their modules and packages."""
    scripts = [script.resolve() for script in job.scripts]
    libraries = (Path(module.__file__ or "").parent for module in (os, mlflow_export))
    followed = (job.model, job.file, *libraries, *scripts)
    if not file.is_file() or any(file.is_relative_to(own.resolve()) for own in followed):
        return False
    homes = set(map(_home, scripts)) - {Path(file.anchor)}
    return {"site-packages", "dist-packages"}.isdisjoint(file.parts) and any(
        file.is_relative_to(home) and not file.relative_to(home).parts[0].startswith(".")
        for home in homes
    )
