"""`to_datetime` and `to_timedelta`."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.graphs.onnx.recipes import recipe_of
from mlflow_export.runtime import dates
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.rules import function
from mlflow_export.tracing.following.state import current, fail, genuine, really
from mlflow_export.tracing.following.values import (
    Cell,
    Frame,
    Scalar,
    Series,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import objects, time_operators, times
from mlflow_export.tracing.library.broadcasting import elementwise
from mlflow_export.tracing.library.texts import stepped
from mlflow_export.tracing.symbols import calendars
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    INT,
    OBJECT,
    TRUE,
    Expr,
    any_of,
    where,
)
from mlflow_export.tracing.symbols.times import ZERO, Time, column_of, nanoseconds_in

_OF_TEXT = pd.to_datetime(["2001-02-03 04:05:06"]).dtype
CLOCK = {"hour": "h", "minute": "m", "second": "s"}
_ZONED_ISO = re.compile(r"%Y-%m-%d([T ])%H:%M:%S(\.%f)?%z")
_FIRST_ROW = (
    "pd.to_datetime has errors='coerce' and no format. pandas then takes the layout from a batch's "
    "first date and makes NaT of other layouts, while the export reads each row alone. "
    "Pass format='ISO8601'."
)


class TimeIndex(Series):
    """A `DatetimeIndex` or a `TimedeltaIndex` that is made of a column."""

    stands_for = pd.DatetimeIndex


def parsed(text: Expr, layout: str | None = None, coerces: bool = False) -> Time:
    """For a leaf. Without a layout it is ISO 8601."""
    if text.op == "digits":
        return _of_digits(text.args[0], layout)
    if layout is not None and (zoned_iso := _ZONED_ISO.fullmatch(layout)):
        time, fraction = parsed(text, None, coerces), r"\.[0-9]+" if zoned_iso[2] else ""
        pattern = f".{{10}}{zoned_iso[1]}.{{8}}{fraction}(Z|[+-]..:?..)"
        fits = stepped(text, {"op": "fullmatch", "pattern": pattern})
        times.limit(~fits & ~time.missing, f"A date is not written as {layout}")
        return time
    days, second, nanosecond, zoned, offset, status = (
        stepped(text, {"op": "date", "part": part, "format": layout})
        for part in ("days", "second", "nanosecond", "zoned", "offset", "status")
    )
    wanted = "ISO 8601, such as 2024-12-31 or 2024-12-31T23:59:59" if layout is None else layout
    times.limit(status.equals(dates.UNKNOWN), f"A date is not written as {wanted}")
    if not coerces:
        fail(status.equals(dates.NO_DATE), ValueError("a text is not a date"))
    time = Time(_OF_TEXT, days, second, nanosecond, missing=~status.equals(dates.READ))
    if layout is None:
        return replace(time, zoned=zoned.equals(1), offset=where(zoned.equals(1), offset, ZERO))
    has_clock = any(field in layout for field in ("%H", "%M", "%S"))
    time = time if "%f" in layout else replace(time, nanoseconds=ZERO)
    return time if has_clock else replace(time, seconds=ZERO)


def _of_digits(number: Expr, layout: str | None) -> Time:
    if layout not in ("%Y%m%d", "%Y%m", "%Y") or number.dtype.kind != "i":
        raise Blocked("A number is read as a date", "Use integers, and format='%Y%m%d'.")
    own = number.cast(INT)
    own = {"%Y": own * 10_000 + 101, "%Y%m": own * 100 + 1}.get(layout, own)
    time, is_wrong = assembled(own // 10_000, own // 100 % 100, own % 100)
    times.limit(is_wrong, f"A number is not a date written as {layout}")
    return time


def assembled(year: Expr, month: Expr, day: Expr) -> tuple[Time, Expr]:
    """And where there is no such day."""
    first, last = dates.NANOSECOND_YEARS if _OF_TEXT == "M8[ns]" else (1000, 9999)
    times.limit((year < first) | (year > last), f"A year is not from {first} to {last}")
    no_month = (month < 1) | (month > 12)
    start, length = calendars.month_span(year, month.replace(no_month, 1))
    is_wrong = no_month | (day < 1) | (day > length)
    return Time(_OF_TEXT, start + day.replace(is_wrong, 1) - 1), is_wrong


def _of_columns(frame: Frame, errors: str) -> Time:
    example = {label: [1999 if "year" in str(label).lower() else 1] for label in frame.labels}
    found = really(pd.to_datetime, pd.DataFrame(example))
    numbers = {str(label).lower().removesuffix("s"): c.expr for label, c in frame.pairs()}
    if set(numbers) - {"year", "month", "day", *CLOCK} or any(
        own.dtype.kind not in "iuf" for own in numbers.values()
    ):
        raise Blocked("A date is assembled of texts, or of fractions of a second", "Use integers.")
    missing = any_of(numbers[name].is_nan() for name in ("year", "month", "day"))
    parts = []
    for name, most in (("year", 9999), ("month", 99), ("day", 99)):
        own = numbers[name].replace(missing, 2000 if name == "year" else 1)
        own = own if own.dtype.kind == "f" else own.cast(INT)
        is_odd = (own < 0) | (own > most) | ~own.equals(own.cast(INT))
        times.limit(is_odd, "A year, month or day is a fraction, or has too many digits")
        parts.append(own.cast(INT))
    time, is_wrong = assembled(*parts)
    if errors != "coerce":
        fail(is_wrong, ValueError("cannot assemble the dates"))
    time = replace(time, dtype=found.dtype, missing=missing | is_wrong)
    for name in (name for name in CLOCK if name in numbers):
        time = time.plus(
            time_operators.periods(numbers[name], nanoseconds_in(CLOCK[name]), time.dtype)
        )
    return times.in_range(time)


def of_number(number: Expr, reader: Callable[[Any], Any]) -> Time:
    """`reader` is linear, so two real results give its start and its period."""
    if number.dtype == BOOL:
        raise Blocked("Truth values are read as dates")
    start, later = real = really(reader, pd.Series([0, 1]))
    dtype, period = np.dtype(f"{real.dtype.kind}8[{real.dt.unit}]"), (later - start).value
    unit = next((u for u in dates.PER_SECOND if nanoseconds_in(u) == period), None)
    if unit is not None and _is_input(number):
        time, is_far = times.counted(number, unit)
    else:
        time, is_far = time_operators.periods(number, period, dtype), FALSE
    time = replace(time, dtype=dtype).plus(times.constant(start, time).in_utc())
    years = 290 if time.unit == "ns" else 8000
    is_far |= abs(time.days) > years * 365
    times.limit(is_far & ~time.missing, f"A count of time units spans more than {years:,} years")
    return time


def _is_input(number: Expr) -> bool:
    is_column = number.op == "input" and number.dtype == INT and not number.data.is_param
    return is_column and recipe_of(number.data.matrix.value) is not None


def read_column(expr: Expr, real: Callable[[Any], Any], other: Callable[[Expr], Time]) -> Time:
    """`real` reads a real column, and `other` an open text, a number or a time."""

    def known(item: Any) -> Any:
        result = real(pd.Series([item], dtype=object)).iloc[0]
        if isinstance(item, str) and isinstance(result, pd.Timestamp):
            times.require_fixed(item)
        return result

    own = objects.each(expr, known, lambda leaf: replace(other(leaf), family=None).expr)
    return times.joined(own) or Time(real(pd.Series([np.nan])).values.dtype, missing=TRUE)


def _read(values: Any, real: Callable[..., Any], other: Callable[[Expr], Time]) -> Any:
    if isinstance(values, Scalar):
        return read_one(values, real, other)
    series = values if isinstance(values, Series) else current().call(pd.Series, values)
    result = elementwise(lambda cell: times.cell(read_column(cell.expr, real, other)), series)
    is_column = type(values) is Series
    return result if is_column else TimeIndex(result.cell, result.label, result.rows)


def read_one(value: Scalar, real: Callable[[Any], Any], other: Callable[[Expr], Time]) -> Any:
    def known(item: Any) -> Any:
        result = real(item)
        if isinstance(item, str) and isinstance(result, datetime.date):
            times.require_fixed(item)
        return result

    return scalar(Cell(objects.each(value.cell.expr, known, lambda e: other(e).expr), OBJECT))


def _as_moment(leaf: Expr) -> Time:
    if not (time := Time.of(leaf)).is_moment:
        raise genuine(TypeError("a duration is not a date"))
    real = pd.to_datetime(column_of(times.example(time)))
    return time if time.family is None else times.like(time, real)


@function(pd.to_datetime)
def to_datetime(arg: Any, errors: str = "raise", **settings: Any) -> Any:
    layout, utc = settings.get("format"), settings.get("utc")
    layout = None if layout in ("ISO8601", "mixed") else layout
    if errors not in ("raise", "coerce") or traced_in(settings) or not settings.get("exact", True):
        raise Blocked("to_datetime has errors='ignore' or exact=False", "Use errors='coerce'.")
    real = functools.partial(pd.to_datetime, errors=errors, **settings)
    really(real, pd.Series([np.nan]))  # raises for settings that this pandas lacks
    if isinstance(arg, dict):
        arg = current().call(pd.DataFrame, arg)

    def other(leaf: Expr) -> Time:
        if leaf.dtype.kind in "mM":
            time = _as_moment(leaf)
        elif leaf.dtype != OBJECT:
            time = of_number(leaf, real) if not layout else _of_digits(leaf, layout)
        elif (settings.get("dayfirst") and not layout) or {"unit", "origin"} & set(settings):
            raise Blocked("Texts are read with dayfirst, unit or origin", "Pass their format.")
        else:
            time = parsed(leaf, layout, errors == "coerce")
            is_guessed = errors == "coerce" and not settings.get("format")
            if is_guessed and not isinstance(arg, Scalar) and _FIRST_ROW not in current().warnings:
                current().warnings.append(_FIRST_ROW)
        return times.converted(time, datetime.UTC) if utc else time

    if isinstance(arg, Frame):
        time = _of_columns(arg, errors)
        return Series(
            times.cell(times.converted(time, datetime.UTC) if utc else time), None, arg.rows
        )
    return _read(arg, real, other)


@function(pd.DatetimeIndex)
def _datetime_index(data: Any) -> TimeIndex:
    own = to_datetime(data, format="mixed")
    return TimeIndex(own.cell, own.label, own.rows)


@function(pd.to_timedelta)
def to_timedelta(arg: Any, unit: str | None = None, errors: str = "raise") -> Any:
    real = functools.partial(pd.to_timedelta, unit=unit, errors=errors)

    def other(leaf: Expr) -> Time:
        if leaf.dtype == OBJECT or leaf.dtype.kind == "M":
            raise Blocked("A text or a date is read as a duration", "Pass a number and its unit.")
        return (
            replace(Time.of(leaf), family=None) if leaf.dtype.kind == "m" else of_number(leaf, real)
        )

    return _read(arg, real, other)
