"""What a call takes, and the values that it is tried on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.sweep.probes import NON_FINITE, PAST_INT32

ROWS = 8


@dataclass(frozen=True)
class Input:
    shape: tuple[int | None, ...] = (6,)
    """Of one row. A size of None is dynamic."""
    dtype: str = "float32"
    span: tuple[float, float] | None = None
    """Where its ordinary values lie."""
    special: bool = True
    """Whether it also takes values outside its span."""


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    inputs: Sequence[Input]
    exact: bool = False
    """It jumps at values that are tried, and its result there is no matter of rounding."""
    finite: bool = False
    """Its result for NaN or infinity is not specified, as a sort's is not."""
    sums: bool = False
    """It adds up a row's values, so that it is no more exact than the largest of them."""
    sizes: Sequence[int] = (0,)
    """What the dynamic sizes are tried at."""


def trials(call: Call, size: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each kind of value that changes an input, with an array for each input."""
    rng = np.random.default_rng(0)
    shapes = [(ROWS, *(size if n is None else n for n in spec.shape)) for spec in call.inputs]
    drawn = [_kinds(spec, shape, rng) for spec, shape in zip(call.inputs, shapes, strict=True)]
    for kind in dict.fromkeys(kind for kinds in drawn for kind in kinds):
        if not (call.finite and kind == NON_FINITE):
            pairs = zip(call.inputs, drawn, strict=True)
            yield kind, [own.get(kind, own["ordinary"]).astype(spec.dtype) for spec, own in pairs]


def _kinds(spec: Input, shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, np.ndarray]:
    signs = rng.choice([-1, 1], shape)

    def some(base: np.ndarray, values: Sequence[float]) -> np.ndarray:
        """The first row is all the first value, and each later one has fewer of `values`."""
        share = np.linspace(1, 0, ROWS).reshape(-1, *[1] * (len(shape) - 1))
        mixed = np.where(rng.random(shape) < share, rng.choice(values, shape), base)
        mixed[0] = values[0]
        return mixed

    if spec.dtype == "bool":
        return {"ordinary": signs > 0, "zeros": some(signs > 0, [False])}
    if spec.dtype.startswith("float"):
        ordinary = rng.uniform(*spec.span, shape) if spec.span else rng.normal(0, 1.5, shape)
        special = {
            "negatives": -np.abs(ordinary) * 10 ** rng.uniform(0, 1.6, shape),
            "tiny": signs * 10 ** rng.uniform(-12, -3, shape),
            "large": some(signs * 10 ** rng.uniform(1, 9, shape), [1000, 100, -100]),
            "ties": some(rng.integers(-7, 8, shape) / 2, [1, 21, 0.5]),
            NON_FINITE: some(ordinary, [np.nan, np.inf, -np.inf]),
        }
    else:
        ordinary = rng.integers(*(spec.span or (1, 40)), shape)
        special = {"ties": some(ordinary, [3, 1])}
        if spec.dtype.startswith("int"):
            special["negatives"] = signs * ordinary
            special["past 2^24"] = signs * (2**24 + 2 * ordinary + rng.integers(0, 2, shape))
        if spec.dtype == "int64":
            special[PAST_INT32] = signs * (2**40 + ordinary)
    kinds = {"ordinary": ordinary, "zeros": some(ordinary, [0])}
    return kinds | special if spec.special else kinds
