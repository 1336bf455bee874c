"""The operators that `reading/bounded` adds, whose kernels are in driver/selection.c."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mlflow_export.compiler import graph
from mlflow_export.compiler.expressions import index, load
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule
from mlflow_export.compiler.operations import Requirement, Selection
from mlflow_export.compiler.views import View

_ENTRY_BYTES = 16
_GROUP, _GROUP_BYTES = 8, 160
_RANKED_TYPES = ("float32", "float64", "int64")


def _dense(plan: Plan, x: View, dtype: str, order: Sequence[int] | None = None) -> View:
    x = plan.cast(x, dtype)
    return x if x.strides == View.dense(x.buffer, x.shape, order).strides else plan.copy(x, order)


def _table(*numbers: int) -> View:
    return View.of(np.array(numbers, np.int32))


def _require(plan: Plan, node: Node, holds: View) -> View:
    out = View.new("bool", ())
    plan.add(Requirement(out, "mlx_require", (holds, _table(node.attrs["status"]))))
    return out


def _positions(plan: Plan, _: Node, flags: View) -> list[View]:
    places, count = View.new("int64", flags.shape), View.new("int64", ())
    inputs = _dense(plan, flags, "bool"), _table(flags.size)
    plan.add(Selection(places, "mlx_positions", inputs, count))
    return [places, count]


def _best(plan: Plan, node: Node, x: View, count: View, wanted: View) -> View:
    if x.dtype == "uint64":
        x = plan.compute(load(x) + 2**63, x.shape)  # As int64, these are in the same order.
    x = _dense(plan, x, x.dtype if x.dtype in _RANKED_TYPES else "int64")
    places, length = View.new("int64", node.outputs[0].shape), x.shape[-1]
    sizes = _table(_RANKED_TYPES.index(x.dtype), node.attrs["largest"], length, places.shape[-1])
    inputs, rows = (x, count, wanted, sizes), x.size // length
    plan.add(Selection(places, "mlx_best", inputs, None, rows, _ENTRY_BYTES * length))
    return places


def _suppress(
    plan: Plan, node: Node, boxes: View, scores: View, *scalars: View | None
) -> list[View]:
    count, most, overlap, least = scalars
    assert count and most and overlap
    rows, kept = View.new("int64", node.outputs[0].shape), View.new("int64", ())
    sizes = _table(*scores.shape, rows.shape[0], node.attrs["centered"], least is not None)
    boxes, scores, overlap, least = (
        _dense(plan, view, "float32") for view in (boxes, scores, overlap, least or overlap)
    )
    length = scores.shape[-1]
    scratch = _ENTRY_BYTES * length + _GROUP_BYTES * -(-min(length, rows.shape[0]) // _GROUP)
    inputs = boxes, scores, count, most, overlap, least, sizes
    plan.add(Selection(rows, "mlx_suppress", inputs, kept, 1, scratch))
    return [rows, kept]


def _align_regions(
    plan: Plan, node: Node, x: View, regions: View, images: View, count: View
) -> View:
    if x.dtype != "float32":
        raise node.unsupported(f"there is no kernel for the type {x.dtype}")
    attrs, channels_last = node.attrs, (0, 2, 3, 1)
    out = View.new(x.dtype, node.outputs[0].shape, channels_last)
    mode = attrs.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "")
    sizes = _table(
        *x.shape[1:],
        *out.shape[2:],
        max(attrs.get("sampling_ratio", 0), 0),
        mode == "half_pixel",
        attrs.get("mode") == "max",
        np.float32(attrs.get("spatial_scale", 1)).view(np.int32).item(),
    )
    images = plan.compute(index(load(images), x.shape[0], not node.speculative), images.shape)
    x, regions = _dense(plan, x, x.dtype, channels_last), _dense(plan, regions, x.dtype)
    inputs = x, regions, images, count, sizes
    plan.add(Selection(out, "mlx_align_regions", inputs, None, out.shape[0]))
    return out


RULES: dict[str, Rule] = {
    graph.BEST: _best,
    graph.POSITIONS: _positions,
    graph.REQUIRE: _require,
    "NonMaxSuppression": _suppress,
    "RoiAlign": _align_regions,
}
