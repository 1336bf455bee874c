"""What rewritten code does in place of each instruction that `rewrite` takes out."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import os
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bytecode import BinaryOp

from mlflow_export.tracing.blockers import Blocked, followed_frames
from mlflow_export.tracing.following import purity, rules
from mlflow_export.tracing.following.calls import call, own_method, seen, settled
from mlflow_export.tracing.following.loops import append, each_row, loops
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rewrite import NULL
from mlflow_export.tracing.following.rules import Method, followed, rule_for
from mlflow_export.tracing.following.state import block, current, genuine, really
from mlflow_export.tracing.following.values import (
    Accessor,
    Cell,
    RowList,
    Scalar,
    Series,
    Traced,
    Unknown,
    blocked,
    blockers_in,
    from_outside,
    traced_in,
)

_OPERATORS = {
    **{"ADD": "add", "SUBTRACT": "sub", "MULTIPLY": "mul", "TRUE_DIVIDE": "truediv", "OR": "or"},
    **{"FLOOR_DIVIDE": "floordiv", "REMAINDER": "mod", "POWER": "pow", "AND": "and", "XOR": "xor"},
    **{"MATRIX_MULTIPLY": "matmul", "LSHIFT": "lshift", "RSHIFT": "rshift"},
}
_CONVERSIONS = (None, str, repr, ascii)
_READERS = ("GET_ITER", "BINARY_SUBSCR", "BINARY_SLICE", "UNPACK_SEQUENCE", "LOAD_ATTR")
"""From Python 3.12 on they may get a comprehension's list, which no other hook has seen."""
_ABSENT = object()


def dispatch(name: str, argument: Any, values: tuple[Any, ...]) -> Any:
    current().step()
    if name in _READERS and type(values[0]) is list:
        values = (settled(values[0]), *values[1:])
    return _HOOKS[name](argument, *values)


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Traced):
        return followed(_traced_attribute, f"the attribute {name}", [owner, name], {})
    key, own = (id(owner), name), memory()
    if key in own.written:
        return seen(own.written[key])
    if key in own.carried:
        return Unknown(frozenset({own.carried[key]}))
    subject = getattr(owner, "__self__", None) if isinstance(owner, super) else owner
    if purity.is_own_class(type(subject)):
        found = inspect.getattr_static(subject, name, _ABSENT) if subject is owner else None
        getter = found.func if isinstance(found, functools.cached_property) else found
        getter = found.fget if isinstance(found, property) else getter
        if getter is not found and purity.is_own_function(getter):
            return call(getter, owner)
        if found is _ABSENT and (fallback := own_method(owner, "__getattr__")):
            return call(fallback, name)
    value = really(getattr, owner, name)
    if isinstance(owner, types.ModuleType) and (why := purity.outside_value(owner, name, value)):
        return from_outside(why)
    if isinstance(owner, types.ModuleType) or id(owner) in own.lasting:
        own.keep(value)
    return _outside(value)


def _traced_attribute(owner: Traced, name: str) -> Any:
    rule = rule_for(rules.ATTRIBUTES, owner, name)
    if rule is not None and (found := rule(owner)) is not NotImplemented:
        return found
    if rule_for(rules.METHODS, owner, name) is not None:
        return Method(owner, name)
    if (rule := rule_for(rules.ATTRIBUTES, owner, rules.ANY_NAME)) is not None and (
        found := rule(owner, name)
    ) is not NotImplemented:
        return found
    if isinstance(owner, Unknown):
        return Unknown(owner.blockers)
    if isinstance(owner, Accessor):
        return Method(owner, name)
    if callable(really(getattr, owner.stands_for, name)):
        return Method(owner, name)
    raise Blocked(f"{owner.stands_for.__name__}.{name} cannot be followed")


def _outside(value: Any) -> Any:
    """The environment may be reached under any name."""
    if value is os.environ and (why := purity.outside_value(os, "environ", value)):
        return from_outside(why)
    return seen(value)


def _global(name: str, value: Any) -> Any:
    memory().keep(value)
    return _outside(value)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Traced):
        call(Method(owner, "__setattr__"), name, value)
        return
    own = memory()
    if isinstance(followed(own.require_own, "an attribute", [owner], {}, changes=True), Unknown):
        return
    if id(owner) in own.lasting or isinstance(owner, types.ModuleType):
        is_unset = (id(owner), name) not in own.written and (id(owner), name) not in own.carried
        if is_unset and getattr(owner, "__dict__", {}).get(name, _ABSENT) is value:
            return  # as in `self.net = self.net.eval()`
        own.carry((id(owner), name), f"The attribute '{name}'")
        own.written[id(owner), name] = value
    else:
        really(setattr, owner, name, value)


def item(container: Any, key: Any) -> Any:
    if isinstance(container, Traced):
        return call(Method(container, "__getitem__"), key)
    if (own := own_method(container, "__getitem__")) is not None:
        return call(own, key)
    if traced_in(key):
        return call(operator.getitem, container, key)
    return _outside(really(operator.getitem, container, key))


def _change_item(name: str, container: Any, key: Any, *value: Any) -> None:
    if isinstance(container, Traced):
        call(Method(container, name), key, *value)
    elif (own := own_method(container, name)) is not None:
        call(own, key, *value)
    elif _may_change(getattr(container, "obj", container)):  # that of a real `loc`
        if isinstance(container, list | dict) or not traced_in([key, value]):
            really(getattr(container, name), key, *value)
        else:
            followed(_into_constant, "an item", [container, key, *value], {}, changes=True)


def _may_change(value: Any) -> bool:
    return followed(memory().may_change, "this change", [value], {}, changes=True) is True


def _into_constant(container: Any, *_: Any) -> None:
    raise Blocked(
        f"The data is written into a {type(container).__name__} of a fixed size",
        "Size it by the batch, as in np.zeros((len(X), 3)).",
    )


def _binary(op: Any, left: Any, right: Any) -> Any:
    kind = BinaryOp(op).name
    name, in_place = _OPERATORS[kind.removeprefix("INPLACE_")], kind.startswith("INPLACE_")
    for subject, other, own in ((left, right, f"__{name}__"), (right, left, f"__r{name}__")):
        if (found := own_method(subject, own)) is not None:
            return call(found, other)
    real = getattr(operator, f"__{name}__")
    if in_place and isinstance(left, Traced) and rule_for(rules.METHODS, left, "__become__"):
        return call(Method(left, "__become__"), call(real, left, right))
    is_plain = not isinstance(right, Traced) or (isinstance(left, list) and name == "add")
    if in_place and is_plain and hasattr(type(left), f"__i{name}__"):
        changing = getattr(operator, f"__i{name}__")
        return really(changing, left, right) if _may_change(left) else seen(left)
    return call(real, left, right)


def _identical(negated: int, left: Any, right: Any) -> bool:
    if left is not right and any(isinstance(own, Scalar | Unknown) for own in (left, right)):
        return bool(call(operator.is_, left, right)) != bool(negated)
    return (left is right) != bool(negated)


def _contains(negated: int, value: Any, container: Any) -> Any:
    """No branch is taken yet, so `any(word in text for word in words)` is one way through."""
    own = own_method(container, "__contains__")
    found = call(own, value) if own else call(operator.contains, container, value)
    if isinstance(found, Scalar) and found.cell.dtype is bool:
        return Scalar(Cell(found.cell.expr ^ bool(negated), bool))
    return bool(found) != bool(negated)


def iterate(value: Any) -> Any:
    if (own := own_method(value, "__iter__")) is not None:
        return call(own)
    if id(value) in memory().lasting and isinstance(value, Iterator):
        memory().may_change(value)
        value = seen(value)
    if rule_for(rules.METHODS, value, "__loop__") is not None:
        return call(Method(value, "__loop__"))
    if isinstance(value, Traced):
        value = call(list, value)
    return each_row(value) if isinstance(value, RowList) else value


def _unpacked(count: int, value: Any) -> Any:
    if rule_for(rules.METHODS, value, "__unpack__") is not None:
        value = call(Method(value, "__unpack__"), count)
    elif isinstance(value, Traced):
        value = call(tuple, value)
    return [value] * count if isinstance(value, Unknown) else value


@contextlib.contextmanager
def _managed(manager: Any) -> Iterator[Any]:
    """`with`, by calls that are followed."""
    if not isinstance(manager, Unknown) and not purity.is_own_class(type(manager)):
        reason = purity.impurity(type(manager), ())  # a lock, say
        manager = manager if reason is None else Unknown(blocked(reason))
    if isinstance(manager, Unknown):
        yield manager
        return
    leave = attribute(manager, "__exit__")
    entered = call(attribute(manager, "__enter__"))
    try:
        yield entered
    except BaseException as error:
        if current().is_abandoned and not purity.is_own_class(type(manager)):
            leave(None, None, None)
        if not call(leave, type(error), error, error.__traceback__):
            raise
    else:
        call(leave, None, None, None)


def _call(keywords: Sequence[str], *slots: Any) -> Any:
    function, *args = [own for own in slots[:2] if own is not NULL] + list(slots[2:])
    split = len(args) - len(keywords)
    if function is super and not args:
        frame = followed_frames()[0]
        return super(frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
    return call(function, *args[:split], **dict(zip(keywords, args[split:], strict=True)))


def _call_unpacking(_: None, *slots: Any) -> Any:
    function = slots[1] if slots[0] is NULL else slots[0]
    args, kwargs = settled(slots[2]), slots[3] if len(slots) > 3 else {}
    if function is zip and isinstance(args, Series):
        args = call(list, args)
    if function is zip and isinstance(args, RowList):
        return [RowList(own, args.rows) for own in args.item]
    return call(function, *args, **kwargs)


def _formatted(conversion: int, value: Any, spec: Any = "") -> Any:
    if (convert := _CONVERSIONS[conversion]) is not None:
        value = call(convert, value)
    return call(format, value, spec)


def _refused(name: str) -> None:
    block(f"This statement cannot be followed ({name})", "Write it with if and else.")


def _store_global(name: str, *_: Any) -> None:
    advice = "Return the value, or set it in fit() or load_context()."
    block(f"The variable '{name}' outlives the call, and is changed by it", advice)


def _assigned(variables: Sequence[Any]) -> None:
    for variable in variables:
        loops().assign(variable)


def _read(variable: Any, value: Any) -> Any:
    if isinstance(value, types.CellType):
        return value
    return _outside(loops().read(variable, value) if loops().turns else value)


def _built(_: Any, container: Any) -> Any:
    memory().built.append(container)
    return container


_HOOKS: dict[str, Callable[..., Any]] = {
    "ADDED_TO": lambda _, target: followed(memory().require_own, "this", [target], {}, True),
    "ASSIGNED": _assigned,
    "BEFORE_WITH": lambda _, manager: _managed(manager),
    "BINARY_OP": _binary,
    "BINARY_SLICE": lambda _, container, *ends: item(container, slice(*ends)),
    "BINARY_SUBSCR": lambda _, container, key: item(container, key),
    "BUILD_STRING": lambda _, *parts: call("".join, list(parts)),
    "BUILT": _built,
    "CALL": _call,
    "CALL_FUNCTION_EX": _call_unpacking,
    "CALL_KW": lambda _, *slots: _call(slots[-1], *slots[:-1]),
    "CONTAINS_OP": _contains,
    "CONVERT_VALUE": lambda conversion, value: call(_CONVERSIONS[conversion], value),
    "DELETE_ATTR": lambda name, owner: _refused("del"),
    "DELETE_GLOBAL": _store_global,
    "DELETE_SUBSCR": lambda _, container, key: _change_item("__delitem__", container, key),
    "FORMAT_SIMPLE": lambda _, value: _formatted(0, value),
    "FORMAT_VALUE": _formatted,
    "FORMAT_WITH_SPEC": lambda _, value, spec: _formatted(0, value, spec),
    "GET_ITER": lambda _, value: iterate(value),
    "GET_YIELD_FROM_ITER": lambda _, value: iterate(value),
    "IMPORT_FROM": _global,
    "IS_OP": _identical,
    "LIST_APPEND": lambda _, value, target: followed(append, "append", [target, value], {}, True),
    "LOAD_ATTR": lambda name, owner: attribute(owner, name),
    "LOAD_GLOBAL": _global,
    "LOAD_SUPER_ATTR": lambda name, _, kind, own: attribute(super(kind, own), name),
    "MAYBE_NONE": lambda _, value: None if _identical(0, value, None) else value,
    "READ": _read,
    "REFUSED": _refused,
    "STORE_ATTR": lambda name, value, owner: set_attribute(owner, name, value),
    "STORE_GLOBAL": _store_global,
    "STORE_SLICE": lambda _, value, own, *ends: _change_item(
        "__setitem__", own, slice(*ends), value
    ),
    "STORE_SUBSCR": lambda _, value, own, key: _change_item("__setitem__", own, key, value),
    "UNPACK_SEQUENCE": _unpacked,
}


@rules.function(getattr, always=True)
def _getattr(owner: Any, name: str, default: Any = _ABSENT) -> Any:
    try:
        return attribute(owner, name)
    except AttributeError as error:
        if default is _ABSENT:
            raise genuine(error) from None
        return default


@rules.function(hasattr, always=True)
def _hasattr(owner: Any, name: str) -> Any:
    if (rule := rule_for(rules.METHODS, owner, "__hasattr__")) is not None:
        return rule(owner, name)
    found = _getattr(owner, name, NULL)
    is_unsure = isinstance(owner, Unknown) or (id(owner), name) in memory().carried
    return (
        Unknown(blockers_in(found))
        if is_unsure and isinstance(found, Unknown)
        else found is not NULL
    )


rules.function(setattr, always=True)(set_attribute)
