"""Groups a graph's operators into the layers that are quantized, or kept in float, together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlflow_export.errors import UnsupportedError


@dataclass(frozen=True)
class Operator:
    name: str
    sources: tuple[str, ...]
    """The operators whose results it takes."""
    weights: int = 0
    """How many weights it has, for a convolution, a matrix product or an embedding."""


@dataclass(frozen=True)
class Layer:
    name: str
    weights: int
    operators: tuple[str, ...] = ()


def find_layers(operators: Sequence[Operator]) -> list[Layer]:
    """One layer for each operator with weights, with those that follow it up to the next.

    `operators` are in running order. What comes before the first weights or after the last is
    in no layer: it is pre- and post-processing, where int8 saves nothing and loses most.
    """
    feeds_weights: set[str] = set()
    for operator in reversed(operators):
        if operator.weights or operator.name in feeds_weights:
            feeds_weights.update(operator.sources)
    weighted = [operator for operator in operators if operator.weights]
    if not weighted:
        raise UnsupportedError(
            "The model has no convolution, matrix product or embedding with float32 weights, "
            "which is what int8 makes smaller.\nLeave `precision` at fp32."
        )
    layer_of = {operator.name: index for index, operator in enumerate(weighted)}
    members = [[operator.name] for operator in weighted]
    for operator in operators:
        before = [layer_of[name] for name in operator.sources if name in layer_of]
        if before and not operator.weights and operator.name in feeds_weights:
            layer_of[operator.name] = max(before)
            members[max(before)].append(operator.name)
    return [
        Layer(operator.name, operator.weights, tuple(names))
        for operator, names in zip(weighted, members, strict=True)
    ]
