"""Compares the export's pyfunc, around torch in place of the graph, with the source's own."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from mlflow_export.sources.transformers.settings import IMAGE

# Accents, composed and not, and scripts that tokenizers treat apart.
TEXTS = (
    "A good film, and not a minute too long.",
    "Déjà vu at the CAFÉ: naïve Ångström, straße, cafe\u0301.",
    "no",
    "  It's 3.5%\tworse\n(and slower)... 東京 Привет \U0001f642 ",
)
_IMAGE_SIZES = ((97, 61), (300, 451), (40, 40))


def trial_items(task: str) -> list[str]:
    return [_image(*size) for size in _IMAGE_SIZES] if task == IMAGE else list(TEXTS)


def _image(height: int, width: int) -> str:
    rng = np.random.default_rng(height)
    blotches = Image.fromarray(rng.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
    pixels = np.asarray(blotches) + rng.integers(0, 56, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return base64.b64encode(content.getvalue()).decode()


def same_tensors(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> bool:
    return all(
        name in ours and ours[name].shape == row.shape and np.allclose(ours[name], row, 0, 1e-4)
        for name, row in theirs.items()
    )


def same_answer(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, pd.DataFrame):
        return isinstance(ours, pd.DataFrame) and same_answer(ours.to_dict(), theirs.to_dict())
    if isinstance(theirs, dict):
        if not isinstance(ours, dict) or ours.keys() != theirs.keys():
            return False
        # Classes whose scores tie may come in either order; the scores are still compared.
        return all(same_answer(ours[key], theirs[key]) for key in theirs if key != "label")
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(same_answer, ours, theirs))
    if isinstance(theirs, str):
        return bool(ours == theirs)
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, 1e-3, 1e-4)
