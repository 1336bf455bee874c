"""Between the tables of the rules, and the stand-ins that users' code is followed on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import STRING, constant_of
from mlflow_export.samples.columns import positions_as_names
from mlflow_export.sources.tabular.rules.blanks import spellings
from mlflow_export.sources.tabular.rules.table import Column, Table, Translation
from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.follow import follow
from mlflow_export.tracing.following.state import Models
from mlflow_export.tracing.following.values import Cell, Frame, Rows, Series, Unknown
from mlflow_export.tracing.library import casts, objects, times
from mlflow_export.tracing.library.broadcasting import array_of, as_array, closed
from mlflow_export.tracing.symbols.emit import Emitter, Place
from mlflow_export.tracing.symbols.expressions import (
    FLOAT,
    OBJECT,
    TRUE,
    Expr,
    const,
    make,
    unknown,
    where,
)
from mlflow_export.tracing.symbols.numbers import inputs_of

FOLLOWING: list[Translation] = []
"""The graphs for which code is being followed; the last is the innermost."""


@dataclass(frozen=True)
class Columns:
    """What a model is called with, or a step returns. Each cell is a number, a text or a time."""

    cells: tuple[Cell, ...]
    names: tuple[Any, ...] | None = None
    is_vector: bool = False
    is_sparse: bool = False
    is_renumbered: bool = False


def emitter_of(translation: Translation) -> Emitter:
    meta = translation.builder.graph.meta
    if "tracing.emitter" not in meta:
        meta["tracing.emitter"] = Emitter(translation.builder, translation)
    emitter: Emitter = meta["tracing.emitter"]
    return emitter


def cell_at(table: Table, column: Column, is_param: bool = False) -> Cell:
    if column.traced is not None:
        cell: Cell = column.traced
        return cell
    translation, matrix = table.translation, column.matrix
    known = translation.builder.graph.meta.setdefault("tracing.cells", {})
    if (key := (matrix.value, column.index)) in known:
        return known[key]
    blanks = spellings(table, column) if matrix.dtype == STRING else None
    place = Place(matrix, column.index, column.origin, blanks, is_param)
    spec = translation.inputs.get(column.origin[0]) if column.origin else None
    spec = spec if matrix.value.is_graph_input() else None
    if matrix.dtype == STRING:
        cell = Cell(_text(table, column, place), objects.STR)
    elif spec is not None and spec.unit is not None:
        cell = times.date_at(place, spec.unit)
    else:
        nullable = spec and spec.nullable and pd.api.types.pandas_dtype(spec.nullable)
        cell = Cell(make("input", matrix.dtype, data=place), nullable or matrix.dtype)
    emitter_of(translation).adopt(cell.expr, place)
    known[key] = cell
    return cell


def _text(table: Table, column: Column, place: Place) -> Expr:
    """Recipes start from inputs, so what an imputer has put in is told from the input itself."""
    node, wrap = column.matrix.value.producer(), column.matrix.builder.wrap
    if node is None or node.op_type != "Where" or (filling := constant_of(node.inputs[1])) is None:
        return objects.text_at(place)
    condition, _, source = (wrap(value) for value in node.inputs if value is not None)
    is_filled = make("input", bool, data=Place(condition, column.index))
    return where(
        is_filled, const(filling.item()), cell_at(table, replace(column, matrix=source)).expr
    )


def stand_in(table: Table) -> Any:
    """The frame, column or array that scikit-learn would pass on."""
    cells, names = [cell_at(table, column) for column in table.columns], table.names
    if names is not None and list(names) == positions_as_names(len(names)):
        names = tuple(range(len(names)))  # type: ignore[arg-type]
    return from_columns(
        Columns(tuple(cells), names, table.is_vector, table.sparse),
        Rows(renumbered=table.is_renumbered),
    )


def from_columns(columns: Columns, rows: Rows) -> Any:
    if columns.names is None:
        shape = (1,) if columns.is_vector else (1, -1)
        return replace(array_of(columns.cells, shape, 0, rows), is_sparse=columns.is_sparse)
    if columns.is_vector:
        return Series(columns.cells[0], columns.names[0], rows)
    return Frame(columns.names, columns.cells, rows)


def columns_in(value: Any) -> tuple[Columns, Rows]:
    if isinstance(value, Series):
        found = Columns((value.cell,), (value.label,), is_vector=True)
    elif isinstance(value, Frame):
        found = Columns(closed(value).cells, closed(value).labels)
    else:
        value = as_array(value)
        if value.axis != 0 or value.exprs.ndim > 2:
            raise Blocked("The data is not a table with a row for each row of the batch")
        found = Columns(tuple(value.flat_cells()), None, value.exprs.ndim == 1, value.is_sparse)
    return replace(found, cells=tuple(map(_of_one_kind, found.cells))), value.rows


def as_columns(value: Any) -> Columns:
    if type(value) is Unknown:
        raise Blocked("The result")
    columns, rows = columns_in(value)
    if rows.mask is not TRUE and not rows.mask.blockers:
        raise OtherRows("Which row a result belongs to", "Return a result for every row.")
    return replace(columns, is_renumbered=rows.renumbered and columns.names is not None)


def _of_one_kind(cell: Cell) -> Cell:
    """Where some values are numbers, an estimator reads the others as numbers too."""
    if cell.expr.dtype != OBJECT or cell.expr.blockers:
        return cell
    kinds = objects.kinds(cell.expr) - objects.MISSING
    if kinds and kinds <= objects.NUMBERS:
        return Cell(objects.numeric(cell.expr), cell.dtype)
    if kinds & objects.NUMBERS:
        return Cell(casts.cast(cell, FLOAT, by_pandas=True).expr, cell.dtype)
    if "time" in kinds:
        return objects.inferred(cell.expr)
    return Cell(objects.as_one_table(cell.expr), cell.dtype)


def table_of(columns: Columns, emitter: Emitter) -> Table:
    found = []
    places = emitter.places([cell.expr for cell in columns.cells])
    for cell, place in zip(columns.cells, places, strict=True):
        is_coded = place.origin is None and cell.expr.depth < 12 and len(columns.cells) < 500
        origins = {own.origin for own in inputs_of(cell.expr)} - {None} if is_coded else ()
        found.append(Column(place.matrix, place.index, place.origin, cell, tuple(origins)))
    translation: Translation = emitter.context
    translation.note_width(len(found))
    return Table(
        translation,
        tuple(found),
        columns.names,
        columns.is_sparse,
        columns.is_vector,
        columns.is_renumbered,
    )


def lost(table: Table) -> Table:
    """In place of a result that is refused, so that the steps after it show their blockers."""
    cell = Cell(unknown(table.translation.blockers), FLOAT)
    columns = Columns((cell,) * len(table), table.names)
    return replace(table_of(columns, emitter_of(table.translation)), is_lost=True)


def follow_on(
    table: Table,
    owner: Any,
    run: Callable[[Any], Any],
    finish: Callable[[Any], Any],
    models: Models,
) -> Any:
    """What `finish` makes of the result of `run` on `table`. Its guards join the graph."""
    translation = table.translation
    translation.is_traced = True
    data = Unknown(frozenset(translation.blockers)) if table.is_lost else None
    FOLLOWING.append(translation)
    try:
        found = follow(
            lambda: run(stand_in(table) if data is None else data), owner, models, finish
        )
    finally:
        FOLLOWING.pop()
    translation.blockers |= found.blockers
    translation.warnings += found.warnings
    translation.index.update(found.index)
    emitter = emitter_of(translation)
    for guard, failed in found.guards.items():
        guards.require(translation.builder, emitter.matrix([failed]), guard.reason, guard.is_limit)
    return found.value


def note_keys(translation: Translation) -> None:
    """What the code looks for in a column is what the check should put there."""
    for expr, keys in emitter_of(translation).looked_for:
        places = inputs_of(expr)
        if (expr.dtype == OBJECT or expr.depth < 4) and len(places) == 1 and places[0].origin:
            own: Sequence[Any] = [key for key in keys if not objects.is_absent(key) and key != ""]
            translation.guesses.setdefault(places[0].origin, []).extend(own)
