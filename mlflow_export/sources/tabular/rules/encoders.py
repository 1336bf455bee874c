"""Encoders of categories. Each is a table, filled in by asking the encoder itself."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import STRING, Tensor, concat
from mlflow_export.graphs.onnx.lowering.simple import position_in
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.blanks import as_keys
from mlflow_export.sources.tabular.rules.linear_and_kernel import dense
from mlflow_export.sources.tabular.rules.table import Column, Rule, Table
from mlflow_export.sources.tabular.rules.tokens import numbered

_ROWS_A_CALL = 1024


def category_position(table: Table, column: Column, categories: Sequence[Any]) -> Tensor:
    """Each row's place in `categories`, or their number where it is not one of them."""
    x, translation = column.tensor(), table.translation
    if x.dtype != STRING:
        numbers = [np.nan if pd.isna(c) or isinstance(c, str) else c for c in categories]
        translation.note_choices(column, numbers)
        is_whole = all(isinstance(number, int | np.integer) for number in numbers)
        if x.dtype.kind == "i" and is_whole and max(map(abs, numbers), default=0) >= 2**24:
            return position_in(x.cast(np.int64), np.array(numbers))  # floats would merge them
        keys = np.array(numbers, np.float32 if x.dtype == np.float32 else np.float64)
        return position_in(x.cast(keys.dtype), keys)
    if column.traced:
        from mlflow_export.sources.tabular.rules import numerals

        if numerals.is_numeral(column):
            return numerals.position(table, column, categories)
    texts = as_keys(table, column, categories)
    pairs = zip(texts, categories, strict=True)
    translation.note_choices(column, [key for key, category in pairs if not pd.isna(category)])
    return numbered(x, {key: place for place, key in enumerate(texts)}, default=len(categories))


def known_position(table: Table, column: Column, categories: Sequence[Any]) -> Tensor:
    """Each row's place in `categories`. A guard refuses a value that is not one of them."""
    position = category_position(table, column, categories)
    is_unknown, builder = position.equals(len(categories)), position.builder
    where = f" in '{column.origin[0]}'" if column.origin else ""
    reason = f"{builder.scope} rejects a category{where} that it was not trained on."
    # XGBoost raises for only some of the unseen values in a column that code casts to `category`.
    is_cast = hasattr(getattr(column.traced, "dtype", None), "categories")
    is_limit = is_cast and builder.scope.startswith(("XGB", "Booster"))
    guards.require(builder, is_unknown, reason, is_limit)
    return position.replace(is_unknown, 0)


def _position(model: Any, table: Table, feature: int) -> Tensor:
    find = known_position if _is_closed(model) else category_position
    return find(table, table.columns[feature], model.categories_[feature])


def _is_closed(model: Any) -> bool:
    return getattr(model, "handle_unknown", None) == "error"


def _encoded(model: Any, feature: int, values: Sequence[Any]) -> Any:
    """The encoder's answer to rows in which one feature takes `values`."""
    columns = {
        index: pd.Series(
            values if index == feature else [known[0]] * len(values),
            dtype={"O": object, "U": object, "S": object, "i": np.int64}.get(
                known.dtype.kind, float
            ),
        )
        for index, known in enumerate(model.categories_)
    }
    frame = pd.DataFrame(columns)
    frame.columns = getattr(model, "feature_names_in_", frame.columns)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = model.transform(frame)
    return result if hasattr(result, "toarray") else np.asarray(result)


def _asked_values(model: Any, feature: int) -> list[Any]:
    """The categories, then an unknown one unless the encoder rejects those."""
    known = model.categories_[feature]
    if _is_closed(model):
        return list(known)
    present = [value for value in known if not pd.isna(value)]
    if known.dtype.kind in "OUS" and all(isinstance(value, str) for value in present):
        return [*known, max(present, key=len, default="") + "?"]
    return [*known, min(set(range(len(known) + 1)) - set(present))]


def _one_hot(model: Any, table: Table) -> Table:
    table.refuse_dates()
    parts, start = [], 0
    for feature, count in enumerate(private.one_hot_widths(model)):
        values = _asked_values(model, feature)
        hot = np.full(len(values), -1, np.int32)
        for first in range(0, len(values), _ROWS_A_CALL):
            block = _encoded(model, feature, values[first : first + _ROWS_A_CALL])
            rows, places = block[:, start : start + count].nonzero()
            hot[first + rows] = places
        position = _position(model, table, feature)
        if count:
            parts.append(position.look_up(hot).equals(np.arange(count)).cast(model.dtype))
        start += count
    return table.of(concat(parts), start, sparse=hasattr(block, "toarray"))


def _numeric(model: Any, table: Table) -> Table:
    table.refuse_dates()
    parts = []
    for feature in range(len(table)):
        values = _asked_values(model, feature)
        codes = _encoded(model, feature, values).reshape(len(values), len(table), -1)[:, feature]
        position = _position(model, table, feature)
        parts.append(table.of(position.reshape(-1).look_up(codes), codes.shape[1]))
    return table.beside(parts)


def _target_labels(model: Any, table: Table) -> Table:
    codes = dense(model.transform(model.classes_)).reshape(len(model.classes_), -1)
    if hasattr(model, "neg_label"):  # LabelBinarizer answers an unknown label; LabelEncoder raises
        codes = np.vstack([codes, np.full_like(codes[:1], model.neg_label)])
    find = category_position if hasattr(model, "neg_label") else known_position
    position = find(table, table.columns[0], model.classes_)
    return table.of(position.reshape(-1).look_up(codes), codes.shape[1])


TRANSFORMERS: dict[str, Rule] = {
    "LabelBinarizer": _target_labels,
    "LabelEncoder": _target_labels,
    "OneHotEncoder": _one_hot,
    "OrdinalEncoder": _numeric,
    "TargetEncoder": _numeric,
}
