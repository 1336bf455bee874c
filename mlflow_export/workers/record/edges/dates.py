"""Edge rows for columns of dates, and a view of a row in which the graph can be aimed at."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.column_types import whole_range
from mlflow_export.runtime.dates import NOT_A_TIME, PER_SECOND
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.dates import USUAL_DAY, from_days, ticks_a_day, units_of
from mlflow_export.workers.record.edges.kinds import Edge

_LAST = "T23:59:59.999999999"
# No two are 292 years apart, past which pandas cannot subtract nanoseconds.
_MOMENTS = (
    *(
        "2024-02-29",
        f"2023-12-31{_LAST}",
        "2024-01-01",
        f"1969-12-31{_LAST}",
        "2038-01-19T03:14:08",
    ),
    # ISO weeks 53, 53, 1, 52, 52 and 1, all but the first in another year than the calendar's.
    *("2020-12-31", "2021-01-03", "2024-12-30", "2023-01-01", "2022-01-01T12:00", "2025-12-29"),
    *("2023-02-28", "2023-03-01", "2024-02-28", f"2024-02-29{_LAST}", "2024-03-01", "2024-12-31"),
    *("2000-02-29", "1900-02-28", "1900-03-01", "2100-02-28T18:30", "2100-03-01"),
    *("2024-03-31", "2024-04-01", "2024-04-30T06:00", f"2024-06-30{_LAST}", "2024-10-01T00:00:01"),
    # From the last moment of a Friday to the first of a Monday.
    *(f"2024-07-12{_LAST}", "2024-07-13", f"2024-07-14{_LAST}", "2024-07-15"),
    *("1970-01-01", "1969-12-31", "1955-11-05T06:15:30.5", "2077-08-17T11:59:59.5"),
)
_OPEN_END = "9999-12-31"
_MOST_COLUMNS = 8
_MOST_PAIRS = 6


def date_edges(bases: Sequence[Tensors], inputs: Sequence[TensorSpec]) -> list[Edge]:
    """Each moment in each column: alone, and with the other dates moved along with it."""
    units, turns = units_of(inputs), itertools.cycle(bases)
    rows = []
    for name in units:
        rows += [
            base | {name: _like(base[name], NOT_A_TIME)} for base in itertools.islice(turns, 2)
        ]
    if len(units) > 1:
        rows.append(bases[0] | {name: _like(bases[0][name], NOT_A_TIME) for name in units})
    for first, second in itertools.islice(itertools.combinations(units, 2), _MOST_PAIRS):
        rows += _pairs(next(turns), first, second, units)
    for name, unit in itertools.islice(units.items(), _MOST_COLUMNS):
        for text in _MOMENTS:
            base, ticks = next(turns), _ticks(text, unit)
            rows.append(base | {name: _like(base[name], ticks)})
            if len(units) > 1 and base[name].flat[0] != NOT_A_TIME:
                days = (ticks - int(base[name].flat[0])) // ticks_a_day(unit)
                moved = {n: _later(base[n], days, own) for n, own in units.items() if n != name}
                rows.append(rows[-1] | moved)
        if unit != "ns":
            last = _ticks(_OPEN_END, unit)
            rows.append(bases[0] | {name: _like(bases[0][name], last)})
    return [Edge("dates", row) for row in rows]


def _pairs(base: Tensors, first: str, second: str, units: Mapping[str, str]) -> Iterator[Tensors]:
    """Equal, and in either order: by a tick across midnight, by about a day, and by more."""
    day = ticks_a_day("s")
    for one, other in ((first, second), (second, first)):
        own = int(base[one].flat[0])
        midnight = (USUAL_DAY if own == NOT_A_TIME else own // ticks_a_day(units[one])) * day
        for seconds, ticks in ((0, 0), (0, 1), (day, -1), (day, 0), (day, 1), (45 * day, 0)):
            earlier = (midnight - seconds) * PER_SECOND[units[other]] - ticks
            yield base | {
                one: _like(base[one], midnight * PER_SECOND[units[one]]),
                other: _like(base[other], earlier),
            }


def _ticks(text: str, unit: str) -> int:
    return int(np.array(text, f"datetime64[{unit}]").view(np.int64))


def _like(array: np.ndarray, ticks: int) -> np.ndarray:
    return np.full_like(array, max(ticks, NOT_A_TIME))


def _later(ticks: np.ndarray, days: int, unit: str) -> np.ndarray:
    own, time = np.divmod(ticks, ticks_a_day(unit))
    return np.where(ticks == NOT_A_TIME, NOT_A_TIME, from_days(own + days, unit) + time)


@dataclass(frozen=True)
class InSteps:
    """A row in which one is the least useful step: a day for dates, one for a nullable integer."""

    inputs: Sequence[TensorSpec]

    def of(self, unit: Tensors) -> Tensors:
        counted = dict(unit)
        for spec in self.inputs:
            own = unit[spec.name]
            if spec.unit is not None:
                counted[spec.name] = np.where(
                    own == NOT_A_TIME, USUAL_DAY, own // ticks_a_day(spec.unit)
                )
            elif whole_range(spec.nullable):
                counted[spec.name] = np.nan_to_num(own).astype(np.int64)
        return counted

    def back(self, counted: Tensors) -> Tensors:
        unit = dict(counted)
        for spec in self.inputs:
            if spec.unit is not None:
                unit[spec.name] = from_days(counted[spec.name], spec.unit)
            elif whole_range(spec.nullable):
                unit[spec.name] = counted[spec.name].astype(spec.dtype)
        return unit
