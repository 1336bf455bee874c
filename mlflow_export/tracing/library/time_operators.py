"""Arithmetic and comparisons of moments and durations."""

from __future__ import annotations

import datetime
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail, really
from mlflow_export.tracing.following.values import WHOLE, Cell, cell_of
from mlflow_export.tracing.library import objects, times
from mlflow_export.tracing.symbols import calendars
from mlflow_export.tracing.symbols.expressions import BOOL, FALSE, FLOAT, INT, OBJECT, TRUE, Expr
from mlflow_export.tracing.symbols.numbers import minimum
from mlflow_export.tracing.symbols.times import (
    BILLION,
    DAY,
    ZERO,
    Time,
    column_of,
    from_count,
    from_value,
    nanoseconds_in,
)

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_MOST_DAYS = 3_000_000  # past the year 9999, and within what float32 counts exactly
_COUNTED: weakref.WeakKeyDictionary[Expr, Time] = weakref.WeakKeyDictionary()


def as_integer(time: Time) -> Expr:
    """It needs 64 bits, so a division of it is computed from the parts instead."""
    if time.unit == "us":  # a text with more digits gives its whole batch another unit
        times.limit(~(time.nanoseconds % 1000).equals(0), "A date has digits past the microsecond")
    ticks = time.ticks()
    _COUNTED[ticks] = time
    return ticks


def operate(
    ufunc: Any, real: Callable[..., Any], cells: Sequence[Cell], by_pandas: bool
) -> Cell | None:
    """None unless it concerns times. `real` is Python's operator for `ufunc`."""
    if cells[0].expr in _COUNTED and ufunc in (np.floor_divide, np.true_divide):
        return _divided_count(ufunc, cells[0].expr, cells[1].expr)
    if not any(map(_is_time, cells)):
        return None
    if any(c.expr.dtype == OBJECT and c.expr.op != "const" for c in cells):
        has_column = by_pandas and any(c.expr.dtype.kind in "mM" for c in cells)
        if has_column and any("text" in objects.kinds(c.expr) for c in cells):
            raise Blocked("Dates meet a column of texts", "Read it with pd.to_datetime first.")
        return None
    if ufunc in (np.isnat, np.isnan):
        return Cell(objects.missing(cells[0].expr), BOOL)
    examples = [_example(cell, by_pandas) for cell in cells]
    result = really(real, *examples)
    if ufunc in _COMPARISONS:
        return Cell(_compared(ufunc, cells, examples), BOOL if by_pandas else bool)
    if result is pd.NaT:
        return cell_of(result)
    own = _computed(ufunc, _operands(cells), result)
    if isinstance(own, Time):
        return times.cell(own)
    is_whole = ufunc is np.floor_divide and own.dtype == FLOAT
    return Cell(own, WHOLE if is_whole else own.dtype)


def truth(expr: Expr) -> Expr:
    """Only a duration of zero is false. NaT is true."""
    time = Time.of(expr)
    return TRUE if time.is_moment else time.missing | ~time.is_at(Time(time.dtype))


def _is_time(cell: Cell) -> bool:
    if cell.expr.op == "const" and cell.expr.dtype == OBJECT:
        return objects.kind_of(cell.expr.data) == "time"
    return cell.expr.dtype.kind in "mM"


def _divided_count(ufunc: Any, ticks: Expr, divisor: Expr) -> Cell | None:
    time = _COUNTED[ticks]
    if divisor.op != "const" or divisor.dtype.kind not in "if" or not divisor.data >= 1:
        return None
    period = int(divisor.data) * nanoseconds_in(time.unit)
    if divisor.data != int(divisor.data) or period % BILLION or period >= 2**63:
        return None
    if ufunc is np.true_divide:
        own = time.in_utc().over(from_value(pd.Timedelta(period)), time.unit)
    elif DAY * BILLION % period == 0:
        own = time.in_utc().count(period, FLOAT)
    else:
        own = (time.in_utc().whole_seconds() / (period // BILLION)).apply("Floor")
    is_whole = ufunc is np.floor_divide and divisor.dtype.kind == "i"
    lowest = ufunc(np.iinfo(np.int64).min, divisor.data)
    return Cell(own.replace(time.missing, lowest), WHOLE if is_whole else FLOAT)


def _example(cell: Cell, by_pandas: bool) -> Any:
    """Zones are left out, since a text may or may not bring one."""
    expr = cell.expr
    if expr.op == "const":
        is_zoned = getattr(expr.data, "tzinfo", None) is not None
        value = cell.dtype(expr.data) if isinstance(cell.dtype, type) else expr.data
        return value.replace(tzinfo=None) if is_zoned else value
    value = times.example(Time.of(expr)) if expr.dtype.kind in "mM" else expr.dtype.type(1).item()
    return column_of(value) if by_pandas else value


def _operands(cells: Sequence[Cell]) -> list[Any]:
    """Each is a `Time`, a number's formula, or one of pandas' offsets."""
    beside = next((Time.of(c.expr) for c in cells if c.expr.op == "time"), Time(np.dtype("m8[s]")))

    def operand(expr: Expr) -> Any:
        if expr.dtype != OBJECT:
            return Time.of(expr) if expr.dtype.kind in "mM" else expr
        is_offset = isinstance(expr.data, pd.offsets.BaseOffset)
        if is_offset and not isinstance(expr.data, pd.offsets.Tick):
            return expr.data
        return times.constant(expr.data, beside)

    return [operand(cell.expr) for cell in cells]


def _on_one_clock(a: Time, b: Time) -> tuple[Time, Time, Expr]:
    """And where only one of them has a zone."""
    clash = (a.zoned ^ b.zoned) & ~a.missing & ~b.missing
    if a.offset is b.offset or FALSE in (a.zoned, b.zoned):
        return a.naive(), b.naive(), clash
    return a.in_utc(), b.in_utc(), clash


def _require_alike(clash: Expr) -> None:
    fail(clash, TypeError("dates with and without a zone are combined"))


def _compared(ufunc: Any, cells: Sequence[Cell], examples: Sequence[Any]) -> Expr:
    try:
        examples[0] < examples[1]  # noqa: B015
    except TypeError:
        return TRUE if ufunc is np.not_equal else FALSE
    operands = _operands(cells)
    if not all(isinstance(own, Time) for own in operands):
        raise Blocked("A duration is compared with a number", "Compare its total_seconds().")
    a, b, clash = _on_one_clock(*operands)
    present = ~a.missing & ~b.missing
    if ufunc in (np.equal, np.not_equal):
        return (a.is_at(b) & present & ~clash) ^ (ufunc is np.not_equal)
    _require_alike(clash)
    a, b = (a, b) if ufunc in (np.less, np.greater_equal) else (b, a)
    return (a.is_before(b) ^ (ufunc in (np.greater_equal, np.less_equal))) & present


def _computed(ufunc: Any, operands: list[Any], result: Any) -> Time | Expr:
    if ufunc in (np.add, np.multiply):
        operands.sort(key=lambda own: (not isinstance(own, Time), not getattr(own, "is_moment", 0)))
    a, b = operands[0], operands[-1]
    are_times = isinstance(a, Time) and isinstance(b, Time)
    if ufunc in (np.negative, np.positive, np.absolute):
        is_turned = a.days < 0 if ufunc is np.absolute else TRUE ^ (ufunc is np.positive)
        return times.either(is_turned, a.negated(), a)
    if ufunc in (np.add, np.subtract) and are_times:
        return _sum(a, b, 1 if ufunc is np.add else -1, result)
    if ufunc in (np.add, np.subtract) and isinstance(b, pd.offsets.BaseOffset):
        return times.in_range(times.like(_moved(a, b if ufunc is np.add else -b), result))
    if ufunc in (np.true_divide, np.floor_divide, np.remainder) and are_times:
        return _divided(ufunc, a, b, result)
    if ufunc in (np.multiply, np.true_divide) and isinstance(b, Expr):
        return times.in_range(_scaled(ufunc, a, b, result))
    if ufunc in (np.minimum, np.maximum, np.fmin, np.fmax) and are_times:
        return _extreme(a, b, ufunc in (np.maximum, np.fmax), skips=ufunc in (np.fmin, np.fmax))
    raise Blocked(f"The function {ufunc.__name__} is applied to dates or durations")


def extreme(exprs: Sequence[Expr], is_later: bool, skips: bool) -> Expr:
    return functools.reduce(lambda a, b: _extreme(a, b, is_later, skips), map(Time.of, exprs)).expr


def _extreme(a: Time, b: Time, is_later: bool, skips: bool) -> Time:
    first, second, clash = _on_one_clock(a, b)
    _require_alike(clash)
    wins = first.is_before(second) if is_later else second.is_before(first)
    wins = (wins & ~b.missing) | a.missing if skips else (wins & ~a.missing) | b.missing
    return times.either(wins, b, a)


def _sum(a: Time, b: Time, sign: int, result: Any) -> Time:
    typed = times.like(a, result)
    for own in (a, b) if typed.unit == "ns" else ():
        if own.unit != "ns":
            times.in_range(replace(own, dtype=np.dtype(f"{own.dtype.kind}8[ns]"), family=None))
    if b.is_moment:
        a, b, clash = _on_one_clock(a, b)
        _require_alike(clash)
    elif typed.family is datetime.date:
        b = b.floored(DAY * BILLION)
    if calendars.is_fixed(a.zone):
        return times.in_range(times.like(a.plus(b, sign), result))
    return times.in_range(times.converted(times.like(a.in_utc().plus(b, sign), result), a.zone))


def _moved(time: Time, offset: Any) -> Time:
    """By steps of the calendar, which keep the time of day."""
    kind, steps = type(offset), {name: n * offset.n for name, n in offset.kwds.items() if n}
    year, month, day = calendars.civil(time.days)
    if kind is pd.offsets.Day:
        days = time.days + offset.n
    elif kind is pd.DateOffset and steps and set(steps) <= {"years", "months", "weeks", "days"}:
        start, length = _month(year, month + steps.get("years", 0) * 12 + steps.get("months", 0))
        days = start + minimum(day, length) + (steps.get("weeks", 0) * 7 + steps.get("days", 0) - 1)
    elif kind is pd.offsets.MonthBegin:
        is_rolled = (day > 1) & (offset.n <= 0)
        days = _month(year, month + offset.n + is_rolled.cast(INT))[0]
    elif kind is pd.offsets.MonthEnd:
        is_rolled = (day < _month(year, month)[1]) & (offset.n > 0)
        days = _month(year, month + (offset.n + 1) - is_rolled.cast(INT))[0] - 1
    else:
        days = None
    if days is None or offset.normalize or not time.is_moment:
        advice = "Add a Timedelta, MonthBegin, MonthEnd, or a DateOffset of days to years."
        raise Blocked(f"The offset {offset!r} is added", advice)
    return times.reset(replace(time, days=days))


def _month(year: Expr, month: Expr) -> tuple[Expr, Expr]:
    return calendars.month_span(year + (month - 1) // 12, (month - 1) % 12 + 1)


def _divided(ufunc: Any, a: Time, b: Time, result: Any) -> Time | Expr:
    is_zero = b.is_at(Time(b.dtype)) & ~a.missing & ~b.missing
    if ufunc is np.true_divide:
        if type(result) is float:
            fail(is_zero, ZeroDivisionError("division by zero"))
        return a.over(b, np.datetime_data(np.result_type(a.dtype, b.dtype))[0])
    period = _length(b)
    if not period or period < 0:
        raise Blocked("A duration is divided by a column", "Divide with /, and use np.floor.")
    if ufunc is np.remainder:
        return times.like(a.plus(a.floored(period), -1), result)
    return (
        a.count(period) if a.missing is FALSE else a.count(period, FLOAT).replace(a.missing, np.nan)
    )


def _length(time: Time) -> int | None:
    """The nanoseconds of a constant duration."""
    parts = (time.days, time.seconds, time.nanoseconds)
    if time.missing is not FALSE or any(part.op != "const" for part in parts):
        return None
    days, seconds, nanoseconds = (int(part.data) for part in parts)
    return (days * DAY + seconds) * BILLION + nanoseconds


def _scaled(ufunc: Any, time: Time, factor: Expr, result: Any) -> Time:
    typed, period = times.like(time, result), _length(time)
    if ufunc is np.multiply and period and period % BILLION == 0:
        return replace(periods(factor, period, typed.dtype), family=typed.family)
    is_known = factor.op == "const" and 0 < abs(factor.data) < np.inf
    if (
        not is_known
        or typed.family is not None
        or (ufunc is np.true_divide) != (abs(factor.data) > 1)
    ):
        raise Blocked(
            "A duration is made longer, or scaled by a column", "Use its total_seconds()."
        )
    ticks = replace(time, missing=FALSE).ticks().replace(time.missing, 0)
    ticks = ticks.cast(FLOAT) if factor.dtype.kind == "f" else ticks
    scaled = (ticks * factor if ufunc is np.multiply else ticks / factor).cast(INT)
    return replace(from_count(scaled, nanoseconds_in(time.unit), time.dtype), missing=time.missing)


def periods(number: Expr, nanoseconds: int, dtype: np.dtype) -> Time:
    """That many periods. How pandas rounds a fraction differs by the call and by the batch."""
    missing = number.is_nan()
    number = number.replace(missing, 0)
    most = min(_MOST_DAYS * DAY * BILLION / abs(nanoseconds), 2.0**63)
    is_odd = abs(number.cast(FLOAT)) > most
    if number.dtype.kind == "f":
        is_odd |= ~number.equals(number.apply("Floor"))
    times.limit(is_odd, "A count of time units is a fraction, or spans more than 8,000 years")
    count = number.replace(is_odd, ZERO).cast(INT)
    return replace(from_count(count, nanoseconds, dtype), missing=missing)
