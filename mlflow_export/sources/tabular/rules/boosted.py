"""What XGBoost and LightGBM share: categories, and classes from probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import STRING, Tensor
from mlflow_export.sources.tabular.rules.encoders import category_position, known_position
from mlflow_export.sources.tabular.rules.forest import Tree
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Categories,
    Table,
    columns_of,
    most_probable,
    two_columns,
)


def as_codes(table: Table, categories: Mapping[int, Sequence[Any]], closed: bool) -> Table:
    """Replace the columns of pandas' `category` type by their codes, and missing values by NaN.

    An unknown value is NaN too, unless the categories are `closed`: then a guard refuses it.
    """
    columns = list(table.columns)
    for feature, known in categories.items():
        column = columns[feature]
        if column.origin is not None:
            table.translation.categorical[column.origin] = Categories(list(known), closed)
        missing = [np.nan, None][: 2 if column.matrix.dtype == STRING else 1] if closed else []
        find = known_position if closed else category_position
        position = find(table, column, [*known, *missing])
        codes = [*range(len(known)), *[np.nan] * (len(missing) or 1)]
        (columns[feature],) = columns_of(position.look_up(codes, np.float32), 1)
    return replace(table, columns=tuple(columns))


def note_codes(table: Table, trees: Sequence[Tree]) -> None:
    codes: dict[int, set[int]] = {}
    for tree in trees:
        for node, members in tree.categories.items():
            codes.setdefault(int(tree.features[node]), set()).update(members)
    for feature, known in codes.items():
        table.translation.note_choices(table.columns[feature], sorted({0, *known, max(known) + 1}))


def classified(model: Any, table: Table, shares: Tensor, count: int) -> Answer:
    if count == 1:
        positive = (shares > 0.5).cast(np.int64).reshape(-1)
        return Answer(table.labels(model.classes_, positive), two_columns(shares))
    return most_probable(table, model.classes_, shares)
