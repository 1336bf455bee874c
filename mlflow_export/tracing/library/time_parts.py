"""The parts of moments and durations, and `Series.dt`.

A part with a small range is a table of pandas' own results, so whatever follows it is exact too.
"""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import BatchValue
from mlflow_export.tracing.following.rules import ANY_NAME, attribute, method
from mlflow_export.tracing.following.state import assuming, fail, genuine, really
from mlflow_export.tracing.following.values import WHOLE, Accessor, Cell, Frame, Series, blocked
from mlflow_export.tracing.library import batch, objects, times
from mlflow_export.tracing.library.time_reading import TimeIndex
from mlflow_export.tracing.symbols import calendars
from mlflow_export.tracing.symbols.expressions import FALSE, FLOAT, INT, OBJECT, Expr
from mlflow_export.tracing.symbols.times import BILLION, DAY, Time, from_value

Cycle = Callable[[Time], tuple[Expr, pd.DatetimeIndex]]
"""Gives real moments, and the place of the one that has the same parts."""
_SECOND = from_value(pd.Timedelta(seconds=1))


class Times(Accessor):
    pass


def _clock(seconds: int, count: int) -> Cycle:
    moments = pd.date_range("2024-01-01", periods=count, freq=f"{seconds}s")
    return lambda time: (time.seconds // seconds % count, moments)


def _week(time: Time) -> tuple[Expr, pd.DatetimeIndex]:
    return calendars.weekday(time.days), pd.date_range("2024-01-01", periods=7)


def _year(time: Time) -> tuple[Expr, pd.DatetimeIndex]:
    return calendars.place_in_year(time.days), calendars.TWO_YEARS


def _century(frequency: str, time: Time) -> tuple[Expr, pd.DatetimeIndex]:
    moments = pd.date_range("1970-01-01", "2069-12-31", freq=frequency)
    year, month, _ = calendars.civil(time.days)
    place = time.days if frequency == "D" else (year - 1970) * 12 + month - 1
    outside = (place < 0) | (place >= len(moments))
    times.limit(outside & ~time.missing, "A date is written as text, and is not from 1970 to 2069")
    return place.replace(outside, 0), moments


_EDGES = [f"is_{span}_{end}" for span in ("month", "quarter", "year") for end in ("start", "end")]
_CYCLES: dict[str, Cycle] = {
    **dict.fromkeys(("month", "day", "quarter", "dayofyear", "day_of_year", "month_name"), _year),
    **dict.fromkeys(("days_in_month", "daysinmonth", "is_leap_year", *_EDGES), _year),
    **dict.fromkeys(("dayofweek", "day_of_week", "weekday", "isoweekday", "day_name"), _week),
    **{"hour": _clock(3600, 24), "minute": _clock(60, 60), "second": _clock(1, 60)},
}
_WRITTEN: dict[str, Cycle] = {
    **{"aAuw": _week, "HIp": _CYCLES["hour"], "HIpM": _clock(60, 1440), "S": _CYCLES["second"]},
    **{"mbBdej": _year, "YymbB": functools.partial(_century, "MS")},
    "YymbBdejaAuwUWVGF": functools.partial(_century, "D"),
}
_NUMBERS: dict[str, Callable[[Time], Expr]] = {
    "year": lambda time: calendars.year_and_day(time.days)[0],
    "days": lambda time: time.days,
    "seconds": lambda time: time.seconds,
    "toordinal": lambda time: time.days + datetime.date(1970, 1, 1).toordinal(),
    **dict.fromkeys(("microsecond", "microseconds"), lambda time: time.nanoseconds // 1000),
    **dict.fromkeys(("nanosecond", "nanoseconds"), lambda time: time.nanoseconds % 1000),
    **dict.fromkeys(("week", "weekofyear"), lambda time: calendars.iso_week(time.days)[1]),
}


def _tabulated(cycle: Cycle, time: Time, ask: Callable[[Any], Any]) -> Cell:
    """`ask` takes the `dt` of a real column."""
    place, moments = cycle(time)
    if time.missing is not FALSE:
        place, moments = (
            place.replace(time.missing, len(moments)),
            moments.insert(len(moments), pd.NaT),
        )
    values = ask(pd.Series(moments).dt)
    if values.dtype.kind == "O":
        return Cell(place.look_up(values.tolist(), OBJECT), values.dtype)
    return Cell(place.look_up(values.to_numpy()), WHOLE if values.dtype == FLOAT else values.dtype)


def _whole(number: Expr, time: Time, dtype: Any) -> Cell:
    if time.missing is FALSE:
        return Cell(number.cast(dtype), dtype)
    return Cell(number.cast(FLOAT).replace(time.missing, np.nan), WHOLE)


def _period(freq: Any) -> int:
    return int(really(getattr, really(pd.tseries.frequencies.to_offset, freq), "nanos"))


def _rounded(name: str, time: Time, freq: Any) -> Time:
    period = _period(freq)
    low = time.floored(period)
    high = low.plus(from_value(pd.Timedelta(period)))
    goes_up = FALSE
    if name == "ceil":
        goes_up = ~low.is_at(time)
    elif name == "round":
        below, above = time.plus(low, -1), high.plus(time, -1)
        goes_up = above.is_before(below) | (above.is_at(below) & (low.count(period) % 2).equals(1))
    own = times.either(goes_up, high, low)
    return times.reset(own if name == "floor" else times.in_range(own))


def _zone(tz: Any) -> Any:
    return pd.Timestamp(0, tz="UTC").tz_convert(tz).tzinfo


def _localized(time: Time, tz: Any) -> Time:
    if tz is None:
        return time.naive()
    fail(time.zoned & ~time.missing, TypeError("the date has a zone already"))
    return times.localized(time, really(_zone, tz))


def _converted(time: Time, tz: Any) -> Time:
    fail(~time.zoned & ~time.missing, TypeError("the date has no zone to convert from"))
    return times.converted(time, really(_zone, tz))


def _date(time: Time) -> Time:
    return times.like(time.naive().floored(DAY * BILLION), datetime.date.min)


_CHANGES: dict[str, Callable[..., Time]] = {
    **{name: functools.partial(_rounded, name) for name in ("floor", "ceil", "round")},
    "normalize": lambda time: times.reset(time.floored(DAY * BILLION)),
    "to_pydatetime": lambda time: times.like(time.floored(1000), datetime.datetime.min),
    **{"tz_localize": _localized, "tz_convert": _converted, "date": _date},
}


_METHODS = {"day_name", "month_name", "isocalendar", "strftime", "total_seconds", *_CHANGES}
PARTS = {*_CYCLES, *_NUMBERS, *_METHODS}


def _written(time: Time, date_format: str) -> Cell:
    fields = set(re.findall("%-?(.)", date_format)) - {"%"}
    cycle = next((own for known, own in _WRITTEN.items() if fields <= set(known)), None)
    if cycle is None:
        advice = "Write the date and the time of day apart, or take its parts as numbers."
        raise Blocked(f"A date is written as {date_format!r}", advice)
    return _tabulated(cycle, time, lambda real: real.strftime(date_format))


def as_text(leaf: Expr, if_missing: Any) -> Expr:
    if (time := Time.of(leaf)).family is not datetime.date:
        raise Blocked("A time is written as text", "Use strftime, or take its parts with .dt.")
    return _written(time, "%Y-%m-%d").expr.replace(time.missing, if_missing)


def part(name: str, time: Time, /, *args: Any, **kwargs: Any) -> Cell:
    if name in ("day_name", "month_name"):
        return _tabulated(_CYCLES[name], time, lambda real: getattr(real, name)(*args, **kwargs))
    if name == "isoweekday":
        return _tabulated(_week, time, lambda real: real.dayofweek + 1)
    if name in _CYCLES:
        return _tabulated(_CYCLES[name], time, lambda real: getattr(real, name))
    if name in _NUMBERS:
        return _whole(_NUMBERS[name](time), time, INT if name == "days" else np.dtype(np.int32))
    if name in _CHANGES:
        return times.cell(_CHANGES[name](time, *args, **kwargs))
    if name == "strftime":
        return _written(time, *args, **kwargs)
    if name == "timestamp" and time.family is not None:
        raise Blocked("datetime.timestamp depends on the machine's time zone", "Use pd.Timestamp.")
    own = time.in_utc().floored(1000) if name == "timestamp" else time
    return Cell(own.over(_SECOND, time.unit), FLOAT)


def iso_date(time: Time) -> list[Expr]:
    year, week = calendars.iso_week(time.days)
    return [year, week.look_up(range(54)), calendars.weekday(time.days).look_up(range(1, 8))]


@attribute("dt", Series)
def _dt(series: Series) -> Times:
    cell = series.cell
    if cell.dtype == OBJECT and objects.kinds(cell.expr) - objects.MISSING == {"time"}:
        cell = objects.inferred(cell.expr)
    if cell.expr.dtype.kind not in "mM":
        if "time" in objects.kinds(cell.expr):
            raise Blocked("`dt` is used on dates among other objects", "Call pd.to_datetime first.")
        raise genuine(AttributeError("Can only use .dt accessor with datetimelike values"))
    return Times(series.holding(cell))


def _of_column(name: str, owner: Times | TimeIndex, /, *args: Any, **kwargs: Any) -> Any:
    series = owner.subject if isinstance(owner, Times) else owner
    time = Time.of(series.cell.expr)
    really(getattr, pd.Series([times.example(time)]).dt, name)
    if name == "isocalendar":
        parts = (own.cast(FLOAT).replace(time.missing, np.nan) for own in iso_date(time))
        real = pd.Series([times.example(time)]).dt.isocalendar()
        return Frame(tuple(real), tuple(map(Cell, parts, real.dtypes)), series.rows)
    with assuming(series.rows.mask):
        cell = part(name, time, *args, **kwargs)
    is_index = isinstance(owner, TimeIndex) and cell.expr.dtype.kind in "mM"
    return (TimeIndex if is_index else Series)(cell, series.label, series.rows)


@attribute(ANY_NAME, Times)
def _other(owner: Times, name: str) -> Any:
    really(getattr, pd.Series([times.example(Time.of(owner.subject.cell.expr))]).dt, name)
    raise Blocked(f"Series.dt.{name} cannot be followed", "Compute it of the parts of the date.")


@attribute("tz", Times, TimeIndex)
def _tz(owner: Times | TimeIndex) -> Any:
    series = owner.subject if isinstance(owner, Times) else owner
    time = Time.of(series.cell.expr)
    if time.zone is not None or not batch.somewhere(time.zoned & series.rows.mask):
        return time.zone
    return BatchValue(blocked(OtherRows("The zone of a column of texts", "Pass utc=True.")))


for _name in PARTS - {"isoweekday", "toordinal", "to_pydatetime", "week", "weekofyear"}:
    _register = method if _name in _METHODS - {"date"} else attribute
    _register(_name, Times, TimeIndex)(functools.partial(_of_column, _name))
