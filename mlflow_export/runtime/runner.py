"""The interface that every target's runner has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]
TextAnswer = tuple[int, int, list[bytes]]
"""A status, the number of tokens, and the content of each buffer."""

GUARD_OUTPUT = "mlflow_export_guard"
"""int32, one for each row: 0, or the number, from 1, of the first of `guards` that refuses it."""


class Runner(ABC):
    """Runs an export's files on tensors that have exactly the manifest's types and shapes.

    `session.Session` does the rest: casting, chunking and padding to a fixed batch, and labels.
    """

    executed_on = "host"
    title = ""
    """Which build this is, where an export has several."""
    row_limit: int | None = None
    """The most rows that the check should ask of a slow runner, such as an emulator."""
    not_run: tuple[str, ...] = ()
    """Sentences on the export's other builds, which this machine cannot run."""
    chunks_itself = False
    """It takes any number of rows though its batch is fixed, so `Session` does not split them."""
    computes_features = False
    """It takes the manifest's `inputs`, and not `graph_inputs`, and raises for `guards` itself."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any], threads: int = 0) -> None:
        """Open the export in `folder`, whose `export.json` is `manifest`; 0 threads: choose."""
        made = None if self.computes_features else manifest.get("graph_inputs")
        self.input_names: list[str] = [spec["name"] for spec in made or manifest["inputs"]]
        self.output_names: list[str] = [spec["name"] for spec in manifest["outputs"]]
        if manifest.get("guards") and not self.computes_features:
            self.output_names.append(GUARD_OUTPUT)

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors:
        """Return every output by name, in arrays that the caller may keep."""

    def other_entry_points(self) -> list[Runner]:
        """The same build's other ways to an answer, which the check must also try."""
        return []

    def call_with_text(
        self, function: str, texts: Sequence[bytes | None], sizes: Sequence[int]
    ) -> TextAnswer:
        """For the check: call a library's `tokenize` or `run_text` with a text and its pair.

        `sizes` are the bytes of the buffers that it fills.
        """
        raise NotImplementedError
