"""Translations of the torch operators that torch's two exporters get wrong for some values.

Each takes the operator's own arguments, with tensors as `Term`s, and serves both exporters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mlflow_export.sources.torch.formulas import (
    attention,
    division,
    indexing,
    logarithms,
    reductions,
    resizing,
    tails,
)

FORMULAS: dict[str, Callable[..., Any]] = {
    **attention.FORMULAS,
    **division.FORMULAS,
    **indexing.FORMULAS,
    **logarithms.FORMULAS,
    **reductions.FORMULAS,
    **resizing.FORMULAS,
    **tails.FORMULAS,
}
"""By the name of an `aten` operator, with its overload unless that is `default`."""
