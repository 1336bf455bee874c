"""What a member of the zoo consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

RTOL, ATOL = 1e-3, 1e-4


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
    """It takes free text, which only ONNX can."""


@dataclass(frozen=True)
class Custom:
    """A model with its team's own code, which is judged against its own pyfunc."""

    save: Callable[[Path], None]
    fresh: pd.DataFrame
    params: Sequence[Mapping[str, Any]] = ()
    """Values other than the defaults, with each of which it is judged too."""
    given_as: Callable[[pd.DataFrame], Any] = pd.DataFrame.copy
    """From some of the fresh rows to what the pyfunc takes."""
