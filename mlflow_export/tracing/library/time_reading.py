"""Making moments and durations of texts, numbers and each other."""

from __future__ import annotations

import datetime
import functools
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
    cell_of,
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
from mlflow_export.tracing.symbols.times import ZERO, Time, nanoseconds_in

_OF_TEXT = pd.to_datetime(["2001-02-03 04:05:06"]).dtype
_CLOCK = {"hour": "h", "minute": "m", "second": "s"}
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
        return _of_digits(text.args[0], layout, coerces)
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


def _of_digits(number: Expr, layout: str | None, coerces: bool) -> Time:
    if layout not in ("%Y%m%d", "%Y%m", "%Y") or number.dtype.kind != "i":
        raise Blocked("A number is read as a date", "Use integers, and format='%Y%m%d'.")
    own = number.cast(INT)
    own = {"%Y": own * 10_000 + 101, "%Y%m": own * 100 + 1}.get(layout, own)
    time, is_wrong = _assembled(own // 10_000, own // 100 % 100, own % 100)
    times.limit(is_wrong, f"A number is not a date written as {layout}")
    return time


def _assembled(year: Expr, month: Expr, day: Expr) -> tuple[Time, Expr]:
    """And where there is no such day."""
    first, last = dates.NANOSECOND_YEARS if _OF_TEXT == "M8[ns]" else (1000, 9999)
    times.limit((year < first) | (year > last), f"A year is not from {first} to {last}")
    no_month = (month < 1) | (month > 12)
    start, length = calendars.month_span(year, month.replace(no_month, 1))
    is_wrong = no_month | (day < 1) | (day > length)
    return Time(_OF_TEXT, start + day.replace(is_wrong, 1) - 1), is_wrong


def _of_columns(frame: Frame, errors: str) -> Time:
    found = really(
        pd.to_datetime,
        pd.DataFrame(
            [[1999 if "year" in str(label).lower() else 1 for label in frame.labels]],
            columns=list(frame.labels),
        ),
    )
    numbers = {str(label).lower().removesuffix("s"): c.expr for label, c in frame.pairs()}
    if set(numbers) - {"year", "month", "day", *_CLOCK} or any(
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
    time, is_wrong = _assembled(*parts)
    if errors != "coerce":
        fail(is_wrong, ValueError("cannot assemble the dates"))
    time = replace(time, dtype=found.dtype, missing=missing | is_wrong)
    for name in (name for name in _CLOCK if name in numbers):
        time = time.plus(
            time_operators.periods(numbers[name], nanoseconds_in(_CLOCK[name]), time.dtype)
        )
    return times.in_range(time)


def _of_number(number: Expr, reader: Callable[[Any], Any]) -> Time:
    """`reader` is linear, so two real results give its start and its period."""
    if number.dtype == BOOL:
        raise Blocked("Truth values are read as dates")
    start, later = real = really(reader, pd.Series([0, 1]))
    dtype, period = np.dtype(f"{real.dtype.kind}8[{real.dt.unit}]"), (later - start).value
    unit = next((u for u in dates.PER_SECOND if nanoseconds_in(u) == period), None)
    if unit is not None and _is_input(number):
        time = replace(times.counted(number, unit), dtype=dtype)
        times.limit(abs(time.days) > 3_000_000, "A count of time units spans more than 8,000 years")
    else:
        time = time_operators.periods(number, period, dtype)
    return times.in_range(time.plus(times.constant(start, time).in_utc()))


def _is_input(number: Expr) -> bool:
    if number.op != "input" or number.dtype != INT or number.data.is_param:
        return False
    return (
        number.data.matrix.value.is_graph_input() or recipe_of(number.data.matrix.value) is not None
    )


def _column(expr: Expr, real: Callable[[Any], Any], other: Callable[[Expr], Time]) -> Time:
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
        return _one(values, real, other)
    series = values if isinstance(values, Series) else current().call(pd.Series, values)
    result = elementwise(lambda cell: times.cell(_column(cell.expr, real, other)), series)
    is_column = type(values) is Series
    return result if is_column else TimeIndex(result.cell, result.label, result.rows)


def _one(value: Scalar, real: Callable[[Any], Any], other: Callable[[Expr], Time]) -> Any:
    def known(item: Any) -> Any:
        result = real(item)
        if isinstance(item, str) and isinstance(result, datetime.date):
            times.require_fixed(item)
        return result

    return scalar(Cell(objects.each(value.cell.expr, known, lambda e: other(e).expr), OBJECT))


def _as_moment(leaf: Expr) -> Time:
    if not (time := Time.of(leaf)).is_moment:
        raise genuine(TypeError("a duration is not a date"))
    real = pd.to_datetime(pd.Series([times.example(time)]))
    return time if time.family is None else times.like(time, real)


@function(pd.to_datetime)
def _to_datetime(arg: Any, errors: str = "raise", **settings: Any) -> Any:
    layout, utc = settings.get("format"), settings.get("utc")
    layout = None if layout in ("ISO8601", "mixed") else layout
    if errors not in ("raise", "coerce") or traced_in(settings) or not settings.get("exact", True):
        raise Blocked("to_datetime has errors='ignore' or exact=False", "Use errors='coerce'.")
    real = functools.partial(pd.to_datetime, errors=errors, **settings)

    def other(leaf: Expr) -> Time:
        if leaf.dtype.kind in "mM":
            time = _as_moment(leaf)
        elif leaf.dtype != OBJECT:
            time = _of_number(leaf, real) if not layout else _of_digits(leaf, layout, False)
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
    own = _to_datetime(data, format="mixed")
    return TimeIndex(own.cell, own.label, own.rows)


@function(pd.to_timedelta)
def _to_timedelta(arg: Any, unit: str | None = None, errors: str = "raise") -> Any:
    real = functools.partial(pd.to_timedelta, unit=unit, errors=errors)

    def other(leaf: Expr) -> Time:
        if leaf.dtype == OBJECT or leaf.dtype.kind == "M":
            raise Blocked("A text or a date is read as a duration", "Pass a number and its unit.")
        return (
            replace(Time.of(leaf), family=None)
            if leaf.dtype.kind == "m"
            else _of_number(leaf, real)
        )

    return _read(arg, real, other)


def _duration(kind: Any, *args: Any, **amounts: Any) -> Any:
    if kind is pd.Timedelta and args:
        return _to_timedelta(*args, **amounts)
    amounts |= dict(zip(("days", "seconds", "microseconds"), args, strict=False))
    real = really(kind, **dict.fromkeys(amounts, 1))
    total = times.like(Time(np.dtype("m8[us]")), real)
    for name, amount in amounts.items():
        number, period = objects.numeric(cell_of(amount).expr), pd.Timedelta(**{name: 1}).value
        fail(number.is_nan(), ValueError("cannot convert NaN to a duration"))
        total = total.plus(time_operators.periods(number, period, total.dtype))
    return Scalar(times.cell(times.in_range(replace(total, missing=FALSE))))


def _moment(kind: Any, *args: Any, **parts: Any) -> Any:
    if kind is pd.Timestamp and len(args) == 1:
        zone = parts.pop("tz", None)
        own = _to_datetime(args[0], **parts)
        if zone is not None:
            raise Blocked("pd.Timestamp is given a zone", "Call tz_localize or tz_convert.")
        return own
    names = ("year", "month", "day", *_CLOCK)
    given = dict(zip(names[: len(args)], args, strict=True)) | parts
    real = really(kind, **dict.fromkeys(given, 1) | {"year": 2000})
    numbers = {name: objects.natural(cell_of(own).expr) for name, own in given.items()}
    if set(given) - set(names) or any(own.dtype.kind not in "iu" for own in numbers.values()):
        raise Blocked("A date is made of what may not be integers", "Call int() on its parts.")
    year, month, day, hour, minute, second = (numbers.get(n, ZERO).cast(INT) for n in names)
    time, is_wrong = _assembled(year, month, day)
    for own, end in ((hour, 24), (minute, 60), (second, 60)):
        is_wrong |= (own < 0) | (own >= end)
    fail(is_wrong, ValueError("a part of a date is out of range"))
    seconds = (hour * 3600 + minute * 60 + second).replace(is_wrong, 0)
    return Scalar(times.cell(times.like(replace(time, seconds=seconds), real)))


for _kind in (pd.Timedelta, datetime.timedelta):
    function(_kind)(functools.partial(_duration, _kind))
for _kind in (pd.Timestamp, datetime.datetime, datetime.date):
    function(_kind)(functools.partial(_moment, _kind))


def _by_python(real: Any, family: type, value: Scalar, *layout: str) -> Any:
    def other(leaf: Expr) -> Time:
        if leaf.dtype != OBJECT:
            raise genuine(TypeError("a date is read from what is not a text"))
        time = parsed(leaf, *layout)
        fail(time.missing, ValueError("a text is not a date"))
        if family is datetime.date:
            times.limit(stepped(leaf, {"op": "length"}) > 10, "A date has a time of day")
            time = replace(time.naive(), seconds=ZERO, nanoseconds=ZERO)
        elif any("%f" in own for own in layout):
            is_long = stepped(leaf, {"op": "search", "pattern": "[0-9]{7}"})
            times.limit(is_long, "A date has more than six digits in a row")
        return replace(time.floored(1000), dtype=np.dtype("M8[us]"), missing=FALSE, family=family)

    return _one(value, lambda item: real(item, *layout), other)


for _real in (datetime.datetime.strptime, datetime.datetime.fromisoformat):
    function(_real)(functools.partial(_by_python, _real, datetime.datetime))
function(datetime.date.fromisoformat)(
    functools.partial(_by_python, datetime.date.fromisoformat, datetime.date)
)


def cast(cell: Cell, dtype: Any, by_pandas: bool) -> Cell:
    """To or from a moment or a duration."""
    if cell.expr.dtype.kind not in "mM":
        return times.cell(_cast_to_time(cell, dtype, by_pandas))
    time = Time.of(cell.expr)
    if by_pandas:
        time = times.like(time, pd.Series([times.example(time)]))
        really(
            pd.Series([times.example(time)]).dt.tz_localize(time.zone).astype
            if time.zone
            else pd.Series([times.example(time)]).astype,
            dtype,
        )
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
            return _of_number(leaf, real)
        if dtype.kind == "m":
            raise Blocked("A text is read as a duration", "Pass a number to pd.to_timedelta.")
        time = parsed(leaf)
        own = _in_type(time, dtype, by_pandas)
        times.limit(~own.nanoseconds.equals(time.nanoseconds), f"A date is finer than {dtype}")
        return own

    return _column(cell.expr, real, other)


def put(mask: Expr, new: Cell, old: Cell) -> Cell:
    """A column of times with `new` where `mask` holds. Other values make it one of objects."""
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
