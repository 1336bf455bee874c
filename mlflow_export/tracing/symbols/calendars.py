"""The Gregorian calendar and the offsets of time zones, for counts of days since 1970."""

from __future__ import annotations

import calendar
import datetime
import functools

import numpy as np
import pandas as pd

from mlflow_export.tracing.symbols.expressions import INT, Expr, const
from mlflow_export.tracing.symbols.numbers import count_below
from mlflow_export.tracing.symbols.times import DAY

TWO_YEARS = pd.date_range("2023-01-01", "2024-12-31")
"""A common year and a leap year: the dates that `place_in_year` numbers."""
ZONE_DAYS = (0, 47_482)
"""The days for which offsets are listed: from 1970 until 2100."""
_YEAR_ONE = -719_162
_LEAPS = [calendar.isleap(year) for year in range(400)]
_DAYS_BEFORE = np.cumsum([0, *(365 + _LEAPS[year % 400] for year in range(1, 401))])
_MONTH_STARTS = np.flatnonzero(TWO_YEARS.day == 1)
_MONTH_LENGTHS = TWO_YEARS.days_in_month[_MONTH_STARTS]


def year_and_day(days: Expr) -> tuple[Expr, Expr]:
    """The day of the year counts from 0."""
    since = days - _YEAR_ONE
    day = since % _DAYS_BEFORE[400]
    year = day // 366  # too early by one at most, since 400 years have 303 days less than that
    year = year + (day >= year.look_up(_DAYS_BEFORE[1:])).cast(INT)
    return since // _DAYS_BEFORE[400] * 400 + year + 1, day - year.look_up(_DAYS_BEFORE)


def _days_of(years: Expr) -> Expr:
    """Of that many years from the year 1 on."""
    return years * 365 + years // 4 - years // 100 + years // 400


def _is_leap(year: Expr) -> Expr:
    return (year % 400).look_up(_LEAPS)


def place_in_year(days: Expr) -> Expr:
    year, day = year_and_day(days)
    return day.replace(_is_leap(year), day + 365)


def civil(days: Expr) -> tuple[Expr, Expr, Expr]:
    """The year, the month and the day."""
    place = place_in_year(days)
    month, day = place.look_up(TWO_YEARS.month, INT), place.look_up(TWO_YEARS.day, INT)
    return year_and_day(days)[0], month, day


def month_span(year: Expr, month: Expr) -> tuple[Expr, Expr]:
    """The first day of a month from 1 to 12, and its length."""
    place = (month - 1).replace(_is_leap(year), month + 11)
    start = _days_of(year - 1) + place.look_up(_MONTH_STARTS % 365, INT) + _YEAR_ONE
    return start, place.look_up(_MONTH_LENGTHS, INT)


def weekday(days: Expr) -> Expr:
    return (days + 3) % 7


def iso_week(days: Expr) -> tuple[Expr, Expr]:
    """The year and the week, which are those of the week's Thursday."""
    year, day = year_and_day(days - weekday(days) + 3)
    return year, day // 7 + 1


def is_fixed(zone: datetime.tzinfo | None) -> bool:
    return zone is None or zone.utcoffset(None) is not None


def offset_at(zone: datetime.tzinfo, days: Expr, seconds: Expr) -> Expr:
    """For a moment in UTC within `ZONE_DAYS`."""
    if (fixed := zone.utcoffset(None)) is not None:
        return const(fixed.total_seconds(), INT)
    changes, offsets = _changes(zone)
    change_days, change_seconds = np.divmod(changes, DAY)
    place = count_below(days, change_days, inclusive=False)
    is_due = days.equals(place.look_up([*change_days, -1], INT))
    has_changed = is_due & (seconds >= place.look_up([*change_seconds, DAY], INT))
    return (place + has_changed.cast(INT)).look_up(offsets, INT)


@functools.cache
def _changes(zone: datetime.tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """The first second of each new offset, and the offsets. No zone changes twice in a day."""

    def offsets(seconds: np.ndarray) -> np.ndarray:
        moments = pd.DatetimeIndex(seconds.astype("M8[s]"), tz="UTC").tz_convert(zone)
        return np.asarray(moments.tz_localize(None).as_unit("s").asi8 - seconds)

    midnights = np.arange(ZONE_DAYS[0] - 2, ZONE_DAYS[1] + 3) * DAY
    early = midnights[np.flatnonzero(np.diff(offsets(midnights)))]
    late = early + DAY
    for _ in range(DAY.bit_length()):
        middle = (early + late) // 2
        is_same = offsets(middle) == offsets(early)
        early, late = np.where(is_same, middle, early), np.where(is_same, late, middle)
    return late, offsets(np.concatenate([midnights[:1], late]))
