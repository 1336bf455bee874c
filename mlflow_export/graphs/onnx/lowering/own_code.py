"""Prepares users' own arithmetic for a runtime that has float32 and int32 only.

`int(0.29 * 100)` is 28 in float64 and 29 in float32. So where a rising function of one input is
compared or rounded, the input itself is compared with the values at which the answer jumps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx import guards, splits, thresholds
from mlflow_export.graphs.onnx.builder import Builder, Tensor, concat, constant_of
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.graphs.onnx.thresholds import Feature

_STEPS = 2048  # further from zero, one step is within the tolerance of a result
_ROUNDINGS = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Cast": np.trunc}
_COMPARISONS = {"Less": np.less, "Greater": np.greater, "GreaterOrEqual": np.greater_equal}
_OVERFLOW = "A whole number in the model's code passes 2^31, which this target cannot hold."
_PAST_TABLE = "Trees split on the sine or cosine of a whole number that is 1,000 or more from zero."


def prepare_for_32_bits(graph: ir.Graph) -> None:
    builder, branches = Builder(graph), splits.branches(graph)
    builder.scope = "steps"
    for node in splits.waves(graph):
        _keep_to_table(builder, node)
    for node in splits.products(graph):
        _keep_product(builder, node)
    # From the last to the first, so that each is traced back through nodes that are unchanged.
    for node in reversed(branches):
        builder.before = node
        if node.op_type in _COMPARISONS:
            result = _comparison(builder, node)
        elif node.op_type in _ROUNDINGS:
            result = _rounding(builder, node)
        else:
            continue
        if result is not None:
            replace_node(builder, node, [result])
    if branches:
        _restore_infinity(builder)


def _keep_to_table(builder: Builder, node: ir.Node) -> None:
    """Trees split on the last bit of a whole number's sine, which only the table has."""
    builder.before, condition = node, node.inputs[0]
    assert condition is not None
    is_beyond = ~builder.wrap(condition)
    if (both := condition.producer()) is not None and both.op_type == "And":
        is_small, is_whole = (builder.wrap(own) for own in both.inputs if own is not None)
        is_beyond = is_whole & ~is_small
    guards.require(builder, is_beyond, _PAST_TABLE, is_limit=True)


def _restore_infinity(builder: Builder) -> None:
    """An infinite float64 arrives as the largest float32, of which `x - x` would be 0."""
    builder.before = next(iter(builder.graph))
    for value in builder.graph.inputs:
        if value.dtype == ir.DataType.DOUBLE and (uses := list(value.uses())):
            x = builder.wrap(value)
            restored = x.replace(abs(x) >= np.finfo(np.float32).max, x * np.inf).value
            restored.shape = value.shape
            for node, place in uses:
                node.replace_input_with(place, restored)


def _boundaries(feature: Feature, limits: np.ndarray, is_tie_above: bool) -> np.ndarray:
    """The largest float32 inputs that do not pass `limits`; NaN where those are far out.

    Of the inputs that round to one float32, it goes by one of up to six digits, or else by the tie.
    """
    exact = thresholds.without_denormals(feature.boundaries(limits))
    exact = np.where(np.abs(exact) < 1e30, exact, np.nan)
    narrow, short = exact.astype(np.float32), np.array([float(f"{own:.6g}") for own in exact])
    is_above = np.where(short.astype(np.float32) == narrow, short > exact, is_tie_above)
    narrow = np.where(is_above, np.nextafter(narrow, np.float32(-np.inf)), narrow)
    return thresholds.without_denormals(narrow)


def _features(value: ir.Value | None) -> list[Feature]:
    if value is None or value.dtype != ir.DataType.DOUBLE:
        return []
    found = [thresholds.trace(value, column) for column in range(thresholds.width(value) or 0)]
    return found if all(feature.dtype == np.float64 for feature in found) else []


def _column(builder: Builder, value: ir.Value, index: int) -> Tensor:
    whole = builder.wrap(value)
    return whole if thresholds.width(value) == 1 else whole.take([index])


def _limits(builder: Builder, value: ir.Value | None) -> tuple[np.ndarray | None, Tensor | None]:
    """A constant; or a table, and the index that chooses from it, as in a search among edges."""
    node = None if value is None else value.producer()
    if node is None or node.op_type != "Gather" or (index := node.inputs[1]) is None:
        return constant_of(value), None
    table = constant_of(node.inputs[0])
    return (table, builder.wrap(index)) if table is not None and table.ndim == 1 else (None, None)


def _comparison(builder: Builder, node: ir.Node) -> Tensor | None:
    left, right = node.inputs
    is_swapped = _limits(builder, right)[0] is None
    features = _features(right if is_swapped else left)
    limits, index = _limits(builder, left if is_swapped else right)
    if limits is None or not features or np.isnan(limits).any():
        return None
    shape = (len(features), 1 if index is None else len(limits))
    limits = np.broadcast_to(limits.reshape(-1, shape[1]), shape)
    asks_above = (node.op_type == "Less") == is_swapped
    is_tie_above = asks_above == (node.op_type == "GreaterOrEqual")
    lasts, plain = (
        np.nextafter(own, own.dtype.type(-np.inf)) if is_tie_above else own
        for own in (limits, _narrowed(limits))
    )
    found = np.array([_boundaries(own, lasts[n], is_tie_above) for n, own in enumerate(features)])
    is_right = (found == plain) | (limits == 0) | np.isnan(found)
    if is_right.all() and not any(own.steps for own in features):
        return None

    operands = [builder.wrap(own) for own in node.inputs if own is not None]

    def column(place: int, feature: Feature) -> Tensor:
        def chosen(table: np.ndarray) -> Tensor:
            if index is None:
                return builder.constant(table[0])
            return _column(builder, index.value, place).look_up(table)

        def holds(given: float) -> np.ndarray:
            pair = (feature(np.array(given)), limits[place])
            return np.asarray(_COMPARISONS[node.op_type](*pair[:: -1 if is_swapped else 1]))

        x = _column(builder, feature.root, feature.column)
        boundary = chosen(found[place].astype(np.float64))
        result = x > boundary if asks_above else boundary >= x
        if (is_far := np.isnan(found[place])).any():  # there the order of float32 is good enough
            same = builder.op(node.op_type, *operands, dtype=bool)
            result |= same.take([place]) & chosen(is_far)
        return result | (x.is_nan() & chosen(holds(np.nan))) if holds(np.nan).any() else result

    return concat([column(*pair) for pair in enumerate(features)])


def _narrowed(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _is_given(value: ir.Value) -> bool:
    """Whether float32 rounds it just once: it is an input, or a whole number."""
    if (node := value.producer()) is None:
        return True
    source = node.inputs[0] if node.op_type == "Cast" else None
    return source is not None and Builder.dtype_of(source).kind in "iu"


def _rounding(builder: Builder, node: ir.Node) -> Tensor | None:
    """The float32 result is at most one step out, which the boundaries on its two sides show."""
    operand, dtype = node.inputs[0], builder.dtype_of(node.outputs[0])
    assert operand is not None
    x, features = builder.wrap(operand), _features(operand)
    if dtype == np.int64:
        _limit(builder, abs(x) >= 2.0**31)
    if not features or not all(own.steps and _is_given(own.root) for own in features):
        return None
    rough = x.cast(np.int32).cast(x.dtype) if node.op_type == "Cast" else x.apply(node.op_type)
    is_near = abs(rough) < _STEPS
    places = (rough.replace(~is_near, 0) + _STEPS).cast(np.int32)
    table_of: Callable[[bytes], Tensor] = functools.cache(
        lambda content: builder.constant(np.frombuffer(content, np.float32), x.dtype)
    )
    changes = []
    for index, feature in enumerate(features):
        stepped = Feature(feature.root, feature.column, (*feature.steps, _ROUNDINGS[node.op_type]))
        ends = _boundaries(stepped, np.arange(-_STEPS, _STEPS, dtype=float), is_tie_above=False)
        table, place = table_of(ends.astype(np.float32).tobytes()), places.take([index])
        given = _column(builder, feature.root, feature.column)
        is_low, is_high = given > table.take(place, 0), table.take(place - 1, 0) >= given
        changes.append(is_low.cast(x.dtype) - is_high.cast(x.dtype))
    result = rough.replace(is_near, rough + concat(changes))
    return x.cast(dtype).replace(is_near, result) if node.op_type == "Cast" else result


def _keep_product(builder: Builder, node: ir.Node) -> None:
    """A product that leaves int32 is taken of floats if it becomes one anyway, or refused."""
    builder.before = node
    readers = node.outputs[0].consumers()
    if _ends_in_remainder(node):
        return
    a, b = (builder.wrap(own).cast(np.float64) for own in node.inputs if own is not None)
    product = a * b
    casts = [r for r in readers if r.op_type == "Cast" and r.outputs[0].dtype == ir.DataType.DOUBLE]
    if len(casts) < len(readers) or node.outputs[0].is_graph_output():
        _limit(builder, abs(product) >= 2.0**31)
        return
    for cast in casts:
        builder.before = cast
        replace_node(builder, cast, [product.apply("Identity")])


def _ends_in_remainder(node: ir.Node) -> bool:
    """The remainder of a hash such as `(a * 1000003 + b) % n` is taken term by term."""
    readers = node.outputs[0].consumers()
    return bool(readers) and all(
        (own.op_type == "Mod" and constant_of(own.inputs[1]) is not None)
        or (own.op_type in ("Add", "Sub", "Mul") and _ends_in_remainder(own))
        for own in readers
    )


def _limit(builder: Builder, is_beyond: Tensor) -> None:
    failed = is_beyond.cast(np.float32).reduce("Max", keep=True) > 0
    guards.require(builder, failed, _OVERFLOW, is_limit=True)
