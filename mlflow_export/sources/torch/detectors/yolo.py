"""Ultralytics' detectors. The thresholds are the defaults of its `predict`."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mlflow_export.errors import UnsupportedError
from mlflow_export.normalization.detection import Selection
from mlflow_export.sources.detector import Size
from mlflow_export.sources.torch.detectors.base import TorchDetector, corners

_SCORE, _OVERLAP, _MOST = 0.25, 0.7, 300
_USUAL_SIZE = 640
_HEADS = ("Detect", "RTDETRDecoder")
_PIXELS = {"scale": 1 / 255, "layout": "NCHW", "color": "RGB", "library": "opencv"}


class Yolo(TorchDetector):
    preprocess: Mapping[str, Any] = _PIXELS | {"pad": 114}

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._logged = module
        self.channels = next(m for m in module.modules() if hasattr(m, "in_channels")).in_channels
        if self.channels != 3:
            self.preprocess = {k: v for k, v in self.preprocess.items() if k != "color"}

    def input_size(self, logged: Size | None, camera: Size | None) -> Size:
        arguments = getattr(self._logged, "args", None) or {}
        arguments = arguments if isinstance(arguments, Mapping) else vars(arguments)
        trained = np.resize(arguments.get("imgsz") or _USUAL_SIZE, 2)
        height, width = (-(-int(side) // self._stride) * self._stride for side in trained)
        return logged or (height, width)

    def bind(self, size: Size) -> Selection:
        if size[0] % self._stride or size[1] % self._stride:
            raise UnsupportedError(
                f"The detector takes sizes that are multiples of {self._stride}, and {list(size)} "
                'is not.\nGive one with --normalization: {"preprocess": {"size": [HEIGHT, WIDTH]}}.'
            )
        self.module = copy.deepcopy(self._logged)
        head = self._head = self.module.model[-1]
        kinds = {kind.__name__ for kind in type(head).__mro__}
        if kinds.isdisjoint(_HEADS) or hasattr(head, "cv4"):  # it is for masks, angles and so on
            raise UnsupportedError(
                f"The model's head ({type(head).__name__}) does not give plain boxes, which are "
                "all that embed=postprocess decodes.\nLeave `postprocess` out."
            )
        head.dynamic = True  # it would keep the anchors of its last call
        if getattr(head, "one2one_cv2", None) is not None and head.cv2 is not None:
            head.end2end = False  # `predict` uses the head that needs suppression, if there is one
        overlap = 1 if self._has_chosen else _OVERLAP
        return Selection(score=_SCORE, overlap=overlap, most=_MOST, per="place")

    def propose(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        answer = self.module(images)
        answer = answer if isinstance(answer, torch.Tensor) else answer[0]
        if not self._has_chosen:
            return corners(answer[:, :4].transpose(1, 2))[:, None], answer[:, 4:]
        is_its_class = torch.arange(self._head.nc)[:, None] == answer[:, None, :, 5]
        return self._chosen_boxes(answer, images)[:, None], is_its_class * answer[:, None, :, 4]

    @property
    def _stride(self) -> int:
        return int(self._logged.stride.max())

    @property
    def _has_chosen(self) -> bool:
        """The head gives its best boxes, each with a score and a class, and no two alike."""
        return bool(getattr(self._head, "end2end", False))

    def _chosen_boxes(self, answer: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        return answer[..., :4]


class RtDetr(Yolo):
    preprocess: Mapping[str, Any] = _PIXELS
    _has_chosen = True

    def bind(self, size: Size) -> Selection:
        return super().bind(size).model_copy(update={"clips": False})

    def _chosen_boxes(self, answer: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
        return corners(answer[..., :4]) * torch.tensor([images.shape[3], images.shape[2]] * 2)
