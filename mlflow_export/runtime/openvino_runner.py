"""Runs `model.xml` with OpenVINO."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .openvino_config import CONFIG
from .runner import Runner, Tensors

TOO_LARGE = "a whole number is too large for this target"
"""In the name of the node that fails where the graph finds an overflow."""


def import_openvino() -> Any:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # read on import
    import openvino

    return openvino


def _with_infinity(values: np.ndarray) -> np.ndarray:
    """On its way out to float64, infinity is turned into the largest float32."""
    if values.dtype != np.float64:
        return values
    return np.where(np.abs(values) == np.finfo(np.float32).max, np.copysign(np.inf, values), values)


class OpenVinoRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        config = CONFIG | {"INFERENCE_NUM_THREADS": str(threads)}
        self.model = import_openvino().Core().compile_model(folder / "model.xml", "CPU", config)
        self._request = self.model.create_infer_request()
        self._has_one_thread = self.model.get_property("INFERENCE_NUM_THREADS") == 1
        self._lock = threading.Lock()  # a request serves one call at a time

    def run(self, inputs: Tensors) -> Tensors:
        with self._lock:
            try:
                results = self._infer({name: inputs[name] for name in self.input_names})
            except RuntimeError as error:
                if TOO_LARGE not in str(error):
                    raise
                raise ValueError(
                    f"A row cannot be answered: {TOO_LARGE}, which computes in 32 bits. "
                    "Use an onnx or tvm export for such rows."
                ) from error
        return {name: _with_infinity(results[name]) for name in self.output_names}

    def _infer(self, inputs: Tensors) -> Any:
        if not self._has_one_thread:
            return self._request.infer(inputs)
        # On one thread `infer` hides an operator's error, and returns the last call's answers.
        self._request.start_async(inputs)
        self._request.wait()
        return self._request.results
