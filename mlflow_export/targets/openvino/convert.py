"""Converts the source's ONNX graph to OpenVINO IR."""

from __future__ import annotations

import openvino

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.rewrites import to_tensor_graph
from mlflow_export.targets.contract import Converted, ConvertJob


def convert(job: ConvertJob) -> Converted:
    assert job.onnx is not None
    graph = to_tensor_graph(job.onnx, job.scratch)
    try:
        model = openvino.Core().read_model(graph.path)
    except Exception as error:
        raise UnsupportedError(
            f"OpenVINO cannot read the graph: {summarize(error)}\nUse --to onnx."
        ) from error
    # The default, fp16 weights, breaks the tolerance of many models.
    openvino.save_model(model, job.folder / "model.xml", compress_to_fp16=False)
    outputs = tuple(
        spec.model_copy(update={"dtype": "int64", "categories": graph.categories[spec.name]})
        if spec.name in graph.categories
        else spec
        for spec in job.outputs
    )
    return Converted(inputs=job.inputs, outputs=outputs)
