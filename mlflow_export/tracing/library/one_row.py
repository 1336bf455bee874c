"""Frames that code for one row makes of that row, as in `model.predict(pd.DataFrame([row]))[0]`.

Such a frame is followed like the whole batch, under a mask of its own that no other table has.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pandas as pd

from mlflow_export.tracing.following.rules import attribute, method
from mlflow_export.tracing.following.state import current
from mlflow_export.tracing.following.values import (
    Accessor,
    Array,
    Row,
    RowList,
    Rows,
    Scalar,
    traced_in,
)
from mlflow_export.tracing.library.batch import ONE_ROW

_ROWS = Rows(ONE_ROW, renumbered=True)


def as_batch(data: Any, index: Any) -> RowList | None:
    """The row, if these arguments of `pd.DataFrame` give just one."""
    values = traced_in(data)
    if not values or not all(map(_is_of_one_row, values)) or traced_in(index):
        return None
    if index is not None and list(index) != [0]:
        return None
    if isinstance(data, Array):
        is_one = data.exprs.ndim == 2 and len(data.exprs) == 1
        return RowList(replace(data, exprs=data.exprs[0]), _ROWS) if is_one else None
    if isinstance(data, dict):
        lists = [own for own in data.values() if isinstance(own, list)]
        if any(len(own) != 1 for own in lists) or not (lists or index is not None):
            return None
        return RowList({k: v[0] if isinstance(v, list) else v for k, v in data.items()}, _ROWS)
    return RowList(data[0], _ROWS) if isinstance(data, list) and len(data) == 1 else None


def _is_of_one_row(value: Any) -> bool:
    return isinstance(value, Scalar | Row) or (isinstance(value, Array) and value.axis is None)


class _Upright(Accessor):
    """A row as a frame of one column."""


method("to_frame", Row)(_Upright)


@attribute("T", _Upright)
@method("transpose", _Upright)
def _transposed(upright: _Upright) -> Any:
    return current().call(pd.DataFrame, [upright.subject])
