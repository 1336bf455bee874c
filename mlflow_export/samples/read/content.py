"""What reading a file gives, before anything is known of the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.specs import Data
from mlflow_export.samples.truth import TruthColumn

Inputs: TypeAlias = Sequence[TensorSpec] | None


class Content(Protocol):
    def for_inputs(self, inputs: Inputs, truth: TruthColumn | None = None) -> Data:
        """The columns or arrays that the model takes, typed. With None, all that there are.

        `truth` takes its column out first.
        """
