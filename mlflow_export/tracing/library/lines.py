"""Orders, running totals, differences and quantiles along a row."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import rules
from mlflow_export.tracing.following.rules import Method, function, method
from mlflow_export.tracing.following.state import current, really
from mlflow_export.tracing.following.values import (
    Array,
    Cell,
    Frame,
    Series,
    blocked,
    cell_of,
    traced_in,
)
from mlflow_export.tracing.library import batch, objects
from mlflow_export.tracing.library.broadcasting import (
    as_array,
    closed,
    is_by_row,
)
from mlflow_export.tracing.library.operators import operate
from mlflow_export.tracing.library.reductions import along_axes
from mlflow_export.tracing.symbols import along
from mlflow_export.tracing.symbols.expressions import (
    BOOL,
    FLOAT,
    Expr,
    unknown,
)

Line = Callable[[list[Expr]], Sequence[Expr]]
_NAN = cell_of(np.float64("nan"))
_ACCUMULATING = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}


def _linewise(name: str, make: Line, a: Any, axis: Any, keeps: bool = True) -> Any:
    array = as_array(a)
    own = 0 if axis is None and array.exprs.ndim == 1 else axis
    if own is None or own % array.exprs.ndim == array.axis:
        raise OtherRows(f"{name} along the rows", "Store it in fit(), or pass it as a column.")

    def of_line(line: list[Expr]) -> Sequence[Expr]:
        return make([objects.numeric(expr) for expr in line])

    return along_axes(array, [own % array.exprs.ndim], of_line, keeps)


@function(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    return _linewise("sort", along.ordered, a, axis)


@method("sort", Array)
def _sort_in_place(array: Array, axis: Any = -1, kind: Any = None) -> None:
    array.become(_sort(array, axis))


@function(np.argsort)
@method("argsort", Array, Series)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    """Equal values keep their order. NumPy's default leaves theirs to the processor."""
    return _linewise("argsort", along.order, a, axis)


@function(np.partition)
def _partition(a: Any, kth: Any, axis: int = -1) -> Any:
    """NumPy leaves the order open on either side of `kth`, unless one value is alone there."""
    lost = unknown(blocked(Blocked("np.partition leaves this place open", "Use np.sort.")))

    def settled(line: list[Expr]) -> list[Expr]:
        fixed = {-1, len(line), *(np.ravel(kth) % len(line))}
        return [
            expr if n in fixed or {n - 1, n + 1} <= fixed else lost.cast(expr.dtype)
            for n, expr in enumerate(along.ordered(line))
        ]

    return _linewise("partition", settled, a, axis)


def _running(name: str, skips: bool, a: Any, axis: Any = None) -> Any:
    if isinstance(a, Series | Frame) and not skips and name in ("sum", "prod"):
        return current().call(Method(a, f"cum{name}"), axis or 0)

    def totals(line: list[Expr]) -> list[Expr]:
        is_wider = name in ("sum", "prod") and line[0].dtype.kind == "u"
        return [e.cast(np.uint64) if is_wider else e for e in along.running(name, line, skips)]

    return _linewise(f"A running {name}", totals, a, axis)


for _name in ("sum", "prod"):
    function(getattr(np, f"cum{_name}"))(functools.partial(_running, _name, False))
    function(getattr(np, f"nancum{_name}"))(functools.partial(_running, _name, True))
    method(f"cum{_name}", Array)(functools.partial(_running, _name, False))


@method("accumulate", np.ufunc)
def _accumulate(ufunc: Any, array: Any, axis: int = 0) -> Any:
    if ufunc not in _ACCUMULATING:
        return NotImplemented
    return _running(_ACCUMULATING[ufunc], False, as_array(array), axis)


@function(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    def differences(line: list[Expr]) -> list[Expr]:
        cells = [Cell(expr, expr.dtype) for expr in line]
        ufunc = np.not_equal if line[0].dtype == BOOL else np.subtract
        for _ in range(n):
            cells = [operate(ufunc, pair[::-1], False) for pair in itertools.pairwise(cells)]
        return [cell.expr for cell in cells]

    return _linewise("diff", differences, a, axis)


def _quantile(
    whole: int, skips: bool, a: Any, q: Any, axis: Any = None, keepdims: bool = False
) -> Any:
    def at(share: float) -> Any:
        return _linewise(
            "A quantile", lambda line: [along.quantile(line, share, skips)], a, axis, keepdims
        )

    if traced_in(q):
        raise Blocked("The share of a quantile is not a constant")
    shares = np.true_divide(q, whole)
    really(np.quantile, [0], shares)
    return as_array([at(share) for share in shares]) if shares.ndim else at(shares)


for _name, _whole in (("quantile", 1), ("percentile", 100)):
    function(getattr(np, _name))(functools.partial(_quantile, _whole, False))
    function(getattr(np, f"nan{_name}"))(functools.partial(_quantile, _whole, True))


def _along_a_row(name: str, position: int) -> Callable[[Callable[..., Any]], None]:
    """Registers a frame's method for `axis=1`, which is its argument number `position`."""

    def register(rule: Callable[..., Any]) -> None:
        over_rows = rules.METHODS.get((Frame, name))

        def either(table: Any, *args: Any, **kwargs: Any) -> Any:
            axis = args[position] if len(args) > position else kwargs.pop("axis", 0)
            if isinstance(table, Frame) and axis is not None and not is_by_row(axis):
                return rule(closed(table), *args[:position], *args[position + 1 :], **kwargs)
            if over_rows is None:
                return batch.tainted(table, OtherRows(name, "Pass it to the model as a column."))
            return over_rows(table, *args, **kwargs)

        method(name, Frame, *[Series] * (over_rows is None))(either)

    return register


def _numbers_of(frame: Frame) -> list[Expr]:
    if not all(isinstance(c.dtype, np.dtype) and c.dtype.kind in "biuf" for c in frame.cells):
        raise Blocked("A row holds more than plain numbers", "Cast the columns to float first.")
    return [objects.numeric(expr) for expr in as_array(frame).exprs.flat]


def _holding(frame: Frame, exprs: Sequence[Expr]) -> Frame:
    return frame.holding(Cell(expr, expr.dtype) for expr in exprs)


def _running_in_frame(name: str, frame: Frame, skipna: bool = True) -> Frame:
    line = _numbers_of(frame)
    totals = along.running(name, line, skipna)
    pairs = zip(totals, line, strict=True)
    return _holding(frame, [total.replace(own.is_nan(), own) for total, own in pairs])


for _name in ("sum", "prod", "min", "max"):
    _along_a_row(f"cum{_name}", 0)(functools.partial(_running_in_frame, _name))


def _shifted(frame: Frame, periods: int = 1) -> Frame:
    places = range(len(frame.cells))
    return frame.holding(
        frame.cells[n - periods] if n - periods in places else _NAN for n in places
    )


_along_a_row("shift", 2)(_shifted)
_along_a_row("diff", 1)(lambda frame, periods=1: frame - _shifted(frame, periods))


@_along_a_row("rank", 0)
def _rank(frame: Frame, method: str = "average", ascending: bool = True) -> Frame:
    shares = {"min": 0, "average": 0.5, "max": 1}
    if method not in shares:
        raise Blocked(f"A rank by the method {method}", "Use 'average', 'min' or 'max'.")
    line = [expr.cast(FLOAT) if ascending else -expr.cast(FLOAT) for expr in _numbers_of(frame)]

    def rank(own: Expr) -> Expr:
        below, same = (
            functools.reduce(Expr.__add__, (test(other).cast(FLOAT) for other in line))
            for test in (own.__gt__, own.equals)
        )
        return (below + (same - 1) * shares[method] + 1).replace(own.is_nan(), np.nan)

    return _holding(frame, list(map(rank, line)))


@_along_a_row("quantile", 1)
def _quantile_of_frame(frame: Frame, q: float = 0.5) -> Series:
    found = along.quantile(_numbers_of(frame), float(q), skips=True)
    return Series(Cell(found, found.dtype), q, frame.rows)
