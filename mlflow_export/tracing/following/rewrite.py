"""Rewrites a function's bytecode so that each call, attribute and test goes through a hook.

Stand-ins alone would miss `x is None`, `table[x]` and `time.time()`. A pickled function has no
source, so the bytecode is all that there is. Control flow, exceptions and generators stay Python's.

Each hook is reached by a subscript, `hook[a, b]`, which every version of Python spells alike.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from bytecode import Bytecode, Instr

from mlflow_export.tracing.blockers import FOLLOWED, Blocked

NEWEST_PYTHON = (3, 13)
NULL = object()
"""Stands in the slot of a call that Python leaves empty unless a method is called."""

# Instructions that are replaced by a hook of the same name, by the number of values they take.
_REPLACED = {
    **{"BINARY_OP": 2, "BINARY_SUBSCR": 2, "BINARY_SLICE": 3, "CONTAINS_OP": 2, "IS_OP": 2},
    **{"CONVERT_VALUE": 1, "FORMAT_SIMPLE": 1, "FORMAT_WITH_SPEC": 2},
}
_REPLACED_STATEMENTS = {
    **{"STORE_SUBSCR": 3, "STORE_SLICE": 4, "DELETE_SUBSCR": 2, "STORE_ATTR": 2, "DELETE_ATTR": 1},
    **{"STORE_GLOBAL": 1, "DELETE_GLOBAL": 0},
}
# Instructions whose operand, or result, passes through a hook first.
_BEFORE = ("GET_ITER", "BEFORE_WITH", "UNPACK_SEQUENCE", "GET_YIELD_FROM_ITER")
_TESTS = ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "UNARY_NOT")
_AFTER = ("IMPORT_FROM",)
_REFUSED = ("MATCH_CLASS", "MATCH_SEQUENCE", "MATCH_MAPPING", "LOAD_BUILD_CLASS", "GET_AWAITABLE")
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}

Hooks = Callable[[str, Any, tuple[Any, ...]], Any]
"""Takes a hook's name, the instruction's argument, and values from the stack."""


class _Hook:
    def __init__(self, hooks: Hooks, name: str, argument: Any) -> None:
        self._call = functools.partial(hooks, name, argument)

    def __getitem__(self, values: tuple[Any, ...]) -> Any:
        return self._call(values)


class Rewriter:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._done: dict[int, tuple[types.CodeType, types.CodeType]] = {}

    def function(self, function: types.FunctionType) -> types.FunctionType:
        if id(function.__code__) in FOLLOWED:
            return function
        if sys.version_info[:2] > NEWEST_PYTHON:
            raise Blocked(
                "Code is followed on Python 3.11 to 3.13 only",
                "Log and export it with one of those.",
            )
        code, closure = self._code(function.__code__), function.__closure__
        new = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        new.__kwdefaults__ = function.__kwdefaults__
        return new

    def _code(self, code: types.CodeType) -> types.CodeType:
        if id(code) not in self._done:
            old = Bytecode.from_code(code)
            items = list(self._rewritten(list(old), code))
            old[:] = items
            self._done[id(code)] = (code, new := old.to_code())
            FOLLOWED[id(new)] = new
        return self._done[id(code)][1]

    def _rewritten(self, items: list[Any], code: types.CodeType) -> Iterator[Any]:
        keywords, has_begun = (), False
        for item in items:
            if not isinstance(item, Instr):
                yield item
            elif item.name == "KW_NAMES":
                keywords = item.arg  # type: ignore[assignment]
            elif item.name != "PRECALL":
                steps = list(self._steps(item.name, item.arg, code, keywords))
                keywords = () if item.name == "CALL" else keywords
                if item.name == "RESUME" and not has_begun:
                    has_begun = True
                    variables = [_variable(code, n) for n in (*code.co_varnames, *code.co_cellvars)]
                    steps += [*self._hook("ASSIGNED", variables, 0), ("POP_TOP",)]
                yield from (
                    Instr(*step, location=item.location) if step else item for step in steps
                )

    def _hook(self, name: str, argument: Any, count: int) -> list[tuple[Any, ...]]:
        hook = _Hook(self._hooks, name, argument)
        return [("BUILD_TUPLE", count), ("LOAD_CONST", hook), ("SWAP", 2), ("BINARY_SUBSCR",)]

    def _steps(
        self, name: str, arg: Any, code: types.CodeType, keywords: tuple[str, ...]
    ) -> list[tuple[Any, ...]]:
        """An empty tuple stands for the instruction itself."""
        hook, null, drop = self._hook, [("LOAD_CONST", NULL)], [("POP_TOP",)]
        if name in _PAIRS:
            halves = zip(_PAIRS[name], arg, strict=True)
            own = (((half, v), self._steps(half, v, code, ())) for half, v in halves)
            return [step or whole for whole, steps in own for step in steps]
        if name in _REPLACED:
            return hook(name, arg, _REPLACED[name])
        if name in _REPLACED_STATEMENTS:
            return hook(name, arg, _REPLACED_STATEMENTS[name]) + drop
        if name in _BEFORE:
            return [*hook(name, arg, 1), ()]
        if name in _AFTER or (name in ("BUILD_LIST", "BUILD_MAP", "BUILD_SET") and not arg):
            return [(), *hook(name if name in _AFTER else "BUILT", arg, 1)]
        if name in _REFUSED:
            return [*hook("REFUSED", name, 0), *drop, ()]
        if name in _TESTS and sys.version_info >= (3, 13):  # `in` may have given a stand-in
            return [("TO_BOOL",), ()]
        if name.endswith(("_IF_NONE", "_IF_NOT_NONE")):
            return [*hook("MAYBE_NONE", None, 1), ()]
        if name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF"):
            return [(), *hook("READ", _variable(code, getattr(arg, "name", arg)), 1)]
        if name in ("STORE_FAST", "STORE_DEREF"):
            own_name = getattr(arg, "name", arg)
            if own_name in code.co_freevars:
                return hook("STORE_GLOBAL", own_name, 1) + drop
            return [(), *hook("ASSIGNED", [_variable(code, own_name)], 0), *drop]
        match name:
            case "LOAD_CONST" if isinstance(arg, types.CodeType):
                return [(name, self._code(arg))]
            case "PUSH_NULL":
                return list(null)
            case "LOAD_GLOBAL":
                load = [(name, (False, arg[1])), *hook(name, arg[1], 1)]
                return null * arg[0] + load if sys.version_info < (3, 13) else load + null * arg[0]
            case "LOAD_METHOD" | "LOAD_ATTR":
                is_method, attribute = arg if isinstance(arg, tuple) else (name != "LOAD_ATTR", arg)
                return hook("LOAD_ATTR", attribute, 1) + null * is_method
            case "LOAD_SUPER_ATTR":
                return hook(name, arg[2], 3) + null * arg[0]
            case "CALL" | "CALL_KW":
                return hook(name, keywords, arg + 2 + (name == "CALL_KW"))
            case "CALL_FUNCTION_EX":
                return hook(name, None, 3 + (arg & 1))
            case "FORMAT_VALUE":
                return hook(name, arg & 3, 2 if arg & 4 else 1)
            case "BUILD_STRING":
                return hook(name, None, arg)
            case "LIST_APPEND":
                return [("COPY", arg + 1), *hook(name, None, 2), *drop]
            case "SET_ADD" | "MAP_ADD":
                return [
                    ("COPY", arg + 1 + (name == "MAP_ADD")),
                    *hook("ADDED_TO", None, 1),
                    *drop,
                    (),
                ]
        return [()]


def _variable(code: types.CodeType, name: str) -> tuple[int, str]:
    """One that inner functions share is known by its name alone."""
    return (0 if name in (*code.co_cellvars, *code.co_freevars) else id(code), name)
