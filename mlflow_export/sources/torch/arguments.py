"""Calls that torch translates wrongly or not at all, written out in other operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

_AVERAGES = {2: torch.nn.functional.avg_pool2d, 3: torch.nn.functional.avg_pool3d}
_MOST_SUBTRACTED_ROWS = 25  # past this, torch takes Euclidean distances from a matrix product


def decompositions(program: torch.export.ExportedProgram) -> dict[Any, Callable[..., Any]]:
    """Only for the calls that the program has, since decomposing it takes time."""
    aten = torch.ops.aten
    rules: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {
        aten.avg_pool2d.default: (_has_divisor, functools.partial(_pool_with_divisor, 2)),
        aten.avg_pool3d.default: (_has_divisor, functools.partial(_pool_with_divisor, 3)),
        aten.scatter.src: (_has_spare_values, functools.partial(_scatter, torch.scatter)),
        aten.scatter_add.default: (
            _has_spare_values,
            functools.partial(_scatter, torch.scatter_add),
        ),
        aten.scatter_reduce.two: (_is_mean_or_has_spare_values, _scatter_reduce),
        aten.linalg_norm.default: (_keeps_all_axes, functools.partial(_norm, torch.linalg.norm)),
        aten.linalg_vector_norm.default: (
            _keeps_all_axes,
            functools.partial(_norm, torch.linalg.vector_norm),
        ),
        aten.softmax.int: (_has_type, functools.partial(_in_type, torch.softmax)),
        aten.log_softmax.int: (_has_type, functools.partial(_in_type, torch.log_softmax)),
        aten.angle.default: (lambda x: x.dtype == torch.int64, lambda x: x.float().angle()),
        aten.arange.start_step: (_has_fractional_step, _steps),
        aten.pow.Tensor_Scalar: (_is_whole_power, _product),
        aten.square.default: (_is_whole_power, _product),
        aten.hypot.default: (lambda x, y: True, _hypot),
        aten.median.dim: (lambda x, *_, **__: x.ndim > 0, _median),
        aten.cdist.default: (lambda *_, **__: True, _distances),
    }
    in_place = {
        aten.pow_.Scalar: aten.pow.Tensor_Scalar,
        aten.scatter_.src: aten.scatter.src,
        aten.scatter_add_.default: aten.scatter_add.default,
        aten.scatter_reduce_.two: aten.scatter_reduce.two,
    }
    table: dict[Any, Callable[..., Any]] = {}
    for node in program.graph.nodes:
        if (target := in_place.get(node.target, node.target)) in rules:
            applies, rule = rules[target]
            if applies(*torch.fx.map_arg(node.args, lambda n: n.meta.get("val")), **node.kwargs):
                table[target] = functools.partial(_where_it_applies, applies, rule)
    return table


def _where_it_applies(
    applies: Callable[..., Any], rule: Callable[..., Any], *arguments: Any, **keywords: Any
) -> Any:
    return rule(*arguments, **keywords) if applies(*arguments, **keywords) else NotImplemented


def _has_divisor(*arguments: Any) -> bool:
    return len(arguments) == 7 and arguments[-1] is not None


def _pool_with_divisor(
    axes: int,
    x: torch.Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int,
) -> torch.Tensor:
    """With zeros wherever a window reaches past the input, every window is as large."""
    kernel, stride, padding = ([*n] * (axes // len(n)) for n in (kernel, stride or kernel, padding))
    counts = _AVERAGES[axes](x, kernel, stride, padding, ceil_mode).shape[-axes:]
    widths: list[int] = []
    for axis in range(-1, -axes - 1, -1):
        reach = (counts[axis] - 1) * stride[axis] + kernel[axis]
        widths += [padding[axis], reach - padding[axis] - x.shape[axis]]
    means = _AVERAGES[axes](torch.nn.functional.pad(x, widths), kernel, stride)
    return means * (math.prod(kernel) / divisor)


def _has_spare_values(x: Any, dim: int, index: torch.Tensor, source: torch.Tensor) -> bool:
    """torch lets the values be larger than the index, and ONNX does not."""
    return any(
        statically_known_true(a > b) for a, b in zip(source.shape, index.shape, strict=False)
    )


def _scatter(
    scatter: Callable[..., Any],
    x: Any,
    dim: int,
    index: Any,
    source: Any,
    *more: Any,
    **keywords: Any,
) -> Any:
    return scatter(x, dim, index, source[tuple(map(slice, index.shape))], *more, **keywords)


def _is_mean_or_has_spare_values(
    x: Any, dim: int, index: Any, source: Any, reduce: str, **_: Any
) -> bool:
    return reduce == "mean" or _has_spare_values(x, dim, index, source)


def _scatter_reduce(
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str,
    include_self: bool = True,
) -> torch.Tensor:
    first = "sum" if reduce == "mean" else reduce
    totals = _scatter(torch.scatter_reduce, x, dim, index, source, first, include_self=include_self)
    if reduce != "mean":
        return totals
    ones = torch.ones_like(index, dtype=x.dtype)
    counts = torch.full_like(x, int(include_self)).scatter_add(dim, index, ones)
    return totals.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")


def _keeps_all_axes(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> bool:
    return dim is None and keepdim


def _norm(norm: Callable[..., Any], x: Any, ord: Any, dim: None, keepdim: bool, **more: Any) -> Any:
    return norm(x, ord, **more).reshape([1] * x.ndim)


def _has_type(x: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> bool:
    return dtype is not None and dtype != x.dtype


def _in_type(function: Callable[..., Any], x: torch.Tensor, dim: int, dtype: torch.dtype) -> Any:
    """torch casts the input, and its translation only the result."""
    return function(x.to(dtype), dim)


def _has_fractional_step(start: Any, end: Any, step: Any = 1, dtype: Any = None, **_: Any) -> bool:
    is_known = all(isinstance(number, int | float) for number in (start, end, step))
    return is_known and step != int(step) and (dtype is None or dtype.is_floating_point)


def _steps(start: float, end: float, step: float, dtype: Any = None, **_: Any) -> torch.Tensor:
    """ONNX counts the steps in float32, and may find one more."""
    places = torch.arange(math.ceil((end - start) / step)).double()
    return (places * step + start).to(dtype or torch.float32)


def _is_whole_power(x: torch.Tensor, exponent: Any = 2) -> bool:
    is_whole = x.dtype in (torch.int32, torch.int64) and isinstance(exponent, int)
    return is_whole and 1 < exponent < 64


def _product(x: torch.Tensor, exponent: int = 2) -> Any:
    """Runtimes compute ONNX's Pow in floats, which round a large whole number."""
    return functools.reduce(operator.mul, [x] * exponent)


def _hypot(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """By the ratio of the sides, whose squares may overflow."""
    x, y = x.abs(), y.abs()
    long, short = torch.where(x < y, y, x), torch.where(x < y, x, y)
    ratio = short / torch.where(long == 0, 1, long)
    return torch.where(x.isinf() | y.isinf(), math.inf, long * (1 + ratio * ratio).sqrt())


def _median(x: torch.Tensor, dim: int, keepdim: bool = False) -> tuple[Any, Any]:
    """The lower of two middle values, and NaN where there is one."""
    middle = (x.shape[dim] - 1) // 2
    values, places = (own.narrow(dim, middle, 1) for own in x.sort(dim))
    if x.is_floating_point():
        values = torch.where(x.isnan().any(dim, True), math.nan, values)
    return (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))


def _distances(x: Any, y: Any, p: float = 2, compute_mode: int | None = None) -> Any:
    many = any(statically_known_true(own.shape[-2] > _MOST_SUBTRACTED_ROWS) for own in (x, y))
    if p == 2 and (compute_mode == 1 or (many and not compute_mode)):
        squares = (x * x).sum(-1, True) + (y * y).sum(-1).unsqueeze(-2)
        return (squares - 2 * x @ y.transpose(-1, -2)).clamp(min=0).sqrt()
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
