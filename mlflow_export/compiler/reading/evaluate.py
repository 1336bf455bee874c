"""One node at a time: its outputs' values where its inputs are constant, else their shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from mlflow_export.compiler.graph import Tensor, attributes, renamed, unsupported
from mlflow_export.errors import summarize

Inputs = Sequence[Tensor | None]
Opsets = Mapping[str, int]

# An older ONNX has no inference for these.
_TYPED_LIKE = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}
_LONGEST_SHAPE_INPUT = 4096
_SIZED_BY_VALUES = {"NonZero", "Unique", "Compress", "NonMaxSuppression", "Range", "ImageDecoder"}


def evaluate(proto: onnx.NodeProto, inputs: Inputs, opsets: Opsets) -> list[Tensor]:
    """Run a node whose inputs are all constant."""
    node = _numbered(proto, inputs)
    given = _by_name(node, inputs)
    feeds = {name: tensor.data for name, tensor in given.items()}
    model = helper.make_model(
        helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, t.onnx_type, None) for name, t in given.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output],
        ),
        opset_imports=[helper.make_opsetid(*item) for item in opsets.items()],
        ir_version=10,
    )
    try:
        values = _session(model.SerializeToString()).run(None, feeds)
    except Exception as error:
        # ONNX Runtime has no kernel for many pairs of operator and type.
        from onnx.reference import ReferenceEvaluator

        try:
            values = ReferenceEvaluator(model).run(None, feeds)
        except Exception:
            raise unsupported(proto, f"it fails on its constants ({summarize(error)})") from None
    return [Tensor.of(value) for value in values]


def infer(proto: onnx.NodeProto, inputs: Inputs, opsets: Opsets) -> list[Tensor]:
    """Return a node's outputs, without values."""
    node = _numbered(proto, inputs)
    given = _by_name(node, inputs)
    try:
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(_TYPED_LIKE.get(proto.op_type, proto.op_type), opsets[""]),
            node,
            {name: type_proto(tensor) for name, tensor in given.items()},
            {
                name: numpy_helper.from_array(tensor.data)
                for name, tensor in given.items()
                if tensor.data is not None and tensor.size <= _LONGEST_SHAPE_INPUT
            },
            opset_imports=[helper.make_opsetid(*item) for item in opsets.items()],
        )
    except Exception as error:
        shapes = ", ".join(f"{t.dtype}{list(t.shape)}" for t in given.values())
        raise unsupported(proto, f"it does not take {shapes} ({summarize(error)})") from None
    outputs = [_static(types.get(name)) for name in node.output]
    known = [tensor for tensor in outputs if tensor is not None]
    if len(known) == len(outputs) and not _inference_differs_from_runtime(proto):
        return known
    if len(known) < len(outputs) and _sized_by_values(proto, inputs):
        raise unsupported(proto, "the shape of its result depends on the input's values")
    zeros = [
        Tensor.of(np.zeros(t.shape, t.dtype)) if t is not None and t.data is None else t
        for t in inputs
    ]
    return [Tensor(tensor.dtype, tensor.shape) for tensor in evaluate(proto, zeros, opsets)]


def type_proto(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(tensor.onnx_type, tensor.shape)


def _sized_by_values(proto: onnx.NodeProto, inputs: Inputs) -> bool:
    """Tell an unknown shape from one that ONNX merely has no rule for."""
    first, *others = (tensor for tensor in inputs if tensor is not None)
    return (
        proto.op_type in _SIZED_BY_VALUES
        or (len(first.shape) <= 1 and first.dtype.startswith("int"))
        or (proto.op_type != "GroupNormalization" and any(t.data is None for t in others))
    )


def _inference_differs_from_runtime(proto: onnx.NodeProto) -> bool:
    """Tell where ONNX's inference can be off by one from what runtimes and frameworks compute.

    Before opset 22 it counts a last pooling window that starts in the padding, and it rounds
    Resize's scaled sizes in another precision.
    """
    return proto.op_type == "Resize" or bool(attributes(proto).get("ceil_mode"))


def _static(proto: onnx.TypeProto | None) -> Tensor | None:
    if proto is None or not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") for dim in dims):
        return None
    return Tensor(dtype_name(proto.tensor_type.elem_type), tuple(dim.dim_value for dim in dims))


def dtype_name(onnx_type: int) -> str:
    if onnx_type == onnx.TensorProto.STRING:
        return "string"
    return helper.tensor_dtype_to_np_dtype(onnx_type).name


def _numbered(proto: onnx.NodeProto, inputs: Inputs) -> onnx.NodeProto:
    node = renamed(
        proto,
        ["" if tensor is None else f"x{position}" for position, tensor in enumerate(inputs)],
        [f"y{position}" for position in range(len(proto.output))],
    )
    node.ClearField("name")
    return node


def _by_name(node: onnx.NodeProto, inputs: Inputs) -> dict[str, Tensor]:
    return {name: t for name, t in zip(node.input, inputs, strict=True) if t is not None}


@lru_cache(maxsize=256)
def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
