"""The resizing of a training transform, from uint8 to uint8, and its reference by Pillow."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import Record

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Library = Literal["torchvision", "timm", "transformers", "opencv", "torch"]
Size = tuple[int, int]

OPENCV_ONE = 2048
"""OpenCV's weights have 11 bits."""
_NEAR_A_HALF = {"bicubic": 2e-4, "lanczos": 1e-3}
"""How far float32 weights can move a sum, in levels."""
_MOST_ROUNDS = 20
_WITHOUT_ANTIALIASING = ("opencv", "torch")


class Resizing(Record):
    """An image is resized as `rule` says, and then cut or padded to `size` around its centre."""

    size: Size
    filter: Literal[Interpolation, "opencv"]
    """Pillow's filters antialias. `opencv` is `cv2.INTER_LINEAR`, which does not."""
    rule: Literal["stretch", "shortest", "cover", "fit"]
    """To `target` itself; the shorter side to `target`'s; or, in the image's own proportions, to
    the smallest size that covers `target` or the largest that fits in it."""
    target: Size
    cuts_to_even: bool = False
    """Half of an odd excess is rounded to an even number, as torchvision does, and not down."""
    fill: int = 0

    def resized(self, height: int, width: int) -> Size:
        """In the libraries' own arithmetic, which decides the sizes that end in a half."""
        rows, columns = self.target
        if self.rule == "stretch":
            return self.target
        if self.rule == "shortest":
            side, shorter = min(self.target), min(height, width)
            return side * height // shorter, side * width // shorter
        if self.rule == "cover":
            ratio = min(height / rows, width / columns)
            return round(height / ratio), round(width / ratio)
        gain = min(rows / height, columns / width)
        return max(round(height * gain), 1), max(round(width * gain), 1)

    def offsets(self, resized: Size) -> Size:
        """Where the result starts in the resized image. Padding makes it negative."""
        top, left = (
            round(excess / 2) if self.cuts_to_even and excess > 0 else int(excess / 2)
            for excess in (resized[0] - self.size[0], resized[1] - self.size[1])
        )
        return top, left

    def region(self, height: int, width: int) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of the result, in the pixels of the image."""
        rows, columns = resized = self.resized(height, width)
        top, left = self.offsets(resized)
        bottom, right = top + self.size[0], left + self.size[1]
        across, down = width / columns, height / rows
        return left * across, top * down, right * across, bottom * down

    def apply(self, images: np.ndarray) -> np.ndarray:
        """`images` are (rows, height, width, channels)."""
        resized = self.resized(*images.shape[1:3])
        result = np.full((len(images), *self.size, images.shape[3]), self.fill, np.uint8)
        top, left = self.offsets(resized)
        for image, own in zip(images.astype(np.uint8, copy=False), result, strict=True):
            kept = _resize(image, resized, self.filter)[max(top, 0) :, max(left, 0) :]
            place = own[max(-top, 0) :, max(-left, 0) :]
            place[: kept.shape[0], : kept.shape[1]] = kept[: place.shape[0], : place.shape[1]]
        return result

    def without_ties(self, images: np.ndarray) -> np.ndarray:
        """`images` with a few pixels changed a little, so that no resized one is very near a half.

        A runtime that computes the curved filters' weights in float32 may round such a pixel the
        other way. Either is right, so it proves nothing in a check.
        """
        if self.filter not in _NEAR_A_HALF:
            return images
        settled, resized = images.copy(), self.resized(*images.shape[1:3])
        for image in settled:
            _settle(image, resized, self.filter, np.random.default_rng(0))
        return settled


def rows_go_first(source: Size, resized: Size) -> bool:
    """Pillow rounds after each axis. Since release 13 it starts with the height if that shrinks
    by over twice as much as the width; before, it always started with the width."""
    return source[0] - resized[0] > max(2 * (source[1] - resized[1]), 0)


def _resize(image: np.ndarray, size: Size, filter: str) -> np.ndarray:
    height, width = image.shape[:2]
    if filter == "opencv":
        return _as_opencv(image, size)
    if filter == "nearest":  # Pillow adds up its steps, so rounding error decides its ties.
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip((height, width), size, strict=True)
        )
        return image[rows][:, columns]
    return _by_pillow(_by_pillow(image, _between((height, width), size), filter), size, filter)


def _between(source: Size, resized: Size) -> Size:
    return (resized[0], source[1]) if rows_go_first(source, resized) else (source[0], resized[1])


def _by_pillow(image: np.ndarray, size: Size, filter: str) -> np.ndarray:
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image, 2, 0))
    resample = Image.Resampling[filter.upper()]
    return np.stack([np.asarray(own.resize(size[::-1], resample)) for own in planes], 2)


def _settle(image: np.ndarray, size: Size, filter: str, rng: np.random.Generator) -> None:
    source = (image.shape[0], image.shape[1])
    for _ in range(_MOST_ROUNDS):
        stage, changes = image.copy(), 0
        for own in (_between(source, size), size):
            exact = _by_pillow(stage.astype(np.float32), own, filter)
            ties = np.argwhere(np.abs(exact - np.floor(exact) - 0.5) < _NEAR_A_HALF[filter])
            for *place, channel in ties.tolist():
                rows, columns = (
                    slice(at * old // new, -(-(at + 1) * old // new))
                    for at, old, new in zip(place, source, own, strict=True)
                )
                beneath = image[rows, columns, channel]
                beneath ^= rng.integers(1, 4, beneath.shape, np.uint8)
            stage, changes = _by_pillow(stage, own, filter), changes + len(ties)
        if not changes:
            return


def _as_opencv(image: np.ndarray, size: Size) -> np.ndarray:
    """`cv2.resize` on uint8, whose every rounding this repeats."""

    def terms(values: np.ndarray, new: int) -> list[np.ndarray]:
        old = len(values)
        centres = ((2 * np.arange(new) + 1) * old - new) / (2 * new)
        share, low = np.modf(centres.astype(np.float32).astype(np.float64) + 1)
        weight = np.rint(share * OPENCV_ONE).astype(np.int32)[:, None, None]
        before, after = (values[(low.astype(int) + step).clip(0, old - 1)] for step in (-1, 0))
        return [before * (OPENCV_ONE - weight), after * weight]

    left, right = terms(image.swapaxes(0, 1), size[1])
    above, below = terms(((left + right) >> 4).swapaxes(0, 1), size[0])
    return (((above >> 16) + (below >> 16) + 2) >> 2).astype(np.uint8)


def plan_resizing(given: Mapping[str, Any], size: Size) -> Resizing:
    """What `preprocess` says of the training transform, for a model that takes `size`."""
    pad = given.get("pad")
    library = given.get("library", "torchvision" if pad is None else "opencv")
    interpolation = given.get("interpolation", "bilinear")
    known = ("bilinear",) if library in _WITHOUT_ANTIALIASING else get_args(Interpolation)
    for key, value, choices in (
        ("library", library, get_args(Library)),
        ("interpolation", interpolation, known),
    ):
        if value not in choices:
            raise UnsupportedError(
                f"The training transform cannot be followed: 'preprocess.{key}' is {value!r}, and "
                f"not one of: {', '.join(choices)}.\nResize the images yourself, or accept the "
                f'nearest with --normalization: {{"preprocess": {{"{key}": ...}}}}.'
            )
    shares = np.resize(given.get("crop", 1.0), 2).tolist()
    target = tuple(_whole(side, share, library) for side, share in zip(size, shares, strict=True))
    rule = "stretch"
    if pad is not None:
        rule = "fit"
    elif given.get("keep_aspect"):
        rule = "shortest" if target[0] == target[1] or library == "transformers" else "cover"
    return Resizing.model_validate(
        {
            "size": size,
            "filter": "opencv" if library in _WITHOUT_ANTIALIASING else interpolation,
            "rule": rule,
            "target": target,
            "cuts_to_even": library in ("torchvision", "timm"),
            "fill": round(pad or 0),
        }
    )


def _whole(side: int, share: float, library: str) -> int:
    """The side from which a crop keeps `share`. timm's setting is the share, and it rounds down."""
    if library == "timm":
        return math.floor(side / share)
    # transformers has both kinds of setting, and a share that came from two sizes is inexact.
    return math.floor(side / share + 1e-6) if library == "transformers" else round(side / share)


def assumptions(given: Mapping[str, Any]) -> list[str]:
    """A warning, if the metadata does not name the training transform's filter."""
    if "interpolation" in given or "pad" in given or given.get("library") in _WITHOUT_ANTIALIASING:
        return []
    return [
        "The metadata names no filter for resizing, so it is bilinear with antialiasing, as "
        "torchvision's is by default. If training used another, give 'preprocess.interpolation' "
        "or 'preprocess.library' with --normalization."
    ]
