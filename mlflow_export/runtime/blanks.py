"""The empty string, None and NaN: three things to a pipeline, and only strings to a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

VALUES: Mapping[str, Any] = {"empty": "", "none": None, "nan": np.nan}
RESERVED: Mapping[str, str] = {kind: f"<mlflow-export:{kind}>" for kind in VALUES}


def is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ in ("NAType", "NaTType") or item != item


def kind_of(item: Any) -> str | None:
    """Which of `VALUES` it is, if any. pandas' NA counts as NaN."""
    if isinstance(item, str | bytes):
        return None if item else "empty"
    return "none" if item is None else "nan" if is_missing(item) else None


def spelled(values: Any, spellings: Mapping[str, str]) -> np.ndarray:
    """`values` as objects, with each blank in its spelling."""
    array = np.array(values, dtype=object, order="C")
    items = array.reshape(-1)
    items[:] = [spellings.get(kind_of(item) or "", item) for item in items]
    return array


def unspelled(texts: np.ndarray, spellings: Mapping[str, str] | None) -> np.ndarray:
    """The values that a graph's strings stand for. Without `spellings`, "" stands for NaN."""
    kinds = {text: kind for kind, text in (*RESERVED.items(), *(spellings or {"nan": ""}).items())}
    array = texts.astype(object)
    for text, kind in kinds.items():
        array[texts == text] = VALUES[kind]
    return array
