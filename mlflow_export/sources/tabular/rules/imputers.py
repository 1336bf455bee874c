"""Imputers of missing numbers and strings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import STRING, Tensor, concat
from mlflow_export.runtime.blanks import is_missing, kind_of
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.blanks import as_keys, is_among, marked, spellings
from mlflow_export.sources.tabular.rules.linear_and_kernel import dense
from mlflow_export.sources.tabular.rules.neighbors import closeness
from mlflow_export.sources.tabular.rules.preprocessing import clipped
from mlflow_export.sources.tabular.rules.table import (
    Column,
    Rule,
    Table,
    columns_of,
    refuse,
    stacked,
)

_UNRELATED = 1e30  # the distance between rows that have no feature in common


def _is_marked(x: Tensor, marker: Any) -> Tensor:
    return x.is_nan() if is_missing(marker) else x.equals(marker)


def _keeps_empty(model: Any) -> bool:
    return bool(getattr(model, "keep_empty_features", False))


def _missing_texts(table: Table, column: Column, marker: Any) -> Tensor:
    """A marker finds only its own kind of blank, but pandas' NA finds both None and NaN."""
    if kind_of(marker) == "nan":
        markers = [None, np.nan] if type(marker).__name__ == "NAType" else [marker]
        return is_among(column.tensor(), as_keys(table, column, markers))
    own = spellings(table, column, kind_of(marker) or "nan")
    return marked(column.tensor(), as_keys(table, column, [marker]), [own["nan"]], "NaN")


def _simple_imputer(model: Any, table: Table) -> Table:
    marker, fillings = model.missing_values, model.statistics_
    for column in table.columns:
        if column.origin is not None and kind_of(marker) is None:
            table.translation.missing.setdefault(column.origin, marker)
    kept = [i for i, value in enumerate(fillings) if _keeps_empty(model) or value == value]
    if all(column.matrix.dtype != STRING for column in table.columns):
        x = table.floats()
        missing = _is_marked(x, marker)
        fillings = fillings.astype(np.float64).astype(private.filling_type(model) or float)
        columns = columns_of(x.replace(missing, np.nan_to_num(fillings.astype(float))), len(table))
    else:
        pairs = [
            _imputed(table, c, marker, v) for c, v in zip(table.columns, fillings, strict=True)
        ]
        columns = tuple(column for column, _ in pairs)
        missing = concat([flags for _, flags in pairs])
    result = tuple(replace(columns[i], origin=table.columns[i].origin) for i in kept)
    return _with_indicator(model, replace(table, columns=result, names=None), missing)


def _imputed(table: Table, column: Column, marker: Any, filling: Any) -> tuple[Column, Tensor]:
    if column.traced and isinstance(marker, float) and isinstance(filling, str):
        from mlflow_export.sources.tabular.rules import numerals

        if numerals.is_numeral(column):
            return numerals.filled(table, column, filling)
    values, missing = _impute_column(table, column, marker, filling)
    return columns_of(values, 1)[0], missing


def _with_indicator(model: Any, table: Table, missing: Tensor) -> Table:
    if not model.add_indicator or not len(flagged := model.indicator_.features_):
        return table
    flags = table.of(missing.take(flagged).cast(np.float32), len(flagged))
    return table.beside([table, flags], table.sparse)


def _impute_column(
    table: Table, column: Column, marker: Any, filling: Any
) -> tuple[Tensor, Tensor]:
    if column.matrix.dtype == STRING:
        missing = _missing_texts(table, column, marker)
        return column.tensor().replace(missing, *as_keys(table, column, [filling])), missing
    x = column.tensor().cast(np.float64)
    missing = _is_marked(x, np.nan if isinstance(marker, str) else marker)
    # A word put into a column of numbers stays NaN; the encoder that follows matches the two.
    return x if isinstance(filling, str) else x.replace(missing, filling), missing


def _missing_indicator(model: Any, table: Table) -> Table:
    chosen = table.select(model.features_).columns
    flags = [_impute_column(table, column, model.missing_values, 0)[1] for column in chosen]
    return table.beside([table.of(flag, 1) for flag in flags])


def _neighbor_imputer(model: Any, table: Table) -> Table:
    if callable(model.weights) or model.metric != "nan_euclidean":
        raise refuse(model, "a function for `weights` or `metric`")
    x, points, known = (
        table.floats(),
        dense(private.training_rows(model)),
        ~private.missing_in_training(model),
    )
    table.translation.note_width(len(points))
    missing = _is_marked(x, model.missing_values)
    means = np.where(known, points, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    ours, theirs = (x - means).replace(missing, 0), np.where(known, points - means, 0).T
    present = (~missing).cast(x.dtype)
    shared = present @ known.T
    squares = (ours * ours) @ known.T + present @ theirs**2 - ours @ (2 * theirs)
    distances = (squares / shared.apply("Max", 1)).replace(shared.equals(0), _UNRELATED)
    centred, seen = x.like(theirs.T), x.builder.constant(known)

    def exact_distances(rows: Tensor) -> Tensor:
        """From the differences, since the products above cancel for a close neighbour."""
        both = present.unsqueeze(1) * seen.take(rows, axis=0)
        gaps = (ours.unsqueeze(1) - centred.take(rows, axis=0)) * both
        return ((gaps * gaps).reduce("Sum", 2) / both.reduce("Sum", 2).apply("Max", 1)).apply(
            "Sqrt"
        )

    columns = []
    for feature in np.flatnonzero(known.any(axis=0) | _keeps_empty(model)):
        filling: Any = 0
        if len(donors := np.flatnonzero(known[:, feature])):
            found, places = distances.take(donors).smallest(min(model.n_neighbors, len(donors)))
            weights = (found < _UNRELATED).cast(x.dtype)
            if model.weights == "distance":
                exact = exact_distances(places.look_up(donors))
                weights = weights * closeness(exact.replace(weights.equals(0), 1))
            offsets = places.look_up(theirs[feature, donors], x.dtype) * weights.normalized("l1")
            filling = offsets.reduce("Sum", keep=True) + means[feature]
        columns.append(x.take([feature]).replace(missing.take([feature]), filling))
    return _with_indicator(model, table.of(stacked(columns), len(columns)), missing)


def _iterative_imputer(model: Any, table: Table) -> Table:
    if model.sample_posterior:
        raise refuse(model, "sample_posterior=True, which gives random answers,")
    missing = _is_marked(table.floats(), model.missing_values)
    empty = np.isnan(model.initial_imputer_.statistics_.astype(float))
    places = np.flatnonzero(~empty | _keeps_empty(model))
    filled = table.of(table.transform(model.initial_imputer_).floats(), len(places))
    for feature, others, estimator in model.imputation_sequence_:
        x = filled.floats()
        guess = filled.select(others).answer(estimator).prediction.cast(x.dtype).reshape(-1, 1)
        guess = clipped(guess, *(ends[feature] for ends in private.imputed_range(model)))
        wanted = missing.take([places[feature]]) & (np.arange(len(places)) == feature)
        filled = filled.of(x.replace(wanted, guess))
    return _with_indicator(model, filled, missing)


TRANSFORMERS: dict[str, Rule] = {
    "IterativeImputer": _iterative_imputer,
    "KNNImputer": _neighbor_imputer,
    "MissingIndicator": _missing_indicator,
    "SimpleImputer": _simple_imputer,
}
