"""The list of operations that lowering builds, and the steps that its rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.expressions import Expr, const, load, take
from mlflow_export.compiler.operations import Loops, Operation, spanned
from mlflow_export.compiler.tiling import shared_panel
from mlflow_export.compiler.views import View

Rule = Callable[..., View | Sequence[View]]
"""Takes the plan, the node and a view or None for each input; returns the outputs."""


class Plan:
    def __init__(self, cpu: Cpu, winograd: bool) -> None:
        self.cpu = cpu
        self.winograd = winograd
        self.operations: list[Operation] = []
        self.packed: dict[object, View] = {}
        """Rearranged weights, so that the steps of an unrolled loop share them."""

    @property
    def lanes(self) -> int:
        """Those of float32, for every choice that changes how weights are stored."""
        return (self.cpu.family or self.cpu).lanes()

    def panel(self) -> int:
        """Return the columns in a panel of float weights, or 0 if the tile may choose."""
        return shared_panel(self.cpu) if self.cpu.family else 0

    def add(self, operation: Operation) -> None:
        if operation.out.size:
            self.operations.append(operation)

    def write(self, out: View, expr: Expr, reduced: Sequence[int] = ()) -> None:
        """Store a formula, whose views are broadcast to the shape of `out`."""
        if not out.size:
            return
        axes = [*(axis for axis in range(out.rank) if axis not in reduced), *reduced]
        expr = expr.with_views(lambda view: view.broadcast(out.shape))
        order = _layout(expr, out.shape) if reduced else out.order
        expr = expr.rewrite(lambda node: _arranged(node, order))
        self.add(Loops(out, expr, len(reduced)).with_views(lambda view: view.permute(axes)))

    def compute(
        self,
        expr: Expr,
        shape: Sequence[int],
        order: Sequence[int] | None = None,
        reduced: Sequence[int] = (),
    ) -> View:
        """Store a formula in a new buffer, laid out like its largest operand unless told."""
        out = View.new(expr.dtype, shape, order or _layout(expr, shape))
        self.write(out, expr, reduced)
        return out

    def reduce(self, expr: Expr, shape: Sequence[int], axes: Sequence[int]) -> View:
        """Store a formula that is the same all along `axes`, which get the size 1."""
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        out = View.new(expr.dtype, kept, _layout(expr, shape))
        if not axes:
            expr = expr.rewrite(lambda node: node.args[0] if node.op == "reduce" else node)
        self.write(out.broadcast(shape), expr, axes)
        return out

    def copy(self, view: View, order: Sequence[int] | None = None) -> View:
        """Return the same values in a dense buffer; row-major unless told."""
        order = order or range(view.rank)
        if (array := view.array) is not None:
            return View.of(array.transpose(order).copy()).permute(np.argsort(order).tolist())
        return self.compute(load(view), view.shape, order)

    def cast(self, view: View, dtype: str) -> View:
        return view if view.dtype == dtype else self.compute(load(view).cast(dtype), view.shape)

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.reshape(shape) or self.copy(view).split(shape)

    def innermost(self, view: View) -> View:
        """Return the same values with the last axis contiguous."""
        return view if view.strides[-1] == 1 or view.shape[-1] == 1 else self.copy(view)

    def pad(
        self,
        view: View,
        before: Sequence[int],
        after: Sequence[int],
        fill: Expr,
        order: Sequence[int] | None = None,
    ) -> View:
        """Surround a view with a value. The copy usually ends up in the view's producer."""
        if not any(before) and not any(after):
            return view
        shape = [sum(sizes) for sizes in zip(before, view.shape, after, strict=True)]
        order = order or layout_of(view)
        inner = out = View.new(view.dtype, shape, order)
        for axis in order:
            self.write(inner.slice(axis, 0, before[axis]), fill)
            self.write(inner.slice(axis, shape[axis] - after[axis], after[axis]), fill)
            inner = inner.slice(axis, before[axis], view.shape[axis])
        self.write(inner, load(view))
        return out


def computed_as(dtype: str) -> str:
    """Only layers compute in half precision, and they give float32 too."""
    return "float32" if dtype == "float16" else dtype


def along(values: np.ndarray, axis: int, rank: int) -> Expr:
    """Return a formula for a table that has one value for each position on an axis."""
    return load(View.of(values).insert(1, rank - 1 - axis))


def select(view: View, axis: int, positions: np.ndarray) -> Expr:
    """Return a formula for known positions along an axis."""
    offsets = along((positions * view.strides[axis]).astype(np.int32), axis, view.rank)
    return take(view.slice(axis, 0, 1), offsets)


def layout_of(view: View) -> list[int]:
    """Return a memory order for a tensor like `view`: its own, where it has one."""
    moving = iter(axis for axis in view.order if view.strides[axis])
    return [next(moving) if stride else axis for axis, stride in enumerate(view.strides)]


def _layout(expr: Expr, shape: Sequence[int]) -> list[int]:
    views = [
        node.view.broadcast(shape)
        for node in expr.nodes()
        if node.op == "load" and node.view is not None and node.view.array is None
    ]
    if not views:
        return list(range(len(shape)))
    return layout_of(max(views, key=lambda view: (spanned(view), view.buffer.place == "arena")))


def _arranged(node: Expr, order: Sequence[int]) -> Expr:
    """Store constants in the order in which they are read, and only once where they repeat."""
    if node.op != "load" or node.view is None or (array := node.view.array) is None:
        return node
    for axis, stride in enumerate(node.view.strides):
        first = array[(slice(None),) * axis + (slice(0, 1),)]
        if not stride or (_bits(array) == _bits(first)).all():
            array = first
    if array.size == 1:
        return const(array.reshape(()), node.dtype)
    stored = View.of(array.transpose(order).copy()).permute(np.argsort(order).tolist())
    return replace(node, view=stored.broadcast(node.view.shape))


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")
