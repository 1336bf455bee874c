"""Tells what outlives a call, or a row, from what the code may freely change.

What one call leaves on the model, the next could read. So such a change is not made, and the code
is followed again with that place marked as unknown.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import types
import zlib
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocker, OtherRows, followed_frames, here
from mlflow_export.tracing.following.purity import is_own_class, is_own_function
from mlflow_export.tracing.following.values import Accessor, Traced

_PLAIN = (str, bytes, int, float, type(None), types.ModuleType, types.CodeType)


def reachable(roots: Iterable[Any], known: Container[int] = ()) -> dict[int, Any]:
    """By id, in an order that is the same in each run. Libraries' objects are not looked into."""
    found: dict[int, Any] = {}
    left = collections.deque(roots)
    while left:
        value = left.popleft()
        if not isinstance(value, _PLAIN) and id(value) not in found and id(value) not in known:
            found[id(value)] = value
            left += _held_by(value)
    return found


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, Traced):
        return [value.subject] if isinstance(value, Accessor) else []
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | collections.deque):
        return value
    if isinstance(value, types.MethodType):
        return (value.__self__, value.__func__)
    if isinstance(value, functools.partial):
        return (value.func, value.args, value.keywords)
    if isinstance(value, types.CellType):
        return [] if value == types.CellType() else [value.cell_contents]
    if isinstance(value, types.FunctionType):
        own = (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
        return (*(own if is_own_function(value) else ()), *vars(value).values())
    if isinstance(value, type):
        return (*vars(value).values(), *value.__bases__) if is_own_class(value) else ()
    return (
        (vars(value), type(value))
        if is_own_class(type(value)) and hasattr(value, "__dict__")
        else ()
    )


def _content(value: Any) -> Hashable:
    """Changes when a sequence or an array is changed in place."""
    if type(value) in (list, set, collections.deque):
        return hash(tuple(map(id, value)))
    if str(type(value).__module__).startswith("torch") and hasattr(value, "storage_offset"):
        with contextlib.suppress(TypeError, RuntimeError):  # not every tensor is an array
            value = value.numpy(force=True)
    if isinstance(value, np.ndarray | bytearray):
        return zlib.crc32(np.asarray(value).tobytes())
    return None


@dataclass
class RowScope:
    """Code that runs for each row is being followed."""

    older: dict[int, Any]
    """What was there before, and so is shared by the rows."""


@dataclass
class Memory:
    lasting: dict[int, Any] = field(default_factory=dict)
    """What was there before the call."""
    contents: dict[int, Hashable] = field(default_factory=dict)
    """What those held then."""
    carried: dict[Any, Blocker] = field(default_factory=dict)
    """What a call changes of that: an object's id, or that and an attribute's name."""
    written: dict[tuple[int, str], Any] = field(default_factory=dict)
    """The attributes that this run has set on what is lasting."""
    built: list[Any] = field(default_factory=list)
    """The empty lists, dicts and sets that this run made. A comprehension's is in no variable."""
    scopes: list[RowScope] = field(default_factory=list)

    def keep(self, value: Any) -> None:
        if id(value) not in self.lasting:
            found = reachable([value], self.lasting)
            self.lasting |= found
            self.contents |= {key: _content(own) for key, own in found.items()}

    def carry_changed(self) -> None:
        """For changes that no hook saw: through a view, or inside a library, as by `heappush`."""
        for key, value in self.lasting.items():
            if key not in self.carried and _content(value) != self.contents[key]:
                self.carry(key, f"This {type(value).__name__}")

    def shared_now(self, *more: Any) -> dict[int, Any]:
        variables = (value for frame in followed_frames() for value in frame.f_locals.values())
        roots = [*variables, *self.written.values(), *self.built, *more]
        return reachable(roots, self.lasting)

    def carry(self, key: Any, what: str) -> None:
        advice = "Set it in fit() or load_context(), and only read it afterwards."
        what = f"{what} is changed by one call and read by the next"
        self.carried.setdefault(key, here(what, advice))

    def may_change(self, value: Any) -> bool:
        """False where the change is to be left out."""
        if id(value) in self.lasting:
            self.carry(id(value), f"This {type(value).__name__}")
            return False
        self.require_own(value)
        return True

    def require_own(self, value: Any) -> None:
        if any(id(value) in s.older or id(value) in self.lasting for s in self.scopes):
            advice = "Let each row's code return its result, or append it to one list."
            raise OtherRows("What one row changes here", advice)


MEMORIES: list[Memory] = []


def memory() -> Memory:
    return MEMORIES[-1]
