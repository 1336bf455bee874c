"""Loops that take the batch a few rows at a time, and join the results.

One chunk stands for all, as one row does in a loop over rows. Its tables have a mask of their own,
so that nothing but a concatenation of the loop's results counts as an answer for every row.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import Any

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import calls, rules
from mlflow_export.tracing.following.batch_values import BatchValue, Count
from mlflow_export.tracing.following.loops import Filled, append
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import current
from mlflow_export.tracing.following.values import Frame, RowList, Rows, Series, blocked
from mlflow_export.tracing.symbols.along import parts
from mlflow_export.tracing.symbols.expressions import BOOL, OBJECT, TRUE, Expr, make

_JOINING = ("cat", "concat", "concatenate", "hstack", "vstack")
_ADVICE = "Take X[i : i + size], append the result, and concatenate after the loop."


def _write_true(emitter: Any, args: Any, name: str) -> Any:
    return emitter.places([TRUE])


CHUNK, CHUNKS = (
    parts(make("block", OBJECT, data=(_write_true, name)), [BOOL])[0] for name in ("one", "all")
)
"""The masks of a chunk's tables, and of a list with an item for each chunk."""


@dataclass(eq=False, repr=False)
class Bound(BatchValue):
    """The number of a chunk's first row, or of the row after its last."""

    size: int = 1
    is_end: bool = False

    def compared(self, real: Any, other: Any) -> Any:
        if real is not operator.add or self.is_end or other != self.size:
            return NotImplemented
        return replace(self, is_end=True)


def in_chunks(item: Any) -> RowList:
    return RowList(item, Rows(CHUNKS))


def starts(size: int) -> RowList:
    """`range(0, len(X), size)`."""
    return in_chunks(Bound(blocked(OtherRows("A chunk's position", _ADVICE)), size=size))


def is_chunk(key: Any, mask: Expr) -> bool:
    """Whether `key` takes the loop's chunk out of a table that has the rows `mask`."""
    if not isinstance(key, slice) or key.step is not None or mask is not TRUE:
        return False
    ends = [own for own in (key.start, key.stop) if isinstance(own, Bound)]
    return [own.is_end for own in ends] == [False, True]


@method(rules.ARGUMENT, Bound)
def _limited(bound: Bound, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A slice stops at the last row anyway."""
    others = [own for own in args if own is not bound]
    is_length = len(others) == 1 and isinstance(others[0], Count) and others[0].holds is TRUE
    return bound if real is min and bound.is_end and is_length else NotImplemented


@method(rules.ARGUMENT, RowList)
def _joined(items: RowList, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(real, "__name__", "")
    if items.rows.mask is not CHUNKS or name not in _JOINING or args[:1] != (items,):
        return NotImplemented
    call, item = current().call, items.item
    axis = args[1] if args[1:] else kwargs.get("axis", kwargs.get("dim", 0))
    rows = getattr(item, "rows", Rows())
    if rows.mask is not CHUNK or axis != 0 or not isinstance(call(len, item), Count):
        raise OtherRows("Joining these chunks", _ADVICE)
    if name == "concat" and isinstance(item, Series | Frame):
        renumbered = bool(kwargs.get("ignore_index"))
        if rows.renumbered and not renumbered:
            raise OtherRows("The index of the joined chunks", "Pass ignore_index=True.")
        return replace(item, rows=Rows(renumbered=renumbered))
    whole = replace(item, rows=Rows())
    if name.endswith("stack") and (call(getattr, whole, "ndim") == 1) != (name == "hstack"):
        raise OtherRows(f"{name} of these chunks", "Use concatenate.")
    return call(real, [whole], *args[1:], **kwargs)


@function(calls.EXTEND)
def _extend(target: list[Any], values: Any) -> None:
    items = current().call(list, values)
    if not isinstance(items, RowList):
        for item in items:
            append(target, item)
    elif items.rows.mask is CHUNK:
        append(target, Filled(RowList(items.item)))
    else:
        raise Blocked("A list gets more than one item for each row", "Append one result.")
