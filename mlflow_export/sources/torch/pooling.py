"""Adaptive pooling in ONNX operators, to any size and from a size that may be dynamic.

torch's own translation fixes the input's size, or fails where the output's does not divide it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def adaptive_pool(
    op: Any, x: Any, sizes: Sequence[int | None], wanted: Sequence[int], rank: int, maximum: bool
) -> Any:
    """Pool the last axes of `x` from `sizes` (None where dynamic) to `wanted`.

    `op` makes the nodes, as an onnxscript opset does.
    """
    axes = range(rank - len(wanted), rank)
    if all(count == 1 for count in wanted):
        reduce = op.ReduceMax if maximum else op.ReduceMean
        return reduce(x, op.Constant(value_ints=list(axes)), keepdims=1)
    pairs = list(zip(sizes, wanted, strict=True))
    kernel = [size // count for size, count in pairs if size and size % count == 0]
    if len(kernel) == len(wanted) == rank - 2:
        if maximum:
            return _first(op.MaxPool(x, kernel_shape=kernel, strides=kernel))
        return op.AveragePool(x, kernel_shape=kernel, strides=kernel)
    for axis, (size, count) in zip(axes, pairs, strict=True):
        if size != count:
            x = _pool_axis(op, x, axis, size, count, rank, maximum)
    return x


def _first(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, Sequence) else outputs


def _pool_axis(
    op: Any, x: Any, axis: int, known: int | None, count: int, rank: int, maximum: bool
) -> Any:
    """Window `i` runs from floor(i * size / count) to ceil((i + 1) * size / count)."""

    def number(value: int) -> Any:
        return op.Constant(value_int=value)

    def up_to(limit: Any) -> Any:
        return op.Range(number(0), limit, number(1))

    size = number(known) if known else op.Gather(op.Shape(x), number(axis), axis=0)
    window = op.Unsqueeze(up_to(number(count)), op.Constant(value_ints=[1]))
    start = op.Div(op.Mul(window, size), number(count))
    stop = op.Div(op.Add(op.Mul(op.Add(window, number(1)), size), number(count - 1)), number(count))
    reached = op.Add(start, up_to(op.Add(op.Div(size, number(count)), number(2))))
    # Short windows repeat their last value.
    windows = op.Gather(x, op.Min(reached, op.Sub(stop, number(1))), axis=axis)
    along = op.Constant(value_ints=[axis + 1])
    if maximum:
        return op.ReduceMax(windows, along, keepdims=0)
    later = [1] * (rank - 1 - axis)
    within = op.Reshape(op.Less(reached, stop), op.Constant(value_ints=[count, -1, *later]))
    lengths = op.Reshape(op.Sub(stop, start), op.Constant(value_ints=[count, *later]))
    # Not a product with weights, since 0 times another window's infinity is NaN.
    totals = op.ReduceSum(op.Where(within, windows, op.CastLike(number(0), x)), along, keepdims=0)
    return op.Div(totals, op.CastLike(lengths, x))
