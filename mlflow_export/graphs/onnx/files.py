"""Reading and writing ONNX files without holding their weights in memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

# Protocol Buffers stop at 2 GiB; the margin is for the graph itself.
_SINGLE_FILE_LIMIT = (1 << 31) - (64 << 20)
_INLINE_LIMIT = 64 << 20
_LARGE_WEIGHT = 1 << 20


def weight_bytes(model: ir.Model) -> int:
    return sum(
        value.const_value.nbytes
        for graph in model.graphs()
        for value in graph.initializers.values()
        if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING
    )


def save_final(model: ir.Model, path: Path) -> None:
    """Write one file where that is possible, and else the weights to `<name>.data` beside it."""
    _save(model, path, _SINGLE_FILE_LIMIT)


def save_working(model: ir.Model, path: Path) -> None:
    """Write a file for a later step. Large weights go beside it, where that step can map them."""
    _save(model, path, _INLINE_LIMIT)


def _save(model: ir.Model, path: Path, inline_limit: int) -> None:
    if weight_bytes(model) > inline_limit:
        ir.save(model, path, external_data=f"{path.name}.data", size_threshold_bytes=1024)
    else:
        _save_in_one_file(model, path)


def _save_in_one_file(model: ir.Model, path: Path) -> None:
    """Large weights are written one by one. `ir.save` would hold four copies of them all."""
    weights = model.graph.initializers
    large = {
        value: tensor
        for value in weights.values()
        if (tensor := value.const_value) is not None
        and tensor.dtype != ir.DataType.STRING
        and tensor.nbytes >= _LARGE_WEIGHT
    }
    for value, tensor in large.items():
        value.const_value = ir.tensor([], tensor.dtype, value.name)
    try:
        rest = ir.to_proto(ir.external_data.load_to_model(model))
    finally:
        for value, tensor in large.items():
            value.const_value = tensor
    tensors, heads = {value.name: tensor for value, tensor in large.items()}, {}
    for place, proto in reversed(list(enumerate(rest.graph.initializer))):
        if (tensor := tensors.get(proto.name)) is not None:
            head = onnx.TensorProto(
                name=proto.name, data_type=tensor.dtype, dims=tensor.shape.numpy()
            )
            start = head.SerializeToString() + _field(head, "raw_data", tensor.nbytes)
            heads[proto.name] = (
                _field(rest.graph, "initializer", len(start) + tensor.nbytes) + start
            )
            del rest.graph.initializer[place]
    graph = rest.graph.SerializeToString()
    size = len(graph) + sum(len(heads[name]) + t.nbytes for name, t in tensors.items())
    # OpenVINO knows an ONNX file by its first fields, so they keep their usual order.
    opening = onnx.ModelProto()
    for field, content in rest.ListFields():
        if field.number < rest.GRAPH_FIELD_NUMBER:
            setattr(opening, field.name, content)
        if field.number <= rest.GRAPH_FIELD_NUMBER:
            rest.ClearField(field.name)
    with path.open("wb") as file:
        file.write(opening.SerializeToString() + _field(rest, "graph", size) + graph)
        for name, tensor in tensors.items():
            file.write(heads[name])
            file.write(tensor.tobytes())
            if isinstance(tensor, ir.ExternalTensor):
                tensor.release()
        file.write(rest.SerializeToString())


def _field(message: Any, name: str, size: int) -> bytes:
    """What Protocol Buffers write in front of a field of `size` bytes."""
    encoded = bytearray([message.DESCRIPTOR.fields_by_name[name].number << 3 | 2])
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*encoded, size])
