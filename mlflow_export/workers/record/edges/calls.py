"""Asks the source about many small inputs, some of which it rejects."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mlflow_export.runtime.batching import join_rows, take_rows
from mlflow_export.runtime.runner import Tensors

Predict = Callable[[Tensors], Tensors]

_MOST_ROWS = 64
_VALUES_A_CALL = 1 << 20


@dataclass(frozen=True)
class Calls:
    """A unit is the input of one call: a single row, where rows do not affect each other."""

    predict: Predict
    by_row: bool
    text_dates: Sequence[str] = ()
    """Inputs that dates are read from. pandas takes their format from a call's first row."""

    def ask(self, units: Sequence[Tensors], most: int = _MOST_ROWS) -> list[Tensors | None]:
        """Each unit's answer, or None where `predict` raises. Up to `most` rows share a call."""
        return [answer for group in self.groups(units, most) for answer in self._ask(group)]

    def accepts(self, unit: Tensors) -> bool:
        return self._ask([unit])[0] is not None

    def groups(self, units: Sequence[Tensors], most: int = _MOST_ROWS) -> Iterator[list[Tensors]]:
        for _, run in itertools.groupby(units, self._layout):
            alike = list(run)
            step = max(1, min(most, _VALUES_A_CALL // count_values(alike[0]))) if self.by_row else 1
            yield from (alike[start : start + step] for start in range(0, len(alike), step))

    def _layout(self, unit: Tensors) -> list[object]:
        dates = (re.sub("[0-9]", "0", str(unit[name].tolist())) for name in self.text_dates)
        return [*(array.shape for array in unit.values()), *dates]

    def _ask(self, group: Sequence[Tensors]) -> list[Tensors | None]:
        try:
            with warnings.catch_warnings(action="ignore"):
                answer = self.predict(group[0] if len(group) == 1 else join_rows(group))
        except MemoryError:
            raise
        except Exception:
            answer = None
        if len(group) == 1:
            return [answer]
        if answer is None or any(a.shape[:1] != (len(group),) for a in answer.values()):
            return [self._ask([unit])[0] for unit in group]
        return [take_rows(answer, slice(row, row + 1)) for row in range(len(group))]


def count_values(unit: Tensors) -> int:
    return max(1, sum(array.size for array in unit.values()))
