"""A detector whose candidates come from one torch module."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from mlflow_export.normalization.detection import Candidates, Found
from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.sources.detector import Detector
from mlflow_export.sources.torch import trials
from mlflow_export.sources.torch.conversion import Conversion
from mlflow_export.sources.torch.network import Network, to_array, to_tensors

Step = Callable[..., Sequence[torch.Tensor]]
DISTURBANCES = (1e-5, -1e-5)
"""Of a tensor's largest value; several times what float32 rounds a network by."""


class TorchDetector(Detector):
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self._may_choose = True

    def propose(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        """The boxes and scores of `Candidates`, each with a batch axis."""
        raise NotImplementedError

    def candidates(self, image: np.ndarray) -> Candidates:
        with torch.no_grad():
            return Candidates(*(to_array(own[0]) for own in self.propose(torch.tensor(image))))

    def disturbed(self, image: np.ndarray) -> Iterator[Candidates]:
        """RT-DETR and its like go on with their best places, which tie in a plain image."""
        for size in DISTURBANCES if self._may_choose else ():
            with _DisturbedTopk(size) as mode:
                found = self.candidates(image)
            self._may_choose = mode.was_called
            if not mode.was_called:
                return
            yield found

    def to_onnx(self, spec: TensorSpec, scratch: Path) -> ir.Model:
        return step_to_onnx(self.module, self.propose, (spec,), scratch)


def with_noise(tensor: torch.Tensor, size: float) -> torch.Tensor:
    noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
    return tensor + size * tensor.nan_to_num(0, 0, 0).abs().max() * noise


class _DisturbedTopk(torch.overrides.TorchFunctionMode):
    def __init__(self, size: float) -> None:
        super().__init__()
        self._size, self.was_called = size, False

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function in (torch.topk, torch.Tensor.topk) and arguments:
            self.was_called = True
            arguments = (with_noise(arguments[0], self._size), *arguments[1:])
        return function(*arguments, **(keywords or {}))


class _Stepping(torch.nn.Module):
    """Holds `owner`, so that capture takes the tensors that `step` reads for weights."""

    def __init__(self, owner: torch.nn.Module, step: Step) -> None:
        super().__init__()
        self.owner, self._step = owner, step

    def forward(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        return self._step(*tensors)


def step_to_onnx(
    owner: torch.nn.Module, step: Step, inputs: tuple[TensorSpec, ...], scratch: Path
) -> ir.Model:
    """The batch is fixed at 1 if the step's code depends on it."""
    network = Network(_Stepping(owner, step).eval(), [spec.name for spec in inputs], {})
    conversion = Conversion(network)
    if inputs[0].shape[0] == DYNAMIC:
        captured = conversion.capture(inputs, _rows_to_trace(inputs))
        if captured != inputs or conversion.program is None:
            inputs = trials.with_batch(inputs, 1)
            conversion.forget()
    trace = _rows_to_trace(inputs)
    with torch.no_grad():
        count = len(network(*to_tensors(trace)))
    outputs = [TensorSpec(name=f"{inputs[0].name}/{n}", dtype="", shape=()) for n in range(count)]
    return conversion.to_onnx(inputs, outputs, trace, None, scratch)


def _rows_to_trace(inputs: Sequence[TensorSpec]) -> dict[str, np.ndarray]:
    rows = trials.TRACED_ROWS if inputs[0].shape[0] == DYNAMIC else None
    return {s.name: np.ones((rows or s.shape[0], *s.shape[1:]), s.dtype) for s in inputs}


def corners(centred: torch.Tensor) -> torch.Tensor:
    """From the centre, width and height on the last axis."""
    centres, halves = centred[..., :2], centred[..., 2:] / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def as_found(answer: dict[str, torch.Tensor], most: int) -> Found:
    order = answer["scores"].argsort(descending=True, stable=True)[:most]
    return Found(*(to_array(answer[name][order]) for name in ("boxes", "scores", "labels")))
