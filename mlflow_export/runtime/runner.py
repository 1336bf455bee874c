"""The interface that every target's runner has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]


class Runner(ABC):
    """Runs an export's files on tensors that have exactly the manifest's types and shapes.

    `session.Session` does the rest: casting, chunking and padding to a fixed batch, and labels.
    """

    executed_on = "host"
    title = ""
    """Which build this is, where an export has several."""
    row_limit: int | None = None
    """The most rows that the check should ask of a slow runner, such as an emulator."""
    chunks_itself = False
    """It takes any number of rows though its batch is fixed, so `Session` does not split them."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        """Open the export in `folder`, whose `export.json` is `manifest`; 0 threads: choose."""
        self.input_names: list[str] = [spec["name"] for spec in manifest["inputs"]]
        self.output_names: list[str] = [spec["name"] for spec in manifest["outputs"]]

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors:
        """Return every output by name, in arrays that the caller may keep."""
