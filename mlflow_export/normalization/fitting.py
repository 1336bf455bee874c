"""Holds the metadata against the model's own inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.normalization.postprocess import class_scores
from mlflow_export.normalization.preprocess import pixel_scale, resolve
from mlflow_export.records.manifest import DYNAMIC, TensorSpec


def check_preprocess(metadata: Mapping[str, Any], inputs: Sequence[TensorSpec]) -> list[str]:
    """Refuse what contradicts the image input, and return warnings."""
    given = metadata.get("preprocess", {})
    if (plan := resolve(metadata, inputs)) is None:
        return []
    takes = f"input '{plan.spec.name}' {plan.spec.shape}"
    for step in ("mean", "std"):
        if len(given.get(step, [0])) not in (1, plan.channels):
            reason = f"has {len(given[step])} values, and {takes} has {plan.channels} channel(s)"
            raise _refusal(metadata, f"preprocess.{step}", reason)
    layout = "NCHW" if plan.channels_first else "NHWC"
    if given.get("layout", layout) != layout:
        reason = f"is {given['layout']}, and {takes} is {layout}"
        raise _refusal(metadata, "preprocess.layout", reason)
    if given.get("color") == "GRAY" and plan.channels != 1:
        reason = f"is GRAY, and {takes} has {plan.channels} channels"
        raise _refusal(metadata, "preprocess.color", reason)
    warnings = []
    if "size" in given and plan.size not in (None, tuple(given["size"])):
        warnings.append(
            f"'preprocess.size' is {given['size']}, but {takes} is fixed; its size counts."
        )
    if min(given.get("mean", [0])) > (white := 255 * (pixel_scale(given) or 1)):
        warnings.append(
            f"'preprocess.mean' is {given['mean']}, and with 'preprocess.scale' "
            f"({metadata['origins'].get('preprocess.scale', 'not given')}) white is {white:g}. "
            "For a mean in pixel values, give a scale of 1."
        )
    return warnings


def check_labels(metadata: Mapping[str, Any], outputs: Sequence[TensorSpec]) -> None:
    """A list of the wrong length would put a wrong name on every class after the gap."""
    scores = class_scores(outputs)
    if scores is None or "labels" not in metadata or "image_threshold" in metadata:
        return
    count = len(metadata["labels"])
    if scores.shape[1] not in (DYNAMIC, count) and metadata["origins"]["labels"] != "model":
        reason = f"has {count} names, and output '{scores.name}' has {scores.shape[1]} classes"
        raise _refusal(metadata, "labels", reason)


def _refusal(metadata: Mapping[str, Any], key: str, reason: str) -> UsageError:
    flag = "--labels" if key == "labels" else "--normalization"
    return UsageError(
        f"Cannot use the normalization: '{key}' ({metadata['origins'][key]}) {reason}.\n"
        f"Give the right value with {flag} FILE."
    )
