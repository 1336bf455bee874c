"""Runs `saved_model/` with TensorFlow."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .runner import Runner, Tensors


class TfFrozenRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        import tensorflow as tf

        if threads:
            with contextlib.suppress(RuntimeError):  # it is fixed once TensorFlow has run
                tf.config.threading.set_intra_op_parallelism_threads(threads)
        self.model = tf.saved_model.load(str(folder / "saved_model"))
        self._signature = self.model.signatures["serving_default"]
        self._constant = tf.constant

    def run(self, inputs: Tensors) -> Tensors:
        results = self._signature(**{name: self._constant(a) for name, a in inputs.items()})
        return {name: np.asarray(tensor.numpy()) for name, tensor in results.items()}
