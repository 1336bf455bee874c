"""Binds a torch module to its signature, and answers as MLflow's pyfunc for it does."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from mlflow.models import ModelSignature

from mlflow_export.errors import UnsupportedError, UsageError, suggest, summarize
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.fit import fit, has_rows
from mlflow_export.samples.generate import Hints
from mlflow_export.samples.specs import UNNAMED_INPUT, Data
from mlflow_export.sources.contract import Adapter, SizeBound, SizeTest, merge_columns
from mlflow_export.sources.detector import Detector
from mlflow_export.sources.torch import inner, loading, private, programs, trials
from mlflow_export.sources.torch.attention import padding_alone_answered
from mlflow_export.sources.torch.conversion import Conversion
from mlflow_export.sources.torch.detectors import find_detector
from mlflow_export.sources.torch.float64 import Float64Copy
from mlflow_export.sources.torch.nan_extremes import keep_nan
from mlflow_export.sources.torch.network import (
    Network,
    Place,
    is_list_of_dicts,
    leaves,
    tensors_in,
    to_array,
    to_tensors,
)

# What a `forward` raises when it is missing, or wants a batch as a training loop passes it.
_WRONG_CALL = (NotImplementedError, TypeError, IndexError, KeyError, AttributeError)
_MAX_PROBE_VALUES = 1 << 20


class TorchAdapter(Adapter):
    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._loaded = loading.load(folder)
        self._module, self._saved = self._loaded.module, self._loaded.program
        self._constants = {} if self._saved else self._default_params()
        self._ranks: list[int] | None = None
        self._answers_with_tensor = True
        if self._saved and programs.uses_batch_statistics(self._saved):
            self.warnings.append(
                "The model was saved with batch normalization in training mode, so a row's answer "
                "depends on the other rows. Call model.eval() and log it again."
            )
        if options.submodule:
            self._module, self._saved = inner.named_submodule(self._loaded, options.submodule), None
            self._constants = {}
            if logged.signature is not None:  # its outputs are the whole model's
                self.logged = copy.copy(logged)
                self.logged.signature = ModelSignature(logged.signature.inputs)

    def declared_inputs(self) -> tuple[TensorSpec, ...] | None:
        return self._loaded.program and programs.input_specs(self._loaded.program)

    def declared_example(self) -> Data | None:
        """MLflow writes no file for an example of tensors or of several arrays; pt2 keeps it."""
        program = self._loaded.program
        if program is None or not program.example_inputs:
            return None
        schema = self.logged.get_input_schema()
        names = [s.name or UNNAMED_INPUT for s in (schema or programs.input_specs(program))]
        arrays = map(to_array, tensors_in(program.example_inputs).values())
        return dict(zip(names, arrays, strict=False))

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        if text := next((spec for spec in inputs if spec.dtype == "string"), None):
            raise UnsupportedError(
                f"Input '{text.name}' is a string, and torch has no tensor of that type.\n"
                "Encode it before the model, and log the model with a numeric signature."
            )
        if any(spec.columns for spec in inputs):
            inputs = (merge_columns(inputs, UNNAMED_INPUT, "float32"),)  # as the pyfunc does
        if self._loaded.program is not None:
            inputs = self._as_saved(inputs, self._loaded.program)
        self._declared = inputs
        if self._saved is None:
            return self._as_accepted(inputs)
        self._use(self._module, inputs)
        self._ranks = programs.output_ranks(self._saved)
        return inputs

    def predict(self, inputs: Tensors) -> Tensors:
        return self._predict_with(self._network, inputs)

    def predict_in_float64(self, inputs: Tensors) -> Tensors | None:
        return self._float64.predict(self._predict_with, inputs)

    def calling(self) -> Calling:
        if self._answers_with_tensor and len(self.inputs) == 1:
            return Calling(frame_for_frame=True)
        return Calling(returns="dict")

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        model = self._conversion.to_onnx(self.inputs, outputs, trace, opset, scratch)
        if any(spec.dtype.startswith("float") for spec in self.inputs):
            keep_nan(model)
        return model

    def hints(self) -> Hints:
        if (program := self._conversion.program) is None:
            return Hints()
        limits = programs.index_limits(program, [spec.name for spec in self.inputs])
        floats = {spec.name for spec in self.inputs if spec.dtype.startswith("float")}
        # A table of floats may hold indices in some columns only; its example shows which.
        unseen = floats if self._example is None else set()
        return Hints(
            choices={
                name: range(min(size, 1000)) for name, size in limits.items() if name in unseen
            },
            ranges={
                spec.name: (0, min(limits[spec.name] - 1, np.iinfo(spec.dtype).max))
                for spec in self.inputs
                if spec.name in limits and np.dtype(spec.dtype).kind in "iu"
            },
        )

    def probes(self, rows: Tensors, rng: np.random.Generator) -> Mapping[str, Tensors]:
        """Rows of sizes that the captured graph was not made for, in case the model takes them."""
        program = self._conversion.program
        if program is None or self._saved or not has_rows(self.inputs):
            return {}
        probes = {}
        for sizes in programs.sizes_past_bounds(program):
            shapes = [
                [sizes.get((index, axis), own) for axis, own in enumerate(array[:3].shape)]
                for index, array in enumerate(rows.values())
            ]
            if sum(map(math.prod, shapes)) <= _MAX_PROBE_VALUES:
                resized = map(np.resize, rows.values(), shapes)
                probes[f"size {max(sizes.values())}"] = dict(zip(rows, resized, strict=True))
        return probes

    def size_bounds(self) -> Sequence[SizeBound]:
        """A saved program is the source, and raises past its own bounds."""
        return () if self._saved else self._conversion.size_bounds(self.inputs)

    def size_tests(self) -> Sequence[SizeTest]:
        return () if self._saved else self._conversion.size_tests(self.inputs)

    def state(self) -> Mapping[str, Any]:
        return self._loaded.state()

    def detector(self) -> Detector | None:
        return find_detector(self._module)

    def _default_params(self) -> dict[str, Any]:
        """MLflow passes the signature's params to `forward`; a graph keeps their defaults."""
        defaults = self.built_in_params()
        if defaults:
            self.warnings.append(f"The signature's params are fixed at their defaults: {defaults}.")
        return defaults

    def _use(self, module: torch.nn.Module, inputs: Sequence[TensorSpec]) -> None:
        self._network = Network(module, [spec.name for spec in inputs], self._constants)
        self._is_recurrent = any(isinstance(m, torch.nn.RNNBase) for m in module.modules())
        self._float64 = Float64Copy(self._network)
        self._conversion = Conversion(self._network, self._saved)

    def _as_saved(
        self, inputs: tuple[TensorSpec, ...], program: torch.export.ExportedProgram
    ) -> tuple[TensorSpec, ...]:
        """A program takes the sizes and types it was saved with, whatever the signature says."""
        bound = tuple(
            spec.model_copy(update={"shape": own.shape, "dtype": own.dtype})
            for spec, own in zip(inputs, programs.input_specs(program), strict=True)
        )
        self._warn_of_fixed_sizes(
            inputs,
            bound,
            "the model was saved for that size alone. To free it, log the model with an input "
            "example that is larger than 1 there, or with serialization_format='pickle'",
        )
        return bound

    def _as_accepted(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """Capture the module now, since that shows which of the dynamic sizes really are."""
        trial = self._try_inference_path(inputs)
        if isinstance(trial, Exception):
            return inputs  # the samples may suit it; if not, the recorder says so
        if trials.has_open_batch(trial.inputs) and is_list_of_dicts(
            trial.answer, trials.TRACED_ROWS
        ):
            single = trials.with_batch(trial.inputs, 1)
            retrial = trials.first_accepted(self._network, single, self._example)
            if isinstance(retrial, trials.Trial) and is_list_of_dicts(retrial.answer, 1):
                trial = retrial  # it has an answer of its own for each row, as a detector does
        self._ranks = [tensor.ndim for tensor in tensors_in(trial.answer).values()]
        captured = self._conversion.capture(trial.inputs, trial.arrays)
        if trials.has_open_batch(trial.inputs) and captured[0].shape[0] != DYNAMIC:
            single = trials.with_batch(trial.inputs, 1)
            retrial = trials.first_accepted(self._network, single, self._example)
            if isinstance(retrial, trials.Trial):
                captured = self._conversion.capture(single, retrial.arrays)
        if self._example is None:  # sizes that were made up for the trial must not be fixed
            batch = captured[0].shape[:1] if has_rows(inputs) else ()
            bound = trials.with_batch(trial.inputs, *batch) if batch else trial.inputs
            if bound != captured:
                self._conversion.forget()
            captured = bound
        self._warn_of_fixed_sizes(inputs, captured, "the model's code depends on that size")
        return captured

    @functools.cached_property
    def _example(self) -> Tensors | None:
        try:
            example = self.logged.load_input_example(str(self.folder))
            example = self.declared_example() if example is None else example
            return None if example is None else fit(example, self._declared, "the input example")
        except Exception:
            return None  # `given_rows` reports it

    def _try_inference_path(self, inputs: tuple[TensorSpec, ...]) -> trials.Trial | Exception:
        """Try the module, and the model inside it where it is a wrapper for training."""
        module, path = self._module, ""
        while True:
            trial: trials.Trial | Exception = NotImplementedError("it has no forward method")
            if inner.has_forward(module):
                self._use(module, inputs)
                trial = trials.first_accepted(self._network, inputs, self._example)
            if (reason := _why_not_inference(module, trial)) is None:
                break
            if (name := inner.wrapped_model(module)) is None:
                children = [child for child, _ in module.named_children()]
                raise UsageError(
                    f"The model's forward is not its inference path ({reason}).\nName the module "
                    f"to export with --set source.submodule=NAME. {suggest('', children)}"
                )
            module, path = getattr(module, name), f"{path}.{name}".lstrip(".")
            self.warnings.append(
                f"The model's forward is not its inference path ({reason}), so its inner model "
                f"'{path}' was exported. Choose another with --set source.submodule=NAME."
            )
        return trial

    def _warn_of_fixed_sizes(
        self, declared: Sequence[TensorSpec], bound: Sequence[TensorSpec], because: str
    ) -> None:
        for before, after in zip(declared, bound, strict=True):
            if before.shape.count(DYNAMIC) > after.shape.count(DYNAMIC):
                self.warnings.append(
                    f"Input '{after.name}' has the shape {after.shape}, not the signature's "
                    f"{before.shape}: {because}."
                )

    def _predict_with(self, network: Network, inputs: Tensors) -> Tensors:
        arrays = {spec.name: inputs[spec.name] for spec in self.inputs}
        if trials.has_open_batch(self.inputs) and len(next(iter(arrays.values()))) == 1:
            return self._predict_one_row(network, arrays)
        return self._predict(network, arrays)

    def _predict(self, network: Network, arrays: Tensors) -> Tensors:
        checks = private.packed_lengths_checked if self._is_recurrent else contextlib.nullcontext
        with torch.no_grad(), checks(), padding_alone_answered(network):
            answer = network.answer(*to_tensors(arrays))
        self._answers_with_tensor = isinstance(answer, torch.Tensor)
        for place, value in leaves(answer):
            if value is not None and not isinstance(value, torch.Tensor):
                self._leave_out(place, value)
        tensors = tensors_in(answer[0] if is_list_of_dicts(answer, 1) else answer)
        if not tensors or any(tensor.is_complex() for tensor in tensors.values()):
            kind = "complex numbers" if tensors else f"the type {type(answer).__name__}"
            raise UnsupportedError(
                f"The model returns {kind}, which no target has a tensor for.\n"
                "Return real tensors, alone or in a tuple, dict or dataclass."
            )
        return dict(zip(self._names(list(tensors)), map(to_array, tensors.values()), strict=True))

    def _predict_one_row(self, network: Network, arrays: Tensors) -> Tensors:
        """A bare `squeeze()` also takes the batch axis off a single row, or breaks the model then.

        A graph's outputs have one rank, so there the row is answered as it is in any larger batch.
        """
        try:
            answer = self._predict(network, arrays)
            if self._ranks in (None, [array.ndim for array in answer.values()]):
                return answer
        except (RuntimeError, IndexError, ValueError, AssertionError):
            pass  # a fault that is not the single row's comes again below
        twice = self._predict(network, {name: np.concatenate([a, a]) for name, a in arrays.items()})
        return {name: a[:1] if a.shape[:1] == (2,) else a for name, a in twice.items()}

    def _leave_out(self, place: Place, value: Any) -> None:
        warning = f"The output {list(place)} is a {type(value).__name__}, and was left out."
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _names(self, places: Sequence[Place]) -> list[str]:
        """The model's own keys where it has them, since a signature may list them in any order."""
        by_position = self.output_names(len(places))
        if not all(place and isinstance(place[0], str) for place in places):
            return by_position
        keys = [".".join(map(str, place)) for place in places]
        schema = self.logged.get_output_schema()
        renamed = schema and schema.has_input_names() and schema.input_names() == by_position
        return by_position if renamed and not set(keys) & set(by_position) else keys


def _why_not_inference(module: torch.nn.Module, trial: trials.Trial | Exception) -> str | None:
    if isinstance(trial, NotImplementedError) and (
        not inner.has_forward(module) or "forward" in str(trial)
    ):
        return "it has none"
    if not inner.is_trainer(module):
        return None
    if isinstance(trial, Exception):
        wrong_call = isinstance(trial, _WRONG_CALL) and inner.wrapped_model(module)
        return f"it raises {summarize(trial, 120)}" if wrong_call else None
    if all(tensor.ndim == 0 for tensor in tensors_in(trial.answer).values()):
        return "it returns no prediction for each row" if inner.wrapped_model(module) else None
    return None
