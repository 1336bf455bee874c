"""The `image-classification` pipeline."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mlflow_export.errors import UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.transformers.adapter import PreparedAdapter
from mlflow_export.sources.transformers.pipelines import Head, Pipeline, classes, scoring_function
from mlflow_export.sources.transformers.settings import ImageSteps, Settings

_MAX_SAMPLE_IMAGES = 256
_TRIAL_SIZES = ((97, 61), (300, 451), (40, 40))
_CONVNEXT_WARPS_FROM = 384
_BILINEAR = 2


class ImageAdapter(PreparedAdapter):
    pyfunc_class = "transformers_adapter:ImageClasses"

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._pipeline = pipeline = Pipeline(folder, logged, self.warnings)
        self._processor = pipeline.raw.image_processor
        steps, function = _image_steps(self._processor), scoring_function(pipeline.model.config)
        settings = Settings(
            task="image-classification",
            options=pipeline.options,
            light=steps is not None,
            labels=pipeline.labels,
            function=function,
            image_steps=steps,
        )
        self.set_up(
            settings,
            pipeline.pyfunc and pipeline.pyfunc.predict,
            [_image(*size) for size in _TRIAL_SIZES],
            lambda names: Head(pipeline.model, names, classes(function)),
        )

    def declared_example(self) -> np.ndarray:
        return np.array(self.items[:1])

    def as_the_source_does(self, item: Any) -> Tensors:
        return self._pipeline.prepare(item)

    def save_preprocessor(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)

    def needs(self, light: bool) -> tuple[str, ...]:
        if getattr(self._processor, "backend", None) == "torchvision" and not light:
            return ("pillow", "transformers", "torch", "torchvision")
        return ("pillow",) if light else ("pillow", "transformers")

    def batch(self, items: Sequence[Any]) -> Tensors:
        if any(str(item).startswith(("http:", "https:")) for item in items):
            raise UsageError("Images given by URL are not fetched. Pass files, or a folder.")
        images = [self.around.encode(i, {})["pixel_values"] for i in items[:_MAX_SAMPLE_IMAGES]]
        self.note_unused(len(images), len(items))
        return {"pixel_values": np.stack([i for i in images if i.shape == images[0].shape])}


def _image(height: int, width: int) -> str:
    rng = np.random.default_rng(height)
    blotches = Image.fromarray(rng.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
    pixels = np.asarray(blotches) + rng.integers(0, 56, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return base64.b64encode(content.getvalue()).decode()


def _image_steps(processor: Any) -> ImageSteps | None:
    """Read the usual resize, crop and normalize. Whether that is all is found by trial."""
    given = processor.to_dict()
    try:
        size = dict(given.get("size") or {}) if given.get("do_resize") else {}
        edge, crop = size.get("shortest_edge"), None
        exact = (size["height"], size["width"]) if size.get("height") else None
        if given.get("do_center_crop"):
            crop = (given["crop_size"]["height"], given["crop_size"]["width"])
        if edge and given.get("crop_pct") and edge >= _CONVNEXT_WARPS_FROM:
            edge, exact = None, (edge, edge)
        elif edge and given.get("crop_pct"):
            edge, crop = int(edge / given["crop_pct"]), crop or (edge, edge)
        normalizes = given.get("do_normalize")
        return ImageSteps(
            shortest_edge=edge,
            size=exact,
            resample=int(given.get("resample", _BILINEAR)),
            crop=crop,
            scale=given["rescale_factor"] if given.get("do_rescale") else 1,
            mean=given["image_mean"] if normalizes else 0,
            std=given["image_std"] if normalizes else 1,
        )
    except (KeyError, TypeError, ValueError):
        return None
