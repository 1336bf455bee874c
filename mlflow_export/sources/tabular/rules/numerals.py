"""Texts that followed code has made of numbers. Only ONNX could write them, so none is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.sources.tabular.rules.stand_ins import emitter_of
from mlflow_export.sources.tabular.rules.table import Column, Table
from mlflow_export.tracing.follow import follow
from mlflow_export.tracing.following.values import Cell
from mlflow_export.tracing.library import numerals, objects
from mlflow_export.tracing.symbols.expressions import Expr


def is_numeral(column: Column) -> bool:
    return numerals.is_made_of_numbers(column.traced.expr)


def _formula(make: Callable[[], Expr]) -> Expr:
    """The tracer's rules work only during a trace."""
    found: Expr = follow(make, None, lambda *_, **__: NotImplemented, lambda expr: expr).value
    return found


def position(table: Table, column: Column, categories: Sequence[Any]) -> Tensor:
    """None and NaN each find only themselves."""

    def place() -> Expr:
        expr = column.traced.expr
        found = objects.position(expr, [own if isinstance(own, str) else 0 for own in categories])
        for number, own in enumerate(categories):
            if objects.is_absent(own):
                found = found.replace(objects.is_blank(expr, own), number)
        return found

    return emitter_of(table.translation).matrix([_formula(place)])


def filled(table: Table, column: Column, filling: Any) -> tuple[Column, Tensor]:
    """The column with `filling` for NaN, and where that was."""
    expr, emitter = column.traced.expr, emitter_of(table.translation)
    is_nan = _formula(lambda: objects.is_blank(expr, np.nan))
    cell = Cell(expr.replace(is_nan, filling), column.traced.dtype)
    (place,) = emitter.places([cell.expr])
    new = replace(column, matrix=place.matrix, index=place.index, traced=cell)
    return new, emitter.matrix([is_nan])
