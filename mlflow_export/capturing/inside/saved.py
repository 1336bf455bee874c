"""Holds on to the models that the script writes to files, for when no variable has one."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Mapping
from typing import Any

_models: dict[str, dict[str, Any]] = {}


def watch(owner: Any, name: str) -> None:
    """`owner.name` takes a model, and then a path or an open file."""

    @functools.wraps(original := getattr(owner, name))
    def save(*arguments: Any, **keywords: Any) -> Any:
        answer = original(*arguments, **keywords)
        with contextlib.suppress(Exception):  # whatever goes wrong here must not reach the script
            _keep(*[*arguments, *keywords.values()][:2])
        return answer

    if not isinstance(owner, type):
        save.__module__ = owner.__name__  # or it could not be pickled by its name
    setattr(owner, name, save)


def models() -> dict[str, Any]:
    """By the names of their files, as names that a variable could have."""
    found: dict[str, Any] = {}
    for held in _models.values():
        for name, model in held.items():
            name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
            while name in found:
                name += "_"
            found[name] = model
    return found


def _keep(value: Any, file: Any) -> None:
    path = os.path.abspath(file if isinstance(file, str | os.PathLike) else file.name)  # noqa: PTH100
    stem = os.path.basename(path).lstrip("._").partition(".")[0] or "model"  # noqa: PTH119
    if isinstance(value, Mapping | list | tuple) and len(value) <= 100:
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        named = {f"{stem}_{key}": item for key, item in items}
    else:
        named = {stem: value}
    _models[path] = {name: item for name, item in named.items() if _may_be_model(item)}


def _may_be_model(value: Any) -> bool:
    """Anything else is let go, since it may be large."""
    is_table = hasattr(type(value), "iloc")
    return not is_table and any(hasattr(type(value), name) for name in ("predict", "transform"))
