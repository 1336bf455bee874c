"""Ultralytics' checkpoints. The library is imported only to load a file that needs it."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mlflow_export.errors import UsageError
from mlflow_export.jobs.loose import LooseJob

_DEFAULT_SIZE = 640


def load(job: LooseJob) -> torch.nn.Module:
    """By their own loader, which knows older releases' classes, and takes averaged weights."""
    try:
        from ultralytics.nn.tasks import load_checkpoint
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Ultralytics wrote {job.shown}, and it cannot be loaded without '{error.name}'.\n"
            "Install ultralytics, or add --env-manager uv."
        ) from error
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "model.pt")).symlink_to(job.file.absolute())  # no other extension
        module, _ = load_checkpoint(link)
    del module.pt_path
    return module


def is_theirs(module: torch.nn.Module) -> bool:
    return any(kind.__module__ == "ultralytics.nn.tasks" for kind in type(module).mro())


def prepare(module: Any) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Returns the shape of a training image, and its `preprocess` metadata."""
    for layer in module.modules():
        if getattr(layer, "export", None) is False:
            layer.export = True  # else a head also returns what only its loss needs
            layer.dynamic = True  # else it compares shapes with its last call's, fixing the batch
    settings = getattr(module, "args", {})
    settings = dict(settings if isinstance(settings, Mapping) else vars(settings))
    given = settings.get("imgsz") or _DEFAULT_SIZE
    height, width = np.resize(given, 2).tolist()
    preprocess: dict[str, Any] = {"scale": 1 / 255, "layout": "NCHW"}
    if any(kind.__name__ == "ClassificationModel" for kind in type(module).mro()):
        height = width = max(height, width)  # its training takes one size
        preprocess["keep_aspect"] = True
        for step in getattr(getattr(module, "transforms", None), "transforms", ()):
            if type(step).__name__ == "Normalize":
                preprocess |= {"mean": [*map(float, step.mean)], "std": [*map(float, step.std)]}
    else:
        stride = max(int(torch.as_tensor(getattr(module, "stride", 32)).max()), 32)
        height, width = (-(-side // stride) * stride for side in (height, width))
    module.args = settings | {"imgsz": height if height == width else [height, width]}
    channels = next(m for m in module.modules() if isinstance(m, torch.nn.Conv2d)).in_channels
    preprocess |= {"size": [height, width], "color": "GRAY" if channels == 1 else "RGB"}
    return (channels, height, width), preprocess
