"""What happens when followed code calls something."""

from __future__ import annotations

import collections
import functools
import inspect
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows, here
from mlflow_export.tracing.following import purity, rules
from mlflow_export.tracing.following.batch_values import BatchValue
from mlflow_export.tracing.following.loops import Filled, append, drained, loops, note_use
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import Method, followed, rule_for
from mlflow_export.tracing.following.state import SET_OUTPUT, current, genuine, really
from mlflow_export.tracing.following.values import (
    Array,
    Frame,
    Row,
    Series,
    Traced,
    Unknown,
    blocked,
    blockers_in,
    from_outside,
    traced_in,
)

_CONTAINERS = (list, dict, set, collections.deque, bytearray)
_CHANGING = {
    "__become__",
    *("add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "fill"),
    *("insert", "partition", "pop", "popitem", "popleft", "put", "remove", "resize", "reverse"),
    *("setdefault", "sort", "subtract", "update", "__setitem__", "__delitem__", "__setattr__"),
}
_TABLE_CHANGING = {
    "__become__",
    "insert",
    "pop",
    "update",
    "__setitem__",
    "__delitem__",
    "__setattr__",
}
_ARRAY_CHANGING = {"fill", "partition", "put", "resize", "sort", "__setitem__"}
_WRITING = (np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask)
_TRAINING = ("fit", "partial_fit", "fit_transform", "fit_predict", "set_params", "train_on_batch")
# These only move values about, or use the operators of the stand-ins.
_TRANSPARENT = (dict, list, tuple, slice, reversed, callable, functools.partial, functools.reduce)
_TRANSPARENT_MODULES = ("collections", "itertools")
EXTEND = "extend"
"""The key in `rules.FUNCTIONS` of the rule for `list.extend` in a loop over rows or chunks."""
FINITE = "finite"
"""The key in `rules.FUNCTIONS` of the rule for a pure function that has none of its own."""


def seen(value: Any) -> Any:
    """What the code gets for a value that it reads from anywhere."""
    if type(value) is list:
        if value and isinstance(value[0], Filled):
            return value[0].content
        if loops().turns:
            note_use(value)
    if (blocker := memory().carried.get(id(value))) is not None:
        # A change that was found afterwards has no line, so the line that reads it is named.
        return Unknown(frozenset({blocker if blocker.line else here(blocker.what, blocker.advice)}))
    return value


def _settled(value: Any) -> Any:
    """`value` with the lists that loops have filled as stand-ins, at any depth."""
    if type(value) not in (list, tuple, dict) or id(value) in memory().lasting:
        return value
    if not any(isinstance(own, Filled) for own in traced_in(value)):
        return value
    if isinstance(value, dict):
        return {key: _settled(item) for key, item in value.items()}
    if isinstance(value[0], Filled):
        return value[0].content
    return type(value)(map(_settled, value))


def settled(value: Any) -> Any:
    return _settled(value) if loops().turns else value


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    current().step()
    if function is call:  # from `_callback`
        return call(*args, **kwargs)
    if isinstance(function, functools.partial):
        return call(function.func, *function.args, *args, **(function.keywords | kwargs))
    if isinstance(function, Unknown):
        return Unknown(function.blockers | blockers_in([args, kwargs]))
    if isinstance(function, Method):
        return _method(function.subject, function.name, settled(args), settled(kwargs))
    if (rule := rule_for(rules.METHODS, function, "__call__")) is not None:
        return followed(rule, purity.name_of(function), [function, *settled(args)], kwargs)
    owner = function.__self__ if isinstance(function, types.MethodType) else None
    plain = _unwrapped(function.__func__ if owner is not None else function)
    if purity.is_own_function(plain):
        result = _own(plain, args if owner is None else (owner, *args), kwargs)
        if owner is None or plain is function.__func__ or plain.__name__ != "transform":
            return result
        given = [result, (*args, *kwargs.values())[0]]
        return followed(current().models, SET_OUTPUT, [owner, SET_OUTPUT, given, {}], {})
    if isinstance(function, type) and issubclass(function, BaseException):
        return function(*(repr(arg) if traced_in(arg) else arg for arg in args), **kwargs)
    if isinstance(function, type) and purity.is_own_class(function):
        return _instance(function, args, kwargs)
    if (own := own_method(function, "__call__")) is not None:
        return call(own, *args, **kwargs)
    return seen(_library(function, args, kwargs))


def _own(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    package, name = (function.__module__ or "").partition(".")[0], function.__qualname__
    rule = rules.REPLACED.get(f"{package}.{name}")
    if rule is not None and (result := followed(rule, name, args, kwargs)) is not NotImplemented:
        return result
    is_comprehension = function.__code__.co_name in ("<genexpr>", "<listcomp>")
    if is_comprehension and (rule := rule_for(rules.METHODS, args[0], "__comprehension__")):
        return followed(rule, "a comprehension", [args[0], function], {})
    twin = followed(current().rewritten, "the function", [function], {}, changes=True)
    return twin if isinstance(twin, Unknown) else seen(really(twin, *args, **kwargs))


def _unwrapped(function: Any) -> Any:
    """The user's function inside a library's wrapper that leaves its answers alone."""
    while not purity.is_own_function(function) and hasattr(function, "__wrapped__"):
        wrapper = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
        is_plain = wrapper.partition(".")[0] in ("functools", "mlflow", "sklearn")
        if not is_plain and wrapper != "torch.utils._contextlib":  # such as `torch.no_grad()`
            break
        function = function.__wrapped__
    return function


def own_method(value: Any, name: str) -> Any:
    """The special method of a user's class, which Python would call behind the hooks."""
    if isinstance(value, Traced) or not purity.is_own_class(type(value)):
        return None
    found = inspect.getattr_static(type(value), name, None)
    return types.MethodType(found, value) if purity.is_own_function(found) else None


def _instance(kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if type(kind).__call__ is not type.__call__ or not purity.is_own_function(kind.__init__):
        return _library_run(kind, args, kwargs, is_transparent=issubclass(kind, tuple))
    instance = really(kind.__new__, kind)
    call(kind.__init__, instance, *args, **kwargs)
    return instance


def _method(subject: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args = [drained(arg) if _is_lazy(arg) else arg for arg in args]
    is_table = isinstance(subject, Series | Frame | Row)
    if is_table or isinstance(subject, Array):
        result = _by_argument(Method(subject, name), args, kwargs)
        if isinstance(result, Unknown) and name in _CHANGING:
            current().blockers |= result.blockers
        if result is not NotImplemented:
            return result
    in_place = is_table and bool(kwargs.pop("inplace", False))
    if is_table:
        kwargs.pop("copy", None)
    changes = in_place or name in (_TABLE_CHANGING if is_table else _CHANGING) or "out" in kwargs
    described = f"{subject.stands_for.__name__}.{name}".removeprefix("object.")

    def apply(*args: Any, **kwargs: Any) -> Any:
        if changes and not name.startswith("__"):  # the rules for items know of a row's own
            memory().require_own(subject)
        if (rule := rule_for(rules.METHODS, subject, name)) is not None:
            result = rule(*args, **kwargs)
        elif (rule := rule_for(rules.METHODS, subject, rules.ANY_NAME)) is not None:
            result = rule(subject, name, *args[1:], **kwargs)
        else:
            raise Blocked(f"{described} cannot be followed")
        return _kept(subject, result) if in_place else result

    is_lost = isinstance(subject, Unknown) and not isinstance(subject, BatchValue)
    return followed(apply, described, [subject, *args], kwargs, changes and not is_lost)


def _kept(subject: Series | Frame, result: Any) -> Any:
    if isinstance(result, Unknown):
        raise Blocked("Its result is kept in place")
    return rules.METHODS[type(subject), "__become__"](subject, result)


def _is_lazy(value: Any) -> bool:
    return isinstance(value, types.GeneratorType | map | zip | enumerate | filter)


def _library(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if purity.is_silent(function):
        return None
    if purity.module_of(function).startswith("tqdm") and args:
        return args[0]
    if function is not next and any(map(_is_lazy, args)):
        args = [followed(drained, "a generator", [a], {}, True) if _is_lazy(a) else a for a in args]
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "__call__")
    is_unbound = isinstance(function, types.MethodDescriptorType)  # such as `str.lower`
    if is_unbound and args and function not in rules.FUNCTIONS:
        return call(call(getattr, args[0], name), *args[1:], **kwargs)
    if type(owner) is list and name == "append":
        return followed(append, "append", [owner, *args], kwargs, changes=True)
    if type(owner) is list and name == "extend" and loops().open and isinstance(args[0], Traced):
        return followed(rules.FUNCTIONS[EXTEND], "extend", [owner, *args], kwargs, changes=True)
    described = purity.name_of(function)
    if (target := _changed_by(function, owner, name, args, kwargs)) is not None:
        allowed = followed(memory().may_change, described, [target], {}, changes=True)
        if allowed is not True:
            return seen(target) if allowed is False else allowed
    args, kwargs = settled(tuple(args)), settled(kwargs)
    is_traced = described == "torch.DataLoader" or any(
        traced_in(a) for a in (*args, *kwargs.values()) if id(a) not in memory().lasting
    )
    changes = target is not None
    if is_traced and (result := _by_argument(function, args, kwargs)) is not NotImplemented:
        return result
    rule = rules.FUNCTIONS.get(function) if isinstance(function, Hashable) else None
    if rule is not None and (is_traced or function in rules.ALWAYS):
        result = followed(rule, described, args, kwargs, changes)
        if result is not NotImplemented:
            return result
    if not is_traced:
        return _library_run(function, args, kwargs)
    owner = function if owner is None and name == "__call__" else owner  # such as a polynomial
    if (rule := rule_for(rules.METHODS, owner, name)) is not None:
        result = followed(rule, described, [owner, *args], kwargs, changes)
        if result is not NotImplemented:
            return result
    is_own_method = isinstance(owner, (*_CONTAINERS, tuple))
    in_module = purity.module_of(function) in _TRANSPARENT_MODULES
    if is_own_method or in_module or any(function is own for own in _TRANSPARENT):
        return _library_run(function, args, kwargs, is_transparent=True)
    return followed(functools.partial(_without_rule, function), described, args, kwargs, changes)


def _by_argument(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    for own in traced_in([args, kwargs]):
        if (rule := rule_for(rules.METHODS, own, rules.ARGUMENT)) is not None:
            given = functools.partial(rule, own, function)
            result = followed(given, purity.name_of(function), args, kwargs)
            if result is not NotImplemented:
                return result
    return NotImplemented


def _without_rule(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_method = isinstance(function, types.MethodType | types.BuiltinMethodType)
    is_method = is_method and function.__self__ is not None  # as in torch's functions
    model, name = (function.__self__, function.__name__) if is_method else (function, "__call__")
    if name in _TRAINING:
        raise OtherRows(
            f"Calling {name}", "Fit it in training, and call only transform or predict."
        )
    if (result := current().models(model, name, args, kwargs)) is not NotImplemented:
        return result
    if (reason := purity.impurity(function, args)) is not None:
        raise reason
    return rules.FUNCTIONS[FINITE](function, *args, **kwargs)


def _changed_by(
    function: Any, owner: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if isinstance(owner, pd.DataFrame | pd.Series):
        return owner if name in _TABLE_CHANGING or kwargs.get("inplace") else None
    if isinstance(owner, np.ndarray):
        return owner if name in _ARRAY_CHANGING else None
    if isinstance(owner, _CONTAINERS):
        return owner if name in _CHANGING else None
    if name in _TRAINING or name == "__next__":
        return owner
    if args and (function is next or any(function is own for own in _WRITING)):
        return args[0]
    if args and function is np.nan_to_num and kwargs.get("copy") is False:
        return args[0]
    return kwargs.get("out")


def _library_run(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_transparent: bool = False
) -> Any:
    is_own = isinstance(function, type) and purity.is_own_class(function)
    if not is_own and (reason := purity.impurity(function, [*args, *kwargs.values()])) is not None:
        return from_outside(reason)
    stores = isinstance(getattr(function, "__self__", None), _CONTAINERS) or function is dict
    if not stores:
        args = [_callback(arg) for arg in args]
        kwargs = {key: _callback(arg) for key, arg in kwargs.items()}

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (LookupError, StopIteration) as error:
            raise genuine(error) from None

    if is_transparent or traced_in([args, dict(kwargs)]):
        return followed(run, purity.name_of(function), args, kwargs, changes=stores)
    result = really(function, *args, **kwargs)
    holds_objects = isinstance(result, np.ndarray | pd.Series) and result.dtype == object
    if holds_objects and any(isinstance(item, Traced) for item in np.ravel(result)):
        lost = blocked(Blocked(f"{purity.name_of(function)} is handed a function of the data"))
        return Unknown(blockers_in(list(np.ravel(result))) or lost)
    return result


def _callback(value: Any) -> Any:
    """A function that a library is handed, made such that its calls are followed too."""
    if not inspect.isroutine(value) and not isinstance(value, Method | functools.partial):
        return value
    plain = getattr(value, "__func__", value)
    is_harmless = inspect.isroutine(value) and not purity.is_own_function(plain)
    if is_harmless and purity.impurity(value, ()) is None:
        return value

    return functools.partial(call, value)
