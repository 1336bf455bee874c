"""The images that a detector is checked on, as uint8 (1, height, width, channels)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mlflow_export.errors import UsageError
from mlflow_export.normalization.preprocess import Preprocess, stretch
from mlflow_export.samples.images import decode, find_images
from mlflow_export.samples.read import read_samples
from mlflow_export.sources.detector import Size

_SEED = 5
_MAX_BYTES = 512 << 20
_LARGEST = 1.5  # times the model's size
_WHOLE = 2  # the first samples are not shrunk


def sample_images(
    path: Path, plan: Preprocess, answer_bytes: int, warnings: list[str]
) -> list[np.ndarray]:
    """As many as memory allows, spread over all. Each keeps its proportions."""
    assert plan.size is not None
    given: Any = find_images(path) if path.is_dir() else read_samples(path, None, warnings)
    if not path.is_dir() and (given := as_images(given, plan)) is None:
        raise UsageError(
            f"The samples are not images with {plan.channels} channel(s), which a detector takes.\n"
            "Pass a folder of images, or an array of them."
        )
    most = max(1, _MAX_BYTES // (math.prod(plan.size) * plan.channels * 2 + answer_bytes))
    if (step := math.ceil(len(given) / most)) > 1:
        warnings.append(f"Only one in {step} of the {len(given):,} images was used.")
    images = (decode(own, plan.channels) if path.is_dir() else own for own in given[::step])
    return [own if n < _WHOLE else _shrunk(own, plan.size) for n, own in enumerate(images)]


def as_images(data: Any, plan: Preprocess) -> list[np.ndarray] | None:
    """From uint8 images in either layout, or from tensors that are prepared for the model."""
    if isinstance(data, Mapping) and len(data) == 1:
        (data,) = data.values()
    if not isinstance(data, np.ndarray) or data.ndim not in (3, 4) or not data.size:
        return None
    data = data[None] if data.ndim == 3 else data
    if data.dtype.kind not in "iuf" or plan.channels not in data.shape[1::2]:
        return None
    last = data if data.shape[3] == plan.channels else data.transpose(0, 2, 3, 1)
    if data.dtype.kind == "f":
        last = replace(plan, channels_first=False).invert(last)
    return [np.ascontiguousarray(image[None].clip(0, 255), np.uint8) for image in last]


def drawn_images(sizes: list[Size], channels: int) -> Iterator[np.ndarray]:
    """Shapes on a smooth ground, in which a detector finds more than in noise."""
    rng = np.random.default_rng(_SEED)
    for height, width in sizes:
        ground = stretch(rng.integers(40, 216, (1, 4, 4, 3)), (height, width))[0]
        pen = ImageDraw.Draw(image := Image.fromarray(ground.astype(np.uint8)))
        for _ in range(rng.integers(2, 7)):
            sides = rng.uniform(0.1, 0.5, 2) * min(height, width)
            corner = rng.uniform(-0.05, 1.05, 2) * ((width, height) - sides)
            colour = tuple(rng.choice([20, 235], 3).tolist())
            (pen.rectangle, pen.ellipse)[rng.integers(2)]([*corner, *(corner + sides)], colour)
        pixels = np.asarray(image)[None, :, :, np.arange(channels) % 3]
        yield (pixels + rng.integers(-6, 7, pixels.shape)).astype(np.uint8)


def other_sizes(size: Size) -> list[Size]:
    """Wider, taller and smaller than the model's own."""
    height, width = size
    return [
        (height * 3 // 2 + 1, width * 2 + 3),
        (height * 4 // 3 + 2, width - 1),
        (height * 4 // 5 + 1, width // 2 + 1),
    ]


def _shrunk(image: np.ndarray, size: Size) -> np.ndarray:
    height, width = image.shape[1:3]
    if (scale := _LARGEST * max(size) / max(height, width)) >= 1:
        return image
    smaller = stretch(image, (max(round(height * scale), 1), max(round(width * scale), 1)))
    return np.rint(smaller).astype(np.uint8)
