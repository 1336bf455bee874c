"""Makes up dates like a model's real ones."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.dates import NOT_A_TIME, PER_SECOND
from mlflow_export.runtime.runner import Tensors

USUAL_DAY = 19_800  # since 1970: in March 2024
_SECONDS_A_DAY = 86_400
_YEAR = 366


def ticks_a_day(unit: str) -> int:
    return _SECONDS_A_DAY * PER_SECOND[unit]


def units_of(inputs: Sequence[TensorSpec]) -> dict[str, str]:
    """The inputs that hold dates, each with its unit."""
    return {spec.name: spec.unit for spec in inputs if spec.unit is not None}


def from_days(days: np.ndarray, unit: str) -> np.ndarray:
    """Midnight of each day; of the nearest one, if the unit or Python's dates do not reach it."""
    most = -NOT_A_TIME // ticks_a_day(unit) - 1
    held = np.clip(days, max(-most, -719_162), min(most, 2_932_896))  # the years 1 and 9999
    return held.astype(np.int64) * ticks_a_day(unit)


def draw_dates(
    inputs: Sequence[TensorSpec], seen: Tensors | None, rows: int, rng: np.random.Generator
) -> Tensors:
    """Columns of dates over a year at least, so that every month and weekday occurs.

    Each is drawn as a distance from the one before it: an end that always follows its start must
    still do so, or the model may reject the rows.
    """
    units = units_of(inputs)
    real = {n: _days(None if seen is None else seen[n], unit) for n, unit in units.items()}
    order = sorted(units, key=lambda name: _middle(real[name]))
    drawn, days = {}, np.zeros(rows, np.int64)
    for before, name in zip([None, *order], order, strict=False):
        if before is None:
            days = _first_days(real[name], rows, rng)
        else:
            days = days + _gaps(real[name] - real[before], rows, rng)
        known = _present(real[name])
        timed = (known % 1 != 0).any() if len(known) else rng.random(rows) < 0.5
        seconds = rng.integers(_SECONDS_A_DAY, size=rows) * timed
        ticks = from_days(days, units[name]) + seconds * PER_SECOND[units[name]]
        drawn[name] = ticks.reshape(rows, 1)
    return drawn


def draw_date_texts(
    formats: Mapping[str, str | None],
    seen: Tensors | None,
    rows: int,
    rng: np.random.Generator,
    cautious: bool,
) -> Tensors:
    """A column has one layout, that of its real texts, since pandas reads a batch in one."""
    layouts, real = {}, {}
    for name, own in formats.items():
        if seen is None:
            layouts[name] = own or ("%Y-%m-%d" if cautious else "%Y-%m-%d %H:%M:%S")
        elif layout := _layout_of(texts := seen[name].ravel().tolist(), own):
            layouts[name] = layout
            real[name] = _read(texts, layout).as_unit("s").asi8
    specs = [TensorSpec(name=name, dtype="int64", shape=(-1, 1), unit="s") for name in layouts]
    return {
        name: np.array(pd.to_datetime(ticks.ravel(), unit="s").strftime(layouts[name]), str)[
            :, None
        ]
        for name, ticks in draw_dates(specs, real or None, rows, rng).items()
    }


def _layout_of(texts: list[str], given: str | None) -> str | None:
    first = next((text for text in texts if re.search(r"\d", text)), "")
    with warnings.catch_warnings(action="ignore"):
        guessed = pd.tseries.api.guess_datetime_format(first)
    zone = re.search(r"(Z|[+-][\d:]+)?$", first)
    layouts = (own.replace("%z", zone[0] if zone else "") for own in (given, guessed) if own)
    return next((own for own in layouts if _read(texts, own).notna().any()), None)


def _read(texts: list[str], layout: str) -> pd.DatetimeIndex:
    return pd.to_datetime(texts, format=layout, errors="coerce")


def _days(ticks: np.ndarray | None, unit: str) -> np.ndarray:
    """With the time as a fraction, and NaN for NaT."""
    if ticks is None:
        return np.empty(0)
    whole, rest = np.divmod(ticks.ravel(), ticks_a_day(unit))
    return np.where(ticks.ravel() == NOT_A_TIME, np.nan, whole + rest / ticks_a_day(unit))


def _present(days: np.ndarray) -> np.ndarray:
    return np.asarray(days[~np.isnan(days)])


def _middle(days: np.ndarray) -> float:
    return float(np.median(known)) if len(known := _present(days)) else USUAL_DAY


def _first_days(real: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    known = _present(real)
    low, high = (known.min(), known.max()) if len(known) else (USUAL_DAY - 5 * _YEAR, USUAL_DAY)
    margin = max(0, _YEAR - (high - low)) / 2
    return rng.integers(int(low - margin), int(high + margin) + 1, rows)


def _gaps(real: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Whole days. Where no real gap is negative, none is once the times are added."""
    known = _present(real)
    low, high = (known.min(), known.max()) if len(known) else (1, _YEAR)
    margin = max(3, (high - low) / 4, abs(high) / 4 if len(known) < 5 else 0)
    least = max(low - margin, 1) if low >= 0 else low - margin
    return rng.integers(int(least), int(high + margin) + 1, rows)
