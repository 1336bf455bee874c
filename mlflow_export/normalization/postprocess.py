"""From a model's raw outputs to normalized scores, labels and masks: the NumPy reference."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_export.errors import UnsupportedError
from mlflow_export.normalization.segmentation import Segmentation
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors

SMALLEST_SCORE = 1e-30  # stands in for scores of zero and below, which have no logarithm
# anomalib's names for a normalized score and for the decision on it.
IMAGE_OUTPUTS = ("pred_score", "pred_label")
PIXEL_OUTPUTS = ("anomaly_map", "pred_mask")

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


@dataclass(frozen=True)
class MinMax:
    threshold: float
    span: float

    def apply(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.clip((raw - self.threshold) / self.span + 0.5, 0, 1), raw >= self.threshold


@dataclass(frozen=True)
class Cdf:
    threshold: float
    mean: float
    std: np.ndarray

    def apply(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = (np.log(np.maximum(raw, SMALLEST_SCORE)) - self.mean) / self.std - self.threshold
        return _erfc(-z / math.sqrt(2)) / 2, z >= 0


@dataclass(frozen=True)
class Anomaly:
    score: TensorSpec | None
    """Without one, an image's score is the highest in its map."""
    map: TensorSpec | None
    image: MinMax | Cdf
    pixel: MinMax | Cdf | None

    @property
    def consumed(self) -> list[str]:
        return [spec.name for spec in (self.score, self.map) if spec]

    def apply(self, outputs: Tensors) -> Tensors:
        results = dict(zip(IMAGE_OUTPUTS, self.image.apply(self._scores(outputs)), strict=True))
        if self.map and self.pixel:
            maps = outputs[self.map.name].astype(np.float64)
            results |= zip(PIXEL_OUTPUTS, self.pixel.apply(maps), strict=True)
        return {n: a if a.dtype == bool else a.astype(np.float32) for n, a in results.items()}

    def _scores(self, outputs: Tensors) -> np.ndarray:
        return highest_per_row(outputs[self.consumed[0]])


@dataclass(frozen=True)
class Classification:
    scores: TensorSpec
    needs_softmax: bool

    @property
    def consumed(self) -> list[str]:
        return [self.scores.name]

    def apply(self, outputs: Tensors) -> Tensors:
        scores = outputs[self.scores.name].astype(np.float64)
        if self.needs_softmax:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return {"probabilities": scores.astype(np.float32), "label": scores.argmax(axis=1)}


Postprocess = Anomaly | Classification | Segmentation


def highest_per_row(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).max(axis=1).astype(np.float64)


def anomaly_outputs(outputs: Sequence[TensorSpec]) -> tuple[TensorSpec | None, TensorSpec | None]:
    """The output with one score an image, and the one with a map, where each is unmistakable."""
    floats = [spec for spec in outputs if spec.dtype.startswith("float") and spec.shape]
    scores = [spec for spec in floats if all(size == 1 for size in spec.shape[1:])]
    maps = [
        spec
        for spec in floats
        if spec not in scores
        and (len(spec.shape) == 3 or (len(spec.shape) == 4 and 1 in spec.shape[1::2]))
    ]
    return _only(scores, "score"), _only(maps, "map")


def class_scores(outputs: Sequence[TensorSpec]) -> TensorSpec | None:
    """The output with a column for each class, where it is unmistakable."""
    floats = [spec for spec in outputs if spec.dtype.startswith("float")]
    if len(floats) > 1 or len(outputs) > 1:
        floats = [spec for spec in floats if spec.name in ("logits", "probabilities")]
    return _only([spec for spec in floats if len(spec.shape) == 2 and spec.shape[1] > 1], "logits")


def _only(specs: Sequence[TensorSpec], word: str) -> TensorSpec | None:
    specs = [spec for spec in specs if word in spec.name.lower()] or specs
    return specs[0] if len(specs) == 1 else None


def plan_anomaly(
    metadata: Mapping[str, Any], outputs: Sequence[TensorSpec], method: str | None
) -> Anomaly:
    score, heat = anomaly_outputs(outputs)
    if score is None and heat is None:
        shapes = ", ".join(f"'{spec.name}' {spec.shape}" for spec in outputs)
        raise UnsupportedError(
            f"embed=postprocess needs an anomaly score, an anomaly map or scores of classes, "
            f"and cannot tell which of the outputs ({shapes}) is one.\n"
            "Name the outputs pred_score and anomaly_map, or logits, in the model's signature."
        )
    threshold = _needed(metadata, "image_threshold")
    pixel_threshold = metadata.get("pixel_threshold", threshold)
    if (method or _default_method(metadata)) == "min_max":
        image = MinMax(threshold, _span(metadata, "image"))
        return Anomaly(
            score, heat, image, MinMax(pixel_threshold, _span(metadata, "pixel")) if heat else None
        )
    mean = _needed(metadata, "image_mean")
    cdf = Cdf(threshold, mean, np.array(_needed(metadata, "image_std")))
    return Anomaly(
        score, heat, cdf, Cdf(pixel_threshold, mean, _pixel_std(metadata, heat)) if heat else None
    )


def require_no_candidates(outputs: Sequence[TensorSpec], size: tuple[int, int] | None) -> None:
    """YOLO's output has a column for each cell of three or four grids, and looks like a map."""
    height, width = size or (0, 0)
    cells = np.cumsum([(height // stride) * (width // stride) for stride in (8, 16, 32, 64)])[2:]
    for spec in outputs:
        is_yolo = len(spec.shape) == 3 and any(n and n in cells for n in spec.shape[1:])
        if is_yolo or spec.name in ("boxes", "pred_boxes"):
            raise UnsupportedError(
                f"Output '{spec.name}' {spec.shape} holds a detector's boxes, which "
                "embed=postprocess decodes only for the framework's own module, and not for a "
                "graph or a wrapper.\nExport Ultralytics' .pt file, log the module with "
                "serialization_format='pickle', or name it with --set source.submodule=NAME."
            )


def _default_method(metadata: Mapping[str, Any]) -> str:
    """Thresholds belong to the statistics that came with them, not to calibrated ones."""
    origins = metadata.get("origins", {})
    came = {key for key in metadata if origins.get(key) != "samples"}
    return "cdf" if "image_std" in came and "max" not in came else "min_max"


def _needed(metadata: Mapping[str, Any], key: str) -> Any:
    if key not in metadata:
        hint = "" if "threshold" in key else ", or use --samples and normalization.calibrate=true"
        raise UnsupportedError(
            f"embed=postprocess needs '{key}', which neither the model nor its metadata has.\n"
            f"Give it with --normalization FILE{hint}."
        )
    return metadata[key]


def _span(metadata: Mapping[str, Any], level: str) -> float:
    low, high = (
        metadata[key] if (key := f"{level}_{end}") in metadata else _needed(metadata, end)
        for end in ("min", "max")
    )
    if high <= low:
        raise UnsupportedError(
            f"The {level} scores' 'max' ({high:g}) is not above their 'min' ({low:g}).\n"
            "Give both with --normalization FILE."
        )
    return float(high - low)


def _pixel_std(metadata: Mapping[str, Any], heat: TensorSpec) -> np.ndarray:
    std = np.array(_needed(metadata, "pixel_std"))
    if std.size == 1:
        return std.reshape(())
    row = heat.shape[1:]
    if DYNAMIC in row or np.squeeze(std).shape != tuple(size for size in row if size != 1):
        raise UnsupportedError(
            f"'pixel_std' has the shape {std.shape}, and a map of '{heat.name}' has {row}.\n"
            "Give statistics for maps of that size, or use normalization.method=min_max."
        )
    return std.reshape(row)
