"""Padded tensors, and the steps that the rules for them share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper

from mlflow_export.compiler import graph
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.reading.bounded.arithmetic import Arithmetic
from mlflow_export.compiler.reading.bounded.counts import (
    Atom,
    Count,
    Number,
    at_most,
    equal,
    least,
    most,
    negation,
)
from mlflow_export.compiler.reading.tracer import Tracer

_OUT_OF_RANGE, _PAST_BOUND = 2, 7
"""Statuses, as in driver.h."""
LARGEST_SIZE = 2**27
_PREDICATES = ("And", "Equal", "Less", "LessOrEqual")


@dataclass(frozen=True, eq=False)
class Padded:
    """The corner of `tensor` that has these `sizes`. The rest of it may hold anything.

    It has no `shape`, so that code which does not know of padding cannot use it by mistake.
    """

    tensor: Tensor
    sizes: tuple[Count, ...]
    head: Callable[[int], Any] | None = None
    """Traces the same value again, more cheaply, for a reader of only so many first rows."""
    data = None

    @classmethod
    def of(cls, value: Tensor | Padded) -> Padded:
        return value if isinstance(value, Padded) else cls(value, tuple(map(Count, value.shape)))

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def onnx_type(self) -> int:
        return self.tensor.onnx_type

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if not size.is_known]

    def sizes_with(self, axis: int, *sizes: Count) -> tuple[Count, ...]:
        return (*self.sizes[:axis], *sizes, *self.sizes[axis + 1 :])


Rule = Callable[..., Any]
"""Takes the sizing, the node and a `Padded` or None for each input; returns the outputs."""
Operand = Tensor | Count | int


def integers(values: Any) -> Tensor:
    return Tensor.of(values, "int64")


def bounds(sizes: Sequence[Count]) -> tuple[int, ...]:
    return tuple(size.high for size in sizes)


class Sizing:
    def __init__(self, tracer: Tracer, bound: int | None) -> None:
        self.tracer, self.bound = tracer, bound
        self.arithmetic = Arithmetic(tracer)
        self._made: dict[Any, Any] = {}

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    # Nodes whose results' types are known.

    def add(
        self, op: Any, inputs: Sequence[Tensor | None], *outputs: Tensor, **attrs: Any
    ) -> Tensor:
        """Record an operator, given by its name or its proto. Return the first output."""
        if not any(tensor.size for tensor in outputs):
            return Tensor.of(np.zeros(outputs[0].shape, outputs[0].dtype))
        proto = helper.make_node(op, [], ["y"], **attrs) if isinstance(op, str) else op
        tracer = self.tracer
        tracer.nodes.append(Node(proto, (*inputs,), outputs, tracer.opsets[""], tracer.speculative))
        return outputs[0]

    def each(self, op: str, *operands: Operand) -> Tensor:
        """Apply an elementwise operator. Counts and numbers are int64."""
        inputs = [own if isinstance(own, Tensor) else self.value(own) for own in operands]
        dtype = "bool" if op in _PREDICATES else inputs[-1].dtype
        return self.add(op, inputs, Tensor(dtype, np.broadcast_shapes(*(x.shape for x in inputs))))

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        to = Tensor(dtype, x.shape)
        return x if x.dtype == dtype else self.tracer.op("Cast", x, to=to.onnx_type)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.data is not None:
            return Tensor.of(x.data.reshape(shape))
        return self.add("Reshape", [x, integers(shape)], Tensor(x.dtype, tuple(shape)))

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.add("Expand", [x, integers(shape)], Tensor(x.dtype, tuple(shape)))

    def take(self, x: Tensor, axis: int, places: Tensor) -> Tensor:
        """Gather, where a place beyond the axis is only asked for by padding."""
        shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
        if not x.shape[axis]:
            return Tensor.of(np.zeros(shape, x.dtype))
        places = self.each("Min", self.each("Max", places, 0), x.shape[axis] - 1)
        return self.add("Gather", [x, places], Tensor(x.dtype, shape), axis=axis)

    def again(self, node: Node, *inputs: Tensor | None) -> list[Tensor]:
        """Apply a node's operator as it is, with these in place of its first inputs."""
        return list(self.tracer.apply(node.proto, [*inputs, *node.inputs[len(inputs) :]], {}))

    # Counts.

    def counts(self, node: Node, x: Padded) -> list[Count]:
        """Return the elements of an input that gives sizes or positions."""
        if x.open_axes or (found := self.arithmetic.counts(x.tensor)) is None:
            raise node.unsupported("the shape of its result depends on the input's values")
        return list(found.flat)

    def value(self, count: Number) -> Tensor:
        """Return a count as a scalar."""
        own = Count.of(count)
        if own.is_known:
            return integers(own.constant)

        def make() -> Tensor:
            atoms = ((self.once(a, partial(self._atom, a)), n) for a, n in own.terms.items())
            terms = [x if times == 1 else self.each("Mul", x, times) for x, times in atoms]
            terms += [integers(own.constant)] if own.constant else []
            return reduce(lambda a, b: self.each("Add", a, b), terms)

        scalar: Tensor = self.once(own, make)
        return scalar

    def _atom(self, atom: Atom) -> Tensor:
        if (x := atom.tensor) is not None:
            item = x if x.size == 1 else self.tracer.item(self.reshape(x, [x.size]), 0, atom.place)
            return self.cast(self.reshape(item, ()), "int64")
        if atom.op == "Where":
            return self.each("Where", self.truth(atom.args[0]), *atom.args[1:])
        return self.cast(self.each(atom.op, *atom.args), "int64")

    def truth(self, count: Count) -> Tensor:
        return self.each("Less", 0, count)

    def vector(self, counts: Sequence[Count]) -> Tensor:
        if all(own.is_known for own in counts):
            return integers([own.constant for own in counts])
        stacked = self.tracer.stack([self.value(own) for own in counts], 0)
        self.arithmetic.note(stacked, list(counts))
        return stacked

    def require(self, node: Node, holds: Count, status: int = _OUT_OF_RANGE) -> None:
        """End the run unless this holds. In a branch that is not taken the run goes on."""
        for condition, wanted in self.tracer.branches:
            (taken,) = self.counts(node, Padded.of(condition))
            holds = most(holds, negation(taken) if wanted else taken)
        if holds == 0:
            raise node.unsupported("the sizes of its inputs never fit together")
        if holds != 1:
            out = Tensor("bool", ())
            self.once(
                (holds, status),
                lambda: self.add(graph.REQUIRE, [self.truth(holds)], out, status=status),
            )

    def same(self, node: Node, *sizes: Count) -> Count:
        """Return one of several sizes that must be equal."""
        best = min(sizes, key=lambda size: (not size.is_known, size.high))
        for size in sizes:
            self.require(node, equal(size, best))
        return best

    def size(self, node: Node, count: Count, is_new: bool = False) -> Count:
        """Return a count as an axis's size. `is_new`: it does not follow from other sizes."""
        self.require(node, at_most(0, count))
        count = most(count, 0)
        if self.bound and not count.is_known and (is_new or count.high > LARGEST_SIZE):
            self.require(node, at_most(count, self.bound), _PAST_BOUND)
            count = least(count, self.bound)
        if count.high > LARGEST_SIZE and not count.is_known:
            raise node.unsupported(
                "the shape of its result depends on the input's values, and a size could pass "
                f"{LARGEST_SIZE:,}; the option `bound` sets a lower limit"
            )
        return count

    # Padding.

    def fit(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Add or drop padding."""
        if x.shape == (shape := tuple(shape)):
            return x
        if not x.size:
            return self.expand(Tensor.of(0, x.dtype), shape)
        pads = [0] * len(shape) + [new - old for new, old in zip(shape, x.shape, strict=True)]
        return self.add("Pad", [x, integers(pads)], Tensor(x.dtype, shape))

    def padded(self, x: Tensor, sizes: Sequence[Count]) -> Padded:
        return Padded(self.fit(x, bounds(sizes)), tuple(sizes))

    def places(self, length: int, axis: int = 0, rank: int = 1) -> Tensor:
        """Return 0, 1, 2... along an axis."""
        return integers(np.arange(length).reshape(length, *[1] * (rank - 1 - axis)))

    def mask(self, x: Padded, axes: Sequence[int] | None = None) -> Tensor:
        """Return what is not padding along these axes, in a shape that broadcasts."""
        masks = [
            self.each("Less", self.places(x.tensor.shape[axis], axis, x.rank), x.sizes[axis])
            for axis in x.open_axes
            if axes is None or axis in axes
        ]
        return reduce(lambda a, b: self.each("And", a, b), masks) if masks else Tensor.of(True)

    def filled(self, x: Padded, fill: Any, axes: Sequence[int] | None = None) -> Tensor:
        """Return the tensor, with a number or a scalar in its padding along these axes."""
        if (mask := self.mask(x, axes)).data is not None:
            return x.tensor
        fill = fill if isinstance(fill, Tensor) else Tensor.of(fill, x.dtype)
        return self.each("Where", mask, x.tensor, fill)

    def positions(self, flags: Tensor) -> tuple[Tensor, Count]:
        """Return where a vector's flags are set, padded with zeros, and how many are."""
        if flags.data is not None:
            return integers(np.flatnonzero(flags.data)), Count(int(flags.data.sum()))
        places, count = Tensor("int64", flags.shape), Tensor("int64", ())
        self.add(graph.POSITIONS, [flags], places, count)
        return places, Count.of(Atom(0, flags.size, tensor=count))


def refuse_axis(node: Node, axis: int) -> Exception:
    return node.unsupported(f"the size of its axis {axis} depends on the input's values")
