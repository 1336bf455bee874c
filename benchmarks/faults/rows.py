"""Random rows of many distributions for the search. It shares nothing with the check's rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

Tensors = dict[str, np.ndarray]

_BATCH = 64
_LONGEST = 600
_DECADES = 15


def numbers_in(model: onnx.ModelProto) -> np.ndarray:
    """The graph's small constants and its trees' thresholds, which real rows may well equal."""
    tensors = list(model.graph.initializer)
    found = [np.array([0.0, 1.0])]
    for attribute in (own for node in model.graph.node for own in node.attribute):
        if attribute.name == "value":
            tensors.append(attribute.t)
        elif attribute.name.startswith("nodes_values"):
            is_tensor = attribute.HasField("t")
            found.append(numpy_helper.to_array(attribute.t) if is_tensor else attribute.floats)
    arrays = map(numpy_helper.to_array, tensors)
    found += [a.ravel() for a in arrays if a.dtype.kind in "fiu" and a.size <= 4]
    numbers = np.unique(np.concatenate(found, dtype=np.float64))
    return numbers[np.abs(numbers) < 10.0**_DECADES]


class Rows:
    def __init__(
        self, usual: Tensors, free_axes: Mapping[str, Sequence[int]], numbers: np.ndarray
    ) -> None:
        self._usual, self._free_axes, self._numbers = usual, free_axes, numbers
        self._rng = np.random.default_rng(1)

    def batch(self) -> Tensors:
        """Usual rows, of which up to three parts are overwritten from other distributions."""
        rng = self._rng
        length = int(np.exp(rng.uniform(0, np.log(_LONGEST if rng.random() < 0.3 else 30))))
        count = _BATCH // 8 if length > 100 and any(self._free_axes.values()) else _BATCH
        batch = {name: self._like_usual(name, count, length) for name in self._usual}
        for _ in range(rng.integers(4)):
            names = list(batch) if rng.random() < 0.3 else [rng.choice(list(batch))]
            for name in names:
                array = batch[name]
                with np.errstate(all="ignore"):
                    batch[name] = np.where(self._part(array.shape), self._values(array), array)
        return batch

    def _like_usual(self, name: str, count: int, length: int) -> np.ndarray:
        array = self._usual[name]
        for axis in self._free_axes[name]:
            array = array.take(self._rng.integers(array.shape[axis], size=length), axis)
        picks = self._rng.integers(len(array), size=(count, *array.shape[1:]))
        return np.take_along_axis(array, picks, 0)

    def _part(self, shape: tuple[int, ...]) -> np.ndarray:
        """Every cell, some at random, or in each row one place or one end of an axis."""
        rng, way = self._rng, self._rng.integers(5)
        if way == 0 or len(shape) == 1:
            return np.ones(shape, bool)
        if way == 1:
            return rng.random(shape) < rng.choice([0.02, 0.2, 0.5, 0.9])
        axis = rng.integers(1, len(shape))
        places = np.indices(shape, sparse=True)[axis]
        cut = rng.integers(shape[axis], size=self._per_row(shape) if way < 4 else ())
        return places >= cut if way == 2 else places == cut

    def _per_row(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *[1] * (len(shape) - 1))

    def _values(self, array: np.ndarray) -> np.ndarray:
        rng = self._rng
        shape = array.shape if rng.random() < 0.75 else self._per_row(array.shape)
        if array.dtype.kind == "b":
            return rng.random(shape) < rng.choice([0, 0.1, 0.9, 1])
        if array.dtype.kind == "f":
            return self._floats(array, shape).astype(array.dtype)
        limits = np.iinfo(array.dtype)
        return np.clip(self._integers(array, shape), limits.min, limits.max).astype(array.dtype)

    def _floats(self, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        rng, rows = self._rng, self._per_row(shape)
        wide = 10 ** rng.uniform(-_DECADES, _DECADES, rows)
        near = 10 ** rng.uniform(-1, 3, rows)
        ways = (
            lambda: np.zeros(shape),
            lambda: -array,
            lambda: array * wide,
            lambda: array * near,
            lambda: array + rng.choice([-1, 1], rows) * 10 ** rng.uniform(0, 6, rows),
            lambda: array + array.std(axis=0) * rng.normal(size=array.shape),
            lambda: np.round(array * near / 10, rng.integers(3)),
            lambda: np.round(array + rng.normal(size=array.shape), rng.integers(3)),
            lambda: rng.permuted(array, axis=array.ndim - 1),
            lambda: rng.normal(size=shape) * wide,
            lambda: rng.normal(size=shape) * near,
            lambda: rng.lognormal(0, 3, shape),
            lambda: rng.standard_cauchy(shape),
            lambda: rng.integers(-3, 4, shape) * 1.0,
            lambda: rng.integers(-200, 200, shape) / 2,
            lambda: rng.integers(-30, 30, shape) * rng.choice([5.0, 10, 25, 50, 100], rows),
            lambda: rng.choice(self._numbers, shape),
            lambda: rng.choice(self._numbers, shape) * rng.integers(-4, 5, shape),
            lambda: np.full(shape, np.nan),
            lambda: rng.choice([np.inf, -np.inf], shape),
        )
        return ways[rng.integers(len(ways))]()

    def _integers(self, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        rng, usual = self._rng, array.astype(np.int64)
        bits = rng.integers(1, 8 * array.itemsize - 1, self._per_row(shape))
        numbers = rng.choice(self._numbers, shape).astype(np.int64)
        ways = (
            lambda: np.zeros(shape, np.int64),
            lambda: -usual,
            lambda: usual + rng.integers(-2, 3, shape),
            lambda: rng.permuted(usual, axis=usual.ndim - 1),
            lambda: rng.integers(0, 3, shape),
            lambda: rng.integers(-100, 100, shape),
            lambda: rng.integers(0, 2**bits, shape),
            lambda: rng.integers(-(2**bits), 2**bits, shape),
            lambda: numbers + rng.integers(-1, 2, shape),
            lambda: numbers * rng.integers(-9, 10, shape),
        )
        return ways[rng.integers(len(ways))]()
