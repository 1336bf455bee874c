"""The normalization and labels that the caller gives. Read before any worker starts."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError, summarize
from mlflow_export.manifest import Record
from mlflow_export.scopes import Scope


class NormalizationOptions(Scope):
    pass


class Given(Record):
    """What differs from the defaults here is part of an export's key, so it holds no path."""

    normalization: dict[str, Any] = {}
    labels: tuple[str, ...] | None = None


def read_given(normalization: Any, labels: Any) -> Given:
    """Each argument is None, a file's path, or the content itself."""
    try:
        if isinstance(normalization, str | os.PathLike):
            normalization = json.loads(Path(normalization).read_text("utf-8"))
        if isinstance(labels, str | os.PathLike):
            labels = Path(labels).read_text("utf-8").splitlines()
        return Given(normalization=normalization or {}, labels=labels)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the normalization or labels: {summarize(error)}") from error
