"""Conversion by torch's older exporter: for TorchScript models, and where torch.export fails."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils.weak import WeakIdKeyDictionary

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.sources.torch import sigmoids
from mlflow_export.sources.torch.attention import padding_as_in_inference, without_fused_attention
from mlflow_export.sources.torch.ceil_mode import pad_for_last_windows
from mlflow_export.sources.torch.network import Network, tensors_in
from mlflow_export.sources.torch.symbolics import own_translations

_READS_VALUES = {
    *("__array__", "__bool__", "__contains__", "__float__", "__index__", "__int__"),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}
_READS_ONLY_SHAPE = {"empty_like", "new_ones", "new_zeros", "ones_like", "zeros_like"}


def convert(
    network: Network,
    inputs: Sequence[TensorSpec],
    arguments: tuple[torch.Tensor, ...],
    opset: int,
    scratch: Path,
) -> ir.Model:
    names = [f"input_{index}" for index in range(len(inputs))]
    dynamic = {
        name: {axis: f"{name}_{axis}" for axis, size in enumerate(spec.shape) if size == DYNAMIC}
        for name, spec in zip(names, inputs, strict=True)
    }
    older = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    (folder := scratch / "torchscript").mkdir(exist_ok=True)
    with (
        torch.no_grad(),
        without_fused_attention(),
        padding_as_in_inference(network),
        _packed_outputs_in_use(network),
        own_translations(),
    ):
        torch.onnx.export(
            _traceable(network, arguments),
            arguments,
            str(folder / "model.onnx"),
            input_names=names,
            dynamic_axes=dynamic,
            opset_version=min(max(opset, DEFAULT_OPSET), 20),
            **older,
        )
    model = ir.load(folder / "model.onnx")
    _restore_unused_inputs(model, names, inputs, arguments)
    sigmoids.keep_tails(model)
    pad_for_last_windows(model)
    return model


def holds_script(network: Network) -> bool:
    return any(isinstance(module, torch.jit.ScriptModule) for module in network.modules())


def _traceable(network: Network, arguments: tuple[torch.Tensor, ...]) -> torch.nn.Module:
    """A trace keeps one side of a branch, and would be right only for rows that take that side."""
    if not isinstance(network.module, torch.jit.ScriptModule):
        with _ValueReads(arguments) as reads:
            network(*arguments)
        if reads.first is None and not holds_script(network):
            return _Constant(network)
        try:
            network = network.around(torch.jit.script(network.module)) if reads.first else network
        except Exception as error:
            raise UnsupportedError(
                f"The model's Python code reads the values of a tensor ({reads.first}), so no "
                "graph is right for every input.\nUse tensor operators there, such as torch.where "
                "or torch.cond, or log the model after torch.jit.script."
            ) from error
    return torch.jit.trace(network, arguments, check_trace=False, strict=False)


class _Constant(torch.nn.Module):
    """The exporter calls `train(mode)` on the way in and out, which a saved program refuses."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def train(self, mode: bool = True) -> _Constant:
        return self

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.network(*tensors)


class _ValueReads(torch.overrides.TorchFunctionMode):
    """Notes the first place at which Python reads a value that depends on the inputs."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.first: str | None = None
        self._derived = WeakIdKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        name = getattr(function, "__name__", "")
        if name not in _READS_ONLY_SHAPE and any(
            tensor in self._derived for tensor in tensors_in([arguments, keywords]).values()
        ):
            written = arguments[0] if name == "__setitem__" else result
            self._derived.update(dict.fromkeys(tensors_in(written).values()))
            if name in _READS_VALUES and self.first is None:
                frame = traceback.extract_stack(limit=2)[0]
                if not frame.filename.startswith(str(Path(torch.__file__).parent)):
                    place = f"{Path(frame.filename).name}, line {frame.lineno}"
                    self.first = f"Tensor.{name} in {frame.name}, {place}"
        return result


@contextlib.contextmanager
def _packed_outputs_in_use(network: Network) -> Iterator[None]:
    """The exporter crashes on a packed sequence when the model keeps only the last state."""

    def use(_module: Any, _arguments: Any, answer: Any) -> Any:
        steps, state = answer
        if not isinstance(steps, PackedSequence):
            return answer
        nothing = pad_packed_sequence(steps)[0][:0].sum()
        return steps, (state[0] + nothing, state[1]) if isinstance(
            state, tuple
        ) else state + nothing

    with contextlib.ExitStack() as stack:
        for module in network.modules():
            if isinstance(module, torch.nn.RNNBase):
                stack.enter_context(module.register_forward_hook(use))
        yield


def _restore_unused_inputs(
    model: ir.Model,
    names: Sequence[str],
    inputs: Sequence[TensorSpec],
    arguments: Sequence[torch.Tensor],
) -> None:
    """This exporter drops an input that no output depends on; callers still pass it."""
    kept = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()
    for name, spec, tensor in zip(names, inputs, arguments, strict=True):
        dtype = ir.DataType.from_numpy(tensor.numpy().dtype)
        shape = [None if size == DYNAMIC else size for size in spec.shape]
        model.graph.inputs.append(kept[name] if name in kept else ir.val(name, dtype, shape))
