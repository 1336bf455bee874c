"""The form of `meta_data.json`: which keys there are, and which values make sense."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError, suggest
from mlflow_export.normalization.labels import parse_labels

RANGES = (("min", "max"), ("image_min", "image_max"), ("pixel_min", "pixel_max"))
PER_PIXEL = ("pixel_mean", "pixel_std")
STATISTICS = (
    "image_threshold",
    "pixel_threshold",
    "image_mean",
    "image_std",
    *PER_PIXEL,
    *(key for pair in RANGES for key in pair),
)
RESIZING = ("interpolation", "library")
PREPROCESS = (
    *("mean", "std", "scale", "size", "layout", "color", "crop", "keep_aspect", "pad"),
    *RESIZING,
)
DERIVED = ("origins", "in_graph")  # they describe one export, and are worked out again
_CHOICES = {
    "layout": {"NCHW": "NCHW", "CHW": "NCHW", "NHWC": "NHWC", "HWC": "NHWC"},
    "color": {"RGB": "RGB", "BGR": "BGR", "GRAY": "GRAY", "GREY": "GRAY", "L": "GRAY"},
}


class _Nonsense(ValueError):
    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"'{key}' {reason}")


def validate(content: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Return `content` as strict JSON, less unset values. A null stays: it removes a value."""
    try:
        checked: dict[str, Any] = {}
        for key, value in content.items():
            if key in DERIVED:
                continue
            if key not in (*STATISTICS, "preprocess", "labels"):
                checked[str(key)] = _other(str(key), value)
            elif value is None:
                checked[key] = None
            elif key == "preprocess":
                checked[key] = _preprocess(value)
            elif key == "labels":
                checked[key] = list(parse_labels(value, what))
            elif (number := _statistic(key, value)) is not None:
                checked[key] = number
    except _Nonsense as error:
        raise UsageError(f"Cannot use {what}: {error}") from None
    if content and not set(content) & {*STATISTICS, *DERIVED, "preprocess", "labels"}:
        raise UsageError(
            f"Cannot use {what}: none of its keys ({', '.join(map(str, list(content)[:8]))}) is "
            "known. Give `preprocess`, `labels`, or thresholds such as `image_threshold`."
        )
    return checked


def require_consistent(metadata: Mapping[str, Any], origins: Mapping[str, str]) -> None:
    """Refuse values that cannot be divided by."""

    def refuse(key: str, reason: str) -> UsageError:
        return UsageError(
            f"Cannot use the normalization: '{key}' ({origins.get(key, 'given')}) {reason}.\n"
            "Give the right value with --normalization FILE, or null there to leave it out."
        )

    fitting = metadata.get("preprocess") or {}
    cuts = fitting.get("keep_aspect") or np.min(fitting.get("crop") or 1) < 1
    if cuts and fitting.get("pad") is not None:
        raise refuse("preprocess.pad", "keeps the whole image, and `crop` or `keep_aspect` cuts it")
    for key in ("image_std", "pixel_std"):
        if metadata.get(key) is not None and (lowest := np.min(metadata[key])) <= 0:
            raise refuse(key, f"has the value {lowest:g}, and a deviation must be above zero")
    for low, high in RANGES:
        bounds = metadata.get(low), metadata.get(high)
        if None not in bounds and metadata[high] <= metadata[low]:
            raise refuse(high, f"is {bounds[1]:g}, which is not above '{low}', {bounds[0]:g}")


def _numbers(key: str, value: Any) -> np.ndarray:
    try:
        items = np.asarray(value, object)
        if not {bool, np.bool_, type(None)} & set(map(type, items.ravel())):
            return items.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise _Nonsense(key, f"is {_shown(value)}. Give a number, or a regular list of numbers.")


def _statistic(key: str, value: Any) -> Any:
    """anomalib marks a statistic as unset with infinity, NaN or an empty tensor."""
    array = _numbers(key, value)
    if not np.isfinite(array).any():
        return None
    if not np.isfinite(array).all():
        raise _Nonsense(key, "has values that are not finite. Correct them, or leave it out.")
    if array.size == 1 and not (key in PER_PIXEL and array.ndim > 1):
        return array.item()
    if key not in PER_PIXEL:
        hint = " An image's mean and std go under `preprocess`." if key.startswith("image") else ""
        raise _Nonsense(key, f"has {array.size} values. Give one.{hint}")
    return array.tolist()


def _other(key: str, value: Any) -> Any:
    """A key of the user's own is passed on, unless it looks like a slip."""
    if key in PREPROCESS:
        raise _Nonsense(key, f'belongs under `preprocess`: {{"preprocess": {{"{key}": ...}}}}.')
    hint = suggest(key, (*STATISTICS, "preprocess", "labels"))
    if hint.startswith("Did you mean"):
        raise _Nonsense(key, f"is not a known key. {hint} If it is your own, rename it.")
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise _Nonsense(key, "is not strict JSON. Correct it, or leave it out.") from None


def _preprocess(content: Any) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise _Nonsense("preprocess", f"is {_shown(content)}. Give an object with mean and std.")
    checked = {}
    for name, value in content.items():
        if name not in PREPROCESS:
            raise _Nonsense(f"preprocess.{name}", f"is unknown. {suggest(str(name), PREPROCESS)}")
        checked[name] = None if value is None else _step(name, value)
    lengths = {len(checked.get(name) or ()) for name in ("mean", "std")} - {0, 1}
    if len(lengths) > 1:
        raise _Nonsense(
            "preprocess.std", "and 'preprocess.mean' differ in length. Make them agree."
        )
    return checked


def _step(name: str, value: Any) -> Any:
    key = f"preprocess.{name}"
    if name == "keep_aspect":
        if not isinstance(value, bool):
            raise _Nonsense(key, f"is {_shown(value)}. Give true or false.")
        return value
    if name in RESIZING:  # only an export that follows the training transform needs a known one
        if not isinstance(value, str):
            raise _Nonsense(key, f"is {_shown(value)}. Give a name, such as bicubic or timm.")
        return value.strip().lower()
    if name in _CHOICES:
        if (choice := _CHOICES[name].get(str(value).strip().upper())) is None:
            raise _Nonsense(key, f"is {_shown(value)}. {suggest('', {*_CHOICES[name].values()})}")
        return choice
    array = _numbers(key, value).ravel()
    valid, wanted = {
        "mean": (array.size > 0, "a number for each channel"),
        "std": (array.size > 0 and (array > 0).all(), "a number above zero for each channel"),
        "scale": (array.size == 1 and (array > 0).all(), "one number above zero, such as 255"),
        "size": (
            array.size in (1, 2)
            and ((array >= 1) & (array <= 1e5) & (array == array.round())).all(),
            "[height, width] in pixels",
        ),
        "pad": (array.size == 1 and 0 <= array[0] <= 255, "one pixel value, such as 114"),
        "crop": (
            array.size in (1, 2) and ((array >= 0.01) & (array <= 1)).all(),
            "the share of the image to keep, such as 0.875",
        ),
    }[name]
    if not (valid and np.isfinite(array).all()):
        raise _Nonsense(key, f"is {_shown(value)}. Give {wanted}.")
    if name == "size":
        return np.resize(array, 2).astype(int).tolist()
    is_single = name in ("scale", "crop", "pad") and len({*array}) == 1
    return array[0].item() if is_single else array.tolist()


def _shown(value: Any) -> str:
    text = reprlib.repr(value)
    return text if len(text) <= 60 else text[:60] + "..."
