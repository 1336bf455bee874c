"""Reads a folder of images as samples, each prepared as the metadata says."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mlflow_export.errors import UsageError, summarize
from mlflow_export.normalization.preprocess import Preprocess
from mlflow_export.samples.truth import TruthColumn

_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"),
    ".webp",
)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MAX_BYTES = 256 << 20


def read_images(
    folder: Path, preprocess: Preprocess, truth: TruthColumn | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return the model's input for the images in and below `folder`, and warnings."""
    paths = find_images(folder)
    first = preprocess.apply(decode(paths[0], preprocess.channels))
    warnings = []
    if (step := math.ceil(len(paths) / max(1, _MAX_BYTES // first.nbytes))) > 1:
        warnings.append(f"Only one in {step} of the {len(paths):,} images was used.")
    if truth is not None:
        truth.take_folders(folder, paths[::step])
    rows = [first]
    for path in paths[step::step]:  # spread out, because folders are sorted by class
        rows.append(preprocess.apply(decode(path, preprocess.channels)))
        if rows[-1].shape != first.shape:
            raise UsageError(
                f"The images {paths[0]} and {path} differ in size, and the model names none.\n"
                'Give one with --normalization: {"preprocess": {"size": [HEIGHT, WIDTH]}}.'
            )
    return np.concatenate(rows), warnings


def find_images(folder: Path) -> list[Path]:
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise UsageError(
            f"The samples folder {folder} has no images ({', '.join(_SUFFIXES)}).\n"
            "Pass a folder of images, or a file of rows."
        )
    return paths


def decode(path: Path, channels: int) -> np.ndarray:
    """One upright image, (1, height, width, channels). Alpha is dropped, as training loaders do."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
            image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
        if image.mode == "P":
            image = image.convert("RGBA")
        pixels = np.asarray(image.convert(_MODES.get(channels, "RGB")))
    except Exception as error:
        raise UsageError(
            f"Cannot read the image {path} ({summarize(error, 200)}).\nRepair or remove it."
        ) from error
    return pixels.reshape(1, *pixels.shape[:2], -1)
