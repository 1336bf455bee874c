"""A float64 copy of a network. Where its answers differ from the network's, that is rounding."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from mlflow_export.runtime.runner import Tensors
from mlflow_export.sources.torch.network import Network

_MAX_WEIGHT_BYTES = 200 << 20
_NARROW = (torch.float16, torch.bfloat16, torch.float32)


class Float64Copy:
    def __init__(self, network: Network) -> None:
        self._original = network

    def predict(
        self, predict: Callable[[Network, Tensors], Tensors], inputs: Tensors
    ) -> Tensors | None:
        """Call `predict` with the copy; None if the model is too large or insists on float32."""
        if self._network is None:
            return None
        wide = {n: a.astype(np.float64) if a.dtype.kind == "f" else a for n, a in inputs.items()}
        try:
            # The fused attention kernel answers 0 for a NaN query at some lengths, by accident.
            with _new_tensors_in_float64(), sdpa_kernel(SDPBackend.MATH):
                return predict(self._network, wide)
        except Exception:
            return None

    @functools.cached_property
    def _network(self) -> Network | None:
        weights = (*self._original.parameters(), *self._original.buffers())
        try:
            if sum(weight.nbytes for weight in weights) > _MAX_WEIGHT_BYTES:
                return None
            network: Network = copy.deepcopy(self._original).double()
            for module in network.modules():
                _widen_attributes(module)
                if isinstance(module, torch.fx.GraphModule):
                    _widen_casts(module)
        except Exception:
            return None  # it holds something that cannot be copied, such as a lock
        return network


def _widen_attributes(module: torch.nn.Module) -> None:
    """`double()` reaches parameters and buffers only."""
    for name, value in vars(module).items():
        if isinstance(value, torch.Tensor) and value.dtype in _NARROW:
            vars(module)[name] = value.double()


def _widen_casts(module: torch.fx.GraphModule) -> None:
    """A saved program spells out the type of each cast, new tensor and assertion."""

    def widened(argument: Any) -> Any:
        narrow = isinstance(argument, torch.dtype) and argument in _NARROW
        return torch.float64 if narrow else argument

    for node in module.graph.nodes:
        node.args = tuple(map(widened, node.args))
        node.kwargs = {name: widened(value) for name, value in node.kwargs.items()}
    module.recompile()


@contextlib.contextmanager
def _new_tensors_in_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
