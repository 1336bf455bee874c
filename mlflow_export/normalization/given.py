"""The normalization and labels that the caller gives. Read before any worker starts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from mlflow_export.errors import UsageError
from mlflow_export.normalization.dialects import translate
from mlflow_export.normalization.labels import parse_labels, read_labels
from mlflow_export.normalization.schema import (
    DERIVED,
    PREPROCESS,
    RESIZING,
    STATISTICS,
    require_consistent,
    validate,
)
from mlflow_export.records.manifest import Record
from mlflow_export.records.options import Scope
from mlflow_export.system.textfile import parse_json, read_text

MAX_BYTES = 64 << 20


class NormalizationOptions(Scope):
    calibrate: bool = False
    """Compute from the samples the score statistics that are found nowhere else."""
    method: Literal["min_max", "cdf"] | None = None
    """How `embed=postprocess` normalizes anomaly scores. By default, as the statistics allow."""


class Given(Record):
    """What differs from the defaults here is part of an export's key, so it holds no path."""

    normalization: dict[str, Any] = {}
    labels: tuple[str, ...] | None = None
    resizing: dict[str, str] = {}
    """What another tool's file says of its resizing. It is in the key only of an export that
    follows it, so that the others keep the keys that they have always had."""


def read_given(normalization: Any, labels: Any) -> Given:
    """Each argument is None, a file's path, or the content itself."""
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels).expanduser())
    elif labels is not None:
        labels = parse_labels(labels, "the labels")
    if normalization is None:
        return Given(labels=labels)
    what = "the normalization"
    if isinstance(normalization, str | os.PathLike):
        path = Path(normalization).expanduser()
        text, what = read_text(path, what, MAX_BYTES), f"{what} in {path}"
        normalization = parse_json(text, what)
    content = parse_normalization(normalization, what)
    require_consistent(content, {})
    steps, own = content.get("preprocess") or {}, normalization.get("preprocess") or {}
    resizing = {key: steps.pop(key) for key in RESIZING if key in steps and key not in own}
    return Given(normalization=content, labels=labels, resizing=resizing)


def as_stored(metadata: Mapping[str, Any]) -> Given:
    """What yields an export's `meta_data.json` again. Nulls keep out what its maker left out."""
    content = {key: value for key, value in metadata.items() if key not in DERIVED}
    steps = dict.fromkeys(PREPROCESS) | content.get("preprocess", {})
    unset = dict.fromkeys((*STATISTICS, "labels"))
    return Given(normalization=unset | content | {"preprocess": steps})


def parse_normalization(content: Any, what: str) -> dict[str, Any]:
    """Return any of the accepted forms in that of `meta_data.json`."""
    if not isinstance(content, Mapping):
        raise UsageError(
            f"Cannot use {what}: it is a {type(content).__name__}, not an object. "
            'Give one such as {"preprocess": {"mean": [0.5], "std": [0.5]}}.'
        )
    return validate(translate(content, what), what)
