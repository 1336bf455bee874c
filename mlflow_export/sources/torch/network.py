"""Gives any module one calling convention: tensors in by position, a flat tuple of tensors out."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value within a module's answer."""

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


class Network(torch.nn.Module):
    def __init__(
        self, module: torch.nn.Module, names: Sequence[str], constants: Mapping[str, Any]
    ) -> None:
        """`names` are the inputs' names; `constants` are passed as keywords on every call."""
        super().__init__()
        self.training = False  # `eval()` raises on the module of a saved program
        self.module = module
        self._names = tuple(names)
        self._constants = dict(constants)
        self._style = _passing_style(module, self._names)

    def around(self, module: torch.nn.Module) -> Network:
        return Network(module, self._names, self._constants)

    def answer(self, *tensors: torch.Tensor) -> Any:
        """What the module itself returns."""
        named = dict(zip(self._names, tensors, strict=True))
        if self._style == "keywords":
            return self.module(**named, **self._constants)
        if self._style == "dict":
            return self.module(named, **self._constants)
        return self.module(*tensors, **self._constants)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_in(self.answer(*tensors)).values())


def _passing_style(module: torch.nn.Module, names: Sequence[str]) -> str:
    if isinstance(module, torch.fx.GraphModule):
        return "positions"  # as MLflow passed them when it saved the program
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]
        known = [argument.name for argument in arguments]
        required = [argument.name for argument in arguments if not argument.has_default_value()]
    else:
        parameters = [
            parameter
            for parameter in inspect.signature(module.forward).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        ]
        known = [parameter.name for parameter in parameters]
        required = [p.name for p in parameters if p.default is p.empty]
    if len(names) > 1 and set(names) <= set(known):
        return "keywords"
    return "dict" if len(required) == 1 and len(known) < len(names) else "positions"


def leaves(answer: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """The values within nested tuples, lists, dicts and dataclasses, in their own order."""
    parts: Any
    if isinstance(answer, Mapping):
        parts = ((str(key), value) for key, value in answer.items())
    elif dataclasses.is_dataclass(answer):
        parts = ((field.name, getattr(answer, field.name)) for field in dataclasses.fields(answer))
    elif isinstance(answer, tuple | list):
        parts = zip(getattr(answer, "_fields", range(len(answer))), answer, strict=True)
    else:
        yield place, answer
        return
    for key, value in parts:
        yield from leaves(value, (*place, key))


def tensors_in(answer: Any) -> dict[Place, torch.Tensor]:
    return {place: value for place, value in leaves(answer) if isinstance(value, torch.Tensor)}


def to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.is_floating_point() and tensor.dtype not in _NUMPY_FLOATS:
        tensor = tensor.float()
    array: np.ndarray = tensor.numpy(force=True)
    return array


def to_tensors(arrays: Mapping[str, np.ndarray]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(np.array(array, order="C")) for array in arrays.values())


def is_list_of_dicts(answer: Any, length: int) -> bool:
    is_list = isinstance(answer, list) and len(answer) == length
    return is_list and all(isinstance(item, Mapping) for item in answer)
