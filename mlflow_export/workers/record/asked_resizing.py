"""Applies `resize` and `android.frames` to the preprocessing that is built in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.record import GraphRequest
from mlflow_export.normalization.preprocess import Preprocess
from mlflow_export.normalization.resizing import assumptions, plan_resizing


def with_asked_resizing(
    plan: Preprocess, metadata: Mapping[str, Any], request: GraphRequest
) -> tuple[Preprocess, list[str]]:
    """Return the plan, and warnings. Frames are resized before the graph, and not in it."""
    if request.resize == "fast":
        return plan, []
    given, shape = (
        metadata.get("preprocess", {}),
        dict(request.fixed_shapes or ()).get(plan.spec.name),
    )
    option = "android.frames" if request.resize == "frames" else "resize=training"
    if "size" in metadata.get("in_graph", ()):
        raise UnsupportedError(
            f"{option} resizes images, and this model does that itself.\n"
            "Export the model that it was made from."
        )
    size = plan.size
    if size is None and shape and request.resize == "frames":
        size = (shape[1], shape[2]) if len(shape) == 4 else None
    if size is None:
        raise UnsupportedError(
            f"{option} needs the size to resize to, and the model takes any.\n"
            'Give it with --normalization: {"preprocess": {"size": [HEIGHT, WIDTH]}}.'
        )
    resizing = plan_resizing(given, size)
    if request.resize == "training":
        # torch resizes floats, without rounding them, exactly as `fast` does.
        is_exact = given.get("library") == "torch" and plan.crop is None
        return plan if is_exact else replace(plan, training=resizing), assumptions(given)
    if shape and shape[1:3] != size:
        raise UnsupportedError(
            f"android.frames takes frames of any size, and android.shapes fixes another than the "
            f"model's own, {size[0]}x{size[1]}.\nLeave out android.shapes. "
            "`preprocess.size` sets that of a model that takes any."
        )
    return plan, assumptions(given)
