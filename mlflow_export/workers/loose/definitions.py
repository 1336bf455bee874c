"""Takes classes and functions from a training script, without running its training."""

from __future__ import annotations

import ast
import dis
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.jobs.loose import LooseJob

_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# Calls that give the same value in every run, and methods that change their object.
_CONSTANT_CALLS = """
    array arange asarray compile DataFrame date datetime dict enumerate exp float frozenset
    getLogger int items keys len linspace list log lower max min namedtuple Path range Series set
    sorted split sqrt str sum Timedelta timedelta Timestamp tuple TypeVar upper values zip
""".split()  # noqa: SIM905
_CHANGING_CALLS = """
    add append clear discard extend insert pop remove reverse setdefault sort update
""".split()  # noqa: SIM905


def script_module(job: LooseJob, names: dict[str, Any]) -> types.ModuleType:
    """Stands for the `__main__` that wrote the file. What is taken from it is put in `names`."""
    definitions = Definitions(job.scripts)

    def from_script(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in names:
            names[name] = definitions.find(name)
        if names[name] is None:
            raise UsageError(
                f"{job.shown} cannot be loaded: it needs '{name}', which the script that wrote it "
                "defined.\nName that script, or another file that defines it, with "
                "--set source.code_paths=FILE."
            )
        return names[name]

    vars(main := types.ModuleType("__main__"))["__getattr__"] = from_script
    return main


class Definitions:
    """A pickle names what its script defined as `__main__.Name`, and does not hold it."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self._scripts: dict[Path, _Script] = {}

    def find(self, name: str) -> Any:
        """None if no file has it. Its module cannot be imported, so it pickles by value."""
        for file in self._files:
            if file not in self._scripts and name.encode() in file.read_bytes():
                self._scripts[file] = _Script(file)
        having = [script for script in self._scripts.values() if script.defines(name)]
        if len(having) > 1:
            raise UsageError(
                f"'{name}' is defined in {' and in '.join(str(s.file) for s in having)}.\n"
                "Leave only the one that the model was made with in source.code_paths."
            )
        return having[0].take(name) if having else None


class _Script:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._tree = ast.parse(file.read_bytes(), file)
        self._statements = list(_top_level(self._tree.body))
        self._future = [s for s in self._statements if getattr(s, "module", None) == "__future__"]
        self._code = [self._compiled(statement) for statement in self._statements]
        self._module = types.ModuleType(f"__{file.stem}__")
        self._module.__file__ = str(file)
        self._done: set[int] = set()

    def defines(self, name: str) -> bool:
        return any(isinstance(s, _DEFINITIONS) and s.name == name for s in self._statements)

    def take(self, name: str) -> Any:
        """Run only the statements that bind the name, and those that bind what they read."""
        wanted, seen = [name], set()
        chosen = {n for n, code in enumerate(self._code) if "*" in _imported(self._statements[n])}
        while wanted:
            if (current := wanted.pop()) not in seen:
                seen.add(current)
                binding = [n for n, c in enumerate(self._code) if current in _names(c, "STORE")]
                self._require_constant(current, [self._statements[n] for n in binding], name)
                chosen.update(binding)
                wanted += [read for n in binding for read in _names(self._code[n], "LOAD")]
        sys.modules[self._module.__name__] = self._module  # `dataclass` looks its module up
        try:
            for number in sorted(chosen - self._done):
                exec(self._code[number], vars(self._module))
        finally:
            del sys.modules[self._module.__name__]
        self._done |= chosen
        return getattr(self._module, name)

    def _compiled(self, statement: ast.stmt) -> types.CodeType:
        body = [statement] if statement in self._future else [*self._future, statement]
        return compile(ast.Module(body, []), self.file, "exec", dont_inherit=True)

    def _require_constant(self, name: str, binding: Sequence[ast.stmt], user: str) -> None:
        """What the script computed is in neither file, and may come out differently now."""
        faults: list[Any] = [s for s in binding if not _is_constant(s)]
        faults += [s for s in binding if isinstance(s, ast.Assign | ast.AnnAssign)][1:]
        if binding and not any(map(_imported, binding)):
            faults += [node for node in ast.walk(self._tree) if _changes(node, name)]
        if faults:
            raise UsageError(
                f"'{user}' needs '{name}', which gets its value when the script runs ({self.file}, "
                f"line {faults[0].lineno}), and is not in the model's file.\nWrite that value out "
                "in the code, keep it in an attribute of the model, or use `mlflow-export capture`."
            )


def _top_level(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if (
            isinstance(statement, ast.If)
            and ast.unparse(statement.test) == "__name__ == '__main__'"
        ):
            yield from statement.body
        else:
            yield statement


def _names(code: types.CodeType, access: str, is_inner: bool = False) -> Iterator[str]:
    """The module's variables that `code` loads or stores. A class's body stores its own."""
    kinds = (
        {f"{access}_GLOBAL"}
        if is_inner and access == "STORE"
        else {f"{access}_GLOBAL", f"{access}_NAME"}
    )
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in kinds)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner, access, is_inner=True)


def _imported(statement: ast.stmt) -> list[str]:
    """What an import names; also one in a `try`, as for an optional package."""
    parts = statement.body if isinstance(statement, ast.Try) else [statement]
    imports = [part for part in parts if isinstance(part, _IMPORTS)]
    return [alias.name for part in imports for alias in part.names] if imports == parts else []


def _is_constant(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
        is_fixed = all(ast.unparse(call).rpartition(".")[2] in _CONSTANT_CALLS for call in calls)
        sources = {
            getattr(node, "attr", getattr(node, "value", None)) for node in ast.walk(statement)
        }
        return is_fixed and sources.isdisjoint({"argv", "environ", "now", "today"})
    return isinstance(statement, _DEFINITIONS) or bool(_imported(statement))


def _changes(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Global):
        return name in node.names
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return False
    root = node.value
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    is_change = not isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") in _CHANGING_CALLS
    return is_change and isinstance(root, ast.Name) and root.id == name
