"""Exports a model's network. Its tokenizer or image processor goes beside the graph."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import pandas as pd
import torch

from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime.prepared import Prepared
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.calls import Call
from mlflow_export.samples.specs import Data
from mlflow_export.sources.contract import Adapter, SizeBound, SizeTest
from mlflow_export.sources.torch.conversion import Conversion
from mlflow_export.sources.torch.float64 import Float64Copy
from mlflow_export.sources.torch.network import Network, to_array, to_tensors
from mlflow_export.sources.transformers import trials
from mlflow_export.sources.transformers.settings import Settings
from mlflow_export.system import dotted

_GIVEN_TRIALS = 3  # of the samples, and of the input example


class PreparedAdapter(Adapter):
    """A subclass loads its model, and then calls `set_up`."""

    fixes_params = False  # the export's pyfunc follows them
    pyfunc_class: str
    """The `Prepared` class that does the source's work around the graph."""
    columns: tuple[str, ...] = ("0",)
    """What the pyfunc takes, if it has no signature."""
    settings: Settings
    around: Prepared

    def set_up(
        self,
        settings: Settings,
        source: trials.Predict | None,
        items: Sequence[Any],
        head: Callable[[Sequence[str]], torch.nn.Module],
    ) -> None:
        """`source` is the function to compare with; `head` gets the names of the inputs."""
        self.settings, self.items, self._source = settings, list(items), source
        self.given: list[Any] = []
        self.rows = [self.as_the_source_does(item) for item in items]
        self.specs = _describe(self.rows)
        self._choose_the_lightest_pyfunc()
        names = [spec.name for spec in self.specs]
        self.network = Network(head(names), names, {})
        self._float64 = Float64Copy(self.network)
        self._conversion = Conversion(self.network)

    @abstractmethod
    def as_the_source_does(self, item: Any) -> Tensors: ...

    @abstractmethod
    def save_preprocessor(self, folder: Path) -> None: ...

    @abstractmethod
    def needs(self, light: bool) -> tuple[str, ...]: ...

    @abstractmethod
    def batch(self, items: Sequence[Any]) -> Tensors:
        """As many of the first items as the check has room for."""

    def unusual_items(self) -> list[Any]:
        """More on which preparation is compared. The source may reject them."""
        return []

    def items_to_call_with(self) -> list[list[Any]]:
        return [*([item] for item in self.items), self.items[:3]]

    def as_call(self, items: Sequence[Any]) -> Call:
        schema = self.logged.get_input_schema()
        names = schema.input_names() if schema else [0]
        return Call(names, [[item] * len(names) for item in items])

    def declared_inputs(self) -> tuple[TensorSpec, ...]:
        return text_columns(self.columns)

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        return self.specs

    def prepare(self, data: Data) -> Data:
        if isinstance(data, Mapping) and self.specs[0].name in data:
            ids = np.asarray(data[self.specs[0].name])
            usual = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            return {s.name: np.asarray(data.get(s.name, usual.get(s.name))) for s in self.specs}
        if isinstance(data, np.ndarray) and data.dtype.kind in "iuf":
            return self.prepare({self.specs[0].name: data})
        try:
            if isinstance(data, Mapping):
                data = pd.DataFrame({name: np.ravel(values) for name, values in data.items()})
            if isinstance(data, np.ndarray):
                data = pd.DataFrame(data.reshape(-1, len(self.columns)), columns=self.columns)
            items = self.around.items(data.fillna(""))  # an empty cell is an empty text
            rows = self.batch(items)
        except (ValueError, KeyError) as error:
            raise UsageError(f"Cannot prepare the rows for the model: {error}") from error
        self.given += [item for item in items[:_GIVEN_TRIALS] if item not in self.items]
        return rows

    def note_unused(self, used: int, given: int) -> None:
        if used < given:
            self.warnings.append(f"Only the first {used} of {given:,} rows were used.")

    def predict(self, inputs: Tensors) -> Tensors:
        return self._predict_with(self.network, inputs)

    def predict_in_float64(self, inputs: Tensors) -> Tensors | None:
        return self._float64.predict(self._predict_with, inputs)

    def calling(self) -> Calling:
        return Calling(adapter=self.pyfunc_class, settings=self.settings.model_dump(mode="json"))

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        return self._conversion.to_onnx(self.inputs, outputs, trace, opset, scratch)

    def size_bounds(self) -> Sequence[SizeBound]:
        return self._conversion.size_bounds(self.inputs)

    def size_tests(self) -> Sequence[SizeTest]:
        return self._conversion.size_tests(self.inputs)

    def labels(self) -> Sequence[str] | None:
        return self.settings.labels or None

    def write_assets(self, folder: Path) -> None:
        self.save_preprocessor(folder)

    def calls(self) -> Sequence[Call]:
        calls = [self.as_call(items) for items in self.items_to_call_with()]
        return trials.answered(calls, self._source, self.around, self.predict, self.warnings)

    def _predict_with(self, network: Network, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            answer = network.answer(*to_tensors({s.name: inputs[s.name] for s in self.specs}))
        return {name: to_array(tensor) for name, tensor in answer.items()}

    def _choose_the_lightest_pyfunc(self) -> None:
        """Prefer the one that needs no `transformers`, if it prepares input the same way."""
        wanted = list(zip(self.items, self.rows, strict=True))
        for item in self.unusual_items():
            try:
                wanted.append((item, self.as_the_source_does(item)))
            except Exception as error:
                print(f"The source cannot prepare a trial input: {error}")
        kind = dotted.load(f"mlflow_export.runtime.{self.pyfunc_class}")
        inputs = [spec.model_dump() for spec in self.specs]
        with tempfile.TemporaryDirectory() as scratch:
            self.save_preprocessor(folder := Path(scratch))
            for light in dict.fromkeys((self.settings.light, kind.is_always_light)):
                self.settings = self.settings.model_copy(update={"light": light})
                self.around = kind(
                    folder, {"calling": self.calling().model_dump(), "inputs": inputs}
                )
                if all(
                    trials.same_tensors(self.around.encode(item, self.settings.options), row)
                    for item, row in wanted
                ):
                    self.requirements = self.needs(light)
                    return
        raise UnsupportedError(
            "The model prepares its input in a way that the export's pyfunc cannot repeat "
            f"(settings: {self.settings.options}).\n{trials.ADVICE}"
        )


def text_columns(names: Sequence[str]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name=n, dtype="string", shape=(DYNAMIC, 1), columns=(n,)) for n in names
    )


def _describe(rows: Sequence[Tensors]) -> tuple[TensorSpec, ...]:
    """A size that differs between the trial items is dynamic."""
    specs = []
    for name, first in rows[0].items():
        sizes = zip(*(row[name].shape for row in rows), strict=True)
        shape = [seen[0] if len(set(seen)) == 1 and first.ndim > 1 else DYNAMIC for seen in sizes]
        specs.append(TensorSpec(name=name, dtype=first.dtype.name, shape=(DYNAMIC, *shape)))
    return tuple(specs)
