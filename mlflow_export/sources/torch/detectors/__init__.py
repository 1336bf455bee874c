"""Recognizes the detectors of Ultralytics and torchvision by their classes' names.

Neither library is imported here: a model of its own has done that.
"""

from __future__ import annotations

import torch

from mlflow_export.sources.detector import Detector
from mlflow_export.system import dotted

_KINDS = {
    ("ultralytics", "DetectionModel"): "yolo:Yolo",
    ("ultralytics", "RTDETRDetectionModel"): "yolo:RtDetr",
    ("torchvision", "SSD"): "one_stage:Ssd",
    ("torchvision", "RetinaNet"): "one_stage:RetinaNet",
    ("torchvision", "FCOS"): "one_stage:Fcos",
    ("torchvision", "FasterRCNN"): "two_stage:FasterRcnn",
}


def find_detector(module: torch.nn.Module) -> Detector | None:
    if (kind := _kind_of(module)) is None:
        return None
    detector: Detector = dotted.load(f"{__name__}.{kind}")(module)
    return detector


def _kind_of(module: torch.nn.Module) -> str | None:
    names = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(module).__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), None)
