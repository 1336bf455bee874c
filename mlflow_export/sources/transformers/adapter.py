"""Exports a pipeline's network. Its tokenizer or image processor goes beside the graph."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import mlflow.transformers
import numpy as np
import onnx_ir as ir
import pandas as pd
import torch

from mlflow_export.errors import MismatchError, UnsupportedError, UsageError, summarize
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime.batching import run_in_batches
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.transformers_adapter import PipelineAdapter, items_of, padded
from mlflow_export.samples.generate import Hints
from mlflow_export.samples.specs import Data
from mlflow_export.sources.contract import Adapter, SizeBound, SizeTest
from mlflow_export.sources.torch.conversion import Conversion
from mlflow_export.sources.torch.float64 import Float64Copy
from mlflow_export.sources.torch.network import Network, to_array, to_tensors
from mlflow_export.sources.torch.trials import Trial, first_accepted
from mlflow_export.sources.transformers import private, trials
from mlflow_export.sources.transformers.settings import (
    FEATURES,
    IMAGE,
    TEXT,
    Settings,
    read_settings,
    save_preprocessor,
)

_TASKS = {TEXT: TEXT, "sentiment-analysis": TEXT, IMAGE: IMAGE, FEATURES: FEATURES}
# The check pads the samples to one length, and attention's memory grows with its square.
_MAX_SAMPLE_TOKENS = 1 << 15
_MAX_SAMPLE_IMAGES = 256


class _Head(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: Sequence[str], settings: Settings) -> None:
        super().__init__()
        self.model = model
        self._names, self._task, self._function = names, settings.task, settings.function
        caches = "use_cache" in inspect.signature(model.forward).parameters
        self._constants = {"use_cache": False} if caches else {}

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        first = self.model(**dict(zip(self._names, tensors, strict=True)), **self._constants)[0]
        if self._task == FEATURES:
            return {"last_hidden_state": first}
        if self._function == "none":
            return {"logits": first}
        scores = first.softmax(-1) if self._function == "softmax" else first.sigmoid()
        return {"label": first.argmax(-1), "probabilities": scores, "logits": first}


class TransformersAdapter(Adapter):
    fixes_params = False  # the export's pyfunc follows them

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._task = _TASKS[logged.flavors["transformers"]["task"]]
        self._pyfunc = None
        if "python_function" in logged.flavors:
            self._pyfunc = mlflow.pyfunc.load_model(str(folder))
            self._pipeline = self._pyfunc.get_raw_model()
        else:
            self._pipeline = mlflow.transformers.load_model(str(folder))
        model = self._pipeline.model.eval()
        if model.dtype != torch.float32:
            self.warnings.append(f"The model's {model.dtype} weights were widened to float32.")
            model.float()
        self._settings = read_settings(self._pipeline, self._task, logged)
        self._items = trials.trial_items(self._task)
        self._rows = [self._as_the_pipeline_does(item) for item in self._items]
        self._specs = _describe(self._rows)
        self._around = self._lightest_pyfunc()
        names = [spec.name for spec in self._specs]
        self._network = Network(_Head(model, names, self._settings), names, {})
        self._float64 = Float64Copy(self._network)
        self._conversion = Conversion(self._network)

    def declared_inputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec(name="0", dtype="string", shape=(DYNAMIC, 1), columns=("0",)),)

    def declared_example(self) -> Data:
        return np.array(self._items[:1] if self._task == IMAGE else self._items)

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """A decoder without a padding token takes one row at a time."""
        self.inputs = self._specs
        if self._task == TEXT:
            example = {name: row[None] for name, row in self._rows[0].items()}
            if isinstance(trial := first_accepted(self._network, self._specs, example), Trial):
                self.inputs = trial.inputs
        return self.inputs

    def prepare(self, data: Data) -> Data:
        if isinstance(data, Mapping) and self._specs[0].name in data:
            ids = np.asarray(data[self._specs[0].name])
            usual = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            return {s.name: np.asarray(data.get(s.name, usual.get(s.name))) for s in self._specs}
        if isinstance(data, np.ndarray) and data.dtype.kind in "iuf":
            return self.prepare({self._specs[0].name: data})
        if isinstance(data, Mapping):
            data = pd.DataFrame({name: np.ravel(values) for name, values in data.items()})
        items = items_of(data.ravel() if isinstance(data, np.ndarray) else data, self._task)
        if self._task == IMAGE and any(str(item).startswith(("http:", "https:")) for item in items):
            raise UsageError("Images given by URL are not fetched. Pass files, or a folder.")
        try:
            return self._batch(items)
        except (ValueError, KeyError) as error:
            raise UsageError(f"Cannot prepare the rows for the model: {error}") from error

    def predict(self, inputs: Tensors) -> Tensors:
        return self._predict_with(self._network, inputs)

    def predict_in_float64(self, inputs: Tensors) -> Tensors | None:
        return self._float64.predict(self._predict_with, inputs)

    def calling(self) -> Calling:
        settings = self._settings.model_dump(mode="json")
        return Calling(adapter="transformers_adapter:PipelineAdapter", settings=settings)

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        return self._conversion.to_onnx(self.inputs, outputs, trace, opset, scratch)

    def hints(self) -> Hints:
        if self._task == IMAGE:
            return Hints()
        kinds = max(getattr(self._pipeline.model.config, "type_vocab_size", 1), 1)
        words = self._pipeline.model.get_input_embeddings().num_embeddings
        return Hints(
            choices={"attention_mask": [1]},
            ranges={"input_ids": (0, words - 1), "token_type_ids": (0, kinds - 1)},
        )

    def probes(self, rows: Tensors, rng: np.random.Generator) -> Mapping[str, Tensors]:
        """Real text, padded, and a longer one: synthetic rows have one length and no padding."""
        if self._task == IMAGE:
            return {}
        return {
            "texts": self._batch(self._items),
            "long text": self._batch([" ".join(self._items) * 2]),
        }

    def size_bounds(self) -> Sequence[SizeBound]:
        return self._conversion.size_bounds(self.inputs)

    def size_tests(self) -> Sequence[SizeTest]:
        return self._conversion.size_tests(self.inputs)

    def padded(self, rows: Tensors, shapes: Mapping[str, tuple[int, ...]]) -> Tensors | None:
        if "attention_mask" not in rows:
            return None
        (length,), settings = shapes["attention_mask"], self._settings.model_dump()
        fits = ~rows["attention_mask"][:, length:].any(axis=1)
        cut = {name: tokens[fits, :length] for name, tokens in rows.items()}
        return {n: padded(n, t, length, settings) for n, t in cut.items()} if fits.any() else None

    def labels(self) -> Sequence[str] | None:
        return self._settings.labels or None

    def write_assets(self, folder: Path) -> None:
        self._require_the_sources_answers()
        save_preprocessor(self._pipeline, self._task, folder)

    def _predict_with(self, network: Network, inputs: Tensors) -> Tensors:
        with torch.no_grad():
            answer = network.answer(*to_tensors({s.name: inputs[s.name] for s in self.inputs}))
        return {name: to_array(tensor) for name, tensor in answer.items()}

    def _as_the_pipeline_does(self, item: Any) -> Tensors:
        options = private.preprocessing_options(self._pipeline, self._settings.options)
        if template := self._settings.prompt_template:
            item = template.format(prompt=item)
        taken = inspect.signature(self._pipeline.model.forward).parameters
        prepared = self._pipeline.preprocess(item, **options)
        return {name: to_array(tensor[0]) for name, tensor in prepared.items() if name in taken}

    def _lightest_pyfunc(self) -> PipelineAdapter:
        """Prefer the pyfunc that needs no `transformers`, if it prepares input the same way."""
        with tempfile.TemporaryDirectory() as scratch:
            save_preprocessor(self._pipeline, self._task, folder := Path(scratch))
            for light in dict.fromkeys((self._settings.light, False)):
                self._settings = self._settings.model_copy(update={"light": light})
                inputs = [spec.model_dump() for spec in self._specs]
                around = PipelineAdapter(
                    folder, {"calling": self.calling().model_dump(), "inputs": inputs}
                )
                rows = (around.encoder.encode(item, self._settings.options) for item in self._items)
                if all(map(trials.same_tensors, rows, self._rows)):
                    self.requirements = self._requirements(light)
                    return around
        raise UnsupportedError(
            f"The pipeline prepares its input in a way that the export's pyfunc cannot repeat "
            f"(settings: {self._settings.options}).\nLog the model without such settings, or log "
            "pipeline.model with mlflow.pytorch to export the network alone."
        )

    def _requirements(self, light: bool) -> tuple[str, ...]:
        if self._task != IMAGE:
            return ("tokenizers",) if light else ("transformers", "sentencepiece")
        if getattr(self._pipeline.image_processor, "backend", None) == "torchvision" and not light:
            return ("pillow", "transformers", "torch", "torchvision")
        return ("pillow",) if light else ("pillow", "transformers")

    def _batch(self, items: Sequence[Any]) -> Tensors:
        options = dict(self._settings.options)
        if limit := self._settings.max_tokens:
            options = {"truncation": True, "max_length": limit} | options
        rows: list[Tensors] = []
        longest = 0
        for item in items[:_MAX_SAMPLE_IMAGES] if self._task == IMAGE else items:
            row = self._around.encoder.encode(item, options)
            length = max(longest, len(row.get("input_ids", ())))
            if rows and length * (len(rows) + 1) > _MAX_SAMPLE_TOKENS:
                break
            rows, longest = [*rows, row], length
        if len(rows) < len(items):
            self.warnings.append(f"Only the first {len(rows)} of {len(items):,} rows were used.")
        if self._task == IMAGE:
            images = [row["pixel_values"] for row in rows]
            return {"pixel_values": np.stack([i for i in images if i.shape == images[0].shape])}
        settings = self._settings.model_dump()
        return {
            spec.name: np.stack([padded(spec.name, r[spec.name], longest, settings) for r in rows])
            for spec in self._specs
        }

    def _require_the_sources_answers(self) -> None:
        """The check compares tensors only, so what the pyfunc does around them is compared here."""
        if self._pyfunc is None:
            return
        items = self._items[:2]
        schema = self.logged.get_input_schema()
        names = schema.input_names() if schema else [0]
        data: Any = pd.DataFrame(dict.fromkeys(names, items))
        if self._settings.openai_style:
            data = {"input": items}
        try:
            theirs = self._pyfunc.predict(data)
        except Exception as error:
            self.warnings.append(
                f"The source's pyfunc rejects plain input ({summarize(error, 200)}), so the "
                "export's was not compared with it."
            )
            return
        ours = self._around.predict(lambda rows: run_in_batches(self.predict, rows, 1), data, None)
        if not trials.same_answer(ours, theirs):
            raise MismatchError(
                "The export's pyfunc would not answer as the source's does (settings: "
                f"{self._settings.options}).\nLog the model without such settings, or log "
                "pipeline.model with mlflow.pytorch to export the network alone."
            )


def _describe(rows: Sequence[Tensors]) -> tuple[TensorSpec, ...]:
    """A size that differs between the trial items is dynamic."""
    specs = []
    for name, first in rows[0].items():
        sizes = zip(*(row[name].shape for row in rows), strict=True)
        shape = [seen[0] if len(set(seen)) == 1 and first.ndim > 1 else DYNAMIC for seen in sizes]
        specs.append(TensorSpec(name=name, dtype=first.dtype.name, shape=(DYNAMIC, *shape)))
    return tuple(specs)
