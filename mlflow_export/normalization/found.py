"""Reads the statistics that anomalib keeps in a module, and merges metadata from all sides."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlflow_export.normalization.schema import validate

_LEVELS = ("image", "pixel")
_ENDS = ("min", "max")
_DISTRIBUTION = ("image_mean", "image_std", "pixel_mean", "pixel_std")
# From the end of a buffer's name to our key.
_BUFFERS = {
    # anomalib 0.3.3, whose thresholds stayed in place up to 1.2
    **{f"{level}_threshold.value": f"{level}_threshold" for level in _LEVELS},
    **{f"min_max.{end}": end for end in _ENDS},
    **{f"training_distribution.{key}": key for key in _DISTRIBUTION},
    # 0.3.7 to 1.1
    **{f"normalization_metrics.{key}": key for key in (*_ENDS, *_DISTRIBUTION)},
    # 1.1.1 and 1.2
    **{f"normalization_metrics.pred_scores.{end}": f"image_{end}" for end in _ENDS},
    **{f"normalization_metrics.anomaly_maps.{end}": f"pixel_{end}" for end in _ENDS},
    # 2.x
    **{f"post_processor._{level}_threshold": f"{level}_threshold" for level in _LEVELS},
    **{f"post_processor.{lv}_{end}": f"{lv}_{end}" for lv in _LEVELS for end in _ENDS},
}
_BUFFER = re.compile(rf"(?:^|\.)({'|'.join(map(re.escape, _BUFFERS))})$")


@dataclass(frozen=True)
class Finding:
    """Metadata from one place."""

    content: Mapping[str, Any]
    origin: str
    places: Mapping[str, str] = field(default_factory=dict)
    """Where in that place each key was."""


def from_state(state: Mapping[str, Any], replaced: Container[str], whole: bool) -> Finding:
    """Of several modules that hold a statistic, the outermost counts.

    Keys in `replaced` are not read, so that a file can mend a model's nonsense. `whole` is false
    where an inner module is exported, which lacks the wrapper's own preprocessing.
    """
    content: dict[str, Any] = {}
    places: dict[str, str] = {}
    for name in sorted(state, key=lambda name: -name.count(".")):
        if (match := _BUFFER.search(name)) and (key := _BUFFERS[match[1]]) not in replaced:
            found = validate({key: np.asarray(state[name])}, f"the model's {name}")
            content |= found
            places |= dict.fromkeys(found, name)
    if whole and any("post_processor._image_threshold" in name for name in state):
        content["preprocess"] = {"scale": 1 / 255, "layout": "NCHW", "color": "RGB"}
        places["preprocess"] = "anomalib 2's convention"
    return Finding(content, "model", places)


def merge(findings: Sequence[Finding]) -> dict[str, Any]:
    """Later findings win, key by key, and `origins` says where each value came from."""
    values: dict[tuple[str, ...], tuple[Any, str]] = {}
    for finding in findings:
        for end in _ENDS:
            if end in finding.content:  # it replaces the separate ranges of scores and maps too
                values = {k: v for k, v in values.items() if k[0] not in _ranges_ending(end)}
        for key, value in finding.content.items():
            origin = ": ".join(filter(None, (finding.origin, finding.places.get(key))))
            if key == "preprocess" and value is not None:
                values |= {(key, step): (setting, origin) for step, setting in value.items()}
            else:
                values = {k: v for k, v in values.items() if k[0] != key}
                values[key,] = value, origin
    values = {path: found for path, found in values.items() if found[0] is not None}
    for end in _ENDS:  # consumers that know one range take the maps', as anomalib's first did
        for key in (end, f"pixel_{end}", f"image_{end}"):
            if (key,) in values:
                values[end,] = values[key,]
                break
    metadata: dict[str, Any] = {}
    origins = {}
    for path, (value, origin) in values.items():
        (metadata.setdefault(path[0], {}) if len(path) > 1 else metadata)[path[-1]] = value
        origins[".".join(path)] = origin
    return metadata | {"origins": origins} if origins else {}


def _ranges_ending(end: str) -> list[str]:
    return [f"{level}_{end}" for level in _LEVELS]
