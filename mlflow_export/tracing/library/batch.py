"""What depends on the whole batch: its harmless uses, and the operations that are refused."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from mlflow_export.tracing.blockers import FIT_IT, Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import (
    Count,
    Index,
    Position,
    Somewhere,
    row_count,
    row_position,
)
from mlflow_export.tracing.following.rules import attribute, function, method
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    RowList,
    Series,
    Unknown,
    blocked,
    blockers_in,
    traced_in,
)
from mlflow_export.tracing.library import chunks
from mlflow_export.tracing.symbols.expressions import TRUE, Expr, unknown

ONE_ROW = Expr("const", TRUE.dtype, (), TRUE.data)
"""The mask of a table that is made of one row (`one_row.py`). It is true, but is not `TRUE`."""
HISTORY = "Compute it before the model, and pass it as a column."
_FILL = "Fill with a value stored by fit()."
_KEEP_ROWS = "Keep every row in its place, and mark rows with a column instead."
# These give a table like the one that they are called on.
_MIXING = {
    **dict.fromkeys(("shift", "diff", "pct_change", "cumprod", "cummax", "cummin"), HISTORY),
    **dict.fromkeys(("ffill", "bfill", "interpolate"), _FILL),
    **dict.fromkeys(("sort_values", "sort_index", "dropna", "drop_duplicates"), _KEEP_ROWS),
    **dict.fromkeys(("head", "tail", "sample", "nlargest", "nsmallest", "explode"), _KEEP_ROWS),
    "rank": "Store quantiles in fit(), and look the value up with np.searchsorted.",
}
_SUMMARIES = {
    **dict.fromkeys(("rolling", "expanding", "ewm", "resample", "duplicated"), HISTORY),
    **dict.fromkeys(("mode", "quantile", "describe", "corr", "cov", "skew"), FIT_IT),
    **dict.fromkeys(("kurt", "kurtosis", "sem", "corrwith", "autocorr"), FIT_IT),
    **dict.fromkeys(("melt", "stack", "unstack", "pivot", "transpose"), _KEEP_ROWS),
    **dict.fromkeys(
        ("groupby", "value_counts", "factorize", "pivot_table"),
        "Store the table in fit(), and look rows up in it with map or merge.",
    ),
}
_MIRRORED = {
    **{operator.lt: operator.gt, operator.le: operator.ge, operator.eq: operator.eq},
    **{operator.gt: operator.lt, operator.ge: operator.le, operator.ne: operator.ne},
}


def somewhere(holds: Expr, negated: bool = False) -> Somewhere:
    error = OtherRows("This condition", "Decide for each row, with np.where or a mask.")
    return Somewhere(blocked(error), holds=holds, negated=negated)


def count_of(holds: Expr) -> Count:
    """A number that is above zero if `holds` in any row. Only that is known of it."""
    return Count(blocked(OtherRows("This count")), rows=None, holds=holds)  # type: ignore[arg-type]


def operate(real: Callable[..., Any], operands: Sequence[Any]) -> Any:
    first, last = operands[0], operands[-1]
    if real is operator.invert and isinstance(first, Somewhere):
        return replace(first, negated=not first.negated)
    if (
        all(isinstance(own, Somewhere) for own in operands) and first.negated == last.negated
    ) and real is (operator.and_ if first.negated else operator.or_):
        return replace(first, holds=first.holds | last.holds)
    if hasattr(first, "compared") and not isinstance(last, Unknown):
        return first.compared(real, last)
    if hasattr(last, "compared") and not isinstance(first, Unknown) and real in _MIRRORED:
        return last.compared(_MIRRORED[real], first)
    if real is operator.add and all(isinstance(own, Count) for own in operands):
        return count_of(first.holds | last.holds)
    return _of_count(real, first, last)


def _of_count(real: Callable[..., Any], first: Any, last: Any) -> Any:
    count, other = (first, last) if isinstance(first, Count) else (last, first)
    if not isinstance(count, Count):
        return NotImplemented
    if real is operator.mul and isinstance(other, list) and len(other) == 1 and count.rows:
        return RowList(other[0], count.rows)
    if real not in _MIRRORED:
        return NotImplemented
    if isinstance(other, Count) and count.rows and other.rows and count.holds is other.holds:
        return real(1, 1)
    if not isinstance(other, int | float) or not (other <= 1):
        return NotImplemented
    none, one, many = (real(n, other) if count is first else real(other, n) for n in (0, 1, 2))
    if one != many:
        return NotImplemented
    return one if count.holds is TRUE or none == one else somewhere(count.holds, negated=none)


def tainted(table: Any, error: Blocked) -> Any:
    """A table of the same columns, so that the code after it can be followed for more blockers."""
    blockers = blocked(error) | blockers_in(table)
    if isinstance(table, Series):
        return table.holding(Cell(unknown(blockers), np.dtype(float)))
    if isinstance(table, Frame):
        return table.holding(Cell(unknown(blockers), np.dtype(float)) for _ in table.cells)
    return Unknown(blockers)


def mixing(name: str, table: Any, *args: Any, **kwargs: Any) -> Any:
    if name in _SUMMARIES:
        raise OtherRows(name, _SUMMARIES[name])
    return tainted(table, OtherRows(name, _MIXING[name]))


for _name in (*_MIXING, *_SUMMARIES):
    method(_name, Series, Frame)(functools.partial(mixing, _name))


def _of_all_rows(name: str, *args: Any, **kwargs: Any) -> Any:
    raise OtherRows(name)


for _name in ("histogram", "cov", "corrcoef", "bincount"):
    function(getattr(np, _name))(functools.partial(_of_all_rows, f"np.{_name}"))
for _name in ("crosstab", "pivot_table", "merge_asof"):
    function(getattr(pd, _name))(functools.partial(_of_all_rows, f"pd.{_name}"))
for _name in ("zscore", "rankdata", "mode", "iqr", "zmap"):
    function(getattr(scipy.stats, _name))(functools.partial(_of_all_rows, f"stats.{_name}"))


@method("any", Somewhere)
def _any(question: Somewhere, **kwargs: Any) -> Any:
    return question


@method("copy", Index)
@method("sum item", Count)
@method("item", Somewhere)
def _itself(value: Any) -> Any:
    return value


attribute("T", Frame)(functools.partial(mixing, "transpose"))


@attribute("empty", Series, Frame)
def _is_empty(table: Series | Frame) -> Any:
    if isinstance(table, Frame) and not table.labels and not table.dummies:
        return True
    return operate(operator.eq, [row_count(table.rows), 0])


@function(range)
def _range(*ends: Any) -> Any:
    if isinstance(ends[-1], Count) and ends[-1].rows and ends[:-1] in ((), (0,)):
        return RowList(row_position(ends[-1].rows), ends[-1].rows)
    is_all = len(ends) == 3 and isinstance(ends[1], Count) and ends[1].holds is TRUE
    if is_all and not traced_in(ends[::2]) and ends[0] == 0 and ends[2] > 0:
        return chunks.starts(ends[2])
    return Unknown(blockers_in(ends)) if blockers_in(ends) else NotImplemented


@function(np.arange, pd.RangeIndex)
def _arange(*ends: Any) -> Any:
    return _range(*ends)


def is_own_row(key: Any, table: Series | Frame | Array | RowList) -> bool:
    """Whether `key` is the position of the row that a loop over all of `table`'s rows is at."""
    if table.rows.mask is ONE_ROW:
        return type(key) is int and key == 0
    return isinstance(key, Position) and key.rows.mask is table.rows.mask is TRUE
