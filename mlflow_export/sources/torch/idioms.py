"""Common ways to write a network that torch captures or translates badly, and their equals."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from mlflow_export.sources.torch import private
from mlflow_export.sources.torch.arguments import decompositions
from mlflow_export.sources.torch.programs import operator_name

_POOLS = {f"{kind}_pool{axes}d": axes for kind in ("max", "avg") for axes in (1, 2, 3)}
_MEAN, _MAX = 1, 2  # modes of an embedding bag


@contextlib.contextmanager
def sizes_left_open() -> Iterator[None]:
    """Keep capture from fixing a dynamic size, or from giving up, where the model needs neither."""
    with private.causal_masks_unread(), _Respelled():
        yield


class _Respelled(torch.overrides.TorchFunctionMode):
    """`max_pool1d(x, x.size(2))` is a reduction, but a window's size has to be a constant.

    `fill_diagonal_` works by a matrix's strides, which fix its size.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords, name = keywords or {}, getattr(function, "__name__", "")
        given = dict(zip(("input", "kernel_size", "stride", "padding"), arguments, strict=False))
        if name in _POOLS and _covers_all(_POOLS[name], **given, **keywords):
            x, axes = (given | dict(keywords))["input"], tuple(range(-_POOLS[name], 0))
            return x.amax(axes, True) if name.startswith("max") else x.mean(axes, True)
        if name == "fill_diagonal_" and len(arguments) == 2 and not keywords:
            x, number = arguments
            if x.ndim == 2:
                rows, columns = map(torch.arange, x.shape)
                return x.masked_fill_(rows[:, None] == columns, number)
        return function(*arguments, **keywords)


def _covers_all(axes: int, input: Any, kernel_size: Any, padding: Any = 0, **others: Any) -> bool:
    window = kernel_size if isinstance(kernel_size, Sequence) else [kernel_size] * axes
    return (
        any(isinstance(size, torch.SymInt) for size in window)
        and padding in (0, (0,) * axes)
        and not (others.get("return_indices") or others.get("divisor_override"))
        and all(map(statically_known_true, map(operator.eq, window, input.shape[-axes:])))
    )


def in_plain_operators(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """torch translates these to a loop, or to a shape that depends on the input's values."""
    aten, nodes = torch.ops.aten, program.graph.nodes
    table = decompositions(program)
    if any(operator_name(node).rstrip("_") == "index_put" for node in nodes):
        table[aten.index_put.default] = _assign
    offsets = [node.args[2] for node in nodes if operator_name(node) == "embedding_bag"]
    if offsets:
        is_even = all(operator_name(node) == "arange" for node in offsets)
        table[aten.embedding_bag.padding_idx] = _bags_of_one_size if is_even else _bags
    return program.run_decompositions(table) if table else program


def _assign(x: torch.Tensor, places: Any, value: torch.Tensor, accumulate: bool = False) -> Any:
    """`x[mask] = number`."""
    mask = places[0]
    if len(places) > 1 or mask is None or mask.dtype != torch.bool or value.ndim or accumulate:
        return NotImplemented
    return torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], value.to(x.dtype), x)


def _bags_of_one_size(
    table: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    scale_gradient: bool,
    mode: int,
    sparse: bool,
    weights: torch.Tensor | None,
    has_last_offset: bool,
    padding: int | None,
) -> Any:
    """An embedding bag that was given a matrix of ids. Only its first result is for callers."""
    ids = ids.reshape(offsets.shape[0], -1)
    vectors, members = torch.embedding(table, ids), (ids != (-1 if padding is None else padding))
    shares = members.to(table.dtype)[:, :, None]
    sizes = shares.sum(1)
    if mode == _MAX:
        largest = torch.where(members[:, :, None], vectors, -torch.inf).amax(1)
        bags = torch.where(sizes > 0, largest, 0)
    else:
        bags = (vectors * (shares if weights is None else shares * weights.view_as(shares))).sum(1)
    return (bags / sizes.clamp(min=1) if mode == _MEAN else bags), offsets, offsets, offsets


def _bags(
    table: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    scale_gradient: bool,
    mode: int,
    sparse: bool,
    weights: torch.Tensor | None,
    has_last_offset: bool,
    padding: int | None,
) -> Any:
    """An embedding bag that was given all bags' ids in a row, and where each bag starts."""
    starts = offsets.long()
    marks = starts.new_zeros(ids.shape[0] + 1).scatter_add(0, starts, torch.ones_like(starts))
    owners = (marks.cumsum(0)[:-1] - 1)[:, None]
    members = (ids != (-1 if padding is None else padding))[:, None]
    vectors = torch.embedding(table, ids)
    sizes = table.new_zeros(starts.shape[0], 1).scatter_add(0, owners, members.to(table.dtype))
    zeros, places = table.new_zeros(starts.shape[0], table.shape[1]), owners.expand_as(vectors)
    if mode == _MAX:
        vectors = torch.where(members, vectors, -torch.inf)
        largest = (zeros - torch.inf).scatter_reduce(0, places, vectors, "amax")
        bags = torch.where(sizes > 0, largest, 0)
    else:
        vectors = vectors if weights is None else vectors * weights[:, None]
        bags = zeros.scatter_add(0, places, torch.where(members, vectors, 0))
    bags = bags / sizes.clamp(min=1) if mode == _MEAN else bags
    return (bags[:-1] if has_last_offset else bags), offsets, offsets, offsets
