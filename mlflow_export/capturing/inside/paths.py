"""`--map`: redirects the paths in string literals of the script and its own modules."""

from __future__ import annotations

import ast
import importlib.machinery
import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

_SEPARATORS = "/\\"
_LIBRARIES = {"site-packages", "dist-packages"}
_USUAL_PATH = tuple(sys.path)


def is_local(file: str | None, home: Path) -> bool:
    """Whether a module's file is the user's own: in the script's folder, or in one that the script
    has put on the import path."""
    if not file or not (path := Path(os.path.normpath(file))).is_absolute():
        return False
    installed = (sys.base_prefix, sys.prefix, Path(__file__).parents[2])
    if any(path.is_relative_to(root) and not home.is_relative_to(root) for root in installed):
        return False
    if path.is_relative_to(home):
        return _LIBRARIES.isdisjoint(path.relative_to(home).parts)
    added = (os.path.abspath(entry) for entry in sys.path if entry not in _USUAL_PATH)  # noqa: PTH100
    return _LIBRARIES.isdisjoint(path.parts) and any(map(path.is_relative_to, added))


def parse(source: Any, file: str, mode: str = "exec") -> Any:
    """Unlike `ast.parse`, this adds no frame of the library's to a syntax error's traceback."""
    return compile(source, file, mode, ast.PyCF_ONLY_AST, dont_inherit=True)


class Redirects(ast.NodeTransformer):
    def __init__(self, paths: Mapping[str, str], home: Path) -> None:
        self._paths = dict(sorted(paths.items(), key=lambda item: -len(item[0])))
        self._home = home
        self._matched: set[str] = set()

    def unmatched(self) -> list[str]:
        return [old for old in self._paths if old not in self._matched]

    def compile(self, source: bytes | str | ast.AST, file: str, mode: str = "exec") -> CodeType:
        tree = parse(source, file, mode)
        return compile(self.visit(tree) if self._paths else tree, file, mode, dont_inherit=True)

    def install(self) -> None:
        """Also redirect in the modules beside the script, and in the processes that it spawns."""
        if not self._paths:
            return
        from multiprocessing import spawn

        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        prepare = spawn.get_preparation_data
        spawn.get_preparation_data = lambda name: {**prepare(name), "redirects": self}

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_spawned, (self._paths, self._home)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        if spec.origin is None or not is_local(spec.origin, self._home):
            return None
        spec.loader = _RedirectingLoader(name, spec.origin, self)
        return spec

    def redirect(self, text: str, whole: bool = True) -> str:
        """`whole` is false for the start of an f-string, whose last path part may be incomplete."""
        for old, new in self._paths.items():
            stem = (old.rstrip(_SEPARATORS) or old).removeprefix("./")
            path = text if stem == "." else text.removeprefix("./")
            rest = path[len(stem) :]
            if path.startswith(stem) and (rest[0] in _SEPARATORS if rest else whole):
                self._matched.add(old)
                if "\\" in text and "\\" not in new:  # a script from Windows
                    rest = rest.replace("\\", "/")
                return new.rstrip(_SEPARATORS) + rest if rest else new
        return text

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str):
            node.value = self.redirect(node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for position, part in enumerate(node.values):
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
            elif position == 0 and isinstance(part, ast.Constant):
                part.value = self.redirect(str(part.value), whole=len(node.values) == 1)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """In `batch["data"]`, a bare word is a key, not the folder of that name."""
        node.value = self.visit(node.value)
        if not _is_bare_word(node.slice):
            node.slice = self.visit(node.slice)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        node.keys = [k if k is None or _is_bare_word(k) else self.visit(k) for k in node.keys]
        node.values = [self.visit(value) for value in node.values]
        return node


def _is_bare_word(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and str(node.value).isidentifier()


class _RedirectingLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, redirects: Redirects) -> None:
        super().__init__(name, path)
        self._redirects = redirects

    def get_code(self, fullname: str) -> CodeType:
        """Bypass the bytecode cache, which would supply old paths or keep the new ones."""
        return self._redirects.compile(self.get_data(self.path), self.path)


def _install_in_spawned(paths: Mapping[str, str], home: Path) -> None:
    """A spawned process runs the script's file again, which `runpy` compiles."""
    redirects = Redirects(paths, home)
    redirects.install()
    vars(runpy)["compile"] = redirects.compile
