"""Finds several values together among the keys of a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.library import objects
from mlflow_export.tracing.symbols.expressions import INT, Expr, const


def joint_position(exprs: Sequence[Expr], keys: Sequence[Any]) -> Expr:
    """The place of several values together among the tuples `keys`, or their number."""
    usable: dict[tuple[Any, ...], int] = {}
    for number, key in enumerate(keys):
        if isinstance(key, tuple) and len(key) == len(exprs):
            usable.setdefault(key, number)
    place, codes = const(0, INT), np.zeros(len(usable), INT)
    for part, expr in enumerate(exprs):
        column = pd.Series([key[part] for key in usable], dtype=object)
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        # Numbered anew after each part, so that the joint code stays small.
        known, codes = np.unique(codes * (len(distinct) + 1) + own, return_inverse=True)
        joint = place * (len(distinct) + 1) + objects.position(expr, list(distinct))
        place = objects.position(joint, known.tolist())
    found = np.full(len(usable) + 1, len(keys))
    found[codes] = list(usable.values())
    return place.look_up(found)
