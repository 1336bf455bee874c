"""The metadata in the words of Intel's Model API, for an IR's `rt_info` and ONNX's properties."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.normalization.preprocess import Preprocess, pixel_scale, resolve
from mlflow_export.records.manifest import TensorSpec

_ANOMALY_LABELS = ("Normal", "Anomaly")


def model_info(
    metadata: Mapping[str, Any], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> dict[str, str]:
    info: dict[str, str] = {}
    labels = metadata.get("labels")
    preprocess = resolve(metadata, inputs)
    if "image_threshold" in metadata:
        info |= _anomaly_detector(metadata)
        labels = labels or _ANOMALY_LABELS
    elif preprocess and outputs and len(outputs[0].shape) == 2 and metadata:
        info["model_type"] = "Classification"
    if labels:
        # The list is split at white space.
        info["labels"] = " ".join(re.sub(r"[\s\x00-\x1f]+", "_", text) or "_" for text in labels)
    if preprocess and "layout" in metadata.get("in_graph", ()):
        height, width = metadata.get("preprocess", {}).get("size") or preprocess.spec.shape[1:3]
        info["embedded_processing"] = "True"
        info |= {"orig_height": str(height), "orig_width": str(width)} if height > 0 else {}
    elif preprocess and pixel_scale(metadata.get("preprocess", {})) is not None:
        info |= _preprocessing(preprocess)
    return info


def _anomaly_detector(metadata: Mapping[str, Any]) -> dict[str, str]:
    threshold = metadata["image_threshold"]
    info = {
        "model_type": "AnomalyDetection",
        "image_threshold": repr(threshold),
        "pixel_threshold": repr(metadata.get("pixel_threshold", threshold)),
    }
    if "min" in metadata and "max" in metadata:
        low, high = (metadata.get(f"pixel_{end}", metadata[end]) for end in ("min", "max"))
        info["normalization_scale"] = repr(high - low)
    elif "image_std" in metadata and "postprocess" not in metadata.get("in_graph", ()):
        # Model API knows min-max only, and would hold raw scores against CDF's thresholds.
        del info["model_type"]
    return info


def _preprocessing(preprocess: Preprocess) -> dict[str, str]:
    """Model API takes OpenCV's BGR images, and its mean and scale are in pixel values."""
    fit = {"resize_type": "crop" if preprocess.keep_aspect else "standard"}
    if preprocess.pad is not None:
        fit = {"resize_type": "fit_to_window_letterbox", "pad_value": str(round(preprocess.pad))}
    return {
        "mean_values": _numbers(np.array(preprocess.mean) / preprocess.scale),
        "scale_values": _numbers(np.array(preprocess.std) / preprocess.scale),
        "reverse_input_channels": str(preprocess.channels == 3 and not preprocess.reverse),
        **fit,
    }


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.9g}" for value in values)
