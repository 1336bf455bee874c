"""Runs `model.onnx` with ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .runner import Runner, Tensors


def open_session(
    model: Path | bytes, threads: int = 0, config: Mapping[str, str] | None = None
) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library starts
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    source = model if isinstance(model, bytes) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def feed_for(session: Any, inputs: Tensors) -> Tensors:
    """Inputs that the graph has no use for are left out."""
    arrays = ((given.name, inputs[given.name]) for given in session.get_inputs())
    return {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays}


def run_session(session: Any, inputs: Tensors) -> Tensors:
    """Return every output by name."""
    names = [output.name for output in session.get_outputs()]
    return dict(
        zip(names, map(np.asarray, session.run(names, feed_for(session, inputs))), strict=True)
    )


class OnnxRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        self.session = open_session(folder / "model.onnx", threads)
        self.input_names = [given.name for given in self.session.get_inputs()]

    def run(self, inputs: Tensors) -> Tensors:
        return run_session(self.session, inputs)
