"""The source's boxes for an image, each time with the candidates that they were chosen from."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_export.comparison.boxes.exact import judge_image
from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.normalization.detection import Found, Selection, View, as_basis
from mlflow_export.normalization.preprocess import Preprocess
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case, join_cases, row_shapes
from mlflow_export.sources.detector import Detector

_FP32 = DEFAULT_TOLERANCES["fp32"]
_CONFIRMED = 3
_CALLS = (1, 3, 4)  # the rows in successive calls


@dataclass(frozen=True)
class Answers:
    detector: Detector
    selection: Selection
    plan: Preprocess
    spec: TensorSpec
    """The export's input: uint8 images, or the network's own tensor."""

    def ask(self, origin: str, images: Iterable[np.ndarray]) -> list[Case]:
        """A case for each image, which is first brought to what the export takes."""
        cases = []
        for number, image in enumerate(images):
            inputs = {self.spec.name: self._as_taken(image)}
            found, view = self.detector.candidates(self._prepared(inputs)), self._view(inputs)
            outputs = self._outputs(self.selection.apply(found), view)
            basis = as_basis(found, self.selection, view)
            cases.append(Case(origin, number, inputs, outputs, basis=basis))
        return cases

    def run(self, inputs: Tensors) -> Found:
        return self.selection.apply(self.detector.candidates(self._prepared(inputs)))

    def is_stable(self, case: Case) -> bool:
        """False where rounding changes the candidates themselves, and with them the answer."""
        others = self.detector.disturbed(self._prepared(case.inputs))
        return not any(self._fault(case, self.selection.apply(own)) for own in others)

    def require_own(self, cases: Sequence[Case]) -> None:
        """A subclass may post-process in a way of its own, which the export would lack."""
        for case in sorted(cases, key=lambda case: -case.outputs["count"][0])[:_CONFIRMED]:
            own = self.detector.own_answer(self._prepared(case.inputs), self.selection)
            if own is not None and (fault := self._fault(case, own)):
                raise UnsupportedError(
                    "The model chooses its boxes in a way that embed=postprocess does not know "
                    f"(taking its own answer for the export's, {fault}).\nLeave `postprocess` out."
                )

    def _fault(self, case: Case, found: Found) -> str | None:
        return judge_image(
            case.basis, self._outputs(found, self._view(case.inputs)), 0, _FP32
        ).fault

    def _outputs(self, found: Found, view: View) -> Tensors:
        boxes = view.to_image(found.boxes, self.selection.clips)
        return replace(found, boxes=boxes).padded(self.selection.most)

    def _as_taken(self, image: np.ndarray) -> np.ndarray:
        if self.spec.dtype != "uint8":
            return self.plan.apply(image)
        height, width = self.spec.shape[1:3]
        if height == DYNAMIC:
            return image
        return np.rint(
            replace(self.plan, size=(height, width), training=None).resize(image)
        ).astype(np.uint8)

    def _prepared(self, inputs: Tensors) -> np.ndarray:
        given = inputs[self.spec.name]
        return self.plan.apply(given) if given.dtype == np.uint8 else given

    def _view(self, inputs: Tensors) -> View:
        given = inputs[self.spec.name]
        height, width = given.shape[1:3] if given.dtype == np.uint8 else given.shape[2:]
        return View(height=height, width=width, placed=self.plan.placed(height, width))


def in_calls(rows: Sequence[Case]) -> list[Case]:
    """Join neighbours of one origin and size, so that batches are checked too."""
    calls = []
    for _, run in itertools.groupby(rows, lambda case: (case.origin, row_shapes(case))):
        sizes = itertools.chain(_CALLS, itertools.repeat(_CALLS[-1]))
        while part := list(itertools.islice(run, next(sizes))):
            calls.append(join_cases(part))
    return calls
