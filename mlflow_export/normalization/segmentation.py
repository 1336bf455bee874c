"""From a segmenter's scores to the class of each pixel: the NumPy reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.records.manifest import TensorSpec, Tolerance
from mlflow_export.runtime.runner import Tensors

MASK = "mask"
_NAMES = ("out", "logits")  # torchvision's, beside `aux`, and transformers'
_RIVALS = 4
_FAR_BEHIND = 0.1  # of the largest score; such a class is not kept as a rival


@dataclass(frozen=True)
class Segmentation:
    scores: TensorSpec
    axis: int
    """That of the classes."""

    @property
    def consumed(self) -> list[str]:
        return [self.scores.name]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.scores.shape) if axis != self.axis)

    def apply(self, outputs: Tensors) -> Tensors:
        return {MASK: outputs[self.scores.name].argmax(axis=self.axis)}

    def basis(self, outputs: Tensors) -> Tensors:
        """Each pixel's next best classes, and scores in units of the image's largest."""
        scores = np.moveaxis(outputs[self.scores.name], self.axis, 1).astype(np.float32)
        scores = scores / np.abs(scores).max(axis=(1, 2, 3), keepdims=True).clip(1e-30)
        order = np.argsort(-scores, axis=1, kind="stable")[:, : _RIVALS + 1]
        ranked = np.take_along_axis(scores, order, axis=1)
        behind = ranked[:, :1] - ranked[:, 1:]
        near = behind < _FAR_BEHIND
        return {
            "rivals": np.where(near, order[:, 1:], -1).astype(np.int32),
            "behind": np.where(near, behind, 0).astype(np.float16),
            "best": np.where(near[:, :1], np.abs(ranked[:, :1]), 0).astype(np.float16),
        }


def near_ties(basis: Tensors, mask: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Where `mask` has a class whose score is within the tolerance of the best."""
    allowed = tolerance.rtol * basis["best"].astype(np.float32) + tolerance.atol
    is_near = (basis["behind"] <= allowed) & (basis["rivals"] >= 0)
    return np.asarray((is_near & (basis["rivals"] == mask[:, None])).any(axis=1))


def plan_segmentation(outputs: Sequence[TensorSpec], channels_first: bool) -> Segmentation | None:
    """For the output with a map for each class, where it is unmistakable."""
    axis = 1 if channels_first else 3
    maps = [
        spec
        for spec in outputs
        if spec.dtype.startswith("float") and len(spec.shape) == 4 and 1 not in spec.shape[1::2]
    ]
    maps = [spec for spec in maps if spec.name in _NAMES] or (maps if len(outputs) == 1 else [])
    return Segmentation(maps[0], axis) if len(maps) == 1 else None
