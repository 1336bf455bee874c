"""What a checkpoint holds: sets of weights, the names of its classes, and the rest."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from mlflow_export.errors import UsageError
from mlflow_export.normalization.labels import parse_labels

Held: TypeAlias = torch.nn.Module | Mapping[str, Any]

_DEEPEST = 3
OF_TRAINING = re.compile(
    r"optim|^opt(_|$)|sched|^(grad_?|amp_?|loss_?)?scaler(_state(_dict)?)?$|MixedPrecision|^loops$"
    r"|rng|random_state|epoch|step|^iter|loss|criterion|metric|acc|best|^val_|^lr$|version|^format$"
    r"|^current_model_state$|^averaging_state$|^hparams_|hyper_parameters$|^arch$|^date$",
    re.IGNORECASE,
)
_CLASS_NAMES = (
    *("class_to_idx", "idx_to_class", "id2label", "label2id", "class_names", "classes"),
    *("CLASSES", "label_names", "names", "categories", "labels"),
)
_SETTINGS = (
    *("hyper_parameters", "datamodule_hyper_parameters", "meta", "dataset_meta", "metadata"),
    *("config", "cfg", "args"),
)


def weights_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Held]]:
    """Each module and state dict, by the dotted keys that lead to it."""
    if isinstance(value, torch.nn.Module):
        yield ".".join(path), value
    elif isinstance(value, Mapping | list | tuple) and len(path) <= _DEEPEST:
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        has_weights = False
        for key, item in items:
            if isinstance(item, torch.Tensor):
                has_weights |= isinstance(key, str) and item.ndim > 0
            elif not re.search("optim|sched|^current_model_state$", str(key)):
                yield from weights_in(item, (*path, str(key)))
        if has_weights and isinstance(value, Mapping):
            yield ".".join(path), value


def left_out(content: Any, chosen: str, loaded: Sequence[str]) -> list[str]:
    """The items beside the weights that may bear on the answers, such as a mean or a threshold."""
    if not isinstance(content, Mapping):
        return []
    used = {*loaded, *_CLASS_NAMES, *(name.partition(".")[0] for name, _ in weights_in(content))}
    return [
        str(key)
        for key, value in content.items()
        if key not in used
        and value is not None
        and not (OF_TRAINING.search(str(key)) or key == "callbacks")
        and (chosen or not isinstance(value, torch.Tensor))
    ]


def class_names(holders: Sequence[Any]) -> tuple[str, ...] | None:
    """From the first of `holders` that has names, by itself or in its settings."""
    for holder in holders:
        for key in _CLASS_NAMES:
            value = _member(holder, key)
            value = value.tolist() if isinstance(value, np.ndarray) else value
            if not isinstance(value, Mapping | list | tuple):
                continue
            parts = [*value, *value.values()] if isinstance(value, Mapping) else value
            if any(isinstance(part, str) for part in parts):  # else counts, or a batch's answers
                with contextlib.suppress(UsageError):
                    return parse_labels({"label2id": value} if "_to_idx" in key else value, key)
    inner = [_member(holder, key) for holder in holders for key in _SETTINGS]
    return class_names(inner) if (inner := [i for i in inner if i is not None]) else None


def _member(holder: Any, key: str) -> Any:
    if isinstance(holder, torch.nn.Module | argparse.Namespace):
        holder = vars(holder)
    return holder.get(key) if isinstance(holder, Mapping) else None
