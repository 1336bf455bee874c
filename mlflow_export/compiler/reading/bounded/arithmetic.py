"""Follows a graph's arithmetic on sizes, to learn which small tensors hold which counts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.reading.bounded.counts import (
    Atom,
    Count,
    at_most,
    either,
    equal,
    least,
    most,
    negation,
)
from mlflow_export.compiler.reading.evaluate import evaluate
from mlflow_export.compiler.reading.tracer import Tracer

_LONGEST = 256
_DEEPEST = 64
_MOVING = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze"}
_MOVING |= {"Transpose", "Unsqueeze"}
_FORMULAS: dict[str, Callable[..., Count | None]] = {
    "Abs": lambda a: most(a, -a),
    "Add": operator.add,
    "And": least,
    "Cast": lambda a: a,
    "Div": lambda a, b: a // b if a.low >= 0 and b.low > 0 else None,
    "Equal": equal,
    "Greater": lambda a, b: negation(at_most(a, b)),
    "GreaterOrEqual": lambda a, b: at_most(b, a),
    "Less": lambda a, b: negation(at_most(b, a)),
    "LessOrEqual": at_most,
    "Max": lambda *all: reduce(most, all),
    "Min": lambda *all: reduce(least, all),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": negation,
    "Or": most,
    "Relu": lambda a: most(a, 0),
    "Sub": operator.sub,
    "Where": either,
}
_REDUCTIONS: dict[str, Callable[[Count, Count], Count]] = {
    "ReduceMax": most,
    "ReduceMin": least,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}


class Arithmetic:
    """Counts come in arrays of objects. None stands for a tensor that may hold fractions."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._counts: dict[Tensor, np.ndarray | None] = {}
        self._makers: dict[Tensor, Node] = {}
        self._seen = 0

    def note(self, tensor: Tensor, counts: list[Count]) -> None:
        self._counts[tensor] = np.array(counts, object).reshape(tensor.shape)

    def maker(self, tensor: Tensor) -> Node | None:
        for node in self._tracer.nodes[self._seen :]:
            self._makers.update(dict.fromkeys(node.outputs, node))
        self._seen = len(self._tracer.nodes)
        return self._makers.get(tensor)

    def has_followed(self, tensor: object) -> bool:
        if not isinstance(tensor, Tensor) or tensor.data is not None:
            return False
        return self._counts.get(tensor) is not None

    def folded(self, tensor: Tensor) -> Tensor:
        """Return a constant for a tensor whose counts are all known."""
        counts = None if tensor.data is not None else self.counts(tensor)
        if counts is None or not all(own.is_known for own in counts.flat):
            return tensor
        return Tensor.of(
            np.reshape([own.constant for own in counts.flat], tensor.shape), tensor.dtype
        )

    def counts(self, tensor: Tensor, depth: int = 0) -> np.ndarray | None:
        if tensor.size > _LONGEST or not (limits := _limits(tensor.dtype)):
            return None
        if tensor not in self._counts:
            (low, high), is_float = limits, tensor.dtype.startswith("float")
            found = [
                own
                if own is not None and low <= own.low and own.high <= high
                else Count.of(Atom(low, high, tensor=tensor, place=place))
                if not is_float
                else None
                for place, own in enumerate(self._derived(tensor, depth))
            ]
            self._counts[tensor] = None
            if all(own is not None for own in found):
                self.note(tensor, [own for own in found if own is not None])
        return self._counts[tensor]

    def _derived(self, tensor: Tensor, depth: int) -> list[Count | None]:
        unknown: list[Count | None] = [None] * tensor.size
        if tensor.data is not None:
            values = tensor.data.ravel().tolist()
            return [Count(value) if float(value).is_integer() else None for value in values]
        if (node := self.maker(tensor)) is None or depth > _DEEPEST:
            return unknown
        if node.op in _MOVING:
            return self._moved(node, tensor, depth) or unknown
        formula = _formula(node)
        given = [own for own in node.inputs[: 1 if node.op in _REDUCTIONS else None] if own]
        arrays = [self.counts(own, depth + 1) for own in given] if formula else [None]
        found = [array for array in arrays if array is not None]
        if formula is None or len(found) < len(arrays):
            return unknown
        if node.op in _REDUCTIONS:
            return (
                [reduce(formula, found[0].flat)] if tensor.size == 1 and given[0].size else unknown
            )
        spread = (np.broadcast_to(array, tensor.shape).flat for array in found)
        return [formula(*own) for own in zip(*spread, strict=True)]

    def _moved(self, node: Node, tensor: Tensor, depth: int) -> list[Count | None] | None:
        """Run the operator on the elements' numbers, to see where each goes."""
        moved = len(node.inputs) if node.op == "Concat" else 1
        if any(own and own.data is None for own in node.inputs[moved:]):
            return None
        pool: list[Count | None] = []
        numbered = []
        for own in node.inputs[:moved]:
            if own is None or (counts := self.counts(own, depth + 1)) is None:
                return None
            numbered.append(Tensor.of(len(pool) + np.arange(own.size).reshape(own.shape)))
            pool += counts.flat
        outputs = evaluate(node.proto, [*numbered, *node.inputs[moved:]], self._tracer.opsets)
        numbers = np.asarray(outputs[node.outputs.index(tensor)].data)
        return [pool[number] for number in numbers.flat]


def _formula(node: Node) -> Callable[..., Count | None] | None:
    dtype = node.outputs[0].dtype
    if (node.op, dtype) == ("Cast", "bool"):
        return lambda a: negation(equal(a, 0))
    if node.op == "Clip":
        steps = [step for n, step in ((1, most), (2, least)) if node.input(n)]
        return lambda a, *ends: reduce(
            lambda own, pair: pair[0](own, pair[1]), zip(steps, ends, strict=True), a
        )
    if node.op == "Div" and dtype.startswith("float"):
        return None
    return _FORMULAS.get(node.op) or _REDUCTIONS.get(node.op)


def _limits(dtype: str) -> tuple[int, int] | None:
    """Return the range in which a type, and int64, hold every whole number."""
    if dtype == "bool":
        return 0, 1
    if dtype in ("float16", "float32", "float64"):
        return -(2 ** np.finfo(dtype).nmant), 2 ** np.finfo(dtype).nmant
    if dtype in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return None
