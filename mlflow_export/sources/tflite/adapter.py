"""Reads a TFLite file's interface, and runs it. TensorFlow is imported only to convert it."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import yaml

from mlflow_export.errors import UnsupportedError, UsageError, summarize
from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.jobs.record import WrapJob
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import DYNAMIC, Calling, Quantization, Record, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.tflite_runner import open_interpreter
from mlflow_export.samples.generate import Hints
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.signatures import choose_signature
from mlflow_export.sources.tflite.dequantize import is_quantized
from mlflow_export.sources.tflite.nan_guards import first_operands

_FILE = "model.tflite"
# Operators whose result holds the values of an input; Keras wraps negative indices with SELECT.
_PASSING = {"CAST", "RESHAPE", "EXPAND_DIMS", "SQUEEZE", "TRANSPOSE", "SELECT", "SELECT_V2"}
_MAX_CHOICES = 4096


class TfLiteAdapter(Adapter):
    fixes_params = False  # MLflow's pyfunc ignores them
    passes_nan_on = False
    also_drop_nan = ("Exp", "Log")  # LiteRT gives 0 and 88.78

    def __init__(self, folder: Path, logged: Any, options: SourceOptions) -> None:
        super().__init__(folder, logged, options)
        self._path = folder / logged.flavors["tflite"]["data"]
        self._model = model = LiteModel(self._path.read_bytes())
        signatures = {s.signatureKey.decode(): s for s in model.model.signatureDefs or ()}
        if options.tags or (options.signature_key and not signatures):
            raise UsageError(
                f"This TFLite file has no {'tags' if options.tags else 'signatures'}.\n"
                f"Leave out source.{'tags' if options.tags else 'signature_key'}."
            )
        key = choose_signature(sorted(signatures), options.signature_key) if signatures else None
        self._key, signature = key, signatures.get(key)
        self._subgraph = signature.subgraphIndex if signature else 0
        model.graph = model.model.subgraphs[self._subgraph]
        self._inputs = self._named(model.graph.inputs, signature and signature.inputs)
        self._outputs = self._named(model.graph.outputs, signature and signature.outputs)
        self.quantized = is_quantized(model)
        self._interpreter: Any = None
        self._has_state = any(tensor.isVariable for tensor in model.graph.tensors)
        if self._has_state:
            self.warnings.append(
                "LiteRT carries this file's recurrent state from one call to the next, unless it "
                "is reset. The export starts each call from zero."
            )

    def declared_inputs(self) -> tuple[TensorSpec, ...]:
        """Files declare an open batch even where a reshape or an LSTM's state has one size."""
        declared, stored = (self._described(self._inputs, is_open) for is_open in (True, False))
        only_batch = declared != stored and not any(DYNAMIC in s.shape[1:] for s in declared)
        if only_batch and not self._accepts(declared) and self._accepts(stored):
            self.warnings.append(
                "The file declares a dynamic batch, and LiteRT runs it at one size only, to which "
                "the export is fixed."
            )
            return stored
        return declared

    def written_interface(self) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
        """The inputs and outputs as the file states them, which takes no run."""
        return self._described(self._inputs, True), self._described(self._outputs, True)

    def output_quantization(self) -> Mapping[str, Quantization]:
        found = {name: self._quantization(index) for name, index in self._outputs.items()}
        return {name: quantization for name, quantization in found.items() if quantization}

    def predict(self, inputs: Tensors) -> Tensors:
        if self._interpreter is None or self._has_state:
            self._interpreter = self._open()
        # One that has raised is not used again.
        interpreter, self._interpreter = self._interpreter, None
        answers = self._run(interpreter, inputs)
        self._interpreter = interpreter
        return answers

    def _open(self) -> Any:
        model = self._model
        try:
            if flex := [k for k in map(model.kind, model.graph.operators) if k.startswith("Flex")]:
                raise RuntimeError(f"no kernel for {flex[0]}")
            interpreter = open_interpreter(self._path)
            # An open image size is stored as 1, which may be too small for the graph.
            is_sized = not any(DYNAMIC in spec.shape[1:] for spec in self.written_interface()[0])
            if is_sized or _custom_operators(model):
                interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise _cannot_run(model, error) from error
        return interpreter

    def _accepts(self, inputs: Sequence[TensorSpec]) -> bool:
        zeros = {
            spec.name: np.zeros(
                [2 if size == DYNAMIC else size for size in spec.shape],
                spec.dtype.replace("string", "str"),
            )
            for spec in inputs
        }
        try:
            self.predict(zeros)
        except (RuntimeError, ValueError):
            return False
        return True

    def _run(self, interpreter: Any, inputs: Tensors) -> Tensors:
        if self._key is not None:
            results = interpreter.get_signature_runner(self._key)(**inputs)
            return {name: results[name] for name in self._outputs}
        for name, index in self._inputs.items():
            interpreter.resize_tensor_input(index, inputs[name].shape)
        interpreter.allocate_tensors()
        for name, index in self._inputs.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def replaces_special_values(self, inputs: Tensors) -> bool:
        if (operands := first_operands(self._model)) is None:
            return False
        self._run(self._keeping_tensors, inputs)
        found = (self._keeping_tensors.get_tensor(index, self._subgraph) for index in operands)
        return all(np.isfinite(operand).all() for operand in found)

    @functools.cached_property
    def _keeping_tensors(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        content = self._path.read_bytes()
        return Interpreter(model_content=content, experimental_preserve_all_tensors=True)

    def calling(self) -> Calling:
        return Calling(returns="dict")

    def hints(self) -> Hints:
        """Keep the inputs that index an embedding within it."""
        model = self._model
        origins = {index: {name} for name, index in self._inputs.items()}
        limits: dict[str, int] = {}
        for op in model.graph.operators:
            if (kind := model.kind(op)) in _PASSING:
                passed = op.inputs[1:] if kind.startswith("SELECT") else op.inputs[:1]
                origins[op.outputs[0]] = set().union(*(origins.get(i, ()) for i in passed))
            elif kind in ("GATHER", "EMBEDDING_LOOKUP"):
                table, indices = op.inputs if kind == "GATHER" else op.inputs[::-1]
                for name in origins.get(indices, ()) if model.shape(table) else ():
                    limits[name] = min(limits.get(name, _MAX_CHOICES), model.shape(table)[0])
        return Hints(choices={name: range(rows) for name, rows in limits.items()})

    def to_onnx(
        self, outputs: Sequence[TensorSpec], trace: Tensors, opset: int | None, scratch: Path
    ) -> ir.Model:
        from mlflow_export.sources.tflite.to_onnx import file_to_onnx

        model = LiteModel(self._path.read_bytes())
        model.graph = model.model.subgraphs[self._subgraph]
        model.graph.inputs = list(self._inputs.values())
        model.graph.outputs = list(self._outputs.values())
        return file_to_onnx(model, self.inputs, outputs, opset, scratch)

    def _described(self, tensors: Mapping[str, int], is_open: bool) -> tuple[TensorSpec, ...]:
        model, specs = self._model, []
        for name, index in tensors.items():
            open_shape = model.graph.tensors[index].shapeSignature if is_open else None
            shape = model.shape(index) if open_shape is None else tuple(map(int, open_shape))
            spec = TensorSpec(name=name, dtype=model.dtype(index), shape=shape)
            specs.append(spec.model_copy(update={"quantization": self._quantization(index)}))
        return tuple(specs)

    def _named(self, indices: Sequence[int], signature: Any) -> dict[str, int]:
        if signature:
            ordered = sorted(signature, key=lambda item: list(indices).index(item.tensorIndex))
            return {item.name.decode(): item.tensorIndex for item in ordered}
        names = [self._model.name(index) for index in indices]
        return {
            name if name and names.count(name) == 1 else f"{name or 'tensor'}_{index}": int(index)
            for name, index in zip(names, indices, strict=True)
        }

    def _quantization(self, index: int) -> Quantization | None:
        if (found := self._model.quantization(index)) is None:
            return None
        return Quantization(scale=float(found[0].item()), zero_point=int(found[1].item()))


def _custom_operators(model: LiteModel) -> list[str]:
    return sorted({c.customCode.decode() for c in model.model.operatorCodes if c.customCode})


def _cannot_run(model: LiteModel, error: Exception) -> UnsupportedError:
    custom = _custom_operators(model)
    return UnsupportedError(
        f"LiteRT cannot run the file ({summarize(error, 200)}), so there are no answers to check "
        f"against.{' Its custom operators: ' + ', '.join(custom) + '.' if custom else ''}\n"
        "Export the model that it was made from, or convert that with builtin operators only."
    )


def wrap(job: WrapJob) -> Record:
    """Check that the file is whole, and lay it out as an MLflow model."""
    try:
        content = job.path.read_bytes()
        if content[4:8] != b"TFL3":
            raise ValueError("it does not start as one")
        if not len(LiteModel(content).graph.outputs):
            raise ValueError("it has no outputs")
    except Exception as error:
        raise UsageError(
            f"{job.path.name} is not a complete TFLite model ({summarize(error, 200)}).\n"
            "Check that it is the right file, and whole."
        ) from error
    shutil.copyfile(job.path, job.folder / _FILE)
    (job.folder / "MLmodel").write_text(yaml.safe_dump({"flavors": {"tflite": {"data": _FILE}}}))
    (job.folder / "requirements.txt").write_text("ai-edge-litert\n")
    return Record()
