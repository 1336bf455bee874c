"""The matrices of Winograd's F(m, 3): `outputs @ ((weights @ g) * (inputs @ d))` convolves."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from mlflow_export.compiler.operations import Operation, Winograd

# Points near 1 in size round several times less than the usual 0, 1, -1, 2, -2. Each comes with
# its negative, so that two rows share their even and odd halves.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}


@dataclass(frozen=True)
class Transforms:
    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray


@cache
def transforms(size: int) -> Transforms:
    """Evaluate at the points and at infinity, and interpolate by Lagrange's formula."""
    points = np.array(_POINTS[size])
    others = [np.delete(points, n) for n in range(len(points))]
    inputs = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return Transforms(
        inputs=np.array([*inputs, polynomial.polyfromroots(points)]),
        weights=evaluation(3) / np.array([*scales, 1])[:, None],
        outputs=evaluation(size).T,
    )


def added_bytes(operations: Sequence[Operation]) -> int:
    """A filter has a weight for each point in place of its nine. Equal ones are stored once."""
    added = {
        hashlib.sha256(data.data).digest(): data.nbytes - data.nbytes * 9 // own.patches.span**2
        for own in operations
        if isinstance(own, Winograd) and (data := own.weights.buffer.data) is not None
    }
    return sum(added.values())
