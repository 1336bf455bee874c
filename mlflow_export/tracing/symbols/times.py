"""Moments and durations as formulas of small whole numbers, which a target of 32 bits can hold."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FALSE,
    FLOAT,
    INT,
    Expr,
    const,
    make,
    where,
)

DAY, BILLION = 86_400, 10**9
ZERO = const(0, INT)
_NOT_A_TIME = np.iinfo(np.int64).min


def nanoseconds_in(unit: str) -> int:
    return int(np.timedelta64(1, unit).astype("m8[ns]").astype(INT))  # type: ignore[call-overload]


@dataclass(frozen=True)
class Time:
    """A moment is as its own clock shows it. The parts are in range even where it is missing."""

    dtype: np.dtype
    days: Expr = ZERO
    """Since 1970, for a moment."""
    seconds: Expr = ZERO
    nanoseconds: Expr = ZERO
    zoned: Expr = FALSE
    offset: Expr = ZERO
    """Seconds east of UTC."""
    missing: Expr = FALSE
    zone: datetime.tzinfo | None = None
    """None also where each text brings its own offset."""
    family: Any = None
    """The type of one value, where that is not pandas' own."""

    @classmethod
    def of(cls, expr: Expr) -> Time:
        if expr.op != "time":
            raise TypeError("dates of different types or zones are mixed")
        return cls(expr.dtype, *expr.args, *expr.data)  # type: ignore[arg-type]

    @property
    def expr(self) -> Expr:
        parts = (self.days, self.seconds, self.nanoseconds, self.zoned, self.offset, self.missing)
        return make("time", self.dtype, *parts, data=(self.zone, self.family))

    @property
    def is_moment(self) -> bool:
        return self.dtype.kind == "M"

    @property
    def unit(self) -> str:
        return np.datetime_data(self.dtype)[0]

    def shifted(self, days: Expr = ZERO, seconds: Expr = ZERO, nanoseconds: Expr = ZERO) -> Time:
        """Each amount is less than the next larger unit, and may be negative."""
        carry, nanoseconds = _carried(self.nanoseconds, nanoseconds, BILLION)
        carry, seconds = _carried(self.seconds, _sum(seconds, carry), DAY)
        days = _sum(_sum(self.days, days), carry)
        return replace(self, days=days, seconds=seconds, nanoseconds=nanoseconds)

    def plus(self, other: Time, sign: int = 1) -> Time:
        parts = (other.days, other.seconds, other.nanoseconds)
        moved = self.shifted(*(part if sign > 0 else -part for part in parts))
        return replace(moved, missing=self.missing | other.missing)

    def negated(self) -> Time:
        return replace(self, days=ZERO, seconds=ZERO, nanoseconds=ZERO).plus(self, -1)

    def naive(self) -> Time:
        return replace(self, zoned=FALSE, offset=ZERO, zone=None)

    def in_utc(self) -> Time:
        """Without a zone."""
        return self.shifted(seconds=-self.offset).naive()

    def is_before(self, other: Time) -> Expr:
        """By the clocks, and whether or not one is missing."""
        before = FALSE
        for name in ("nanoseconds", "seconds", "days"):
            ours, theirs = getattr(self, name), getattr(other, name)
            if name == "days" or theirs is not ZERO or before is not FALSE:
                before = (ours < theirs) | (ours.equals(theirs) & before)
        return before

    def is_at(self, other: Time) -> Expr:
        same_second = self.days.equals(other.days) & self.seconds.equals(other.seconds)
        return same_second & self.nanoseconds.equals(other.nanoseconds)

    def floored(self, nanoseconds: int) -> Time:
        """To a multiple of that many nanoseconds since 1970."""
        seconds, days = nanoseconds // BILLION, nanoseconds // (DAY * BILLION)
        if nanoseconds == 1:
            return self
        if nanoseconds % (DAY * BILLION) == 0:
            whole = self.days if days == 1 else self.days - self.days % days
            return replace(self, days=whole, seconds=ZERO, nanoseconds=ZERO)
        if nanoseconds % BILLION == 0 and DAY % seconds == 0:
            return replace(self, seconds=self.seconds - self.seconds % seconds, nanoseconds=ZERO)
        if BILLION % nanoseconds == 0:
            return replace(self, nanoseconds=self.nanoseconds - self.nanoseconds % nanoseconds)
        raise ValueError("the period neither divides a day nor is whole days")

    def whole_seconds(self) -> Expr:
        """A float, which unlike an integer of 32 bits cannot wrap around."""
        return self.days.cast(FLOAT) * DAY + self.seconds.cast(FLOAT)

    def over(self, other: Time, unit: str) -> Expr:
        """NumPy divides counts of `unit`. Whole seconds have the same ratio, also in float32."""
        tick = min(nanoseconds_in(unit), BILLION)
        ours, theirs = (
            own.whole_seconds() * (BILLION // tick) + own.nanoseconds.cast(FLOAT) / tick
            for own in (self, other)
        )
        are_whole = self.nanoseconds.equals(0) & other.nanoseconds.equals(0)
        ratio = where(are_whole, self.whole_seconds() / other.whole_seconds(), ours / theirs)
        return ratio.replace(self.missing | other.missing, np.nan)

    def count(self, nanoseconds: int, dtype: np.dtype = INT) -> Expr:
        """How many whole periods of that length it holds."""
        own, per_day = self.floored(nanoseconds), DAY * BILLION // nanoseconds
        if not per_day:
            return (own.days // (nanoseconds // (DAY * BILLION))).cast(dtype)
        if nanoseconds >= BILLION:
            return _sum(
                own.days.cast(dtype) * per_day, (own.seconds / (DAY // per_day)).cast(dtype)
            )
        seconds = own.days.cast(dtype) * DAY + own.seconds.cast(dtype)
        return seconds * (BILLION // nanoseconds) + (own.nanoseconds / nanoseconds).cast(dtype)

    def ticks(self) -> Expr:
        """What NumPy stores."""
        return self.in_utc().count(nanoseconds_in(self.unit)).replace(self.missing, _NOT_A_TIME)


def _sum(a: Expr, b: Expr) -> Expr:
    return a if _is_zero(b) else b if _is_zero(a) else a + b


def _is_zero(expr: Expr) -> bool:
    return expr.op == "const" and not expr.data


def _carried(part: Expr, more: Expr, base: int) -> tuple[Expr, Expr]:
    if more is ZERO:
        return ZERO, part
    total = _sum(part, more)
    carry = (total >= base).cast(INT) - (total < 0).cast(INT)
    return carry, total - carry * base


def from_count(count: Expr, nanoseconds: int, dtype: Any) -> Time:
    """That many periods, each of which is whole seconds or divides a second."""
    dtype = np.dtype(dtype)
    if nanoseconds % (DAY * BILLION) == 0:
        return Time(dtype, count * (nanoseconds // (DAY * BILLION)))
    if nanoseconds % BILLION == 0:
        seconds, fraction = count * (nanoseconds // BILLION), ZERO
    elif BILLION % nanoseconds == 0:
        per_second = BILLION // nanoseconds
        seconds, fraction = count // per_second, count % per_second * nanoseconds
    else:
        raise ValueError("the period is neither whole seconds nor divides a second")
    return Time(dtype, seconds // DAY, seconds % DAY, fraction)


def from_values(place: Expr, values: pd.Series) -> Time:
    """The item at `place` of a real column of moments or durations."""
    zone = getattr(values.dtype, "tz", None)
    shown = values if zone is None else values.dt.tz_localize(None)
    missing, tick = values.isna().to_numpy(), nanoseconds_in(values.dt.unit)
    ticks, in_utc = (np.where(missing, 0, own.array.asi8) for own in (shown, values))
    seconds, fraction = np.divmod(ticks, BILLION // tick)
    parts = (*np.divmod(seconds, DAY), fraction * tick, (ticks - in_utc) // (BILLION // tick))
    days, second, nanosecond, offset = (place.look_up(part, INT) for part in parts)
    zoned = const(zone is not None, BOOL)
    return Time(shown.dtype, days, second, nanosecond, zoned, offset, place.look_up(missing), zone)


def column_of(value: Any) -> pd.Series:
    """A real column of this value. pandas 2 would put a moment or a duration in nanoseconds."""
    if not isinstance(value, pd.Timestamp | pd.Timedelta):
        return pd.Series([value])
    column = pd.Series(np.array([value.to_numpy()]))
    zone = getattr(value, "tz", None)
    return column if zone is None else column.dt.tz_localize("UTC").dt.tz_convert(zone)


def from_value(value: Any) -> Time:
    """For a real moment or duration."""
    if isinstance(value, datetime.timedelta | np.timedelta64 | pd.offsets.Tick):
        return from_values(ZERO, column_of(pd.Timedelta(value)))
    return from_values(ZERO, column_of(pd.Timestamp(value)))
