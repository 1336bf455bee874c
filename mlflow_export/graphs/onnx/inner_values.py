"""Runs an ONNX graph for the values inside it."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.runtime.onnx_runner import feed_for, open_session
from mlflow_export.runtime.runner import Tensors


def onnx_values(path: Path, names: Sequence[str], inputs: Tensors, scratch: Path) -> Tensors:
    """Return those of `names` that the graph has as tensors, in the order of `names`."""
    model = ir.load(path)
    values = {value.name: value for node in model.graph for value in node.outputs}
    present = [name for name in names if name in values]
    model.graph.outputs[:] = [values[name] for name in present]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        save_working(model, probed := Path(folder, "probed.onnx"))
        session = open_session(probed)
        results = zip(present, session.run(present, feed_for(session, inputs)), strict=True)
    return {name: value for name, value in results if isinstance(value, np.ndarray)}
