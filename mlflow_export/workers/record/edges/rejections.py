"""Finds by trial the values and sizes for which the source raises, so that the loader can too."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.records.manifest import Limit
from mlflow_export.runtime.dates import NOT_A_TIME
from mlflow_export.runtime.limits import outside
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.generate import Hints
from mlflow_export.sources.contract import Axes
from mlflow_export.workers.record.edges.kinds import held_by
from mlflow_export.workers.record.edges.sizes import resized

Feature = tuple[str, int | None]
"""An input, and a place on its last axis; None for all of them."""

_MOST_COLUMNS = 128
_SIDES = (("low", -1), ("high", 1))
_POLES = (0, -1, 1)
_STEPS = (2, 3, 6)
_REASON = "The source model raises an error for {}."


class Rejections:
    def __init__(
        self,
        accepts: Callable[[Tensors], bool],
        accepted: Sequence[Tensors],
        rejected: Sequence[Tensors],
        rng: np.random.Generator,
        date_units: Mapping[str, str] | None = None,
    ) -> None:
        """The first of `accepted` is the ordinary row of which one thing at a time is changed."""
        self._accepts, self._rng, self._date_units = accepts, rng, date_units or {}
        self._base, self._accepted, self._rejected = accepted[0], accepted, rejected
        self._bounds: dict[tuple[str, int], list[Any]] = {}

    def limits(self, hints: Hints, axes: Sequence[Axes]) -> tuple[Limit, ...]:
        """None of them rules out an input that the source was seen to answer."""
        if not self._rejected:
            return ()
        found = [*self._of_values(hints, axes), *self._of_dates(), *self._of_sizes(axes)]
        return tuple(
            limit
            for limit in found
            if not any(outside(limit.model_dump(), a).any() for a in self._arrays(limit.input))
        )

    def _arrays(self, name: str) -> list[np.ndarray]:
        """The accepted values of an input, in as few arrays as their shapes allow."""
        runs = itertools.groupby((unit[name] for unit in self._accepted), lambda a: a.shape[1:])
        return [np.concatenate([np.atleast_1d(array) for array in run]) for _, run in runs]

    def _of_values(self, hints: Hints, axes: Sequence[Axes]) -> Iterator[Limit]:
        dynamic = {own for group in axes for own in group}
        for name, array in self._base.items():
            if array.dtype.kind not in "fiu" or name in self._date_units:
                continue
            width = array.shape[-1] if array.ndim > 1 else 1
            known = any(cell[0] == name for cell in hints.feature_choices)
            by_column = (name, array.ndim - 1) not in dynamic and width > 1
            by_column &= width <= _MOST_COLUMNS or known
            good, bad = self._arrays(name), [unit[name] for unit in self._rejected]
            alike: dict[tuple[Any, ...], list[Any]] = {}
            for column in range(width) if by_column else [None]:
                answered, refused = (
                    np.concatenate([_cells(a, column) for a in own]) for own in (good, bad)
                )
                choices = hints.feature_choices.get((name, column or 0), ())
                if fields := self._of_feature((name, column), answered, refused, choices):
                    alike.setdefault(tuple(fields.items()), []).append(column)
            for items, columns in alike.items():
                some = by_column and len(columns) < width
                yield Limit(
                    input=name,
                    columns=tuple(columns) if some else None,
                    reason=_REASON.format(_described(dict(items), columns if some else [])),
                    **dict(items),
                )

    def _of_dates(self) -> Iterator[Limit]:
        """NaT, and the ends of a calendar that the model looks dates up in."""
        for name, unit in self._date_units.items():
            feature = (name, 0)
            good, bad = (
                np.concatenate([row[name].ravel() for row in own])
                for own in (self._accepted, self._rejected)
            )
            if NOT_A_TIME in bad and self._rejects(feature, NOT_A_TIME):
                yield Limit(
                    input=name, excluded=(NOT_A_TIME,), reason=_REASON.format("a missing date")
                )
            good, bad = good[good != NOT_A_TIME], bad[bad != NOT_A_TIME]
            for side, sign in _SIDES if len(good) and len(bad) else ():
                inner, outer = (sign * (sign * own).max() for own in (good, bad))
                beyond = sign * outer > sign * inner
                if beyond and self._rejects(feature, outer) and not self._rejects(feature, inner):
                    end = self._bound(feature, inner, outer)
                    word = "before" if side == "low" else "after"
                    reason = _REASON.format(f"dates {word} {np.int64(end).view(f'M8[{unit}]')}")
                    yield Limit(input=name, reason=reason, **{side: end})

    def _of_feature(
        self, feature: Feature, good: np.ndarray, bad: np.ndarray, choices: Sequence[Any]
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if np.isnan(bad).any() and not np.isnan(good).any() and self._rejects(feature, np.nan):
            fields["nan"] = False
        ends = [
            end
            for end in (-np.inf, np.inf)
            if end in bad and end not in good and self._rejects(feature, end)
        ]
        if len(ends) == 2:
            fields["infinity"] = False
        elif ends:  # JSON has no infinity
            limits = np.finfo(good.dtype)
            fields |= {"low": float(limits.min)} if ends[0] < 0 else {"high": float(limits.max)}
        good, bad = good[np.isfinite(good)], bad[np.isfinite(bad)]
        if not len(good) or not len(bad):
            return fields
        listed = np.asarray(choices)
        if len(listed) and listed.dtype.kind in "fiu":
            allowed = np.union1d(listed[np.isfinite(listed)].astype(good.dtype), good)
            if self._rejects(feature, allowed[-1] + 1) and self._rejects(feature, allowed[-1] + 7):
                return fields | {"values": tuple(allowed.tolist())}
        bounds = {}
        for side, inner, outer in (("low", good.min(), bad.min()), ("high", good.max(), bad.max())):
            beyond = outer < inner if side == "low" else outer > inner
            if beyond and self._rejects(feature, outer) and not self._rejects(feature, inner):
                bounds[side] = self._bound(feature, inner, outer)
        if bounds and self._is_a_range(feature, good, bounds):
            fields |= bounds
        # Such as 0 before a logarithm, where a model takes the NaN of what is below it.
        poles = [
            pole
            for pole in _POLES
            if good.min() < pole < good.max() and pole in bad and pole not in good
        ]
        excluded = tuple(pole for pole in poles if self._rejects(feature, pole))
        return fields | ({"excluded": excluded} if excluded else {})

    def _bound(self, feature: Feature, inner: np.generic, outer: np.generic) -> Any:
        """The last value that is accepted. Features often share one, so earlier ones go first."""
        dtype, direction = inner.dtype, 1 if outer > inner else -1  # type: ignore[operator]
        known = self._bounds.setdefault((dtype.name, direction), [0, -direction])
        start, end = _rank(inner), _rank(outer)
        last = _last_accepted(
            lambda rank: not self._rejects(feature, _value(rank, dtype)),
            start,
            end,
            [rank + own for rank in known for own in (0, direction)],
        )
        known[:] = dict.fromkeys([last, *known][:4])
        return _value(last, dtype).item()

    def _is_a_range(self, feature: Feature, good: np.ndarray, fields: dict[str, Any]) -> bool:
        """A set of valid codes with gaps is none, and halving would stop at any of its members."""
        low, high = fields.get("low", good.min()), fields.get("high", good.max())
        between = self._rng.uniform(float(low), float(high), 2).astype(good.dtype)
        if low == high or any(self._rejects(feature, value) for value in between):
            return False
        beyond = [
            fields[side] + sign * step for side, sign in _SIDES if side in fields for step in _STEPS
        ]
        held = held_by(good.dtype, np.array(beyond))
        return all(self._rejects(feature, value) for value in held if not low <= value <= high)

    def _rejects(self, feature: Feature, value: Any) -> bool:
        """For a whole input, that must hold for any one cell; some are tried."""
        name, column = feature
        size = self._base[name].size
        cells = dict.fromkeys((0, size - 1, *self._rng.integers(size, size=3)))
        for cell in cells if column is None else [column]:
            array = self._base[name].copy()
            array.flat[cell] = value
            if self._accepts(self._base | {name: array}):
                return False
        return True

    def _accepts_padded(self, axes: Axes, size: int) -> bool:
        """A model that numbers only real tokens takes any length, if the rest is padding."""
        for pad in (0, 1):
            unit = dict(self._base)
            for name, axis in axes:
                widths = [(0, 0)] * unit[name].ndim
                widths[axis] = (0, size - unit[name].shape[axis])
                is_mask = unit[name].dtype == bool or np.isin(unit[name], (0, 1)).all()
                unit[name] = np.pad(unit[name], widths, constant_values=0 if is_mask else pad)
            if self._accepts(unit):
                return True
        return False

    def _of_sizes(self, groups: Sequence[Axes]) -> Iterator[Limit]:
        done: set[tuple[str, int]] = set()
        for axes in (axes for axes in groups if done.isdisjoint(axes)):
            done.update(axes)
            name, axis = axes[0]

            def accepts(size: int, axes: Axes = axes) -> bool:
                return self._accepts(resized(self._base, dict.fromkeys(axes, size), self._rng))

            good, bad = (
                [u[name].shape[axis] for u in own] for own in (self._accepted, self._rejected)
            )
            fields: dict[str, Any] = {}
            if min(bad) < min(good) and not accepts(min(bad)):
                low = next((n for n in range(min(bad), min(good)) if accepts(n)), min(good))
                fields["low"] = low
            if max(bad) > max(good) and not accepts(max(bad)):
                high = _last_accepted(accepts, max(good), max(bad), [])
                # Sizes that must be a multiple of something have gaps, and no end.
                if accepts(high - 1) and not accepts(2 * high) and not accepts(high + 2):
                    fields |= {} if self._accepts_padded(axes, high + 2) else {"high": high}
            if fields:
                reason = _REASON.format(f"sizes of axis {axis} {_range(fields)}")
                yield Limit(input=name, axis=axis, reason=reason, **fields)


def _last_accepted(accepts: Callable[[int], bool], good: int, bad: int, likely: list[int]) -> int:
    while abs(bad - good) > 1:
        likely = [own for own in likely if min(good, bad) < own < max(good, bad)]
        middle = likely[0] if likely else (good + bad) // 2
        good, bad = (middle, bad) if accepts(middle) else (good, middle)
    return good


def _rank(value: np.generic) -> int:
    """A value's place among those of its type, so that floats can be halved as integers are."""
    if value.dtype.kind != "f":
        return int(value.item())
    bits = int(np.abs(value).view(f"i{value.dtype.itemsize}"))
    return -bits if value.item() < 0 else bits


def _value(rank: int, dtype: np.dtype) -> Any:
    if dtype.kind != "f":
        return dtype.type(rank)
    size = np.array(abs(rank), f"i{dtype.itemsize}").view(dtype)[()]
    return -size if rank < 0 else size


def _cells(array: np.ndarray, column: int | None) -> np.ndarray:
    return np.ravel(array if column is None else array[..., column])


def _described(fields: dict[str, Any], columns: Sequence[int]) -> str:
    parts = [name for key, name in (("nan", "NaN"), ("infinity", "infinity")) if key in fields]
    parts += ["values that it was not trained on"] if "values" in fields else []
    parts += [f"the value {value}" for value in fields.get("excluded", ())]
    parts += [f"values {_range(fields)}"] if _range(fields) else []
    return " and for ".join(parts) + (f" in the columns {list(columns)}" if columns else "")


def _range(fields: dict[str, Any]) -> str:
    words = {"low": "below", "high": "above"}
    return " or ".join(f"{word} {fields[key]:.10g}" for key, word in words.items() if key in fields)
