"""Runs `model.tflite` with LiteRT."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .runner import Runner, Tensors

_MOST_THREADS = 4


def open_interpreter(path: Path, threads: int = 0) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    # By content: LiteRT maps a file that it is given by path, and crashes if that is replaced.
    threads = threads or min(os.cpu_count() or 1, _MOST_THREADS)
    return Interpreter(model_content=path.read_bytes(), num_threads=threads)


class TfLiteRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        self.interpreter = open_interpreter(folder / "model.tflite", threads)
        # By signature, because the converter reorders and renames the graph's own tensors.
        self._signature = self.interpreter.get_signature_runner()
        self._lock = threading.Lock()  # an interpreter serves one call at a time

    def run(self, inputs: Tensors) -> Tensors:
        with self._lock:
            return dict(self._signature(**inputs))
