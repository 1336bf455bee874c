"""Prepares an image as a `transformers` image processor does."""

from __future__ import annotations

import base64
import io
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .runner import Tensors

_DOWNLOAD_SECONDS = 60


class Pixels:
    """Prepares images with Pillow alone, where that was seen to give the pipeline's values."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._steps = settings["image_steps"]
        self._processor = None
        if not settings["light"]:
            from transformers import AutoImageProcessor

            self._processor = AutoImageProcessor.from_pretrained(folder)

    def encode(self, item: Any) -> Tensors:
        image = _open_image(next(iter(item.values())) if isinstance(item, Mapping) else item)
        if self._processor is not None:
            values = np.asarray(self._processor(images=image)["pixel_values"][0])
            return {"pixel_values": values.astype(np.float32)}
        steps = self._steps
        if edge := steps["shortest_edge"]:
            short = min(image.size)
            size = [edge if side == short else int(edge * side / short) for side in image.size]
            image = image.resize(size, steps["resample"])
        elif steps["size"]:
            image = image.resize(steps["size"][::-1], steps["resample"])
        if steps["crop"]:
            height, width = steps["crop"]
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        values = (np.asarray(image, np.float64) * steps["scale"]).astype(np.float32)
        values = (values - np.float32(steps["mean"])) / np.float32(steps["std"])
        return {"pixel_values": values.transpose(2, 0, 1)}


def _open_image(item: Any) -> Any:
    """A pipeline takes an image as a URL, a path or base64 text."""
    from PIL import Image, ImageOps

    if isinstance(item, str) and item.startswith(("http://", "https://")):
        with urllib.request.urlopen(item, timeout=_DOWNLOAD_SECONDS) as response:
            item = response.read()
    try:
        if isinstance(item, str) and _is_file(item):
            item = Path(item).read_bytes()
        elif isinstance(item, str):
            item = base64.b64decode(item.partition(",")[2] if item.startswith("data:") else item)
        image = item if isinstance(item, Image.Image) else Image.open(io.BytesIO(item))
        return (ImageOps.exif_transpose(image) or image).convert("RGB")
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(
            f"An image must be a URL, the path of a file, or its content in base64 ({error})."
        ) from None


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except (OSError, ValueError):  # base64 text is too long for a name
        return False
