"""How an image becomes a model's input: the metadata made definite, and its NumPy reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from mlflow_export.normalization.resizing import Resizing
from mlflow_export.records.manifest import DYNAMIC, TensorSpec

CROP_UNIT = 1000  # crops are worked out in whole numbers, so that every runtime cuts alike
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Preprocess:
    """From uint8 RGB images (rows, height, width, channels) to the tensor that `spec` takes."""

    spec: TensorSpec
    channels_first: bool
    channels: int
    size: tuple[int, int] | None
    crop: tuple[int, int] | None
    """The central part of the height and width that is kept, in `CROP_UNIT`s."""
    keep_aspect: bool
    reverse: bool
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pad: float | None = None
    """The pixel value around an image that is letterboxed."""
    training: Resizing | None = None
    """If given, it resizes every image, even one that has the size already."""

    @property
    def limits(self) -> tuple[int, int]:
        """The range of an input of integers, as far as float32 counts exactly."""
        limits = np.iinfo(self.spec.dtype)
        return max(limits.min, -(2**24)), min(limits.max, 2**24)

    def apply(self, images: np.ndarray) -> np.ndarray:
        pixels = self.resize(images)
        pixels = pixels[..., ::-1] if self.reverse else pixels
        values = (pixels * self.scale - np.array(self.mean)) / np.array(self.std)
        if np.dtype(self.spec.dtype).kind != "f":
            values = np.rint(values).clip(*self.limits)
        values = values.transpose(0, 3, 1, 2) if self.channels_first else values
        return np.ascontiguousarray(values, self.spec.dtype)

    def invert(self, tensor: np.ndarray) -> np.ndarray:
        """The images that come closest to giving `tensor`."""
        values = np.nan_to_num(tensor.transpose(0, 2, 3, 1) if self.channels_first else tensor)
        pixels = (values * np.array(self.std) + np.array(self.mean)) / self.scale
        pixels = pixels[..., ::-1] if self.reverse else pixels
        return np.ascontiguousarray(np.rint(pixels).clip(0, 255), np.uint8)

    def resize(self, images: np.ndarray) -> np.ndarray:
        """Crop, then interpolate bilinearly. An image that has the size already is left alone."""
        if self.training is not None:
            return self.training.apply(images).astype(np.float64)
        if self.size is None or images.shape[1:3] == self.size:
            return images.astype(np.float64)
        top, left, height, width = self.box(*images.shape[1:3])
        images = images[:, top : top + height, left : left + width]
        top, left, rows, columns = self.placed(height, width)
        around = ((top, self.size[0] - rows - top), (left, self.size[1] - columns - left))
        resized = stretch(images, (rows, columns))
        return np.pad(resized, ((0, 0), *around, (0, 0)), constant_values=self.pad or 0)

    def placed(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The top, left, height and width of a resized image within the model's input."""
        if self.training is not None and self.pad is not None:
            resized = self.training.resized(height, width)
            top, left = self.training.offsets(resized)
            return -top, -left, *resized
        size = self.size or (height, width)
        if self.pad is None:
            return 0, 0, *size
        rows = min(size[0], max(1, round(Fraction(height * size[1], width))))
        columns = min(size[1], max(1, round(Fraction(width * size[0], height))))
        return (size[0] - rows) // 2, (size[1] - columns) // 2, rows, columns

    def box(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The top, left, height and width of the part of an image that is resized."""
        if self.size is None or self.crop is None or (height, width) == self.size:
            return 0, 0, height, width
        rows, columns = height, width
        if self.keep_aspect:
            rows = min(height, width * self.size[0] // self.size[1])
            columns = min(width, height * self.size[1] // self.size[0])
        rows = max(1, rows * self.crop[0] // CROP_UNIT)
        columns = max(1, columns * self.crop[1] // CROP_UNIT)
        return (height - rows) // 2, (width - columns) // 2, rows, columns


def stretch(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bilinear, between pixel centres and without antialiasing, as OpenCV resizes."""
    return _interpolate(_interpolate(images, 1, size[0]), 2, size[1])


def _interpolate(images: np.ndarray, axis: int, size: int) -> np.ndarray:
    length = images.shape[axis]
    centres = ((np.arange(size) + 0.5) * length / size - 0.5).clip(0, length - 1)
    low = np.floor(centres).astype(int)
    weight = (centres - low).reshape([size if index == axis else 1 for index in range(4)])
    high = np.minimum(low + 1, length - 1)
    return images.take(low, axis) * (1 - weight) + images.take(high, axis) * weight


def image_input(inputs: Sequence[TensorSpec]) -> TensorSpec | None:
    """The one input that holds images, if there is exactly one."""
    found = [s for s in inputs if len(s.shape) == 4 and s.dtype not in ("string", "bool")]
    return found[0] if len(found) == 1 else None


def layout_of(spec: TensorSpec, declared: str | None = None) -> str | None:
    """The shape decides where it can, and else the metadata."""
    first, last = spec.shape[1], spec.shape[3]
    if (first in _CHANNELS) != (last in _CHANNELS):
        return "NCHW" if first in _CHANNELS else "NHWC"
    return declared


def pixel_scale(preprocess: Mapping[str, Any]) -> float | None:
    """What pixels of 0 to 255 are multiplied by. Without `scale`, the mean's units tell."""
    if (scale := preprocess.get("scale")) is not None:
        return 1 / scale if scale > 1 else scale
    if not (values := [*preprocess.get("mean", ()), *preprocess.get("std", ())]):
        return None
    return 1.0 if max(map(abs, values)) > 2 else 1 / 255


def resolve(metadata: Mapping[str, Any], inputs: Sequence[TensorSpec]) -> Preprocess | None:
    """What is left to do before the graph. None where the model takes no images."""
    given = metadata.get("preprocess", {})
    if (spec := image_input(inputs)) is None or not (lay := layout_of(spec, given.get("layout"))):
        return None
    channels, height, width = (spec.shape[i] for i in ((1, 2, 3) if lay == "NCHW" else (3, 1, 2)))
    if channels == DYNAMIC:
        channels = 1 if given.get("color") == "GRAY" else 3
    in_graph = metadata.get("in_graph", ())
    size = (height, width)
    if DYNAMIC in size and "size" in given and "size" not in in_graph:
        size = (
            given["size"][0] if height < 0 else height,
            given["size"][1] if width < 0 else width,
        )
    scale = pixel_scale(given) or 1 / 255
    mean, std = (np.resize(given.get(k, v), channels) for k, v in (("mean", 0.0), ("std", 1.0)))
    if "mean" in in_graph:
        mean, std = np.zeros(channels), np.ones(channels)
    if "scale" in in_graph:
        scale, mean = 1.0, mean / scale
    if spec.quantization and pixel_scale(given):
        std = std * spec.quantization.scale
        mean = mean - spec.quantization.zero_point * std
    elif np.dtype(spec.dtype).kind != "f":  # it takes pixels, which int8 holds less 128
        scale, mean, std = 1.0, np.full(channels, 128 * (spec.dtype == "int8")), np.ones(channels)
    crop = np.resize(given.get("crop", 1.0), 2) * CROP_UNIT
    keep_aspect = given.get("keep_aspect", False)
    pad = given.get("pad")
    crops = pad is None and (keep_aspect or crop.min() < CROP_UNIT)
    return Preprocess(
        spec=spec,
        channels_first=lay == "NCHW",
        channels=channels,
        size=None if DYNAMIC in size else size,
        crop=(round(crop[0]), round(crop[1])) if crops else None,
        keep_aspect=keep_aspect,
        reverse=given.get("color") == "BGR" and channels == 3 and "color" not in in_graph,
        scale=scale,
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
        pad=pad,
    )
