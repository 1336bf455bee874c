"""Converts the source's frozen graph with TensorFlow's converter, to builtin operators only."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from mlflow_export.errors import ExportError, UnsupportedError, summarize
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph
from mlflow_export.graphs.tensorflow.loops import unrolled
from mlflow_export.graphs.tensorflow.rewriting import rewritten
from mlflow_export.graphs.tensorflow.stand_ins import with_stand_ins
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.precision.search import lower_precision
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.runtime.tflite_runner import TfLiteRunner
from mlflow_export.targets.tflite import precision, rewrites
from mlflow_export.targets.tflite.tensor_lists import with_batch_sized_lists


def convert(job: ConvertJob) -> Converted:
    assert job.saved_model is not None
    frozen = with_stand_ins(FrozenGraph.load(job.saved_model))
    if table := next((node for node in frozen.graph.node if node.op == "HashTableV2"), None):
        raise UnsupportedError(
            f"The lookup table '{table.name}' holds strings or widely spread numbers, and a TFLite "
            "file would not fill it by itself.\nLook the values up before the model, or use --to "
            "tf_frozen."
        )
    frozen = rewritten(frozen, rewrites.RULES)
    frozen = unrolled(frozen) or with_batch_sized_lists(frozen, job.inputs[0].name)
    frozen.save(prepared := job.scratch / "prepared", job.inputs, job.outputs)
    path = job.folder / "model.tflite"
    converted = Converted(inputs=job.inputs, outputs=job.outputs)
    if job.precision == "fp32":
        path.write_bytes(_run(_converter(prepared)))
        return converted
    if job.precision == "fp16":
        content = _run(_converter(prepared))
    else:
        content = _run(precision.calibrating(_converter(prepared), job))
    lower = precision.to_fp16 if job.precision == "fp16" else precision.to_int8

    def write(layers: Any, calibration: Any) -> None:
        path.write_bytes(lower(content, layers))

    return lower_precision(job, converted, precision.layers_of(content), write, TfLiteRunner)


def _converter(saved_model: Path) -> Any:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter


def _run(converter: Any) -> bytes:
    try:
        return bytes(converter.convert())
    except Exception as error:
        print(error)
        refused = re.findall(r"'tf\.(\w+)' op (?:is neither|requires|is not)", str(error))
        if refused:
            lacks, names = "TFLite has no builtin operator for", sorted(set(refused))
            advice = "Move that step out of the model, or use --to onnx or tf_frozen."
            raise Obstructed(
                f"{lacks} {', '.join(names)}, as this model uses it.\n{advice}",
                (Cause("operator", f"{lacks} {name}", advice) for name in names),
            ) from error
        raise ExportError(
            f"TensorFlow's converter failed: {summarize(error)}\nTry --to onnx or tf_frozen."
        ) from error
