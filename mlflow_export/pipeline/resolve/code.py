"""`source.code_paths`: which of the user's files are kept with a logged model file, and where."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlflow_export.errors import UsageError

_NOT_CODE = ("__pycache__", "site-packages", "node_modules", "mlruns", "mlartifacts")


def code_files(code_paths: Sequence[Path]) -> dict[str, Path]:
    """Each file by its place below the folder that goes on the import path.

    A package is kept whole. Any other folder may hold data, so only its Python files are kept; it
    may have been on the import path, or have served as a package, so they are kept for both uses.
    """
    files: dict[str, Path] = {}
    for given in code_paths:
        path = Path(os.path.abspath(given.expanduser()))  # noqa: PTH100 - a link keeps its name
        if path.is_file() and path.suffix == ".py":
            found = {path.name: path}
        elif (path / "__init__.py").is_file():
            found = {f"{path.name}/{name}": path / name for name in names_in(path)}
        else:
            modules = {name: path / name for name in names_in(path) if name.endswith(".py")}
            found = {f"{path.name}/{n}": f for n, f in modules.items() if path.name.isidentifier()}
            found |= modules
        if not found:
            reason = "is no .py file, and holds none" if path.exists() else "does not exist"
            raise UsageError(
                f"Cannot use source.code_paths: {given} {reason}.\n"
                "Name the Python files, packages or folders that define the model's classes."
            )
        files = found | files  # as on the import path, the first one wins
    return dict(sorted(files.items()))


def names_in(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in _NOT_CODE
            and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        for name in names:
            if not name.startswith(".") and (path := Path(parent, name)).is_file():
                yield path.relative_to(folder).as_posix()
