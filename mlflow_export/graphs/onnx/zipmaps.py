"""Reads an ONNX file whose probabilities are skl2onnx's default: a list of dicts."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir


def load_without_zipmaps(path: Path) -> tuple[ir.Model, bool]:
    """Return the model with a matrix for each such list, and whether it had any.

    This works on the protocol buffer, because onnx-ir cannot read a graph that has a map type.
    """
    proto = onnx.load(path, load_external_data=False)
    zipmaps = [node for node in proto.graph.node if node.op_type == "ZipMap"]
    for node in zipmaps:
        node.op_type, node.domain = "Identity", ""
        del node.attribute[:]
    for value in (*proto.graph.output, *proto.graph.value_info) if zipmaps else ():
        if value.type.sequence_type.elem_type.HasField("map_type"):
            matrix = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, None])
            value.type.CopyFrom(matrix)
    if zipmaps and all(opset.domain for opset in proto.opset_import):
        proto.opset_import.add(domain="", version=13)
    model = ir.from_proto(proto)
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model, bool(zipmaps)
