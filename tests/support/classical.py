"""Takes a fitted model through the adapter and the lowering, without MLflow's stores."""

import types
import warnings

import numpy as np
import onnx
import onnx_ir as ir

from mlflow_export.comparison.compare import compare
from mlflow_export.graphs.onnx import to_tensor_graph
from mlflow_export.graphs.onnx.recipes import recipe_nodes
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import Tolerance
from mlflow_export.runtime.features import Features
from mlflow_export.runtime.guards import GUARD_OUTPUT, require_passed
from mlflow_export.runtime.onnx_runner import open_session, run_session
from mlflow_export.samples.cases import Case
from mlflow_export.samples.fit import fit
from mlflow_export.samples.specs import specs_from_data
from mlflow_export.sources.tabular.boosters import XGBoostAdapter
from mlflow_export.targets.onnx.recipes import without_recipes
from mlflow_export.workers.record.recorder import Recorder
from mlflow_export.workers.record.step import describe_outputs

FP32 = Tolerance(rtol=1e-3, atol=1e-4)


def adapt(model, example, folder):
    class InMemory(XGBoostAdapter):
        def _load(self):
            return model

    adapter = InMemory(
        folder,
        types.SimpleNamespace(flavors={}, get_params_schema=list, get_input_schema=list),
        SourceOptions(),
    )
    adapter.inputs = adapter.bind(specs_from_data(example))
    return adapter


def open_runtime(name, path, folder, specs=()):
    """A function from inputs to outputs. `lowered` is ONNX Runtime on the tensor graph.

    `specs` are the inputs, for a graph that takes strings.
    """
    if name == "onnx":
        model, made = ir.load(path), None
        if recipe_nodes(model.graph):
            made, _ = without_recipes(model, specs)
            ir.save(model, path := folder / "without_recipes.onnx")
        session, features = open_session(path, threads=1), _features(specs, made)
        return lambda inputs: run_session(session, features.compute(inputs))
    graph = to_tensor_graph(path, folder, float64=name != "openvino", inputs=specs)
    run = _openvino(graph.path) if name == "openvino" else open_runtime("onnx", graph.path, folder)
    features = _features(specs, graph.graph_inputs)

    def with_labels(inputs):
        outputs = run({n: a for n, a in features.compute(inputs).items() if n not in graph.dropped})
        require_passed([dict(own) for own in graph.guards], outputs.pop(GUARD_OUTPUT, ()))
        return outputs | {n: np.array(names)[outputs[n]] for n, names in graph.categories.items()}

    return with_labels


def _features(specs, made):
    return Features(*([spec.model_dump() for spec in own or ()] for own in (specs, made)))


def _openvino(path):
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = openvino.Core().compile_model(path, "CPU", settings)
    taken = {name for port in model.inputs for name in port.get_names()}

    def run(inputs):
        results = model({name: array for name, array in inputs.items() if name in taken})
        return {name: results[port] for port in model.outputs for name in port.get_names()}

    return run


def checked_rows(model, example, folder):
    adapter = adapt(model, example, folder)
    recorder = Recorder(adapter, None, fit(example, adapter.inputs, "the example"))
    recorder.record(())
    return adapter, recorder.cases


def converted(model, example, folder, runtime="onnx"):
    adapter, cases = checked_rows(model, example, folder)
    graph = adapter.to_onnx(describe_outputs(cases, adapter.inputs, True), {}, None, folder)
    ir.save(graph, path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return open_runtime(runtime, path, folder, adapter.inputs)


def differences(cases, run):
    answers = []
    for case in cases:
        got = run(case.inputs)
        answers.append(
            {
                name: got[name].astype(str if want.dtype.kind == "U" else want.dtype)
                for name, want in case.outputs.items()
            }
        )
    return list(compare(cases, answers, FP32).problems)


def disagreements(model, example, fresh, own_answer, folder, runtimes):
    """Where each runtime differs from the model, on the check's own rows and on `fresh` ones."""
    adapter = adapt(model, example, folder)
    recorder = Recorder(adapter, None, fit(example, adapter.inputs, "the example"))
    trace = recorder.record(())
    outputs = describe_outputs(recorder.cases, adapter.inputs, True)
    ir.save(adapter.to_onnx(outputs, trace, None, folder), path := folder / "model.onnx")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted = [
            a.toarray() if hasattr(a, "toarray") else np.asarray(a) for a in own_answer(fresh)
        ]
    wanted = [a.astype(str) if a.dtype.kind == "O" else a for a in wanted]
    named = dict(zip((spec.name for spec in outputs), wanted, strict=True))
    cases = [*recorder.cases, Case("fresh", 0, fit(fresh, adapter.inputs, "fresh"), named)]
    found = {
        name: differences(cases, open_runtime(name, path, folder, adapter.inputs))
        for name in runtimes
    }
    return {name: problems for name, problems in found.items() if problems}
