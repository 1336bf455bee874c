"""Runs the toy target's files with NumPy. Exports carry a copy, so its imports are relative."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .runner import Runner, Tensors

_OPERATORS = {"MatMul": np.matmul, "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x)}


class ToyRunner(Runner):
    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        super().__init__(folder, manifest, threads)
        self._steps = json.loads((folder / "steps.json").read_text())
        with np.load(folder / "weights.npz") as weights:
            self._weights = dict(weights)

    def run(self, inputs: Tensors) -> Tensors:
        values = self._weights | inputs
        for operator, arguments, result in self._steps:
            values[result] = _OPERATORS[operator](*(values[name] for name in arguments))
        return {name: values[name] for name in self.output_names}
