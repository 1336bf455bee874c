"""Decides how a library takes frames, and compiles the C for that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow_export.compiler.program import DRIVER
from mlflow_export.errors import UnsupportedError
from mlflow_export.normalization.resizing import plan_resizing
from mlflow_export.targets.tvm.interface import Frames, Interface, render
from mlflow_export.targets.tvm.toolchain import NATIVE, Toolchain

_SOURCES = NATIVE / "frames"


def plan_frames(
    formats: Sequence[str], interface: Interface, metadata: Mapping[str, Any]
) -> Frames | None:
    """The graph takes uint8 images of the model's own size; the C makes those of frames."""
    if not formats:
        return None
    image, *others = interface.inputs
    if others or interface.gives_reasons or image.dtype != "uint8" or image.shape[3] not in (1, 3):
        shapes = ", ".join(f"'{spec.name}' {spec.shape}" for spec in interface.inputs)
        raise UnsupportedError(
            f"android.frames is for a model whose only input is a colour or grey image, and this "
            f"one takes {shapes}.\nLeave it out."
        )
    if image.shape[0] != 1:
        raise UnsupportedError(
            f"android.frames takes one frame at a time, and the batch is {image.shape[0]}.\n"
            "Leave out android.batch, or log the model with a dynamic batch or one of 1."
        )
    resizing = plan_resizing(metadata.get("preprocess", {}), (image.shape[1], image.shape[2]))
    finds_boxes = "detection" in metadata and "postprocess" in metadata.get("in_graph", ())
    return Frames(formats=tuple(formats), resizing=resizing, finds_boxes=finds_boxes)


def compile_frames(interface: Interface, toolchain: Toolchain) -> list[Path]:
    """Return the object files that define the functions for frames."""
    entry = toolchain.work / "frames_entry.c"
    entry.write_text(render("frames/entry.c.j2", **vars(interface)))
    flags = (f"-I{DRIVER}", "-ffp-contract=off")
    return [
        toolchain.compile(_SOURCES / "frames.c", flags=flags),
        toolchain.compile(entry, [_SOURCES, DRIVER]),
    ]
