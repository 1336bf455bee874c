"""What `embed=postprocess` needs from a model that finds boxes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.normalization.detection import Candidates, Found, Selection
from mlflow_export.records.manifest import TensorSpec

Size = tuple[int, int]
"""A height and a width."""


class Detector(ABC):
    """A network that proposes boxes, and its framework's rule for choosing among them.

    An `image` is one prepared input, (1, channels, height, width), of the size that was bound.
    """

    preprocess: Mapping[str, Any]
    """As in `meta_data.json`, without the size."""
    channels = 3
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def input_size(self, logged: Size | None, camera: Size | None) -> Size:
        """The size to resize to, given that of the logged input and that of the caller's images."""

    @abstractmethod
    def bind(self, size: Size) -> Selection:
        """Fix the input's size, and return the framework's own rule. Called for each export."""

    @abstractmethod
    def candidates(self, image: np.ndarray) -> Candidates: ...

    def disturbed(self, image: np.ndarray) -> Iterator[Candidates]:
        """For a network that itself chooses among boxes: its candidates under other rounding."""
        return iter(())

    def own_answer(self, image: np.ndarray, selection: Selection) -> Found | None:
        """The boxes of the framework's own post-processing, where that can be called."""
        return None

    @abstractmethod
    def to_onnx(self, spec: TensorSpec, scratch: Path) -> ir.Model:
        """A graph from `spec` to the candidates' boxes and scores, each with a batch axis.

        It may fix the batch at 1.
        """


def fitted(size: Size, shortest: int, longest: int) -> Size:
    """`size` scaled until either side reaches its bound."""
    scale = min(shortest / min(size), longest / max(size))
    return max(int(size[0] * scale), 1), max(int(size[1] * scale), 1)
