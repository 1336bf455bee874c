"""What a member of the zoo consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Trained:
    flavor: str
    model: Any
    example: Any
    """Logged with the model."""
    fresh: Any
    """Rows that the export never sees, on which it is judged again."""
    answer: Callable[[Any], Any]
    """The framework's own answer, in the order of the graph's outputs."""
    logging: Mapping[str, Any] = field(default_factory=dict)
    """More arguments for the flavor's `save_model`."""
    read_pyfunc: Callable[[Any], Any] | None = None
    """For a model that is judged through its pyfunc: from that one's result to `answer`'s form."""
    has_strings: bool = False
    """Only ONNX has tensors of strings."""
