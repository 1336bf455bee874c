"""Lines operands up as pandas and NumPy do, so that a rule is written for one cell of each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.forms import constant_array
from mlflow_export.tracing.following.state import assuming, genuine
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Row,
    RowList,
    Rows,
    Scalar,
    Series,
    Unknown,
    cell_of,
    scalar,
    traced_in,
)
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.symbols.expressions import FLOAT, OBJECT, Expr, as_objects, unknown

Function = Callable[..., Cell]
_NAN = cell_of(np.float64("nan"))
_SEQUENCES = (list, tuple, range, np.ndarray, pd.Series, pd.Index, pd.DataFrame)


def is_masked(dtype: Any) -> bool:
    """Whether it is one of pandas' nullable types of numbers."""
    return hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf"


def is_pandas(*operands: Any) -> bool:
    return any(isinstance(own, Series | Frame | Row) for own in operands)


def closed(frame: Frame) -> Frame:
    """`frame`, whose columns must not depend on the batch."""
    if not frame.dummies:
        return frame
    lost = unknown(own.blocker for own in frame.dummies)
    return Frame((*frame.labels, "..."), (*frame.cells, Cell(lost, FLOAT)), frame.rows)


def array_of(cells: Iterable[Cell], shape: Sequence[int], axis: int | None, rows: Rows) -> Array:
    """In the type that holds them all."""
    cells = list(cells)
    exprs = [_plain(cell) for cell in cells]
    dtypes = {
        c.dtype if getattr(c.dtype, "char", "") == "U" else e.dtype
        for c, e in zip(cells, exprs, strict=True)
    }
    kinds = {dtype.kind for dtype in dtypes}
    is_one = len(dtypes) < 2 or kinds <= set("biuf") or kinds == {"U"}
    dtype = np.result_type(*dtypes or [FLOAT]) if is_one else OBJECT
    held = OBJECT if dtype.kind == "U" else dtype
    return Array(as_objects(expr.cast(held) for expr in exprs).reshape(shape), dtype, axis, rows)


def _plain(cell: Cell) -> Expr:
    """A nullable column becomes floats, and one of truth values objects."""
    if is_masked(cell.dtype) and cell.dtype.kind == "b":
        return cell.expr.cast(bool).cast(OBJECT).replace(cell.expr.is_nan(), pd.NA)
    return cell.expr


def as_array(value: Any) -> Array:
    """What `np.asarray` makes of it."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Series):
        return array_of([value.cell], (1,), 0, value.rows)
    if isinstance(value, Row):
        return array_of(value.frame.cells, (-1,), None, Rows())
    if isinstance(value, Frame):
        cells = closed(value).cells
        kinds = {cell.expr.dtype.kind for cell in cells}
        if "b" in kinds and len(kinds) > 1:  # pandas does not take truth values for numbers here
            cells = tuple(Cell(_plain(cell).cast(OBJECT), OBJECT) for cell in cells)
        return array_of(cells, (1, len(cells)), 0, value.rows)
    if isinstance(value, RowList):
        item = as_array(value.item)
        return Array(item.exprs[np.newaxis], item.dtype, 0, value.rows)
    if isinstance(value, Scalar | Unknown):
        cell = cell_of(value)
        known = objects.options(cell.expr) if cell.dtype == OBJECT else None
        dtype = np.array(known).dtype if known and objects.kinds(cell.expr) == {"text"} else None
        return array_of([Cell(cell.expr, dtype or cell.dtype)], (), None, Rows())
    if not traced_in(value):
        array = np.asarray(value)
        return constant_array(array.reshape(-1)).reshaped(array.shape)
    parts = [as_array(item) for item in value]
    if len({(part.exprs.shape, part.axis) for part in parts}) > 1:
        raise Blocked("A list of arrays of different shapes is made into one")
    axis = None if parts[0].axis is None else parts[0].axis + 1
    joined = (cell for part in parts for cell in part.flat_cells())
    return array_of(joined, (len(parts), *parts[0].exprs.shape), axis, shared_rows(parts))


def shared_rows(operands: Iterable[Any]) -> Rows:
    tables = [own for own in operands if getattr(own, "axis", 0) is not None]
    tables = [own for own in tables if isinstance(own, Series | Frame | Array | RowList)]
    tables.sort(key=lambda own: not is_pandas(own))
    rows = tables[0].rows if tables else Rows()
    for own in tables[1:]:
        rows = rows.shared_with(own.rows, by_label=is_pandas(own))
    return rows


def _has_axes(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or value.ndim > 0


def for_all_rows(cell: Cell) -> Cell:
    """For a single value that meets a whole column."""
    if cell.expr.varies and not cell.expr.blockers:
        raise OtherRows("Combining one row's value with a whole column", "Use whole columns only.")
    return cell


def column_of(value: Any) -> Cell:
    """The cell of what has one value for each row, or one for all."""
    if isinstance(value, Series):
        return value.cell
    if isinstance(value, RowList):
        return objects.inferred(cell_of(value.item).expr)
    if isinstance(value, Array) and value.axis == 0 and value.exprs.shape == (1,):
        expr = value.exprs[0]
        return objects.inferred(expr) if value.dtype.kind == "U" else Cell(expr, value.dtype)
    if isinstance(value, (Array, Frame, *_SEQUENCES)) and _has_axes(value):
        raise OtherRows("Matching rows to a sequence by their position", "Use a dict, or a column.")
    return for_all_rows(cell_of(value))


def _for_column(value: Any, frame: Frame, place: int, by_row: bool) -> Cell:
    label = frame.labels[place]
    if isinstance(value, Row):
        raise OtherRows("Combining one row with a whole frame", "Use whole columns only.")
    if isinstance(value, Frame):
        if value.labels == frame.labels:
            return value.cells[place]
        return value.cells[value.labels.index(label)] if label in value.labels else _NAN
    if isinstance(value, Series) and not by_row:
        raise Blocked("A column is matched to a frame's column names", "Pass axis=0.")
    if isinstance(value, pd.Series) and not by_row:
        return cell_of(value.loc[label]) if label in value.index else _NAN
    if isinstance(value, (Array, *_SEQUENCES)) and _has_axes(value):
        array = as_array(value)
        if by_row and array.exprs.ndim == 1:
            return column_of(value)
        if array.axis not in (0, None) or (array.axis == 0) != (
            array.exprs.ndim == 2 and array.axis == 0
        ):
            raise OtherRows("Matching columns to rows")
        expr = np.broadcast_to(array.exprs, (1, len(frame.labels)))[0, place]
        return Cell(expr, array.dtype) if array.axis == 0 else for_all_rows(Cell(expr, array.dtype))
    return column_of(value)


def _by_name(values: dict[Any, Any], labels: pd.Index) -> pd.Series:
    if len(values) != len(labels):
        raise genuine(ValueError("The dict has another length than the frame has columns"))
    return pd.Series(values, labels)


def _of_frames(function: Function, operands: Sequence[Any], by_row: bool, union: bool) -> Frame:
    operands = [closed(own) if isinstance(own, Frame) else own for own in operands]
    first = next(own for own in operands if isinstance(own, Frame))
    labels = pd.Index(first.labels)
    if union and not by_row:
        operands = [_by_name(own, labels) if isinstance(own, dict) else own for own in operands]
    for own in operands if union else ():
        if isinstance(own, Frame) or (isinstance(own, pd.Series) and not by_row):
            other = pd.Index(own.labels) if isinstance(own, Frame) else own.index
            labels = labels if labels.equals(other) else labels.join(other, how="outer")
    shape = Frame(tuple(labels), (), shared_rows(operands))
    return shape.holding(
        _applied(function, [_for_column(own, shape, place, by_row) for own in operands])
        for place in range(len(labels))
    )


def _of_arrays(function: Function, operands: Sequence[Any]) -> Any:
    single = [
        isinstance(own, Scalar | Unknown) or (not traced_in(own) and not np.ndim(own))
        for own in operands
    ]
    arrays = [as_array(own) for own, alone in zip(operands, single, strict=True) if not alone]
    rank = max(array.exprs.ndim for array in arrays)
    axes = {a.axis + rank - a.exprs.ndim for a in arrays if a.axis is not None}
    shape = np.broadcast_shapes(*(array.exprs.shape for array in arrays))
    if len(axes) > 1 or any(shape[axis] != 1 for axis in axes):
        raise OtherRows("Broadcasting along the rows", "Give the operands the shape (rows, 1).")
    left, columns = iter(arrays), []
    for own, alone in zip(operands, single, strict=True):
        array = None if alone else next(left)
        if array is None:
            cells = [cell_of(own)] * int(np.prod(shape))
        else:
            cells = [Cell(expr, array.dtype) for expr in np.broadcast_to(array.exprs, shape).flat]
        if axes and (array is None or array.axis is None):
            cells = list(map(for_all_rows, cells))
        columns.append(cells)
    results = [_applied(function, cells) for cells in zip(*columns, strict=True)]
    return array_of(results, shape, min(axes, default=None), shared_rows(arrays))


def _applied(function: Function, cells: Sequence[Cell]) -> Cell:
    """A cell that is unknown leaves the others of its table as they are."""
    if not any(cell.expr.op == "unknown" for cell in cells):
        return function(*cells)
    return Cell(unknown(b for cell in cells for b in cell.expr.blockers), FLOAT)


def elementwise(
    function: Function, *operands: Any, by_row: bool = False, union: bool = False
) -> Any:
    """`by_row` is pandas' `axis=0`. With `union` the result has the columns of every operand."""
    if any(isinstance(own, Row) for own in operands) and not any(
        isinstance(own, Frame | Series) for own in operands
    ):
        labelled = next(own.frame for own in operands if isinstance(own, Row))
        result = elementwise(function, *(_in_order(own, labelled) for own in operands))
        return Row(labelled.holding(result.flat_cells()))
    with assuming(shared_rows(operands).mask):
        if any(isinstance(own, Frame) for own in operands):
            return _of_frames(function, operands, by_row, union)
        if labels := [own.label for own in operands if isinstance(own, Series)]:
            cell = _applied(function, [column_of(own) for own in operands])
            kinds = {type(own) for own in operands if isinstance(own, Series)}
            kind = kinds.pop() if len(kinds) == 1 and cell.expr.op == "time" else Series  # an index
            return kind(cell, labels[0] if len(set(labels)) == 1 else None, shared_rows(operands))
        if any(isinstance(own, (Array, RowList, *_SEQUENCES)) for own in operands):
            result = _of_arrays(function, operands)
            return result if result.exprs.ndim else scalar(result.flat_cells()[0])
        return scalar(_applied(function, [cell_of(own) for own in operands]))


def _in_order(value: Any, frame: Frame) -> Any:
    if isinstance(value, Row | pd.Series):
        labels = value.frame.labels if isinstance(value, Row) else tuple(value.index)
        if labels != frame.labels:
            raise Blocked("Two rows with different labels are combined")
        return as_array(value)
    return value


def is_by_row(axis: Any) -> bool:
    """Whether pandas' `axis` names the index."""
    if axis not in (0, 1, None, "index", "rows", "columns"):
        raise genuine(ValueError(f"No axis named {axis}"))
    return axis in (0, "index", "rows")
