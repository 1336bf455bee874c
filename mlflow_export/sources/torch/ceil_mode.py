"""Writes pooling with `ceil_mode` as padding, which every runtime reads in the same way.

torch drops a last window that would start in the padding, and does not count what a window covers
beyond the padding. OpenVINO and ONNX's shape inference keep that window, and OpenVINO counts all.
"""

from __future__ import annotations

import onnx_ir as ir


def pad_for_last_windows(model: ir.Model) -> None:
    for node in list(model.graph.all_nodes()):
        if node.op_type in ("AveragePool", "MaxPool") and node.attributes.get_int("ceil_mode"):
            _pad(node)


def _pad(node: ir.Node) -> None:
    given = node.attributes
    kernel = given["kernel_shape"].as_ints()
    axes = len(kernel)
    if max(given.get_ints("dilations") or [1]) > 1:
        return  # ONNX Runtime takes no padding as wide as such a window would need
    strides, pads = (
        given.get_ints("strides") or [1] * axes,
        given.get_ints("pads") or [0] * 2 * axes,
    )
    before, after = list(pads[:axes]), list(pads[axes:])
    more = [
        min(step - 1, size - 1 - pad)
        for step, size, pad in zip(strides, kernel, after, strict=True)
    ]
    if node.op_type == "MaxPool" and more == [step - 1 for step in strides]:
        return  # no window is ever dropped
    if given.get_int("count_include_pad"):
        if any(pads):
            _pad_input(node, [0, 0, *before, 0, 0, *after])
        before = after = [0] * axes
        given.add(ir.AttrInt64("count_include_pad", 0))
    given.add(ir.AttrInt64s("pads", [*before, *map(sum, zip(after, more, strict=True))]))
    given.add(ir.AttrInt64("ceil_mode", 0))


def _pad_input(node: ir.Node, widths: list[int]) -> None:
    constant = ir.node("Constant", [], {"value": ir.tensor(widths, ir.DataType.INT64)})
    padded = ir.node("Pad", [node.inputs[0], *constant.outputs])
    for step in (constant, padded):
        step.outputs[0].name = f"{node.outputs[0].name}/{step.op_type}"
    node.prepend([constant, padded])
    node.replace_input_with(0, padded.outputs[0])
