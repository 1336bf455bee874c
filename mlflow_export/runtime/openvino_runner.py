"""Runs `model.xml` with OpenVINO."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .runner import Runner, Tensors


class OpenVinoRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # read on import
        import openvino

        # Without the precision hint, some CPUs compute in bfloat16.
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        self.model = openvino.Core().compile_model(folder / "model.xml", "CPU", config)
        self._request = self.model.create_infer_request()
        self._lock = threading.Lock()  # a request serves one call at a time
        self._taken = {name for port in self.model.inputs for name in port.get_names()}

    def run(self, inputs: Tensors) -> Tensors:
        with self._lock:
            results = self._request.infer({n: a for n, a in inputs.items() if n in self._taken})
        return {name: results[name] for name in self.output_names}
