"""Layers that OpenVINO reads from ONNX with another meaning at their edges."""

from __future__ import annotations

from typing import Any

import numpy as np
from openvino import opset14 as ops

from mlflow_export.targets.openvino.repairs.facts import ARITHMETIC, Facts
from mlflow_export.targets.openvino.repairs.values import Value, operands

_MOST_STABLE_STEPS = 20_000  # the stable sort takes length * k steps, of about 10 ns each
_ASSUMED_LENGTH = 1000


def _top_k(node: Any, facts: Facts) -> None:
    """ONNX puts equal values in the order of their positions."""
    (x, count), settings = operands(node), node.get_attributes()
    shape, k = x.output.get_partial_shape(), facts.constant(count)
    if settings.get("stable", True) or settings["sort"] != "value" or shape.rank.is_dynamic:
        return
    axis = shape[settings["axis"] % len(shape)]
    length = axis.get_length() if axis.is_static else _ASSUMED_LENGTH
    cheap = length * (length if k is None else k.item()) <= _MOST_STABLE_STEPS
    if cheap and node.output(1).get_target_inputs():
        node.set_attribute("stable", True)


def _keeps_an_empty_window(given: dict[str, Any]) -> bool:
    """With `ceil_mode`, OpenVINO keeps a last window that starts beyond the input."""
    if given["rounding_type"] != "ceil" or given["auto_pad"] not in ("explicit", "notset"):
        return False
    windows = zip(given["kernel"], given["strides"], given["pads_end"], strict=True)
    return any(size < stride + pad for size, stride, pad in windows)


def _max_pool(node: Any, facts: Facts) -> Value | None:
    if not _keeps_an_empty_window(given := node.get_attributes()):
        return None
    pool = ops.max_pool(
        node.input_value(0),
        given["strides"],
        given.get("dilations") or [1] * len(given["kernel"]),
        given["pads_begin"],
        given["pads_end"],
        given["kernel"],
        rounding_type="ceil_torch",
        axis=given.get("axis", 0),
    )
    for positions in node.outputs()[1:]:
        positions.replace(pool.output(1))
    return Value.of(pool)


def _average_pool(node: Any, facts: Facts) -> Value | None:
    given = node.get_attributes()
    if not _keeps_an_empty_window(given) or any(step != 1 for step in given.get("dilations", ())):
        return _without_overhang(node)
    settings = (given[n] for n in ("strides", "pads_begin", "pads_end", "kernel", "exclude-pad"))
    pool = ops.avg_pool(node.input_value(0), *settings, rounding_type="ceil_torch")
    return _without_overhang(pool) or Value.of(pool)


def _without_overhang(node: Any) -> Value | None:
    """Where padding counts, OpenVINO also counts what `ceil_mode` reaches beyond the padding."""
    given = node.get_attributes()
    pads = [*given["pads_begin"], *given["pads_end"]]
    if given["exclude-pad"] or given["rounding_type"] == "floor" or not any(pads):
        return None
    if any(step != 1 for step in given.get("dilations", ())):
        return None
    node.set_attribute("exclude-pad", True)
    (x,), result, rank = operands(node), Value.of(node), len(given["kernel"])
    for axis, (size, stride) in enumerate(zip(given["kernel"], given["strides"], strict=True)):
        length, count = x.size(axis + 2).cast(x.dtype), Value.of(node).size(axis + 2)
        places = ops.range(np.int64(0), count.output, np.int64(1), "i64")
        column = ops.reshape(places, np.array([-1, *[1] * (rank - 1 - axis)]), False)
        start = Value.of(column).cast(x.dtype) * stride - pads[axis]
        inside = (start + size).apply("minimum", length) - start.apply("maximum", 0)
        result *= inside / ((start + size).apply("minimum", length + pads[rank + axis]) - start)
    return result


def _suppression(node: Any, facts: Facts) -> None:
    """ONNX drops a box whose overlap exceeds the threshold; OpenVINO, also one that equals it."""
    if node.get_input_size() > 3:
        threshold = operands(node)[3]
        node.input(3).replace_source_output((threshold * (1 + 2**-23) + 1e-30).output)


def _is_raw(output: Any, facts: Facts) -> bool:
    """Whether it is an input, perhaps moved about or scaled."""
    node = output.get_node()
    fed = [value for value in operands(node) if facts.is_fed(value)]
    if node.get_type_name() in ARITHMETIC - {"Gather"} and len(fed) == 1:
        return _is_raw(fed[0].output, facts)
    return bool(node.get_type_name() == "Parameter")


def _standardization(node: Any, facts: Facts) -> None:
    """OpenVINO's mean of a constant row is a little off, and the epsilon then magnifies that.

    Taking each row's first value off makes it exact. Only raw inputs are likely to be constant.
    """
    if node.get_input_size() < 2 or not _is_raw(node.input_value(0), facts):
        return
    x, axes = operands(node)
    zero = axes * 0
    first = ops.slice(x.output, zero.output, (zero + 1).output, (zero + 1).output, axes.output)
    node.input(0).replace_source_output((x - Value.of(first)).output)


RULES = {
    "AvgPool": _average_pool,
    "MaxPool": _max_pool,
    "MVN": _standardization,
    "NonMaxSuppression": _suppression,
    "TopK": _top_k,
}
