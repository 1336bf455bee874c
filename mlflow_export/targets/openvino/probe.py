"""Finds the operator at which the written IR goes wrong."""

from __future__ import annotations

from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.jobs.diagnose import Agrees
from mlflow_export.records.manifest import Manifest
from mlflow_export.runtime.features import Features
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import import_openvino
from mlflow_export.runtime.runner import Tensors


def first_divergence(
    job: ConvertJob, wanted: Tensors, inputs: Tensors, agrees: Agrees
) -> str | None:
    core = import_openvino().Core()
    model = core.read_model(job.folder / "model.xml")
    ports = {n: port for op in model.get_ops() for port in op.outputs() for n in port.get_names()}
    present = [name for name in wanted if name in ports]
    model.add_outputs(present)
    compiled = core.compile_model(model, "CPU", CONFIG)
    taken = {name for port in compiled.inputs for name in port.get_names()}
    manifest = Manifest.read(job.folder).model_dump()
    inputs = Features(manifest["inputs"], manifest["graph_inputs"]).compute(inputs)
    results = compiled({name: array for name, array in inputs.items() if name in taken})
    return next((name for name in present if not agrees(name, results[name])), None)
