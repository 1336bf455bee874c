"""Makes edge rows of each kind by changing ordinary ones. It knows nothing of the model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlflow_export.runtime.runner import Tensors

Place = Mapping[str, Any]
"""By input: an index that picks some of its cells."""
Change = Callable[[np.ndarray], Any]
Recipe = tuple[Place, Change]

_MOST_CELLS = 64
_MOST_INPUTS = 8
_TINY = (1e-6, 1e-3, 1e-9, 1e-12)  # the square of anything smaller is denormal, and often flushed
_LARGE = (30, -300, 4, 1e4, -10, 100, -1e6, 1e3, -30, 10, 1e6, -4, -100, -1e4, 1e9)
_OFFSETS = (1e6, 1e3, 1e4, 1e5)
_BITS = (24, 31, 30, 32, 26, 40, 20, 28, 16, 22, 53, 12, 14, 18)


@dataclass(frozen=True)
class Edge:
    kind: str
    inputs: Tensors
    exact: Tensors = field(default_factory=dict)
    """Masks of the cells whose very value is the point, and that are not to be nudged."""


class EdgeMaker:
    def __init__(
        self,
        bases: Sequence[Tensors],
        flags: Collection[str],
        rng: np.random.Generator,
        dates: Collection[str] = (),
    ) -> None:
        """`bases` have one shape. `flags` are whole-number inputs that only ever hold 0 or 1.

        `dates` are left as they are.
        """
        self._bases, self._rng = itertools.cycle(bases), rng
        self._shapes = {name: array.shape for name, array in bases[0].items()}
        kinds = {name: "b" if name in flags else a.dtype.kind for name, a in bases[0].items()}
        kinds |= dict.fromkeys(dates, "M")
        self._floats, self._integers, self._masks = (
            [name for name, kind in kinds.items() if kind in wanted] for wanted in ("f", "iu", "b")
        )
        self._wide = [name for name in self._floats if bases[0][name].dtype == np.float64]
        sizes = (
            np.abs(a[np.isfinite(a)]).max(initial=0) for a in map(bases[0].__getitem__, self._wide)
        )
        self._size = max(sizes, default=0) or 1.0
        self._numbers = [*self._floats, *self._integers]
        self._first = bases[0]

    def make(self, most: int) -> list[Edge]:
        """Up to `most` of each kind: half are those listed first, and half are drawn.

        A wide table gets more with NaN: only a row of its own shows that one column is guarded.
        """
        recipes = {
            "zeros": self._zeros,
            "constant": self._constant,
            "single_zero": self._single_zero,
            "negative": self._negative,
            "tiny": self._tiny,
            "large": self._large,
            "nan": self._nan,
            "infinity": self._infinity,
            "ties": self._ties,
            "padding": self._padding,
            "large_integer": self._large_integer,
        }
        edges = []
        for kind, lister in recipes.items():
            listed = [recipe for recipe in lister() if recipe[0]]
            first = (most + 1) // 2
            drawn = np.sort(self._rng.permutation(np.arange(first, len(listed)))[: most - first])
            chosen = [*listed[:first], *(listed[index] for index in drawn)]
            if kind == "nan" and len(features := features_of(self._first, 4 * most)) > most:
                chosen = list(self._nan([self._cell(*feature) for feature in features]))
            made = (self._changed(*recipe) for recipe in chosen)
            edges += [Edge(kind, inputs) for inputs in made if inputs is not None]
        return edges

    def _changed(self, place: Place, change: Change) -> Tensors | None:
        base = next(self._bases)
        unit = dict(base)
        for name, index in place.items():
            unit[name] = array = base[name].copy()
            array[index] = held_by(array.dtype, change(np.asarray(array[index], np.float64)))
        return None if all(np.array_equal(unit[n], base[n]) for n in place) else unit

    def _wholes(self, names: Sequence[str]) -> list[Place]:
        """All of these inputs together, and each that is more than one cell by itself."""
        alone = [n for n in names if len(names) > 1 and np.prod(self._shapes[n]) > 1]
        return [dict.fromkeys(names, ...), *({name: ...} for name in alone[:_MOST_INPUTS])]

    def _singles(self, names: Sequence[str]) -> list[Place]:
        """Each feature, step and channel; of a large input, some."""
        places: list[Place] = []
        for name in names:
            shape = self._shapes[name]
            count = int(np.prod(shape))
            cells = self._rng.permutation(count)[: _MOST_CELLS if len(self._axes(name)) < 2 else 4]
            places += [self._cell(name, cell) for cell in cells]
            for axis in self._axes(name) if len(self._axes(name)) > 1 else ():
                chosen = self._rng.permutation(shape[axis])[:16]
                places += [{name: _along(axis, index)} for index in chosen]
        return places

    def _cell(self, name: str, index: int) -> Place:
        return {name: np.unravel_index(index, shape) if (shape := self._shapes[name]) else ...}

    def _scattered(self, names: Sequence[str], count: int) -> list[Place]:
        return [
            {name: np.asarray(self._rng.random(self._shapes[name]) < share) for name in names}
            for share in np.linspace(0.3, 0.85, count)
        ]

    def _axes(self, name: str) -> list[int]:
        return [axis for axis, size in enumerate(self._shapes[name]) if size > 1]

    def _zeros(self) -> Iterator[Recipe]:
        for names in ([*self._numbers, *self._masks], self._floats, self._integers):
            if names is self._floats and len(names) == len(self._shapes):
                return
            yield from ((place, np.zeros_like) for place in self._wholes(names))

    def _constant(self) -> Iterator[Recipe]:
        for place in self._wholes(self._numbers):
            yield place, np.ones_like
            yield place, lambda x: x.flat[0]
            yield from ((place, _to(value)) for value in (-1, 0.5, 2, 3, 0.1, -2.5))

    def _single_zero(self) -> Iterator[Recipe]:
        places = (*self._singles(self._numbers), *self._scattered(self._numbers, 12))
        return ((place, np.zeros_like) for place in places)

    def _negative(self) -> Iterator[Recipe]:
        for place in self._wholes(self._numbers):
            yield place, lambda x: -np.abs(x)
            yield from ((place, np.negative) for _ in range(3))
        for place in self._wholes(self._integers):
            yield place, _to(-1)
            yield from ((place, lambda x: -self._rng.integers(1, 30, x.shape)) for _ in range(4))
        yield from (
            (place, lambda x: -np.abs(x) - (x == 0)) for place in self._singles(self._numbers)
        )
        yield from ((place, _to(-1)) for place in self._singles(self._numbers))

    def _tiny(self) -> Iterator[Recipe]:
        yield from ((p, _times(factor)) for factor in _TINY for p in self._wholes(self._floats))
        yield from ((p, _times(self._rng.choice(_TINY))) for p in self._singles(self._floats))

    def _large(self) -> Iterator[Recipe]:
        wholes = self._wholes(self._floats)
        for factor in _OFFSETS:  # such as a start and an end, whose difference needs all 64 bits
            yield dict.fromkeys(self._wide, ...), functools.partial(np.add, factor * self._size)
        yield from ((place, _times(factor)) for factor in _LARGE for place in wholes)
        yield from ((place, lambda x: 100 * np.abs(x)) for place in wholes)
        yield from ((place, lambda x: x + 30 * np.abs(x).max()) for place in wholes)
        yield from ((p, _times(factor)) for factor in (4, 30) for p in self._wholes(self._integers))
        for factor in (300, -300, 10):
            yield from ((place, _times(factor)) for place in self._singles(self._floats))
        yield from ((place, _times(10)) for place in self._singles(self._integers))

    def _nan(self, singles: Sequence[Place] = ()) -> Iterator[Recipe]:
        places = (*(singles or self._singles(self._floats)), *self._wholes(self._floats))
        return ((place, _to(np.nan)) for place in (*places, *self._scattered(self._floats, 3)))

    def _infinity(self) -> Iterator[Recipe]:
        places = (*self._singles(self._floats), *self._wholes(self._floats))
        return ((place, _to(value)) for place in places for value in (np.inf, -np.inf))

    def _ties(self) -> Iterator[Recipe]:
        for place in self._wholes(self._numbers):
            yield from ((place, self._of_two_values) for _ in range(4))
            yield place, np.round
            yield place, lambda x: np.floor(x) + 0.5
        for name in self._numbers[:_MOST_INPUTS]:
            for axis in self._axes(name) if len(self._axes(name)) > 1 else ():
                yield {name: ...}, lambda x, axis=axis: x.take([0], axis)  # type: ignore[misc]
        for _ in range(4 if len(self._numbers) > 1 else 0):
            shape = self._shapes[self._rng.choice(self._numbers)]
            alike = [name for name in self._numbers if self._shapes[name] == shape]
            yield dict.fromkeys(alike, ...), _same_for_all()

    def _of_two_values(self, values: np.ndarray) -> np.ndarray:
        return self._rng.choice(self._rng.choice(values.ravel(), 2), values.shape)

    def _padding(self) -> Iterator[Recipe]:
        """Sequences that end early, start late, or hold one item; masks that keep all or none."""
        for place in self._wholes(self._masks):
            yield from ((place, _to(value)) for value in (0, 1))
        named = (*self._masks, *self._integers, *self._floats)
        names = [name for name in named if self._axes(name)][:_MOST_INPUTS]
        for name in names:
            axis = self._axes(name)[0]
            size = self._shapes[name][axis]
            alike = [n for n in names if self._shapes[n][axis : axis + 1] == (size,)]
            cuts = dict.fromkeys((1, size // 2, size - 1, min(2, size - 1)))
            for part in (s for cut in cuts for s in (slice(cut, None), slice(cut))):
                if len(alike) > 1 and name == alike[0]:
                    yield dict.fromkeys(alike, _along(axis, part)), np.zeros_like
                yield {name: _along(axis, part)}, np.zeros_like
            for pad in (-1, 1) if name in self._numbers else ():
                yield from (({name: _along(axis, slice(cut, None))}, _to(pad)) for cut in cuts)
        yield from ((place, np.logical_not) for place in self._singles(self._masks))

    def _large_integer(self) -> Iterator[Recipe]:
        def past(bits: int, sign: int = 1) -> Change:
            # Whole numbers from here on, since float64 would round the low bits away.
            return lambda x: (
                sign * (2**bits + self._rng.integers(1, 2 ** min(bits - 1, 40), x.shape))
            )

        for place in self._wholes(self._integers):
            yield from ((place, past(bits)) for bits in _BITS)
            yield place, lambda x: 2**31 - self._rng.integers(1, 99, x.shape)
            yield place, lambda x: x + 2**32  # what a 32-bit runtime takes for the ordinary row
            yield from ((place, past(bits, -1)) for bits in (24, 31, 30, 26))
        for bits in (24, 31):
            yield from ((place, past(bits)) for place in self._singles(self._integers))


def features_of(unit: Tensors, most: int) -> list[tuple[str, int]]:
    """The float cells of the inputs that are a table's columns; none if there are over `most`."""
    columns = {name: a.size for name, a in unit.items() if a.dtype.kind == "f" and a.ndim <= 2}
    fits = sum(columns.values()) <= most
    return [(name, index) for name, size in columns.items() if fits for index in range(size)]


def held_by(dtype: np.dtype, values: Any) -> np.ndarray:
    """`values` in `dtype`; a whole number that does not fit becomes the nearest that does."""
    array = np.asarray(values)
    if dtype.kind in "iu":
        if array.dtype.kind == "f":
            array = np.clip(np.nan_to_num(array).round(), -(2.0**62), 2.0**62)
        limits = np.iinfo(dtype)
        array = np.clip(array.astype(np.int64), limits.min, min(limits.max, 2**63 - 1))
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(dtype)


def _along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _to(value: float) -> Change:
    return lambda x: value


def _times(factor: float) -> Change:
    return lambda x: x * factor


def _same_for_all() -> Change:
    """Gives every input the values of the first."""
    first: dict[int, np.ndarray] = {}
    return lambda x: first.setdefault(0, x)
