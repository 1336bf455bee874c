"""Every use of a name that transformers or sentence-transformers keeps private."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def preprocessing_options(pipeline: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """What a pipeline that is called with `options` passes to its own `preprocess`."""
    return dict(pipeline._sanitize_parameters(**options)[0])


def replace_prompt_masking(pooling: Any, mask_without_prompt: Callable[[Any, int], Any]) -> None:
    pooling._exclude_prompt_from_mask = mask_without_prompt


def prompt_length(model: Any, prompt: str) -> int:
    """In tokens, before sentence-transformers 5.4."""
    return int(model._get_prompt_length(prompt))
