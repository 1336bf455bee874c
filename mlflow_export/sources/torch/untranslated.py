"""Operators that torch translates not at all, or to loops and sequences, written in plain ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

Rule = tuple[Callable[..., Any], Callable[..., Any]]
"""Whether a call is to be rewritten, and what computes it then. Both take the call's arguments."""

_MOST_SUBTRACTED_ROWS = 25  # past this, torch takes Euclidean distances from a matrix product
_REDUCTIONS = {"add": "sum", "multiply": "prod"}


def rules() -> dict[Any, Rule]:
    aten = torch.ops.aten
    everywhere: dict[Any, Callable[..., Any]] = {
        aten.cdist.default: _distances,
        aten.column_stack.default: _column_stack,
        aten.diagonal_scatter.default: _diagonal_scatter,
        aten.dstack.default: lambda parts: torch.cat([*map(torch.atleast_3d, parts)], 2),
        aten.hstack.default: _hstack,
        aten.hypot.default: _hypot,
        aten.index_reduce.default: _index_reduce,
        aten.isin.Tensor_Tensor: _is_in,
        aten.median.default: lambda x: _median(x.reshape(-1), 0)[0],
        aten.pdist.default: _pair_distances,
        aten.scatter.reduce: _scatter_into,
        aten.scatter.value_reduce: _scatter_into,
        aten.searchsorted.Tensor: _search_sorted,
        aten.vstack.default: lambda parts: torch.cat([*map(torch.atleast_2d, parts)]),
    }
    return {target: (lambda *_, **__: True, rule) for target, rule in everywhere.items()} | {
        aten.amax.default: (_names_no_axis, functools.partial(_over_all_axes, torch.amax)),
        aten.amin.default: (_names_no_axis, functools.partial(_over_all_axes, torch.amin)),
        aten.argsort.stable: (_has_axes, lambda x, **options: _stable_sort(x, **options)[1]),
        aten.kthvalue.default: (_has_axes, _kth_value),
        aten.median.dim: (_has_axes, _median),
        aten.sort.stable: (_has_axes, _stable_sort),
    }


def _has_axes(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    return x.ndim > 0


def _names_no_axis(x: torch.Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> bool:
    return x.ndim > 0 and not dim


def _over_all_axes(reduce: Callable[..., Any], x: Any, dim: Any = (), keepdim: bool = False) -> Any:
    return reduce(x, [*range(x.ndim)], keepdim)


def _hstack(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    parts = [torch.atleast_1d(part) for part in parts]
    return torch.cat(parts, int(parts[0].ndim > 1))


def _column_stack(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([part if part.ndim > 1 else part.reshape(-1, 1) for part in parts], 1)


def _hypot(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """By the ratio of the sides, whose squares may overflow."""
    x, y = x.abs(), y.abs()
    long, short = torch.where(x < y, y, x), torch.where(x < y, x, y)
    ratio = short / torch.where(long == 0, 1, long)
    return torch.where(x.isinf() | y.isinf(), math.inf, long * (1 + ratio * ratio).sqrt())


def _stable_sort(
    x: torch.Tensor, stable: bool | None, dim: int = -1, descending: bool = False
) -> tuple[Any, Any]:
    """Not every runtime keeps ties in order, so a second sort orders each run by position."""
    numbers = x if x.is_floating_point() or x.dtype == torch.int32 else x.long()
    values, places = numbers.sort(dim, descending)
    if stable:
        dim %= x.ndim  # an older onnxscript cannot roll along a negative axis
        runs = (values != values.roll(1, dim)).long().cumsum(dim)
        places = places.gather(dim, (runs * x.shape[dim] + places).argsort(dim))
    return values.to(x.dtype), places


def _kth_value(x: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Any, Any]:
    values, places = (own.narrow(dim, k - 1, 1) for own in x.sort(dim))
    return (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))


def _median(x: torch.Tensor, dim: int, keepdim: bool = False) -> tuple[Any, Any]:
    """The lower of two middle values, and NaN where there is one."""
    values, places = _kth_value(x, (x.shape[dim] + 1) // 2, dim, keepdim)
    if x.is_floating_point():
        values = torch.where(x.isnan().any(dim, keepdim), math.nan, values)
    return values, places


def _search_sorted(
    edges: torch.Tensor,
    x: torch.Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
) -> torch.Tensor:
    """Counts the edges that a value does not stop at, so NaN passes all. Their order is moot."""
    edges, x = edges.unsqueeze(-2) if edges.ndim > 1 else edges, x.unsqueeze(-1)
    stops = x < edges if right or side == "right" else x <= edges
    return (~stops).sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _is_in(
    x: torch.Tensor, members: torch.Tensor, assume_unique: bool = False, invert: bool = False
) -> torch.Tensor:
    found = (x.unsqueeze(-1) == members.reshape(-1)).any(-1)
    return ~found if invert else found


def _scatter_into(x: torch.Tensor, dim: int, index: Any, source: Any, reduce: str) -> torch.Tensor:
    if not isinstance(source, torch.Tensor):
        source = torch.full_like(index, source, dtype=x.dtype)
    return x.scatter_reduce(dim, index, source[tuple(map(slice, index.shape))], _REDUCTIONS[reduce])


def _index_reduce(
    x: torch.Tensor, dim: int, index: Any, source: Any, reduce: str, include_self: bool = True
) -> torch.Tensor:
    places = index.long().reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand_as(source)
    return x.scatter_reduce(dim, places, source, reduce, include_self=include_self)


def _diagonal_scatter(
    x: torch.Tensor, source: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> torch.Tensor:
    moved = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = torch.arange(moved.shape[-2])[:, None], torch.arange(moved.shape[-1])
    steps = (columns - max(offset, 0)).clamp(0, source.shape[-1] - 1)
    spread = source.to(x.dtype).index_select(-1, steps).unsqueeze(-2)
    return torch.where(columns - rows == offset, spread, moved).movedim((-2, -1), (dim1, dim2))


def _distances(x: Any, y: Any, p: float = 2, compute_mode: int | None = None) -> Any:
    many = any(statically_known_true(own.shape[-2] > _MOST_SUBTRACTED_ROWS) for own in (x, y))
    if p == 2 and (compute_mode == 1 or (many and not compute_mode)):
        squares = (x * x).sum(-1, True) + (y * y).sum(-1).unsqueeze(-2)
        return (squares - 2 * x @ y.transpose(-1, -2)).clamp(min=0).sqrt()
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _pair_distances(x: torch.Tensor, p: float = 2) -> Any:
    count = x.shape[0]
    rows, pairs = torch.arange(count), torch.arange(count * (count - 1) // 2)
    starts = rows * (2 * count - 1 - rows) // 2
    first = _search_sorted(starts, pairs, right=True) - 1
    second = pairs - starts[first] + first + 1
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)
