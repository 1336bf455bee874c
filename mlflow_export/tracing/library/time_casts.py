"""`astype` to and from moments and durations, and putting values among them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail, really
from mlflow_export.tracing.following.values import (
    Cell,
)
from mlflow_export.tracing.library import objects, time_operators, times
from mlflow_export.tracing.library.time_reading import (
    of_number,
    parsed,
    read_column,
)
from mlflow_export.tracing.symbols.expressions import (
    FALSE,
    INT,
    OBJECT,
    TRUE,
    Expr,
    where,
)
from mlflow_export.tracing.symbols.times import Time, column_of, nanoseconds_in


def cast(cell: Cell, dtype: Any, by_pandas: bool) -> Cell:
    """To or from a moment or a duration."""
    if cell.expr.dtype.kind not in "mM":
        return times.cell(_cast_to_time(cell, dtype, by_pandas))
    time = Time.of(cell.expr)
    if by_pandas:
        time = times.like(time, real := column_of(times.example(time)))
        really((real.dt.tz_localize(time.zone) if time.zone else real).astype, dtype)
    if dtype == INT or (dtype == np.float64 and not by_pandas):
        return Cell(time_operators.as_integer(time).cast(dtype), dtype)
    if dtype.kind != time.dtype.kind:
        raise Blocked(f"A date or a duration is cast to {dtype}", "Take its parts with .dt.")
    return times.cell(_in_type(time, dtype, by_pandas))


def _in_type(time: Time, dtype: Any, by_pandas: bool) -> Time:
    if isinstance(dtype, pd.DatetimeTZDtype):
        own = _in_type(time.in_utc(), np.dtype(f"M8[{dtype.unit}]"), by_pandas)
        return times.converted(own, dtype.tz)
    if by_pandas:
        fail(time.zoned & ~time.missing, TypeError("astype cannot remove a zone"))
    if (unit := np.datetime_data(dtype)[0]) in ("Y", "M"):
        raise Blocked(f"A cast to {dtype}", "Take the year and the month with .dt.")
    own = replace(time.in_utc(), family=None)
    if unit == "generic" or (dtype == time.dtype and unit != "us"):
        return own
    own = replace(own.floored(nanoseconds_in(unit)), dtype=dtype)
    return own if time.unit == "ns" else times.in_range(own)


def _cast_to_time(cell: Cell, dtype: Any, by_pandas: bool) -> Time:
    if not by_pandas or not isinstance(dtype, np.dtype):
        raise Blocked(f"Texts or numbers are cast to {dtype}", "Use pd.to_datetime.")
    really(pd.Series([None], dtype=object).astype, dtype)

    def real(values: pd.Series) -> Any:
        return values.astype(dtype)

    def other(leaf: Expr) -> Time:
        if leaf.dtype.kind in "mM":
            return _in_type(Time.of(leaf), dtype, by_pandas)
        if leaf.dtype != OBJECT:
            return of_number(leaf, real)
        if dtype.kind == "m":
            raise Blocked("A text is read as a duration", "Pass a number to pd.to_timedelta.")
        time = parsed(leaf)
        own = _in_type(time, dtype, by_pandas)
        times.limit(~own.nanoseconds.equals(time.nanoseconds), f"A date is finer than {dtype}")
        return own

    return read_column(cell.expr, real, other)


def put(mask: Expr, new: Cell, old: Cell) -> Cell:
    """A column of times with `new` where `mask` holds. Other values make it one of objects."""
    if mask is FALSE:
        return old
    time, kinds = Time.of(old.expr), objects.kinds(new.expr) - objects.MISSING
    if kinds == {"text"} and new.expr.op != "const":
        raise Blocked("Texts are put among dates", "Read them with pd.to_datetime first.")
    if new.expr.op == "const" and kinds <= {"text"}:
        try:
            own = times.constant(new.expr.data, time)
        except ValueError:
            own = None
    else:
        own = times.joined(new.expr) if kinds == {"time"} else None
    if own is None:
        return Cell(where(mask, new.expr.cast(OBJECT), old.expr.cast(OBJECT)), OBJECT)
    if own.zone is not None and time.zone is not None:
        own = times.converted(own, time.zone)
    if own.is_at(own.floored(nanoseconds_in(time.unit))) is TRUE:
        own = replace(own, dtype=time.dtype)
    return times.cell(times.either(mask, own, time))
