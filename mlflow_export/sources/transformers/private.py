"""Every use of a name that transformers keeps private."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def preprocessing_options(pipeline: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """What a pipeline that is called with `options` passes to its own `preprocess`."""
    return dict(pipeline._sanitize_parameters(**options)[0])
