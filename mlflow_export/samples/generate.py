"""Makes up seeded rows that look like a model's real input."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.column_types import whole_range
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.dates import draw_date_texts, draw_dates, units_of
from mlflow_export.samples.frames import within_types

# Rows up to this size are features, each with its own range; larger ones are signals or images.
_MAX_FEATURES = 2048
_ENOUGH_ROWS = 30  # to show a feature's range
_KNOTS = 6
_MOST_DECIMALS = 6
_WORDS = ("alpha", "Beta", "gamma delta", "café", "Ünï", "42", "x-ray", "the end.")
UNSEEN_CATEGORY = "never seen ñ"

Cell = tuple[str, int]
"""A feature: an input's name, and a place in that input's row."""


@dataclass(frozen=True)
class Hints:
    """What a model knows about its own inputs, by input name."""

    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values to draw from, such as an encoder's categories or texts from a vocabulary."""
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest valid value, such as an embedding's indices."""
    feature_choices: Mapping[Cell, Sequence[Any]] = field(default_factory=dict)
    """`choices` for single features of a table."""
    typical: Mapping[Cell, tuple[float, float]] = field(default_factory=dict)
    """A feature's mean and spread in training, for when few real rows are known."""
    split: Collection[Cell] = ()
    """The features that trees split on, whose thresholds have rows of their own in the check."""
    date_formats: Mapping[str, str | None] = field(default_factory=dict)
    """The columns of strings that the model reads dates from. None stands for ISO 8601."""


@dataclass(frozen=True)
class Generator:
    """Draws rows. No value of private rows is copied: only their rough range is used."""

    inputs: Sequence[TensorSpec]
    hints: Hints
    seen: Tensors | None
    seen_is_private: bool
    rng: np.random.Generator

    def row_shapes(self, fallback: int) -> dict[str, tuple[int, ...]]:
        """The shape of one row: that of the rows seen, else `fallback` for each open size."""
        if self.seen is not None:
            return {name: array.shape[1:] for name, array in self.seen.items()}
        return {
            spec.name: tuple(fallback if size == DYNAMIC else size for size in spec.shape[1:])
            for spec in self.inputs
        }

    def draw(
        self, rows: int, shapes: Mapping[str, tuple[int, ...]], cautious: bool = False
    ) -> Tensors:
        """`cautious` keeps to values that nearly any model accepts."""
        dates = draw_dates(self.inputs, self.seen, rows, self.rng)
        dates |= draw_date_texts(self.hints.date_formats, self.seen, rows, self.rng, cautious)
        drawn = {
            s.name: dates[s.name]
            if s.name in dates
            else self._draw(s, (rows, *shapes[s.name]), cautious)
            for s in self.inputs
        }
        known = 0 if self.seen is None else len(next(iter(self.seen.values())))
        if not cautious and known < _ENOUGH_ROWS:
            typical = {cell: self._typical(cell, rows) for cell in self.hints.typical}
            drawn = with_feature_values(drawn, typical, self.rng, 0.7 if known else 1)
        if self.seen is not None:
            for name, index in self.hints.split:
                own, seen = drawn[name].reshape(rows, -1), self.seen[name].reshape(known, -1)
                own[:, index] = with_decimals_of(seen[:, index], own[:, index])
        drawn = with_feature_values(drawn, self.hints.feature_choices, self.rng, 1)
        return within_types(drawn, self.inputs)

    def _typical(self, cell: Cell, rows: int) -> np.ndarray:
        values = self.rng.normal(*self.hints.typical[cell], rows)
        name, index = cell
        seen = None if self.seen is None else self.seen[name].reshape(len(self.seen[name]), -1)
        return values if seen is None or (seen[:, index] < 0).any() else np.abs(values)

    def shuffled(self, rows: int) -> Tensors:
        """New rows in which each value is one that its feature was seen to have."""
        assert self.seen is not None
        picks = {
            name: self.rng.integers(len(a), size=(rows, *a.shape[1:]))
            for name, a in self.seen.items()
        }
        dates = list(units_of(self.inputs))  # they stay together, so that an end follows its start
        picks |= dict.fromkeys(dates, picks[dates[0]]) if dates else {}
        return {name: np.take_along_axis(a, picks[name], 0) for name, a in self.seen.items()}

    def _draw(self, spec: TensorSpec, shape: tuple[int, ...], cautious: bool) -> np.ndarray:
        seen = None if self.seen is None else self.seen[spec.name]
        choices = list(self.hints.choices.get(spec.name, ()))
        if spec.dtype == "string":
            if seen is not None and not self.seen_is_private:
                choices += np.unique(seen).tolist()
            return self.rng.choice(np.array(choices or _WORDS, dtype=str), shape)
        if choices:
            return self.rng.choice(np.array(choices), shape).astype(spec.dtype)
        if spec.dtype == "bool" or spec.nullable == "boolean":
            return (self.rng.random(shape) < 0.7).astype(spec.dtype)
        bounds = self.hints.ranges.get(spec.name)
        if whole_range(spec.nullable):
            known = None if seen is None or np.isnan(seen).all() else seen[~np.isnan(seen)]
            low, high = bounds or _integer_range("int64", known, cautious)
            return self.rng.integers(int(low), int(high), shape, endpoint=True).astype(spec.dtype)
        if np.dtype(spec.dtype).kind in "iu":
            low, high = bounds or _integer_range(spec.dtype, seen, cautious)
            return self.rng.integers(int(low), int(high), shape, np.dtype(spec.dtype), True)
        if seen is not None:
            values = self._like(seen, shape)
        elif bounds or cautious:
            values = self.rng.uniform(*(bounds or (0.05, 1.0)), shape)
        else:
            values = self._varied(shape)
        return (np.clip(values, *bounds) if bounds else values).astype(spec.dtype)

    def _varied(self, shape: tuple[int, ...]) -> np.ndarray:
        """Noise with a level and a contrast for each row; plain noise all looks alike to a CNN."""
        noise = self.rng.standard_normal(shape, dtype=np.float32)
        per_row = (shape[0],) + (1,) * (len(shape) - 1)
        contrast = self.rng.uniform(0.4, 1.4, per_row)
        for axis in range(1, len(shape)) if len(shape) > 2 else ():
            stripes = [size if index in (0, axis) else 1 for index, size in enumerate(shape)]
            noise += 0.4 * self.rng.standard_normal(stripes, dtype=np.float32)
        return noise * contrast + self.rng.normal(0, 0.3, per_row)

    def _like(self, seen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        by_feature = seen.shape[1:] == shape[1:] and seen[0].size <= _MAX_FEATURES
        axis = 0 if by_feature and (len(seen) >= 5 or seen.ndim <= 2) else None
        known = np.ma.masked_invalid(seen[:1000].astype(np.float64))
        mean = np.ma.filled(known.mean(axis), 0.0)
        spread = np.ma.filled(known.std(axis), 0.0)
        spread = np.where(spread > 0, spread, np.where(mean == 0, 1.0, np.abs(mean) / 4))
        values = mean + spread * self._varied(shape)
        return np.where(np.ma.filled(known.min(axis), 0.0) >= 0, np.abs(values), values)


def _integer_range(dtype: str, seen: np.ndarray | None, cautious: bool) -> tuple[int, int]:
    if seen is None:
        limits = np.iinfo(dtype)
        return (0, 1) if cautious else (limits.min, limits.max) if limits.bits == 8 else (0, 9)
    low, high = int(seen.min()), int(seen.max())
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def with_decimals_of(seen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Round a feature's `values` as its real ones are, unless that would leave them all alike."""
    if values.dtype != np.float64:
        return values
    spread = np.std(values)
    for decimals in range(_MOST_DECIMALS + 1):
        if 10.0**-decimals < spread and np.array_equal(seen.round(decimals), seen, equal_nan=True):
            return values.round(decimals)
    return values


def rounded(rows: Tensors, rng: np.random.Generator) -> Tensors:
    """Round to 0, 1 or 2 decimals. Real data is rounded, and so falls on a tree's thresholds."""

    def round_rows(array: np.ndarray) -> np.ndarray:
        factor = 10.0 ** rng.integers(0, 3, (len(array),) + (1,) * (array.ndim - 1))
        return (np.round(array * factor) / factor).astype(array.dtype)

    return {name: round_rows(a) if a.dtype.kind == "f" else a for name, a in rows.items()}


def smoothed(rows: Tensors) -> Tensors:
    """Keep a few values along each long axis of a float input, and interpolate between them.

    A deep network with batch norm can be chaotic on noise, and steady on anything like a picture.
    """

    def smooth(array: np.ndarray) -> np.ndarray:
        values = array.astype(np.float64)
        for axis, size in enumerate(array.shape):
            if axis > 0 and size > 4 * _KNOTS:
                knots = np.linspace(0, size - 1, _KNOTS).round().astype(int)
                weights = np.array(
                    [np.interp(np.arange(size), knots, own) for own in np.eye(_KNOTS)]
                )
                blended = np.tensordot(values.take(knots, axis), weights, (axis, 0))
                values = np.moveaxis(blended, -1, axis)
        return np.ascontiguousarray(values, array.dtype)

    return {name: smooth(a) if a.dtype.kind == "f" else a for name, a in rows.items()}


def with_value(
    rows: Tensors, names: Sequence[str], value: Any, rng: np.random.Generator
) -> Tensors:
    """Put `value` in about a third of the cells of the inputs `names`."""
    return {
        name: np.where(rng.random(array.shape) < 0.3, value, array) if name in names else array
        for name, array in rows.items()
    }


def with_feature_values(
    rows: Tensors,
    values: Mapping[Cell, Sequence[Any] | np.ndarray],
    rng: np.random.Generator,
    share: float = 0.5,
) -> Tensors:
    """In about `share` of the rows, give each feature one of its `values`."""
    result = dict(rows)
    for name in dict.fromkeys(name for name, _ in values):
        kind = rows[name].dtype.kind
        result[name] = rows[name].astype(object if kind == "U" else rows[name].dtype)
    for (name, index), pool in values.items():
        array, choices = result[name], np.asarray(pool)
        if array.dtype.kind != "O" and choices.dtype.kind not in "biuf":
            continue
        if array.dtype.kind in "biu":
            choices = np.round(choices.astype(np.float64))
        if len(choices):
            chosen = np.flatnonzero(rng.random(len(array)) < share)
            array.reshape(len(array), -1)[chosen, index] = rng.choice(choices, len(chosen))
    return {name: a.astype(str) if a.dtype.kind == "O" else a for name, a in result.items()}
