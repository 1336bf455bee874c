"""What torchvision's detectors share: they normalize, resize and pad an image themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch

from mlflow_export.normalization.detection import Found, Selection
from mlflow_export.sources.detector import Size, fitted
from mlflow_export.sources.torch.detectors.base import TorchDetector, as_found


class TorchvisionDetector(TorchDetector):
    """Between `transformed` and `outer`, sizes are in the pixels of the model's own resizing."""

    module: Any
    preprocess = {"scale": 1 / 255, "layout": "NCHW", "color": "RGB", "library": "torch"}

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.channels = len(module.transform.image_mean)
        if self.channels != 3:
            self.preprocess = {k: v for k, v in self.preprocess.items() if k != "color"}

    @property
    def thresholds(self) -> Any:
        """The module that holds them."""
        return self.module

    def input_size(self, logged: Size | None, camera: Size | None) -> Size:
        transform = self.module.transform
        if transform.fixed_size is not None:
            return transform.fixed_size[1], transform.fixed_size[0]
        return fitted(camera or logged or (1, 1), transform.min_size[-1], transform.max_size)

    def bind(self, size: Size) -> Selection:
        with torch.no_grad():
            self.listed = self.module.transform([torch.zeros(self.channels, *size)])[0]
            self.features = self.levels(self.listed.tensors)
        self.size, self.inner_size = size, tuple(self.listed.image_sizes[0])
        own = self.thresholds
        return Selection(
            score=own.score_thresh, overlap=own.nms_thresh, most=own.detections_per_img
        )

    def own_answer(self, image: np.ndarray, selection: Selection) -> Found:
        chosen: dict[str, Any] = {
            "score_thresh": selection.score,
            "nms_thresh": selection.overlap,
            "detections_per_img": selection.most,
        }
        with torch.no_grad(), mock.patch.multiple(self.thresholds, **chosen):
            return as_found(self.module([torch.tensor(image[0])])[0], selection.most)

    def transformed(self, images: torch.Tensor) -> torch.Tensor:
        transform, (height, width) = self.module.transform, self.inner_size
        mean, std = (
            torch.tensor(own, dtype=images.dtype)[:, None, None]
            for own in (transform.image_mean, transform.image_std)
        )
        images = (images - mean) / std
        if self.inner_size != self.size:
            images = torch.nn.functional.interpolate(images, self.inner_size, mode="bilinear")
        rows, columns = self.listed.tensors.shape[2:]
        widths = (0, columns - width, 0, rows - height)
        return torch.nn.functional.pad(images, widths) if any(widths) else images

    def levels(self, transformed: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.module.backbone(transformed)
        return {"0": features} if isinstance(features, torch.Tensor) else features

    def clipped(self, boxes: torch.Tensor) -> torch.Tensor:
        return boxes.clamp(min=0).minimum(_by_corner(self.inner_size))

    def outer(self, boxes: torch.Tensor) -> torch.Tensor:
        return boxes * (_by_corner(self.size) / _by_corner(self.inner_size))

    def places_by_level(self, places: int) -> tuple[int, ...]:
        cells = [math.prod(level.shape[2:]) for level in self.features.values()]
        return tuple(own * places // sum(cells) for own in cells)


def decoded(coder: Any, codes: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
    """For a `BoxCoder`, whose codes are a shift of the centre and a logarithm of the size."""
    codes = codes / torch.tensor(coder.weights, dtype=codes.dtype)
    sides = anchors[..., 2:] - anchors[..., :2]
    centres = codes[..., :2] * sides + (anchors[..., :2] + sides / 2)
    halves = codes[..., 2:].clamp(max=coder.bbox_xform_clip).exp() * sides / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def _by_corner(size: Sequence[int]) -> torch.Tensor:
    return torch.tensor([size[1], size[0]] * 2, dtype=torch.float32)
