"""torch, for the calls that followed code makes (`sources.networks`)."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.networks.steps import Framework, Program
from mlflow_export.sources.torch import private
from mlflow_export.sources.torch.conversion import Conversion
from mlflow_export.sources.torch.loading import unwrapped
from mlflow_export.sources.torch.network import Network
from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import purity

_EVAL = "Call eval() on the model, in load_context() or before this line."
_TYPED = {
    **{torch.Tensor: np.float32, torch.FloatTensor: np.float32, torch.DoubleTensor: np.float64},
    **{torch.LongTensor: np.int64, torch.IntTensor: np.int32, torch.BoolTensor: np.bool_},
}


@dataclass(frozen=True)
class _Call:
    """A module's method, with the modes that its parts had when the code called it."""

    module: torch.nn.Module
    name: str
    modes: tuple[bool, ...]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.module, self.name)(*args, **kwargs)


def _modes(module: torch.nn.Module) -> tuple[bool, ...]:
    return tuple(getattr(part, "training", False) for part in module.modules())


def _set_modes(module: torch.nn.Module, modes: Sequence[bool]) -> None:
    for part, mode in zip(module.modules(), modes, strict=True):
        if getattr(part, "training", False) != mode:
            part.training = mode


@contextlib.contextmanager
def _as_called(calls: Sequence[_Call]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for call in calls:
            stack.callback(_set_modes, call.module, _modes(call.module))
            _set_modes(call.module, call.modes)
        yield


class _Module(torch.nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.training, self.program = False, program
        self.parts = torch.nn.ModuleList(dict.fromkeys(call.module for call in program.networks))

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.program(*tensors)


class _Torch(Framework):
    tensor_type = torch.Tensor
    checks_one_hot = True

    def owns(self, function: Any) -> bool:
        is_module = isinstance(getattr(function, "__self__", function), torch.nn.Module)
        return is_module or purity.module_of(function).partition(".")[0] == "torch"

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.from_numpy(np.array(array, order="C"))

    def array(self, tensor: torch.Tensor) -> np.ndarray:
        return tensor.numpy(force=True)

    def dtype_for(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(function, type) and function in _TYPED and len(args) == 1:
            return _TYPED[function]
        if not any(function is own for own in (torch.tensor, torch.as_tensor, torch.from_numpy)):
            return NotImplemented
        dtype = args[1] if args[1:] else kwargs.get("dtype")
        return None if dtype is None else torch.empty(0, dtype=dtype).numpy().dtype

    def network_in(self, function: Any) -> _Call | None:
        if isinstance(function, torch.nn.Module):
            module, name = unwrapped(function), "__call__"
        elif isinstance(getattr(function, "__self__", None), torch.nn.Module):
            module, name = unwrapped(function.__self__), function.__name__
        elif isinstance(function, torch.ScriptMethod):
            module, name = private.module_of_method(function), function.name
        else:
            return None
        for part in module.modules():
            kind = getattr(part, "original_name", type(part).__name__)
            if "BatchNorm" in kind and getattr(part, "training", False):
                raise OtherRows("Batch normalization in training mode", _EVAL)
        return _Call(module, name, _modes(module))

    @contextlib.contextmanager
    def running(self, networks: Sequence[Any]) -> Iterator[None]:
        before = torch.get_rng_state()
        with _as_called(networks), torch.no_grad():
            yield
        if not torch.equal(before, torch.get_rng_state()):
            is_training = any(any(call.modes) for call in networks)
            raise Blocked(
                "This depends on chance" + ", as dropout does in training mode" * is_training,
                _EVAL if is_training else "Use the mean in place of a random draw.",
            )

    def count(self, tensor: torch.Tensor) -> Any:
        return tensor.shape[0]

    def reshape(self, tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return tensor.reshape(shape)

    def for_each_row(self, function: Callable[..., Any], tensors: Sequence[Any]) -> Any:
        return torch.vmap(function)(*tensors)

    def to_onnx(
        self, program: Program, inputs: tuple[TensorSpec, ...], outputs: Sequence[TensorSpec],
        trace: Tensors, opset: int,
    ) -> ir.Model:  # fmt: skip
        conversion = Conversion(Network(_Module(program), [spec.name for spec in inputs], {}))
        with (
            _as_called(program.networks),
            torch.enable_grad(),
            tempfile.TemporaryDirectory() as own,
        ):
            model = conversion.to_onnx(inputs, outputs, trace, opset, Path(own))
            if conversion.size_bounds(inputs):
                raise UnsupportedError(
                    "The model's code depends on the number of rows.\nTreat any number alike."
                )
            return ir.external_data.load_to_model(model)


FRAMEWORK = _Torch()
