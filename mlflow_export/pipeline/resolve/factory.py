"""Finds the code of `source.factory`, without importing it, so that an export's key follows it."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from mlflow_export.pipeline.resolve.code import names_in

_INSTALLED = {"site-packages", "dist-packages"}


def factory_code(
    factory: str, given: Mapping[str, Path]
) -> tuple[dict[str, Path], dict[str, Path]]:
    """The user's files that the factory may run, and its own package's if that is installed.

    The first are `given`, and the Python files of each module or package that is reached from them
    or from the factory by imports, and is not installed. Each goes by its place on the import path.
    """
    home = factory.partition(":")[0].partition(".")[0]
    own = dict(given)
    installed: dict[str, Path] = {}
    seen = {name.partition("/")[0].removesuffix(".py") for name in given} | {"mlflow_export"}
    wanted = [home, *(name for file in given.values() for name in _imports(file))]
    while wanted:
        if (name := wanted.pop(0)) in seen or name in sys.stdlib_module_names:
            continue
        seen.add(name)
        for place in _places(name):
            if _INSTALLED.isdisjoint(place.parts):
                own |= (files := _python_files(name, place))
                wanted += [other for file in files.values() for other in _imports(file)]
            elif name == home:
                installed |= _python_files(name, place)
    return dict(sorted(own.items())), dict(sorted(installed.items()))


def _places(name: str) -> list[Path]:
    """As for a script in the working folder. Some editable installs are on no path."""
    spec = PathFinder.find_spec(name, [str(Path.cwd()), *sys.path])
    if spec is None or spec.origin is None:
        with contextlib.suppress(ValueError):
            other = importlib.util.find_spec(name)
            spec = other if other is not None and other.origin is not None else spec
    if spec is None:
        return []
    if spec.origin is None:  # folders without __init__.py
        folders = (Path(parent, name).absolute() for parent in dict.fromkeys(["", *sys.path]))
        return [folder for folder in folders if folder.is_dir()][::-1]
    origin = Path(spec.origin).absolute()
    return [origin.parent if spec.submodule_search_locations else origin]


def _python_files(name: str, place: Path) -> dict[str, Path]:
    if not place.is_dir():
        return {place.name: place} if place.suffix == ".py" else {}
    return {f"{name}/{file}": place / file for file in names_in(place) if file.endswith(".py")}


def _imports(file: Path) -> Iterator[str]:
    """The top-level names. A file that does not parse fails when it is imported, if it is."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif isinstance(node, ast.Call) and node.args:
                yield from _imported_by(node)


def _imported_by(call: ast.Call) -> Iterator[str]:
    """As in `import_module("blocks")`, or `import_module(f"models.{name}")`."""
    if ast.unparse(call.func).rpartition(".")[2] in ("import_module", "__import__") and (
        spelled := re.match(r"f?'(\w+)[.']", ast.unparse(call.args[0]))
    ):
        yield spelled[1]
