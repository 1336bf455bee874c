"""Arithmetic on padded tensors. Where elements meet, padding is first given a harmless value."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import helper

from mlflow_export.compiler.expressions import extreme
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.lowering.elementwise import FORMULAS
from mlflow_export.compiler.reading.bounded.counts import Count, at_most, product
from mlflow_export.compiler.reading.bounded.moving import broadcast, stretched, with_fixed_axes
from mlflow_export.compiler.reading.bounded.sizing import Padded, Rule, Sizing, refuse_axis

_COMBINED_BY = {
    **dict.fromkeys(("L1", "L2", "LogSum", "Mean", "Sum", "SumSquare"), "add"),
    **{"LogSumExp": "max", "Max": "max", "Min": "min", "Prod": "mul"},
}
_OF_IMAGES = (
    *("AveragePool", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace", "GlobalAveragePool"),
    *("GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LpPool", "LRN", "MaxPool"),
    *("QLinearConv", "Resize", "SpaceToDepth"),
)


def _elementwise(sizing: Sizing, node: Node, *inputs: Padded | None) -> Padded:
    sizes = broadcast(sizing, node, [x.sizes for x in inputs if x])
    (out,) = sizing.again(node, *(stretched(sizing, x, sizes) if x else None for x in inputs))
    return Padded(out, tuple(sizes))


def _neutral(op: str, dtype: str) -> float:
    return op == "min" if dtype == "bool" else extreme(op, dtype)


def _reduced(node: Node, x: Padded, axes: Sequence[int]) -> tuple[Count, ...]:
    keeps = node.attrs.get("keepdims", 1)
    sizes = [Count(1) if axis in axes else size for axis, size in enumerate(x.sizes)]
    return tuple(size for axis, size in enumerate(sizes) if keeps or axis not in axes)


def _reduce(sizing: Sizing, node: Node, x: Padded, *_: Padded | None) -> Padded:
    everything = [] if node.attrs.get("noop_with_empty_axes") else range(x.rank)
    axes = sorted({axis % x.rank for axis in node.integers("axes", 1) or everything})
    kind, count = node.op.removeprefix("Reduce"), product(x.sizes[axis] for axis in axes)
    filled = sizing.filled(x, _neutral(_COMBINED_BY[kind], x.dtype), axes)
    if kind != "Mean" or count.is_known:
        return Padded(sizing.again(node, filled)[0], _reduced(node, x, axes))
    sizes = _reduced(node, x, axes)
    summing = helper.make_node("ReduceSum", [], ["y"], axes=axes)
    total = sizing.add(summing, [filled], Tensor(x.dtype, tuple(size.high for size in sizes)))
    return Padded(sizing.each("Div", total, sizing.cast(sizing.value(count), x.dtype)), sizes)


def _arg(sizing: Sizing, node: Node, x: Padded) -> Padded:
    axis = node.attrs.get("axis", 0) % x.rank
    if (length := x.sizes[axis]).is_known:
        return Padded(sizing.again(node)[0], _reduced(node, x, [axis]))
    sizing.require(node, at_most(1, length))
    # No value loses every tie, so the padding repeats the last element and stands for it.
    places = sizing.each("Min", sizing.places(length.high), length - 1)
    (found,) = sizing.again(node, sizing.take(x.tensor, axis, places))
    return Padded(sizing.each("Min", found, length - 1), _reduced(node, x, [axis]))


def _along_an_axis(sizing: Sizing, node: Node, x: Padded, *_: Padded) -> Padded:
    if node.op == "CumSum":
        axes = [(node.integers("axis", 1) or [0])[0] % x.rank]
    elif node.opset < 13 and node.op != "LpNormalization":
        axes = list(range(node.attrs.get("axis", 1) % x.rank, x.rank))
    else:
        axes = [node.attrs.get("axis", -1) % x.rank]
    fill = _neutral("max" if node.op.endswith("max") else "add", x.dtype)
    return Padded(sizing.again(node, sizing.filled(x, fill, axes))[0], x.sizes)


def _matrix_product(sizing: Sizing, node: Node, a: Padded, b: Padded, *zeros: Padded) -> Padded:
    inner = a.rank - 1, max(b.rank - 2, 0)
    depth = sizing.same(node, a.sizes[inner[0]], b.sizes[inner[1]])
    if any(own and own.tensor.size > 1 for own in zeros[:1]) or (zeros and not depth.is_known):
        raise refuse_axis(node, inner[0])
    batch, factors = broadcast(sizing, node, [a.sizes[:-2], b.sizes[:-2]]), []
    for x, axis in zip((a, b), inner, strict=True):
        x = sizing.padded(x.tensor, x.sizes_with(axis, depth))
        x = Padded(sizing.filled(x, 0, [axis]), x.sizes)
        factors.append(stretched(sizing, x, [*batch, *x.sizes[-2:]]))
    columns = b.sizes[-1:] if b.rank > 1 else ()
    return Padded(sizing.again(node, *factors)[0], (*batch, *a.sizes[-2:-1], *columns))


def _gemm(sizing: Sizing, node: Node, a: Padded, b: Padded, c: Padded | None = None) -> Padded:
    inner = 0 if node.attrs.get("transA") else 1, 1 if node.attrs.get("transB") else 0
    depth = sizing.same(node, a.sizes[inner[0]], b.sizes[inner[1]])
    factors = [
        sizing.filled(sizing.padded(x.tensor, x.sizes_with(axis, depth)), 0, [axis])
        for x, axis in zip((a, b), inner, strict=True)
    ]
    sizes = a.sizes[1 - inner[0]], b.sizes[1 - inner[1]]
    if c is not None:
        for pair in zip(broadcast(sizing, node, [sizes, c.sizes]), sizes, strict=True):
            sizing.same(node, *pair)
        factors.append(stretched(sizing, c, sizes))
    return Padded(sizing.again(node, *factors)[0], sizes)


def _apart(mixed: Callable[[Node, Padded], Sequence[int]]) -> Rule:
    """Return the rule for an operator that mixes elements only along the `mixed` axes."""

    def rule(sizing: Sizing, node: Node, x: Padded, *others: Padded | None) -> list[Padded]:
        if any(own and own.open_axes for own in others):
            raise node.unsupported("the shape of a parameter depends on the input's values")
        if axes := [axis for axis in mixed(node, x) if axis in x.open_axes]:
            raise refuse_axis(node, axes[0])
        outputs = sizing.again(node)
        if any(out.shape[n] != x.tensor.shape[n] for out in outputs for n in x.open_axes):
            raise refuse_axis(node, x.open_axes[0])
        return [with_fixed_axes(x, out) for out in outputs]

    return rule


def _within_an_image(node: Node, x: Padded) -> range:
    if node.op == "Resize":
        sizes, axes = node.input(3), node.attrs.get("axes", [0])
        is_scaled = not (sizes and sizes.size) or not {0, -x.rank} & set(axes)
        crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return range(int(is_scaled and not crops), x.rank)
    return range(1, x.rank)


def _with_own_scale(node: Node, x: Padded) -> list[int]:
    scale = node.input(1)
    return [node.attrs.get("axis", 1) % x.rank] if scale and scale.size > 1 else []


def _normalized(node: Node, x: Padded) -> range:
    widest = max(len(own.shape) for own in node.inputs[1:] if own)
    return range(min(node.attrs.get("axis", -1) % x.rank, x.rank - widest), x.rank)


RULES: dict[str, Rule] = {
    **dict.fromkeys(FORMULAS, _elementwise),
    **{f"Reduce{kind}": _reduce for kind in _COMBINED_BY},
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg),
    **dict.fromkeys(("CumSum", "Hardmax", "LogSoftmax", "Softmax"), _along_an_axis),
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matrix_product),
    **dict.fromkeys(_OF_IMAGES, _apart(_within_an_image)),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _apart(_with_own_scale)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _apart(_normalized)),
    "BatchNormalization": _apart(lambda _, __: [1]),
    "Gemm": _gemm,
    "LpNormalization": _along_an_axis,
    "Trilu": _apart(lambda _, __: []),
}
