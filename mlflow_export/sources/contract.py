"""What the source worker needs from a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import pandas as pd

from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import Calling, Quantization, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.calls import Call
from mlflow_export.samples.columns import match_names
from mlflow_export.samples.generate import Hints
from mlflow_export.samples.specs import Data
from mlflow_export.sources.detector import Detector

Axes = tuple[tuple[str, int], ...]
"""Dynamic axes, each an input's name and a number, whose sizes change together."""


@dataclass(frozen=True)
class SizeBound:
    """The last size for which a graph was made."""

    axes: Axes
    size: int
    is_upper: bool
    area: int | None = None
    """For two axes of one input: either may be longer, while their product is at most this."""


@dataclass(frozen=True)
class SizeTest:
    """A condition on sizes that a graph was made under, such as `length % 2 == 0`."""

    axes: tuple[Axes, ...]
    sizes: tuple[int, ...]
    """For each of `axes`, the size at which the graph was made."""
    holds: Callable[[Sequence[Any]], np.ndarray]
    """Takes a size, or an array of them, for each of `axes`."""
    reach: int
    """Sizes from here on show nothing new."""


class Adapter(ABC):
    """A loaded model. `bind` is called once, before anything that takes or gives tensors."""

    tabular = False
    """Rows are cheap, and are also tried rounded, with missing values and unseen categories."""
    quantized = False
    """The model computes in 8 bits, so that its exports are judged by the rule for int8."""
    passes_nan_on = True
    """ReLU, max and the like give NaN for NaN. Elsewhere that depends on the kernel."""
    also_drop_nan: tuple[str, ...] = ()
    """More ONNX operators whose counterparts in this framework give a number for NaN."""
    spaces_as_underscores = False
    """It remembers a column's name with underscores for its spaces."""
    fixes_params = True
    """False where the source's pyfunc ignores the signature's params, or the export follows any."""
    requirements: tuple[str, ...] = ()
    """What the export's pyfunc needs beside its runtime."""
    inputs: tuple[TensorSpec, ...]

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        """Load the model in `folder`, whose MLmodel file is the `mlflow.models.Model` `logged`."""
        self.folder = folder
        self.logged = logged
        self.options = options
        self.warnings: list[str] = []

    @property
    def validates_rows(self) -> bool:
        """It runs users' code, which may raise for a few ordinary rows and answer the others."""
        return False

    @property
    def takes_frames(self) -> bool:
        """Its columns reach it in a DataFrame, and so may hold dates and nullable types."""
        return self.tabular

    def declared_inputs(self) -> tuple[TensorSpec, ...] | None:
        """The inputs that the model itself declares, for when it has no signature or example."""
        return None

    def remembered_inputs(self) -> tuple[TensorSpec, ...] | None:
        """The inputs as far as training left a trace of them. Any real rows know better."""
        return None

    def written_interface(self) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]] | None:
        """The inputs and outputs that the model's file states, which `inspect` needs no run for."""
        return None

    def declared_example(self) -> Data | None:
        """Rows that the model's own file holds, for when it was logged with no example."""
        return None

    def trained_columns(self) -> Sequence[str] | None:
        """The columns that the model remembers from training; `0`, `1`, ... if only their count."""
        return None

    def reads_by_name(self, rows: pd.DataFrame) -> bool:
        """Whether the model asks for a column of `rows` by its name."""
        return bool(match_names(list(map(str, rows.columns)), self.trained_columns() or ()))

    def ignores(self, column: str) -> bool:
        """Whether the model is known to answer without this column of its signature."""
        return False

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """Return the graph's inputs, given what the signature or the data say.

        This is where a batch that is really fixed gets its size, or columns merge into a tensor.
        """
        return inputs

    def sample_inputs(self, inputs: tuple[TensorSpec, ...], path: Path) -> tuple[TensorSpec, ...]:
        """What to read from a file of samples, where the model may take more than `inputs`."""
        return inputs

    def prepare(self, data: Data) -> Data:
        """Bring samples or the example from what the pyfunc takes to what the graph takes."""
        return data

    @abstractmethod
    def predict(self, inputs: Tensors) -> Tensors:
        """Return the framework's own answers, by the names that the graph's outputs will have."""

    def built_in_params(self) -> dict[str, Any]:
        """The signature's params that can change an answer, with the defaults that are used."""
        schema = self.logged.get_params_schema() if self.fixes_params else None
        return {param.name: param.default for param in schema or ()}

    def predict_in_float64(self, inputs: Tensors) -> Tensors | None:
        """The same answers with less rounding, where the framework can; this shows the noise."""
        return None

    def replaces_special_values(self, inputs: Tensors) -> bool:
        """Whether the model replaces the NaN and infinity in `inputs` before a kernel gets them.

        Its translation cannot tell, since that may have lost the very step which does so.
        """
        return False

    @abstractmethod
    def calling(self) -> Calling:
        """Describe the source's pyfunc. Called after `predict`; `batched` is found by trial."""

    @abstractmethod
    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        """Convert, keeping the names and order of `self.inputs` and `outputs`.

        `trace` holds rows that the check does not use: two, or as many as a fixed batch has.
        """

    def to_saved_model(self, outputs: Sequence[TensorSpec], trace: Tensors, path: Path) -> None:
        """Write a SavedModel whose one signature, `serving_default`, has the same names."""
        raise NotImplementedError  # `routes` sends only TensorFlow's own models here

    def output_quantization(self) -> Mapping[str, Quantization]:
        return {}

    def hints(self) -> Hints:
        return Hints()

    def probes(self, rows: Tensors, rng: np.random.Generator) -> Mapping[str, Tensors]:
        """More rows to check on, by origin: variants of `rows` on a tree's thresholds, say."""
        return {}

    def size_bounds(self) -> Sequence[SizeBound]:
        """Where the model's code may take a branch that the graph lacks. Called after `to_onnx`."""
        return ()

    def size_tests(self) -> Sequence[SizeTest]:
        """The same, for branches of any form."""
        return ()

    def padded(self, rows: Tensors, shapes: Mapping[str, tuple[int, ...]]) -> Tensors | None:
        """Those of `rows` that the pyfunc would pad to rows of `shapes`, padded so."""
        return None

    def state(self) -> Mapping[str, Any]:
        """The model's buffers and parameters by dotted name, each convertible to an array."""
        return {}

    def labels(self) -> Sequence[str] | None:
        """The names of a classifier's classes, in the order of its scores."""
        return None

    def detector(self) -> Detector | None:
        """For a model that finds boxes. It may be called without `bind`."""
        return None

    def write_assets(self, folder: Path) -> None:  # noqa: B027 - most models have none
        """Write files that every export carries, such as a tokenizer."""

    def calls(self) -> Sequence[Call]:
        """Calls for the check to make of the export's pyfunc, where that does work of its own."""
        return ()

    def output_names(self, count: int) -> list[str]:
        """The signature's names for `count` outputs, else `output` or `output_0` and so on."""
        schema = self.logged.get_output_schema()
        if schema and schema.has_input_names() and len(schema.inputs) == count:
            return [str(name) for name in schema.input_names()]
        return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def merge_columns(inputs: Sequence[TensorSpec], name: str, dtype: str) -> TensorSpec:
    """One input of shape (rows, columns), for a model that takes a table as a matrix."""
    columns = tuple(column for spec in inputs for column in spec.columns or ())
    return TensorSpec(name=name, dtype=dtype, shape=(-1, len(columns)), columns=columns)
