"""Checks the functions of a compiled library that take a camera's frames."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol, cast

import numpy as np

from mlflow_export.normalization.preprocess import stretch
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.runtime.recipes import Unanswerable
from mlflow_export.runtime.runner import Runner, Tensors
from mlflow_export.samples.cases import Case
from mlflow_export.targets.tvm.android.harness import HarnessProcess
from mlflow_export.targets.tvm.frames.planes import Frame, as_frame
from mlflow_export.targets.tvm.interface import Frames

_MOST_EMULATED_FLOPS = 2e9
"""A frame costs two more runs, which qemu has time for only in a model of a camera's kind."""
_LAYOUTS = ((0, 0), (5, 1), (0, 1), (24, 0))
"""The bytes after each row and after each pixel."""


class _Library(Protocol):
    def harness(self) -> HarnessProcess: ...


def check_frames(runner: Runner, manifest: Manifest, passed: Check, cases: Sequence[Case]) -> Check:
    """Require the reference's pixels, and for them the answers of `run`, which has passed."""
    plan = Frames.model_validate(manifest.details["frames"])
    library, (spec,) = cast(_Library, runner).harness(), manifest.inputs
    frames = list(_frames(_telling_image(cases, plan), plan))
    answered = frames[1 :: len(frames) // 3 + 1]
    if runner.row_limit is not None:
        answered = answered[: manifest.details["flops"] <= _MOST_EMULATED_FLOPS]
    for frame in frames:
        image = frame.prepared(plan.resizing, spec.shape[3])
        problem = _image_problem(library, frame, plan, image)
        if problem is None and frame in answered:
            try:
                want = _in_frame(library.run({spec.name: image})[0], frame, plan)
            except Unanswerable:  # The image has more than the user's `bound` allows.
                continue
            problem = _answer_problem(library.run_frame(frame), want)
        if problem is not None:
            problem = f"For {frame}, {problem}. This is a fault in mlflow-export; please report it."
            return passed.model_copy(update={"passed": False, "problem": problem})
    return passed


def _telling_image(cases: Sequence[Case], plan: Frames) -> np.ndarray:
    """The first of the check's images, or that with the most boxes."""
    case, row = cases[0], 0
    if plan.finds_boxes:
        case = max(cases, key=lambda own: own.outputs["count"].max())
        row = int(case.outputs["count"].argmax())
    (images,) = case.inputs.values()
    return images[row : row + 1, :, :, np.arange(3) % images.shape[3]]


def _frames(image: np.ndarray, plan: Frames) -> Iterator[Frame]:
    """Of odd and even sizes, larger and smaller, in every rotation, format and kind of layout."""
    height, width = plan.resizing.size
    sizes = (
        (height * 3 // 2 + 1, width * 2 + 3),
        (height * 4 // 3, width * 7 // 6),
        (height * 4 // 5 + 1, width // 2 + 1),
        (height * 3 + 1, width + 2),
        plan.resizing.target,
    )
    rng = np.random.default_rng(0)
    for number, (format, size) in enumerate(itertools.product(plan.formats, sizes)):
        grain = rng.integers(-6, 7, (*size, 3))
        pixels = (stretch(image, size)[0] + grain).clip(0, 255).astype(np.uint8)
        yield as_frame(pixels, format, number % 4 * 90, *_LAYOUTS[number % len(sizes) % 4])


def _image_problem(
    library: HarnessProcess, frame: Frame, plan: Frames, want: np.ndarray
) -> str | None:
    got, region = library.prepare_frame(frame)
    if wrong := np.count_nonzero(got != want):
        return f"{wrong} of the {want.size} values of the model's image are not the reference's"
    if not np.allclose(region, own := plan.resizing.region(*frame.upright_size), atol=1e-3):
        return f"`frame_region` gives {region}, and not {own}"
    return None


def _in_frame(outputs: Tensors, frame: Frame, plan: Frames) -> Tensors:
    if not plan.finds_boxes:
        return outputs
    left, top, right, bottom = plan.resizing.region(*frame.upright_size)
    boxes, count = outputs["boxes"].copy(), outputs["count"][0]
    shares = boxes[0, :count].astype(np.float64) / (plan.resizing.size[::-1] * 2)
    moved = shares * ([right - left, bottom - top] * 2) + [left, top] * 2
    is_padded = plan.resizing.rule == "fit"
    boxes[0, :count] = moved.clip(0, frame.upright_size[::-1] * 2) if is_padded else moved
    return outputs | {"boxes": boxes}


def _answer_problem(got: Tensors, want: Tensors) -> str | None:
    """The same kernels ran on the same pixels. Only moving a box may round otherwise."""
    for name, own in want.items():
        slack = 1e-6 if name == "boxes" else 0
        if got[name].shape != own.shape or not np.allclose(got[name], own, slack, slack, True):
            return f"output '{name}' of `run_frame` is not that of `run`"
    return None
