"""Runs an ONNX graph for the values inside it."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.recipes import DOMAIN
from mlflow_export.graphs.onnx.text.inputs import described_inputs, lift_recipes
from mlflow_export.runtime.batching import run_in_batches
from mlflow_export.runtime.features import Features
from mlflow_export.runtime.guards import explained
from mlflow_export.runtime.onnx_runner import feed_for, open_session, run_session
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import cast, dtype_name
from mlflow_export.samples.cases import Case


def open_graph(
    path: Path, threads: int = 0, config: Mapping[str, str] | None = None
) -> tuple[Any, Callable[[Tensors], Tensors]]:
    """A working graph in ONNX Runtime, and what makes its feed of the source's inputs."""
    if DOMAIN not in (model := ir.load(path)).opset_imports:
        return open_session(path, threads, config), dict
    inputs = described_inputs(model)
    made = [spec.model_dump() for spec in lift_recipes(model, inputs).values()]
    features = Features([spec.model_dump() for spec in inputs], made)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        save_working(model, lifted := Path(folder, "lifted.onnx"))
        return open_session(lifted, threads, config), lambda given: given | features.compute(given)


def graph_as_source(path: Path, like: Case, batched: bool) -> Callable[[Tensors], Tensors]:
    """Runs the graph that a target started from, and answers in the types of `like`'s outputs."""
    session, feed = open_graph(path)
    listed = [guard.model_dump() for guard in guards.listed(ir.load(path).graph)]
    first = next(iter(session.get_inputs()), None)
    batch = first.shape[0] if batched and first is not None and first.shape else None

    def run(inputs: Tensors) -> Tensors:
        call, inputs = functools.partial(run_session, session), feed(inputs)
        try:
            found = run_in_batches(call, inputs, batch) if isinstance(batch, int) else call(inputs)
        except Exception as error:
            raise explained(listed, error) or error from None
        return {name: cast(found[name], dtype_name(own)) for name, own in like.outputs.items()}

    return run


def value_reader(
    model: ir.Model, values: Iterable[ir.Value], scratch: Path
) -> Callable[[Tensors], Tensors]:
    """A function from inputs to those inputs and `values`, by name. `model` stays as it is."""
    outputs = list(model.graph.outputs)
    wanted = [value for value in dict.fromkeys(values) if value.producer() is not None]
    if not wanted:
        return dict
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        try:
            model.graph.outputs[:] = wanted
            save_working(model, probed := Path(folder, "probed.onnx"))
        finally:
            model.graph.outputs[:] = outputs
        session, feed = open_graph(probed, threads=1)
    names = [value.name or "" for value in wanted]

    import onnxruntime  # after `open_session`, which turns its telemetry off

    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4  # it is asked about rows that it rejects, by the hundred

    def read(inputs: Tensors) -> Tensors:
        fed = feed_for(session, feed(inputs))
        results = zip(names, session.run(names, fed, quiet), strict=True)
        return inputs | {name: own for name, own in results if isinstance(own, np.ndarray)}

    return read


def onnx_values(path: Path, names: Sequence[str], inputs: Tensors, scratch: Path) -> Tensors:
    """Return those of `names` that the graph has as tensors, in the order of `names`."""
    model = ir.load(path)
    values = {value.name: value for node in model.graph for value in node.outputs}
    found = value_reader(model, [values[name] for name in names if name in values], scratch)(inputs)
    return {name: found[name] for name in names if name in found}
