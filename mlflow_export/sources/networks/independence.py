"""Looks for a step whose result for one row changes with the other rows.

A model's own code is not followed, so this is a trial. NaN in another row shows any arithmetic
that reaches across, however small its weight.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mlflow_export.sources.networks.steps import Program, Step
from mlflow_export.tracing.blockers import Blocked

_KEPT = [3, 1]
Draw = Callable[[np.ndarray], np.ndarray]


def mixing_step(program: Program) -> Step | None:
    axes = {step: _axis(step) for step in program.steps if step.exprs is None}
    compared = 0
    for draw in _draws():
        arrays = [draw(step.filled(5, 0)).astype(step.filled(0, 0).dtype) for step in program.data]
        if (first := _answers(program, arrays, axes)) is None:
            continue
        for other in (None, 30, np.nan):
            changed = [_beside(array, other) for array in arrays]
            second = _answers(program, changed, axes)
            compared += second is not None
            for step, found in (second or {}).items():
                counts = found.dtype.kind == "f" or step in program.outputs
                if counts and not (len(first[step]) == 5 and _alike(first[step][_KEPT], found[:2])):
                    return step
    return None if compared else program.outputs[0]


def _axis(step: Step) -> int | None:
    if step.by_row:
        return 0 if step.framework.is_tensor(step.results()[0]) else None
    return step.axis_of_rows()


def _draws() -> Iterator[Draw]:
    """Floats may be cast to indices, so the later ones are valid as those."""
    rng = np.random.default_rng(0)

    def flags(like: np.ndarray) -> np.ndarray:
        found = rng.integers(0, 2, like.shape)
        found[0], found[_KEPT[0]] = 0, 1
        return found

    yield lambda like: rng.normal(size=like.shape) if like.dtype.kind == "f" else flags(like)
    yield flags
    yield lambda like: flags(like) + 1
    yield np.ones_like
    yield np.zeros_like


def _beside(array: np.ndarray, other: float | None) -> np.ndarray:
    rows = array[_KEPT if other is None else [*_KEPT, 0]]
    if other is not None and rows.dtype.kind == "f":
        rows[-1] = other
    return rows


def _answers(
    program: Program, arrays: Sequence[np.ndarray], axes: dict[Step, int | None]
) -> dict[Step, np.ndarray] | None:
    framework = program.framework
    with framework.running(program.networks):
        try:
            values = program.values([framework.tensor(array) for array in arrays])
        except Blocked:
            raise
        except Exception:
            return None
    with contextlib.suppress(ValueError):
        return {
            step: np.moveaxis(framework.array(values[step]), axis, 0)
            for step, axis in axes.items()
            if axis is not None
        }
    return None


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    noise = max(1e-4, 10 * float(np.finfo(first.dtype).eps))
    scale = np.abs(first[np.isfinite(first)]).max(initial=0.01)
    return np.allclose(first, second, rtol=noise, atol=noise * scale, equal_nan=True)
