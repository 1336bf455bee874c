"""Small working graphs with recipes and guards."""

import onnx_ir as ir

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import ML_DOMAIN, PRODUCER, STRING, Builder, onnx_type
from mlflow_export.graphs.onnx.interface import rename_interface
from mlflow_export.records.manifest import Blanks, TensorSpec
from mlflow_export.runtime.blanks import RESERVED

SPELLINGS = {**RESERVED, "nan": ""}


def text_input(name):
    blanks = Blanks(**SPELLINGS)
    return TensorSpec(name=name, dtype="string", shape=(-1, 1), columns=(name,), blanks=blanks)


def graph_of(build, specs, opset=18):
    """`build` takes a tensor for each input, and returns the outputs by name."""
    inputs = [
        ir.val(s.name, onnx_type(STRING if s.dtype == "string" else s.dtype), ["batch", s.shape[1]])
        for s in specs
    ]
    graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": opset, ML_DOMAIN: 3}, name="model")
    model, builder = ir.Model(graph, ir_version=9, producer_name=PRODUCER), Builder(graph)
    for tensor in (outputs := build(*map(builder.wrap, inputs))).values():
        graph.outputs.append(value := tensor.apply("Identity").value)
        value.shape = ir.Shape(["batch", None])
    guards.attach(model)
    rename_interface(model, [spec.name for spec in specs], list(outputs))
    return model
