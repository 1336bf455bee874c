"""`np.vectorize` and `np.apply_along_axis`, whose results take their type from the first row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.loops import applied
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import current, really
from mlflow_export.tracing.following.values import Cell, RowList, Scalar, cell_of, traced_in
from mlflow_export.tracing.library import casts, objects
from mlflow_export.tracing.library.applying import python_value, row_item
from mlflow_export.tracing.library.broadcasting import as_array, elementwise, shared_rows
from mlflow_export.tracing.symbols.expressions import Expr, ordered

# Made with the user's own function, which is followed when the result is called.
function(np.vectorize, always=True)(np.vectorize)


def _may_be_int(expr: Expr) -> bool:
    """For a float: whether `max`, or a dict, may have chosen between it and an integer."""
    if expr.op == "lookup":
        return bool((expr.data % 1 == 0).any())
    arms = expr.args[1:] if expr.op == "Where" else ()
    return any(arm.op == "Cast" or (arm.op == "const" and arm.data % 1 == 0) for arm in arms)


def _kinds(result: Any, given: Sequence[Cell]) -> set[str]:
    expr = cell_of(result).expr
    kinds = {"float" if kind == "nan" else kind for kind in objects.kinds(expr)}
    inner = ordered([expr], {cell.expr for cell in given}) if kinds == {"float"} else ()
    is_mixed = any(own.dtype.kind == "f" and _may_be_int(own) for own in inner)
    return kinds | {"int"} if is_mixed else kinds


@method("__call__", np.vectorize)
def _vectorized(vectorized: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    call, own = current().call, vectorized.pyfunc
    if vectorized.signature or vectorized.excluded or traced_in(kwargs):
        raise Blocked("np.vectorize has a signature, or named columns", "Use apply.")
    if not traced_in(args):
        twin = np.vectorize(lambda *values: call(own, *values, **kwargs), vectorized.otypes)
        return really(twin, *args)
    operands = [as_array(arg) if traced_in(arg) else arg for arg in args]

    def of_cells(*cells: Cell) -> Cell:
        results = []

        def run() -> Any:
            result = call(own, *map(python_value, cells), **kwargs)
            results.append(result)
            return result

        cell = cell_of(applied(own, run, shared_rows(operands)))
        if any(isinstance(result, tuple) for result in results):
            raise Blocked("np.vectorize gives several arrays", "Use apply.")
        if vectorized.otypes:
            kind = np.dtype(vectorized.otypes[0])
            if kind.kind in "iu" and cell.expr.dtype.kind == "f":
                casts.require_finite(cell.expr)
            return casts.cast(replace(cell, dtype=cell.expr.dtype), kind, by_pandas=False)
        kinds = {kind for result in results for kind in _kinds(result, cells)}
        if len(kinds) > 1 and not cell.expr.blockers:
            raise OtherRows("The type of np.vectorize's result", "Pass otypes, such as [float].")
        return casts.cast(cell, str if kinds == {"text"} else cell.expr.dtype, by_pandas=False)

    return elementwise(of_cells, *operands)


@function(np.apply_along_axis)
def _along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    array = as_array(arr)
    if array.axis != 0 or array.exprs.ndim != 2 or axis not in (1, -1):
        raise OtherRows("apply_along_axis over the rows")
    kinds: set[str] = set()

    def run() -> Any:
        result = current().call(func1d, row_item(array), *args, **kwargs)
        cells = as_array(result).flat_cells()
        kinds.update(kind for cell in cells for kind in _kinds(Scalar(cell), array.flat_cells()))
        return result

    result = as_array(RowList(applied(func1d, run, array.rows), array.rows))
    if (len(kinds) > 1 or "text" in kinds) and not result.blocked_by():
        # NumPy casts each row's result to the first one's type, and a string to its length.
        raise OtherRows("The type of apply_along_axis's result", "Return floats from each branch.")
    return result
