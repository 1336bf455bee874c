"""SciPy's power transforms, with an exponent that was fitted."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import function
from mlflow_export.tracing.following.values import Cell, traced_in
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.broadcasting import as_array, elementwise
from mlflow_export.tracing.symbols.expressions import FLOAT, Expr, where

_TINY = 1e-19  # SciPy takes a smaller exponent for zero


def _powered(logarithm: Expr, exponent: float, tiny: float = _TINY) -> Expr:
    return logarithm if abs(exponent) < tiny else (logarithm * exponent).apply("Expm1") / exponent


def _undone(undo: str, y: Expr, exponent: float) -> Expr:
    return (y if exponent == 0 else (y * exponent).apply("Log1p") / exponent).apply(undo)


def _yeo_johnson(x: Expr, exponent: float) -> Expr:
    tiny = float(np.finfo(x.dtype).eps)
    logarithm = abs(x).apply("Log1p")
    return where(
        x >= 0, _powered(logarithm, exponent, tiny), -_powered(logarithm, 2 - exponent, tiny)
    )


def _transformed(formula: Any, real: Any, x: Any, lmbda: Any = None) -> Any:
    if lmbda is None:
        raise OtherRows("Finding the exponent", "Find it in fit(), and pass it as lmbda.")
    if traced_in(lmbda):
        raise Blocked("The exponent depends on the data", "Find it in fit(), and pass it.")

    def of_cell(cell: Cell, exponent: Cell) -> Cell:
        number = objects.numeric(cell.expr)
        given = exponent.dtype(0) if isinstance(exponent.dtype, type) else exponent.expr.data
        dtype = real(np.ones(1, number.dtype), given).dtype
        result = formula(number.cast(FLOAT), float(exponent.expr.data)).cast(dtype)
        return Cell(result, dtype)

    return elementwise(of_cell, x if isinstance(real, np.ufunc) else as_array(x), lmbda)


_FORMULAS = {
    scipy.special.inv_boxcox: functools.partial(_undone, "Exp"),
    scipy.special.inv_boxcox1p: functools.partial(_undone, "Expm1"),
    scipy.stats.boxcox: lambda x, exponent: _powered(x.apply("Log"), exponent),
    scipy.stats.yeojohnson: _yeo_johnson,
}
for _real, _formula in _FORMULAS.items():
    function(_real)(functools.partial(_transformed, _formula, _real))
