"""The recorded calls on tensors, and how they are run again."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.runner import Tensors
from mlflow_export.tracing.blockers import Blocker

ROWS = object()
"""In a step's arguments: the number of rows."""
TRIED_ROWS = (2, 5)


class Framework(ABC):
    tensor_type: type
    checks_one_hot = False
    """A class past the last is an error, and not a row of zeros."""

    @abstractmethod
    def owns(self, function: Any) -> bool: ...

    @abstractmethod
    def tensor(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def array(self, tensor: Any) -> np.ndarray: ...

    @abstractmethod
    def dtype_for(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """For a call that only makes a tensor of its first argument: the type that it asks for.

        None where it asks for none, and NotImplemented for any other call.
        """

    @abstractmethod
    def network_in(self, function: Any) -> Any:
        """The model that `function` runs, as a hashable callable; or None."""

    @abstractmethod
    def running(self, networks: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        """Steps are run in here, which raises `Blocked` if they drew random numbers."""

    @abstractmethod
    def count(self, tensor: Any) -> Any:
        """The size of the first axis, left open in a graph."""

    @abstractmethod
    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any: ...

    @abstractmethod
    def for_each_row(self, function: Callable[..., Any], tensors: Sequence[Any]) -> Any: ...

    @abstractmethod
    def to_onnx(
        self, program: Program, inputs: tuple[TensorSpec, ...], outputs: Sequence[TensorSpec],
        trace: Tensors, opset: int,
    ) -> ir.Model: ...  # fmt: skip

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.tensor_type)


@dataclass(eq=False)
class Step:
    """Its arguments hold other steps in place of their results. Equal steps are one object."""

    framework: Framework
    place: Blocker
    function: Any = None
    args: Any = ()
    kwargs: Any = field(default_factory=dict)
    inputs: tuple[Step, ...] = ()
    by_row: bool = False
    """It is in code that handles one row, so its tensors have no axis for the rows."""
    is_network: bool = False
    is_part: bool = False
    """It takes one item of a result that has several."""
    exprs: np.ndarray | None = None
    """For a step without a function, which is data: its formulas, in the shape of one row."""
    samples: dict[Any, Any] = field(default_factory=dict)
    """Results by their number of rows and the value that fills the data. They show the shapes."""

    def run(self, values: Mapping[Step, Any], rows: Any = None) -> Any:
        def real(item: Any) -> Any:
            return rows if item is ROWS else values[item] if isinstance(item, Step) else item

        return self.function(*mapped(real, self.args), **mapped(real, self.kwargs))

    def sample(self, rows: int, filling: int) -> Any:
        if (key := (rows, filling)) not in self.samples:
            if self.exprs is None:
                values = {step: step.sample(rows, filling) for step in self.inputs}
                self.samples[key] = self.run(values, rows)
            else:
                array = self.filled(rows, filling)
                self.samples[key] = self.framework.tensor(array[0, ...] if self.by_row else array)
        return self.samples[key]

    def filled(self, rows: int, filling: Any) -> np.ndarray:
        assert self.exprs is not None
        return np.full((rows, *self.exprs.shape), filling, self.exprs.flat[0].dtype)

    def results(self) -> list[Any]:
        """One for each of `TRIED_ROWS`. Most models take ones, also as indices, and else zeros."""
        with self.framework.running(networks_in(leading_to([self]))):
            with contextlib.suppress(Exception):
                return [self.sample(rows, 1) for rows in TRIED_ROWS]
            return [self.sample(rows, 0) for rows in TRIED_ROWS]

    def open_axes(self) -> list[int]:
        few, many = (tuple(result.shape) for result in self.results())
        return [axis for axis, (a, b) in enumerate(zip(few, many, strict=True)) if a != b]

    def axis_of_rows(self) -> int | None:
        """None unless the result is a tensor with just one such axis."""
        results = self.results()
        if not self.framework.is_tensor(results[0]) or len(axes := self.open_axes()) != 1:
            return None
        return axes[0] if tuple(own.shape[axes[0]] for own in results) == TRIED_ROWS else None


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(function, v) for v in value)
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def leading_to(steps: Iterable[Step]) -> list[Step]:
    """Each comes after its inputs."""
    found: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in found:
            for earlier in step.inputs:
                visit(earlier)
            found[step] = None

    for step in steps:
        visit(step)
    return list(found)


def networks_in(steps: Iterable[Step]) -> list[Any]:
    return list(dict.fromkeys(step.function for step in steps if step.is_network))


class Program:
    """Runs the steps that lead to `outputs` on a batch, given a tensor for each of `data`."""

    def __init__(self, outputs: Sequence[Step]) -> None:
        self.outputs, self.framework = outputs, outputs[0].framework
        self.steps = leading_to(outputs)
        self.data = [step for step in self.steps if step.exprs is not None]
        self.networks = networks_in(self.steps)

    def __call__(self, *tensors: Any) -> tuple[Any, ...]:
        values = self.values(tensors)
        return tuple(values[step] for step in self.outputs)

    def values(self, tensors: Sequence[Any]) -> dict[Step, Any]:
        values = dict(zip(self.data, tensors, strict=True))
        for step in self.steps:
            if step.by_row and step.function is not None and not step.is_part:
                values[step] = self._for_each_row(step, [values[own] for own in step.inputs])
            elif step.function is not None:
                values[step] = step.run(values, self.framework.count(tensors[0]))
        return values

    def _for_each_row(self, step: Step, tensors: Sequence[Any]) -> Any:
        """A network that is given a batch of one row can be given the whole batch instead."""

        def run(*own: Any) -> Any:
            return step.run(dict(zip(step.inputs, own, strict=True)))

        def like(result: Any, sample: Any) -> Any:
            if isinstance(sample, dict):
                return {key: like(result[key], own) for key, own in sample.items()}
            if isinstance(sample, list | tuple):
                return list(map(like, result, sample))
            return self.framework.reshape(result, [-1, *sample.shape])

        if step.is_network and all(len(own.shape) > 2 and own.shape[1] == 1 for own in tensors):
            return like(run(*(own[:, 0] for own in tensors)), next(iter(step.samples.values())))
        return self.framework.for_each_row(run, tensors)
