"""Binds a TensorFlow model's inputs and outputs to the names that its exports will have."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import tensorflow as tf

from mlflow_export.errors import ExportError, UnsupportedError, UsageError, summarize
from mlflow_export.graphs.tensorflow import footprint
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph, tf_spec
from mlflow_export.graphs.tensorflow.private import flat_paths
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import write_npz
from mlflow_export.samples.fit import has_rows
from mlflow_export.samples.generate import Hints
from mlflow_export.samples.specs import UNNAMED_INPUT, specs_from_schema
from mlflow_export.sources.contract import Adapter, merge_columns
from mlflow_export.sources.tensorflow import loading, nan_trial
from mlflow_export.sources.tensorflow.hints import index_hints, padded
from mlflow_export.sources.tensorflow.models import FunctionModel, KerasModel
from mlflow_export.sources.tensorflow.to_onnx import graph_to_onnx

_PYFUNC_ADAPTER = "tensorflow_adapter:TensorFlowPyfuncAdapter"


class TensorFlowAdapter(Adapter):
    fixes_params = False  # MLflow's pyfuncs ignore them

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        tf.constant(0)  # starts TensorFlow's runtime, which is no part of the model's load time
        start = time.perf_counter()
        self._loaded = loading.load(folder, logged, options)
        self._load_ms = 1000 * (time.perf_counter() - start)
        self._model = self._loaded.model
        self._answer: Any = None
        if options.signature_key and not self._signature_fits():
            # They were logged for another of the model's functions.
            logged.signature = logged.saved_input_example_info = None

    def declared_inputs(self) -> tuple[TensorSpec, ...] | None:
        declared = self._model.declared
        if declared is None or any(spec.shape.rank is None for spec in declared.values()):
            return None
        return tuple(
            TensorSpec(
                name=name,
                dtype=spec.dtype.name,
                shape=tuple(DYNAMIC if size is None else size for size in spec.shape),
            )
            for name, spec in declared.items()
        )

    def bind(self, inputs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        declared = self._model.declared
        if not inputs:
            raise UnsupportedError("The model takes no inputs, so there is nothing to check it on.")
        if any(spec.columns for spec in inputs) and len(declared or "1") == 1 < len(inputs):
            inputs = (merge_columns(inputs, UNNAMED_INPUT, "float32"),)
        if declared is None:
            self._own_names = [spec.name for spec in inputs]
            return tuple(_narrowed(spec, tf.TensorSpec(None, tf.float32)) for spec in inputs)
        names = [spec.name for spec in inputs]
        if set(names) == set(declared):
            self._own_names = names
        elif len(names) == len(declared) and not set(names) & set(declared):
            self._own_names = list(declared)
            if len(names) > 1:
                self.warnings.append(
                    f"The signature's inputs {names} were bound in order to the model's "
                    f"{self._own_names}, because the names differ."
                )
        else:
            raise UsageError(
                f"The signature or the rows name the inputs {names}, and the model takes "
                f"{list(declared)}.\nGive one tensor for each of the model's inputs, by its name."
            )
        if names == [UNNAMED_INPUT]:
            inputs = (inputs[0].model_copy(update={"name": self._own_names[0]}),)
        if len(inputs) == 1:
            declared = {self._own_names[0]: self._loosened(inputs[0])}
        pairs = zip(inputs, self._own_names, strict=True)
        return tuple(_narrowed(spec, declared[name]) for spec, name in pairs)

    def predict(self, inputs: Tensors) -> Tensors:
        self._answer = self._model.run(self._tensors(inputs))
        values = tf.nest.flatten(self._answer)
        for name, value in zip(self._output_names, values, strict=True):
            if not isinstance(value, tf.Tensor | np.ndarray | np.generic | bytes):
                raise UnsupportedError(
                    f"Output '{name}' is a {type(value).__name__}; only dense tensors can be "
                    "exported.\nMake it dense inside the model."
                )
        return dict(zip(self._output_names, map(np.asarray, values), strict=True))

    def calling(self) -> Calling:
        answer, wrapper = self._answer, self._loaded.wrapper
        keras_model = wrapper in ("keras", "stacking_keras")
        values = tf.nest.flatten(answer)
        # Keras 2's SavedModels are called through a signature, which puts one output in a dict.
        unwrap = wrapper == "keras" and len(values) == 1 and isinstance(self._model, FunctionModel)
        form: Any = "dict" if isinstance(answer, Mapping) else "list"
        if unwrap or not tf.nest.is_nested(answer):
            form = "tensor"
        elif any(tf.nest.is_nested(v) for v in (answer.values() if form == "dict" else answer)):
            form = "dict"
            self.warnings.append("The model's nested outputs are returned as one flat dict.")
        settings = {
            "lists": wrapper == "estimator",
            "stack": wrapper == "stacking_keras" and form == "list",
            "tuple": form == "list" and isinstance(answer, tuple),
            "bytes": any(np.asarray(value).dtype.kind in "OS" for value in values),
        }
        settings = {name: True for name, wanted in settings.items() if wanted}
        return Calling(
            returns=form,
            frame_for_frame=keras_model and form == "tensor",
            adapter=_PYFUNC_ADAPTER if settings else None,
            settings=settings,
        )

    @property
    def passes_nan_on(self) -> bool:  # type: ignore[override]
        try:
            return nan_trial.passes_nan_on({node.op for node in self._frozen.nodes()})
        except ExportError:
            return False

    def replaces_special_values(self, inputs: Tensors) -> bool:
        if self._first_operands is None:
            return False
        operands = self._first_operands(*self._tensors(inputs).values())
        return all(np.isfinite(operand).all() for operand in operands)

    def hints(self) -> Hints:
        try:
            return index_hints(self._frozen, self.inputs)
        except ExportError:
            return Hints()  # each target reports why the model does not freeze

    def probes(self, rows: Tensors, rng: np.random.Generator) -> Mapping[str, Tensors]:
        with contextlib.suppress(ExportError):
            if has_rows(self.inputs) and (masked := padded(self._frozen, rows, rng)):
                return {"padded": masked}
        return {}

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        return graph_to_onnx(self._named(), self.inputs, outputs, opset)

    def to_saved_model(self, outputs: Sequence[TensorSpec], trace: Tensors, path: Path) -> None:
        """The model is frozen already, so the figures of its original form go with it."""
        self._named().save(path, self.inputs, outputs)
        tensors = self._tensors(trace)
        figures = footprint.Footprint(
            nodes=self._model.count_nodes(),
            size_bytes=footprint.size_of(self._loaded.files),
            load_ms=self._load_ms,
            latency_ms=footprint.median_ms(lambda: self._model.run_graph(tensors)),
        )
        (path / footprint.SOURCE_FIGURES).parent.mkdir()
        (path / footprint.SOURCE_FIGURES).write_text(figures.model_dump_json())
        write_npz(path / footprint.TIMED_ROWS, trace)

    @functools.cached_property
    def _frozen(self) -> FrozenGraph:
        pairs = list(zip(self._own_names, self.inputs, strict=True))
        specs = {own: tf_spec(spec, f"input_{index}") for index, (own, spec) in enumerate(pairs)}
        try:
            frozen = self._model.freeze(specs)
        except ExportError:
            raise
        except Exception as error:
            raise UnsupportedError(
                f"The model cannot be traced to a graph and frozen: {summarize(error)}\n"
                "Check that it runs inside tf.function on inputs of the signature's shapes."
            ) from error
        return replace(frozen, inputs={spec.name: frozen.inputs[own] for own, spec in pairs})

    @functools.cached_property
    def _first_operands(self) -> Callable[..., list[Any]] | None:
        try:
            return nan_trial.first_operands(self._frozen)
        except ExportError:
            return None

    def _named(self) -> FrozenGraph:
        tensors = self._frozen.outputs.values()
        return replace(self._frozen, outputs=dict(zip(self._output_names, tensors, strict=True)))

    @functools.cached_property
    def _output_names(self) -> list[str]:
        """In the order of `tf.nest.flatten`, which sorts a dict."""
        paths = flat_paths(self._answer)
        if any(isinstance(step, str) for path in paths for step in path):
            return ["_".join(map(str, path)) for path in paths]
        schema = self.logged.get_output_schema()
        if schema and schema.has_input_names() and len(schema.inputs) == len(paths):
            return self.output_names(len(paths))
        return self._model.default_output_names(len(paths))

    def _loosened(self, given: TensorSpec) -> Any:
        """A Sequential model declares the sizes that it was first called with, and takes others.

        Those that the signature leaves open stay so, if the model answers at another size.
        """
        ((name, own),) = (self._model.declared or {}).items()
        if not isinstance(self._model, KerasModel) or own.shape.rank != len(given.shape):
            return own
        shape = own.shape.as_list()
        for axis in range(1, len(shape)):
            if given.shape[axis] == DYNAMIC and shape[axis] is not None:
                trial = [size or 32 for size in own.shape]
                trial[axis] *= 2
                with contextlib.suppress(Exception):
                    self._model.call({name: tf.zeros(trial, own.dtype)})
                    shape[axis] = None
        return tf.TensorSpec(shape, own.dtype)

    def _tensors(self, inputs: Tensors) -> dict[str, Any]:
        pairs = zip(self._own_names, self.inputs, strict=True)
        return {own: tf.constant(inputs[spec.name], spec.dtype) for own, spec in pairs}

    def _signature_fits(self) -> bool:
        schema, declared = self.logged.get_input_schema(), self._model.declared
        if not schema or declared is None or not schema.is_tensor_spec():
            return True
        given = {spec.name: tf_spec(spec) for spec in specs_from_schema(schema, as_frame=False)}
        if len(given) == len(declared) == 1:
            given = dict(zip(declared, given.values(), strict=True))
        return set(given) == set(declared) and all(
            spec.shape.is_compatible_with(given[name].shape)
            and (self._loaded.wrapper != "none" or spec.dtype == given[name].dtype)
            for name, spec in declared.items()
        )


def _narrowed(given: TensorSpec, own: Any) -> TensorSpec:
    """The signature's input with the sizes that the model fixes, and the type that it computes in.

    Whole numbers stay whole where the model takes floats, as Keras's embeddings do by default.
    """
    shape = given.shape
    if given.columns and own.shape.rank == 1:
        shape = shape[:1]
    if own.shape.rank == len(shape):
        shape = tuple(
            n if fixed is None else fixed for n, fixed in zip(shape, own.shape, strict=True)
        )
    dtype = own.dtype.name if given.dtype.startswith("float") else given.dtype
    return given.model_copy(update={"shape": shape, "dtype": dtype})
