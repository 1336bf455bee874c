"""Pipelines for `object-detection`: DETR and its kin."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlflow.transformers
import numpy as np
import onnx_ir as ir
import torch

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.interface import rename_interface
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.normalization.detection import Found, Selection
from mlflow_export.normalization.dialects import PILLOW_FILTERS
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.detector import Size
from mlflow_export.sources.torch.detectors.base import (
    TorchDetector,
    as_found,
    corners,
    step_to_onnx,
)
from mlflow_export.sources.torch.network import to_array

_INPUT = "pixel_values"
_OUTPUTS = ("logits", "pred_boxes")
_SCORE = 0.5  # the pipeline's


class DetectionAdapter(Adapter):
    """MLflow has no pyfunc for this task, so the export's takes and gives the network's tensors."""

    fixes_params = False

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        pipeline = mlflow.transformers.load_model(str(folder))
        if not hasattr(pipeline.image_processor, "post_process_object_detection") or (
            pipeline.tokenizer is not None
        ):
            raise UnsupportedError(
                f"{type(pipeline.model).__name__} does not find boxes from pixels alone.\n"
                "To export its network, log pipeline.model with mlflow.pytorch and a signature."
            )
        self._detector = Detr(pipeline.model.eval().float(), pipeline.image_processor)
        logged.signature = logged.saved_input_example_info = None  # they describe the pipeline

    def declared_inputs(self) -> tuple[TensorSpec, ...]:
        shape = (DYNAMIC, self._detector.channels, *self._detector.input_size(None, None))
        return (TensorSpec(name=_INPUT, dtype="float32", shape=shape),)

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        return (inputs[0].model_copy(update={"shape": (1, *inputs[0].shape[1:])}),)

    def predict(self, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            answer = self._detector.raw(torch.tensor(inputs[_INPUT]))
        return dict(zip(_OUTPUTS, map(to_array, answer), strict=True))

    def calling(self) -> Calling:
        return Calling(returns="dict")

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        model = step_to_onnx(self._detector.module, self._detector.raw, self.inputs, scratch)
        rename_interface(model, [_INPUT], _OUTPUTS)
        return model

    def labels(self) -> Sequence[str]:
        names = self._detector.module.config.id2label
        return [str(names.get(index, index)) for index in range(max(names) + 1)]

    def detector(self) -> Detr:
        return self._detector


class Detr(TorchDetector):
    module: Any

    def __init__(self, module: Any, processor: Any) -> None:
        super().__init__(module)
        self._processor, given = processor, processor.to_dict()
        self.channels = getattr(module.config, "num_channels", 3)
        self.preprocess = {
            "scale": given["rescale_factor"] if given.get("do_rescale") else 1,
            "mean": list(given["image_mean"]) if given.get("do_normalize") else [0],
            "std": list(given["image_std"]) if given.get("do_normalize") else [1],
            "layout": "NCHW",
            "color": "RGB",
            "library": "transformers",
            "interpolation": PILLOW_FILTERS.get(given.get("resample", 2), "unknown"),
        }

    def input_size(self, logged: Size | None, camera: Size | None) -> Size:
        """That of the processor's own result, for the camera's images or for square ones."""
        blank = np.zeros((*(camera or (512, 512)), self.channels), np.uint8)
        prepared = self._processor(
            images=[blank], return_tensors="pt", do_pad=False, input_data_format="channels_last"
        )
        height, width = prepared[_INPUT].shape[2:]
        return height, width

    def bind(self, size: Size) -> Selection:
        """The processor shows its rule on made-up logits, in which every class scores well."""
        self._size = size
        with torch.no_grad():
            logits, boxes = self.raw(torch.zeros(1, self.channels, *size))
        taken = self._post_processed(torch.full_like(logits, 20), boxes, 0)
        self._has_softmax, count = bool(taken["scores"].max() < 0.9), len(taken["scores"])
        return Selection(
            score=_SCORE,
            overlap=1,
            most=count,
            top=count,
            per="place" if self._has_softmax else "level",
            clips=False,
        )

    def raw(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        answer = self.module(pixel_values=images)
        return answer.logits, answer.pred_boxes

    def propose(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        logits, boxes = self.raw(images)
        scores = logits.softmax(-1)[..., :-1] if self._has_softmax else logits.sigmoid()
        boxes = corners(boxes) * torch.tensor(self._size[::-1] * 2, dtype=boxes.dtype)
        return boxes[:, None], scores.transpose(1, 2)

    def own_answer(self, image: np.ndarray, selection: Selection) -> Found | None:
        if selection.overlap < 1:
            return None  # the processor has no suppression
        with torch.no_grad():
            logits, boxes = self.raw(torch.tensor(image))
        return as_found(self._post_processed(logits, boxes, selection.score), selection.most)

    def _post_processed(self, logits: torch.Tensor, boxes: torch.Tensor, score: float) -> Any:
        answer = SimpleNamespace(logits=logits, pred_boxes=boxes)
        return self._processor.post_process_object_detection(answer, score, [self._size])[0]
