"""Cells of moments and durations: their types, ranges and zones, and their place among keys.

pandas itself says which type an operation gives and whether it is allowed, on an `example`.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.runtime.dates import MISSING, PER_SECOND, UNKNOWN
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail, really
from mlflow_export.tracing.following.values import Cell
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.symbols import calendars
from mlflow_export.tracing.symbols.emit import Place
from mlflow_export.tracing.symbols.expressions import (
    FALSE,
    INT,
    OBJECT,
    TRUE,
    Expr,
    const,
    make,
    where,
)
from mlflow_export.tracing.symbols.times import ZERO, Time, from_value, from_values

PYTHONS = (datetime.datetime, datetime.date, datetime.timedelta)


def date_at(place: Place, unit: str) -> Cell:
    """The cell of an input that counts `unit` since 1970."""
    return cell(counted(make("input", INT, data=place), unit)[0])


def counted(count: Expr, unit: str) -> tuple[Time, Expr]:
    """An input is split before it reaches a target that lacks int64. Also where that fails."""
    days, second, nanosecond, status = (
        make("recipe", INT, count, data=({"op": "date", "part": part, "unit": unit},))
        for part in ("days", "second", "nanosecond", "status")
    )
    fraction = ZERO if unit == "s" else nanosecond
    time = Time(np.dtype(f"M8[{unit}]"), days, second, fraction, missing=status.equals(MISSING))
    return time, status.equals(UNKNOWN)


def cell(time: Time) -> Cell:
    if time.family is datetime.date:
        return Cell(time.expr.cast(OBJECT), OBJECT)
    return Cell(time.expr, pd.DatetimeTZDtype(time.unit, time.zone) if time.zone else time.dtype)


def for_numpy(own: Cell) -> Cell:
    """`Series.values` is in UTC."""
    return cell(Time.of(own.expr).in_utc()) if own.expr.op == "time" else own


def boxed(expr: Expr) -> Expr:
    """With NaT, which has a type of its own, as a leaf of its own."""

    def other(leaf: Expr) -> Expr:
        is_gap = leaf.args[-1] if leaf.op == "time" else FALSE
        return leaf.cast(OBJECT).replace(is_gap, pd.NaT)

    return objects.each(expr, lambda item: item, other) if "time" in objects.kinds(expr) else expr


def example(time: Time) -> Any:
    """A real value of its type, without a zone."""
    if time.unit not in PER_SECOND:  # only NumPy has such a unit
        return time.dtype.type(1, time.unit)
    if time.family in PYTHONS:
        return time.family(2001, 2, 3) if time.is_moment else time.family(1)
    return (pd.Timestamp(2001, 2, 3) if time.is_moment else pd.Timedelta(days=1)).as_unit(time.unit)


def like(time: Time, real: Any) -> Time:
    """In the type of a real value or column."""
    if isinstance(real, pd.Series | np.generic):
        return replace(time, dtype=real.dtype, family=None)
    dtype = from_value(real).dtype
    if type(real) in PYTHONS:
        return replace(time, dtype=np.dtype(f"{dtype.kind}8[us]"), family=type(real))
    return replace(time, dtype=dtype, family=None)


def limit(condition: Expr, what: str) -> None:
    fail(condition, ValueError(what), is_limit=True)


def in_range(time: Time) -> Time:
    """The source raises for what its type cannot hold."""
    kind: Any = pd.Timestamp if time.is_moment else pd.Timedelta
    if time.family in (datetime.datetime, datetime.date):
        kind = datetime.datetime
    elif time.unit != "ns":
        return time
    own = time if kind is datetime.datetime else time.in_utc()
    outside = own.is_before(from_value(kind.min)) | from_value(kind.max).is_before(own)
    fail(outside & ~time.missing, OverflowError("a date or a duration is out of range"))
    return time


def require_fixed(text: str) -> None:
    """pandas reads 'today', and a time without a date, by the clock."""
    has_date = re.search(r"\d{4}|\d+[-/.]\d+[-/.]\d+", text) is not None
    if not has_date and re.search(r"\d|now|today", text.lower()):
        raise Blocked(f"The date {text!r} may depend on the clock", "Write it in ISO 8601.")


def constant(value: Any, beside: Time) -> Time:
    """A real value as pandas takes it for a column: a text is on that column's clock."""
    if isinstance(value, str):
        if not beside.is_moment:
            return constant(really(pd.Timedelta, value), beside)
        require_fixed(value)
        own = constant(really(pd.Timestamp, value, tz=beside.zone), beside)
        return own if own.zoned is TRUE else replace(own, zoned=beside.zoned, offset=beside.offset)
    if objects.is_absent(value):
        return replace(beside, days=ZERO, seconds=ZERO, nanoseconds=ZERO, missing=TRUE)
    return from_value(value)


def _offset(zone: datetime.tzinfo, utc: Time) -> Expr:
    if not calendars.is_fixed(zone):
        if utc.family is not None:
            raise Blocked("A datetime has a zone with changing offsets", "Use pd.Timestamp.")
        first, last = calendars.ZONE_DAYS
        outside = ((utc.days < first - 1) | (utc.days > last)) & ~utc.missing
        limit(outside, "An export knows the offsets of time zones from 1970 until 2100")
    return calendars.offset_at(zone, utc.days, utc.seconds)


def converted(time: Time, zone: datetime.tzinfo | None) -> Time:
    """The same instant on that zone's clock. A moment without a zone is in UTC."""
    if zone is None:
        return time.in_utc()
    offset = _offset(zone, time.in_utc())
    return replace(time.in_utc().shifted(seconds=offset), zoned=TRUE, offset=offset, zone=zone)


def localized(time: Time, zone: datetime.tzinfo) -> Time:
    """What the clock shows stays. pandas raises for what it shows twice, or never."""
    own = time.naive()
    early, late = (_offset(zone, own.shifted(days=const(days, INT))) for days in (-1, 1))
    fits = [_offset(zone, own.shifted(seconds=-guess)).equals(guess) for guess in (early, late)]
    is_unclear = ~early.equals(late) & fits[0].equals(fits[1]) & ~time.missing
    fail(is_unclear, ValueError("a time is ambiguous or does not exist in its zone"))
    return replace(own, zoned=TRUE, offset=where(fits[0], early, late), zone=zone)


def reset(time: Time) -> Time:
    """For a moment whose clock has been set to another time."""
    return (
        time if time.zone is None or calendars.is_fixed(time.zone) else localized(time, time.zone)
    )


def either(condition: Expr, yes: Time, no: Time) -> Time:
    """In the finer of their units."""
    if yes.is_moment != no.is_moment:
        raise Blocked("A column holds both dates and durations")
    if None not in (yes.zone, no.zone) and yes.zone != no.zone:
        raise Blocked("A column holds dates of several zones", "Convert them to one zone first.")
    is_mixed = (yes.zoned ^ no.zoned) & ~yes.missing & ~no.missing & condition
    limit(is_mixed, "Dates with and without a zone are put in one column")
    dtype, zone = np.result_type(yes.dtype, no.dtype), no.zone or yes.zone
    arms = (replace(own, dtype=dtype, zone=zone, family=no.family).expr for own in (yes, no))
    chosen = Time.of(where(condition, *arms))
    return chosen if yes.dtype == no.dtype else in_range(chosen)


def joined(expr: Expr) -> Time | None:
    """For objects that are times or missing; None if all are missing."""
    if expr.op in ("time", "box"):
        leaf = expr if expr.op == "time" else expr.args[0]
        return Time.of(leaf) if leaf.dtype.kind in "mM" else None
    if expr.op == "Where" and expr.dtype == OBJECT:
        condition, yes, no = expr.args[0], joined(expr.args[1]), joined(expr.args[2])
        if yes is not None and no is not None:
            return either(condition, yes, no)
        own, is_gap = (no, condition) if yes is None else (yes, ~condition)
        return own and replace(own, missing=own.missing | is_gap)
    items = [expr.data] if expr.op == "const" else list(expr.data)
    if all(map(objects.is_absent, items)):
        return None
    values = pd.Series([pd.NaT if objects.is_absent(item) else item for item in items])
    if values.dtype.kind not in "mM":
        raise Blocked("A column holds dates of several zones or types", "Convert them to one.")
    return from_values(ZERO if expr.op == "const" else expr.args[0], values)


def _is_date(leaf: Expr) -> bool:
    if leaf.op == "time":
        return Time.of(leaf).family is datetime.date
    return any(type(item) is datetime.date for item in objects.options(leaf) or ())


def inferred(expr: Expr) -> Cell:
    """The column that pandas makes of objects that are times. It has no type for plain dates."""
    if any(map(_is_date, objects.leaves(expr))) or (time := joined(expr)) is None:
        return Cell(expr, OBJECT)
    return cell(replace(time, family=None))


def position(leaf: Expr, keys: Sequence[Any], if_missing: int) -> Expr:
    """Its place among `keys`, or their number. Whether a text finds a date differs by the call."""
    time, own = Time.of(leaf), example(Time.of(leaf))
    by_clock: dict[tuple[Expr, int, int], dict[int, int]] = {}
    for place, key in enumerate(keys):
        if objects.is_absent(key) or objects.kind_of(key) in objects.NUMBERS:
            continue
        is_alike = (type(key) is datetime.date) == (type(own) is datetime.date)
        if objects.kind_of(key) != "time" or not is_alike:
            advice = "Convert the keys with pd.to_datetime, or both sides to dates."
            raise Blocked("A date is looked up among keys of another type", advice)
        if (known := from_value(key)).is_moment == time.is_moment:
            utc = known.in_utc()
            clock = (known.zoned, utc.seconds.data, utc.nanoseconds.data)
            by_clock.setdefault(clock, {}).setdefault(int(utc.days.data), place)
    found, utc = const(len(keys), INT), time.in_utc()
    for (zoned, second, nanosecond), days in by_clock.items():
        own_place = objects.position(utc.days, list(days)).look_up([*days.values(), len(keys)])
        fits = utc.seconds.equals(second) & utc.nanoseconds.equals(nanosecond)
        found = found.replace(fits & time.zoned.equals(zoned), own_place)
    return found if time.missing is FALSE else found.replace(time.missing, if_missing)


def may_be_read(text: str, expr: Expr) -> bool:
    try:
        return (pd.Timestamp if Time.of(expr).is_moment else pd.Timedelta)(text) is not pd.NaT
    except ValueError:
        return False


def keys_for_isin(expr: Expr, values: Any) -> list[Any]:
    """The values that `isin` finds. pandas 2 reads texts and plain dates, and pandas 3 does not."""
    time = Time.of(expr)
    read = pd.Timestamp if time.is_moment else pd.Timedelta
    found = []
    for value in values:
        if isinstance(value, str) and time.is_moment:
            require_fixed(value)
        try:
            key = read(value)
        except (TypeError, ValueError):
            continue
        column = pd.Series([key], dtype=time.dtype if key is pd.NaT else None)
        found += [key] * bool(really(column.isin, values).iloc[0])
    return found


objects.ON_TIMES.update(inferred=inferred, position=position)
