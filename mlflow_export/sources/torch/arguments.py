"""Calls that torch translates wrongly for some arguments, written out in other operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from mlflow_export.sources.torch import untranslated
from mlflow_export.sources.torch.programs import operator_name

_AVERAGES = {2: torch.nn.functional.avg_pool2d, 3: torch.nn.functional.avg_pool3d}


def decompositions(program: torch.export.ExportedProgram) -> dict[Any, Callable[..., Any]]:
    """None unless the program has a call that needs one, since decomposing it takes time."""
    aten = torch.ops.aten
    rules: dict[Any, untranslated.Rule] = {
        **untranslated.rules(),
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
        aten.linalg_matrix_power.default: (lambda x, n: n == 0, _identities),
        aten.pad.default: (_pads_and_crops, _pad_then_crop),
        aten.histc.default: (lambda x, *_: x.is_floating_point(), _histogram),
    }
    in_place = {
        aten.pow_.Scalar: aten.pow.Tensor_Scalar,
        aten.index_reduce_.default: aten.index_reduce.default,
        aten.scatter_.src: aten.scatter.src,
        aten.scatter_.reduce: aten.scatter.reduce,
        aten.scatter_.value_reduce: aten.scatter.value_reduce,
        aten.scatter_add_.default: aten.scatter_add.default,
        aten.scatter_reduce_.two: aten.scatter_reduce.two,
    }

    def needs_one(node: torch.fx.Node) -> bool:
        if node.target is aten.diagonal.default:  # writing to it makes a `diagonal_scatter`
            return any(operator_name(user).endswith("_") for user in node.users)
        given, named = torch.fx.map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
        target = in_place.get(node.target, node.target)
        return target in rules and rules[target][0](*given, **named)

    if not any(map(needs_one, program.graph.nodes)):
        return {}
    # One rule's result may need another, as a mean by `index_reduce` does.
    return {target: functools.partial(_where_it_applies, *rule) for target, rule in rules.items()}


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


def _identities(x: torch.Tensor, n: int) -> torch.Tensor:
    """torch's translation gives one matrix for a whole batch."""
    places = torch.arange(x.shape[-1])
    return (places[:, None] == places).to(x.dtype).expand_as(x).clone()


def _pads_and_crops(x: Any, widths: Sequence[Any], mode: str = "constant", *_: Any) -> bool:
    is_known = all(isinstance(width, int) for width in widths)
    return mode in ("replicate", "reflect") and is_known and min(widths) < 0 < max(widths)


def _pad_then_crop(x: torch.Tensor, widths: Sequence[int], mode: str, *_: Any) -> torch.Tensor:
    """ONNX crops first, and then lacks the values that torch pads with."""
    padded = torch.nn.functional.pad(x, [max(width, 0) for width in widths], mode)
    return torch.nn.functional.pad(padded, [min(width, 0) for width in widths])


def _histogram(x: torch.Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> torch.Tensor:
    """torch's translation ends a range at 0 with a denormal number, which OpenVINO takes for 0."""
    x = x.reshape(-1)
    if min == max:
        margin = (x.amin() == x.amax()).to(x.dtype)
        min, max = x.amin() - margin, x.amax() + margin
    inside = (x >= min) & (x <= max)
    places = torch.where(inside, (x - min) * bins / (max - min), 0).long().clamp(max=bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, inside.to(x.dtype))
