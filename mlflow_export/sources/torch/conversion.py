"""From a module to ONNX, by the first of several strategies that works."""

from __future__ import annotations

import contextlib
import functools
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from mlflow_export.errors import UnsupportedError, summarize
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET, rename_interface
from mlflow_export.records.causes import lacking, together
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.contract import SizeBound, SizeTest
from mlflow_export.sources.torch import (
    bounds,
    idioms,
    optimizer,
    private,
    programs,
    recurrent,
    sigmoids,
    size_tests,
    torchscript,
    translations,
)
from mlflow_export.sources.torch.attention import padding_as_in_inference, without_fused_attention
from mlflow_export.sources.torch.ceil_mode import pad_for_last_windows
from mlflow_export.sources.torch.network import Network, to_tensors

_LARGE_WEIGHT_BYTES = 1 << 20
_OPERATOR_IN_MESSAGE = re.compile(
    r"No ONNX function found for <\w+\(op='([\w.]+)'"
    r"|when translating node .*?target=torch\.ops\.(\w+\.\w+)"
    r"|(?:Exporting the operator|unrecognized namespace|export of operator) '?([\w:]+)"
)


class Conversion:
    def __init__(self, network: Network, saved: torch.export.ExportedProgram | None = None) -> None:
        self.program = saved
        self._network = network
        self._is_script = torchscript.holds_script(network)
        self._capture_error: Exception | None = None
        self._strict_program: torch.export.ExportedProgram | None = None
        self._traced_with: Tensors | None = None

    def capture(self, inputs: tuple[TensorSpec, ...], arrays: Tensors) -> tuple[TensorSpec, ...]:
        """Capture ahead of `to_onnx`. Return `inputs` with the sizes that the capture fixed."""
        self.forget()
        if self._is_script:
            return inputs
        try:
            self.program = _export(self._network, inputs, arrays, strict=False)
        except Exception as error:
            self._capture_error = error
            return inputs
        return tuple(
            spec.model_copy(update={"shape": own.shape})
            for spec, own in zip(inputs, programs.input_specs(self.program), strict=True)
        )

    def forget(self) -> None:
        self.program = self._capture_error = None

    def size_bounds(self, inputs: Sequence[TensorSpec]) -> list[SizeBound]:
        program = self.program or self._strict_program
        return bounds.size_bounds(program, [spec.name for spec in inputs]) if program else []

    def size_tests(self, inputs: Sequence[TensorSpec]) -> list[SizeTest]:
        if program := self.program or self._strict_program:
            return bounds.tests_of_a_program(program, [spec.name for spec in inputs])
        if self._traced_with is None:
            return []
        return size_tests.tests_of_a_call(self._network, inputs, to_tensors(self._traced_with))

    def to_onnx(
        self,
        inputs: tuple[TensorSpec, ...],
        outputs: Sequence[TensorSpec],
        trace: Tensors,
        opset: int | None,
        scratch: Path,
    ) -> ir.Model:
        trace = {spec.name: trace[spec.name] for spec in inputs}
        errors = []
        for name, strategy in self.strategies(inputs, trace, opset or DEFAULT_OPSET, scratch):
            try:
                model = strategy()
            except MemoryError:
                raise
            except Exception as error:
                print(f"Conversion by {name} failed:\n{traceback.format_exc()}")
                errors.append(error)
                continue
            rename_interface(model, [s.name for s in inputs], [s.name for s in outputs])
            return model
        program = self.program or self._strict_program
        raise _refusal(errors, _untranslated(program, opset or DEFAULT_OPSET)) from errors[0]

    def strategies(
        self, inputs: tuple[TensorSpec, ...], trace: Tensors, opset: int, scratch: Path
    ) -> Iterator[tuple[str, Callable[[], ir.Model]]]:
        network = self._network

        def captured() -> ir.Model:
            if self.program is None and self._capture_error is None:
                self.capture(inputs, trace)
            if self._capture_error is not None:
                raise self._capture_error
            return _translate(self.program, inputs, opset)

        def compiled() -> ir.Model:
            self._strict_program = _export(network, inputs, trace, strict=True)
            return _translate(self._strict_program, inputs, opset)

        def traced() -> ir.Model:
            self._traced_with = trace
            return torchscript.convert(network, inputs, to_tensors(trace), opset, scratch)

        if not self._is_script:
            yield "torch.export", captured
        # A size that torch.export had to fix, a trace fixes too, without a word.
        if self.program is None or not _fixed_sizes(self.program, inputs):
            yield "TorchScript", traced
        if not self._is_script and self.program is None:
            yield "torch.export with strict=True", compiled


def _export(
    network: Network, inputs: Sequence[TensorSpec], arrays: Tensors, strict: bool
) -> torch.export.ExportedProgram:
    dynamic = tuple(
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(spec.shape) if size == DYNAMIC}
        for spec in inputs
    )
    with (
        private.sizes_that_may_be_one(),
        recurrent.shapes_without_unrolling(),
        without_fused_attention(),
        padding_as_in_inference(network),
        contextlib.nullcontext() if strict else idioms.sizes_left_open(),
    ):
        return torch.export.export(
            network, to_tensors(arrays), dynamic_shapes=(dynamic,), strict=strict
        )


def _fixed_sizes(program: torch.export.ExportedProgram, inputs: Sequence[TensorSpec]) -> list[str]:
    return [
        f"axis {axis} of '{spec.name}'"
        for spec, own in zip(inputs, programs.input_specs(program), strict=True)
        for axis, size in enumerate(spec.shape)
        if size == DYNAMIC and own.shape[axis] != DYNAMIC
    ]


def _translate(
    program: torch.export.ExportedProgram, inputs: Sequence[TensorSpec], opset: int
) -> ir.Model:
    if fixed := _fixed_sizes(program, inputs):
        raise UnsupportedError(
            f"The model's code depends on the size of {fixed[0]} (a Python loop over it, say), "
            "which the signature leaves open.\nLog the model with an input example, or with that "
            "size in its signature, and the export is made for that size."
        )
    exact = (
        private.numbers_cast_from_float64
        if programs.has_float64(program)
        else contextlib.nullcontext
    )
    with (
        recurrent.shapes_without_unrolling(),
        private.without_input_guards(),
        private.own_translations_first(),
        optimizer.safe_rules_only(),
        exact(),
    ):
        model: ir.Model = torch.onnx.export(
            idioms.in_plain_operators(program),
            dynamo=True,
            opset_version=max(opset, DEFAULT_OPSET),
            custom_translation_table=translations.table(program),
            verbose=False,
        ).model
    sigmoids.keep_tails(model)
    pad_for_last_windows(model)
    _write_transposed_weights_in_blocks(model)
    return model


def _write_transposed_weights_in_blocks(model: ir.Model) -> None:
    """The exporter leaves a transposed weight as a view, which NumPy writes one value at a time.

    That takes 20 s for each gigabyte. A dense copy is made as each is written, and not kept.
    """

    def dense(view: np.ndarray) -> ir.Tensor:
        return ir.Tensor(torch.from_numpy(view).contiguous().numpy())

    for value in model.graph.initializers.values():
        tensor = value.const_value
        view = getattr(tensor, "raw", None)
        if tensor is None or not isinstance(view, np.ndarray) or view.dtype != np.float32:
            continue
        if view.nbytes >= _LARGE_WEIGHT_BYTES and not view.flags.c_contiguous:
            copy = functools.partial(dense, view)
            value.const_value = ir.LazyTensor(
                copy, tensor.dtype, ir.Shape(view.shape), name=value.name
            )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _untranslated(program: torch.export.ExportedProgram | None, opset: int) -> list[str]:
    """The exporter stops at the first such operator."""
    if program is None:
        return []
    try:
        with (
            recurrent.shapes_without_unrolling(),
            private.without_input_guards(),
            private.own_translations_first(),
        ):
            plain, table = idioms.in_plain_operators(program), translations.table(program)
            return private.untranslated_operators(plain, table, max(opset, DEFAULT_OPSET))
    except Exception as error:  # it is refused for something else, which the message names
        print(f"The operators without a translation cannot be listed: {summarize(error)}")
        return []


def _refusal(errors: Sequence[Exception], untranslated: Sequence[str]) -> UnsupportedError:
    """The most telling of the strategies' errors, and every operator. The log has them all."""
    causes = [cause for error in errors for cause in _causes(error)]
    refusals = [cause for cause in causes if isinstance(cause, UnsupportedError)][:1]
    matches = filter(None, (_OPERATOR_IN_MESSAGE.search(str(cause)) for cause in causes))
    named = [] if refusals else [next(filter(None, found.groups())) for found in matches][:1]
    if operators := [name.replace(".", "::", 1) for name in (*named, *untranslated)]:
        refusals.append(
            lacking(
                "operator",
                (
                    f"The model uses the operator {name}, which has no translation to ONNX"
                    for name in operators
                ),
                "Compute that step with other operators, or outside the model; "
                "--set source.submodule=NAME exports a part of it.",
            )
        )
    if refusals:
        return together(refusals)
    return UnsupportedError(
        f"torch cannot capture the model as a graph: {summarize(list(_causes(errors[0]))[-1], 400)}"
        "\nChange the model until torch.export.export accepts it; the log has the whole error."
    )
