"""Gathers and scatters. An index is checked against the count, and one in padding is ignored."""

from __future__ import annotations

from collections.abc import Sequence

from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.reading.bounded.counts import Count, at_most
from mlflow_export.compiler.reading.bounded.sizing import Padded, Rule, Sizing, bounds, integers


def _checked(sizing: Sizing, places: Padded, lengths: Sequence[Count]) -> Tensor:
    """Return indices for the padded axes, which are out of range where the given ones are."""
    shape, given = places.tensor.shape, places.tensor
    maker = sizing.arithmetic.maker(given)
    if maker is not None and maker.op == "Expand":  # As torch writes a scatter of whole rows.
        given = maker.inputs[0] or given
    given = sizing.cast(given, "int64")
    if not all(length.is_known for length in lengths):
        counts, limits = sizing.vector(lengths), integers(bounds(lengths))
        if len(lengths) == 1:
            counts, limits = (sizing.reshape(own, ()) for own in (counts, limits))
        moved = sizing.each("Add", given, counts)
        given = sizing.each("Where", sizing.each("Less", given, 0), moved, given)
        inside = sizing.each(
            "And", sizing.each("Less", -1, given), sizing.each("Less", given, counts)
        )
        given = sizing.each("Where", inside, given, limits)
    if places.open_axes:
        given = sizing.each("Where", sizing.mask(places), given, 0)
    return sizing.expand(given, shape)


def _gather(sizing: Sizing, node: Node, x: Padded, places: Padded) -> Padded:
    axis = node.attrs.get("axis", 0) % x.rank
    is_plain = x.sizes[axis].is_known and not places.open_axes
    checked = places.tensor if is_plain else _checked(sizing, places, [x.sizes[axis]])
    return Padded(sizing.again(node, x.tensor, checked)[0], x.sizes_with(axis, *places.sizes))


def _element_places(sizing: Sizing, node: Node, x: Padded, places: Padded) -> tuple[Tensor, Tensor]:
    """Return the data, with as much padding as the indices have on the other axes, and those."""
    axis, shape = node.attrs.get("axis", 0) % x.rank, list(x.tensor.shape)
    if places.rank != x.rank:
        raise node.unsupported("its indices and its data have different numbers of axes")
    for other, size in enumerate(places.sizes):
        if other != axis:
            sizing.require(node, at_most(size, x.sizes[other]))
            shape[other] = max(shape[other], size.high)
    return sizing.fit(x.tensor, shape), _checked(sizing, places, [x.sizes[axis]])


def _gather_elements(sizing: Sizing, node: Node, x: Padded, places: Padded) -> Padded:
    return Padded(sizing.again(node, *_element_places(sizing, node, x, places))[0], places.sizes)


def _tuple_length(node: Node, places: Padded) -> int:
    if not places.sizes[-1].is_known:
        raise node.unsupported("the length of its indices depends on the input's values")
    return places.sizes[-1].constant


def _gather_tuples(sizing: Sizing, node: Node, x: Padded, places: Padded) -> Padded:
    batch = node.attrs.get("batch_dims", 0)
    end = batch + _tuple_length(node, places)
    pairs = zip(x.sizes[:batch], places.sizes, strict=False)
    shared = [sizing.same(node, *pair) for pair in pairs]
    x, places = (sizing.padded(own.tensor, [*shared, *own.sizes[batch:]]) for own in (x, places))
    (out,) = sizing.again(node, x.tensor, _checked(sizing, places, x.sizes[batch:end]))
    return Padded(out, (*places.sizes[:-1], *x.sizes[end:]))


def _scatter(sizing: Sizing, node: Node, x: Padded, places: Padded, updates: Padded) -> Padded:
    if node.op == "ScatterND":
        length, leading = _tuple_length(node, places), places.rank - 1
        wanted = (*places.sizes[:-1], *x.sizes[length:])
    else:
        wanted = places.sizes
    if len(wanted) != updates.rank:
        raise node.unsupported("the shapes of its indices and its updates do not match")
    sizes = [sizing.same(node, *pair) for pair in zip(wanted, updates.sizes, strict=True)]
    updates = sizing.padded(updates.tensor, sizes)
    if not (updates.tensor.size and x.tensor.size):
        return x
    if node.op == "ScatterND":
        data = sizing.padded(x.tensor, [*x.sizes[:length], *sizes[leading:]]).tensor
        places = sizing.padded(places.tensor, [*sizes[:leading], Count(length)])
        checked = _checked(sizing, places, x.sizes[:length])
    else:
        data, checked = _element_places(sizing, node, x, sizing.padded(places.tensor, sizes))
    inputs = data, checked, updates.tensor, sizing.mask(updates)
    return sizing.padded(sizing.add(node.proto, inputs, Tensor(x.dtype, data.shape)), x.sizes)


def _one_hot(sizing: Sizing, node: Node, places: Padded, *_: Padded) -> Padded:
    (out,) = sizing.again(node)
    axis = node.attrs.get("axis", -1) % len(out.shape)
    return Padded(out, (*places.sizes[:axis], Count(out.shape[axis]), *places.sizes[axis:]))


RULES: dict[str, Rule] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_tuples,
    "OneHot": _one_hot,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
}
