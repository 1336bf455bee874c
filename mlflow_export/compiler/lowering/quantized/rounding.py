"""From floats to codes and back.

QuantizeLinear looks at what made its input. Bounds become those of the codes, constant factors are
multiplied out, and operators that only move elements are done afterwards, on the codes.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from mlflow_export.compiler.dots import code_type
from mlflow_export.compiler.expressions import Coding, Expr, load
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.lowering.integers import native
from mlflow_export.compiler.lowering.quantized.functions import as_table, looked_up, swish
from mlflow_export.compiler.lowering.quantized.moving import move, moved_inputs
from mlflow_export.compiler.lowering.tensors import Codes, Tensors
from mlflow_export.compiler.views import View

_BYTES = ("int8", "uint8")
_MOST_TERMS = 4


@dataclass(frozen=True)
class _Target:
    """The codes of `x * factor / scale`."""

    factor: float
    scale: float
    coding: Coding

    def code(self, x: float) -> int:
        coding = self.coding
        with np.errstate(over="ignore"):
            scaled = np.float32(x) * np.float32(self.factor) / np.float32(self.scale)
        return int(np.clip(np.rint(scaled) + coding.zero, coding.low, coding.high))


def _scalars(node: Node) -> tuple[float, int] | None:
    """Return the scale and the zero point, if there is one of each, known and in float32."""
    scale, zero = node.input(1), node.input(2)
    if scale is None or scale.data is None or scale.size != 1 or scale.dtype != "float32":
        return None
    if not 0 < scale.data.item() < np.inf or (zero and (zero.data is None or zero.size != 1)):
        return None
    return scale.data.item(), zero.data.item() if zero and zero.data is not None else 0


def _dequantize(tensors: Tensors, node: Node) -> Codes | None:
    x, scalars = node.inputs[0], _scalars(node)
    if x is None or x.dtype not in _BYTES or scalars is None or node.outputs[0].dtype != "float32":
        return None
    codes = as_codes(tensors, x)
    return Codes(codes.view, codes.zero + scalars[1], np.array(scalars[0]))


def as_codes(tensors: Tensors, tensor: Tensor) -> Codes:
    """Return a tensor of 8-bit integers in the type that the processor multiplies."""
    return tensors.codes(tensor) or Codes(*native(tensors.plan, tensors.view(tensor)), np.ones(()))


def _quantize(tensors: Tensors, node: Node) -> Codes | None:
    x, scalars, dtype = node.inputs[0], _scalars(node), node.outputs[0].dtype
    if x is None or x.dtype != "float32" or scalars is None or dtype not in _BYTES:
        return None
    limits = np.iinfo(code_type(tensors.plan.cpu))
    moved = limits.min - np.iinfo(dtype).min
    if table := as_table(tensors, node):
        results = (table[1].astype(int) + moved).astype(limits.dtype)
        expr = looked_up(as_codes(tensors, table[0]).view, results)
        return Codes(tensors.plan.compute(expr, x.shape), moved, np.ones(()))
    target = _Target(1, scalars[0], Coding(scalars[1] + moved, limits.min, limits.max))
    return Codes(_encoded(tensors, x, target), moved, np.ones(()))


def _encoded(tensors: Tensors, x: Tensor, target: _Target) -> View:
    node = None if tensors.codes(x) else tensors.private_maker(x)
    if node and (inner := _looked_through(node, target)):
        return _encoded(tensors, *inner)
    coding = target.coding
    if node and (inputs := moved_inputs(node)) and coding.low <= coding.zero <= coding.high:
        parts = [_encoded(tensors, tensor, target) for tensor in inputs]
        return move(tensors, node, parts, coding.zero)[0]
    dtype, ratio = code_type(tensors.plan.cpu), target.factor / target.scale
    whole = Coding(coding.zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
    given = tensors.plain_codes(x)
    if (
        given
        and (given.zero, coding) == (coding.zero, whole)
        and abs(given.step * ratio - 1) < 1e-4
    ):
        return given.view
    if (linear := _linear(tensors, x)) and linear.terms:
        value = linear.times(np.array(ratio)).formula()
    elif (gated := swish(tensors, x, ratio)) is not None:
        value = gated
    else:
        value = load(tensors.view(x))
        value = value if target.factor == 1 else value * target.factor
        value = value if target.scale == 1 else value / target.scale
    return tensors.plan.compute(Expr("code", dtype, (value,), value=coding), x.shape)


def _looked_through(node: Node, target: _Target) -> tuple[Tensor, _Target] | None:
    """Return a node's input, and a target that does the node's work as well."""
    x, *others = node.inputs
    constants = [t.data.item() for t in others if t and t.data is not None and t.size == 1]
    if x is None or x.shape != node.outputs[0].shape or len(constants) < sum(map(bool, others)):
        return None
    if node.op == "Mul" and target.factor == 1 and 0 < constants[0] < np.inf:
        return x, replace(target, factor=constants[0])
    if node.op not in ("Relu", "Clip") or np.isnan(constants).any():
        return None
    low = 0 if node.op == "Relu" else constants[0] if node.input(1) else -np.inf
    high = constants[-1] if node.input(2) else np.inf
    coding = Coding(target.coding.zero, target.code(min(low, high)), target.code(high))
    return x, replace(target, coding=coding)


@dataclass(frozen=True, eq=False)
class _Linear:
    """A sum of codes and a constant."""

    terms: tuple[Codes, ...]
    constant: np.ndarray

    def times(self, factor: np.ndarray) -> _Linear:
        terms = tuple(term.times(factor) for term in self.terms)
        return _Linear(terms, self.constant * factor)

    def formula(self) -> Expr:
        """Its products and sums are never fused, so every processor rounds them alike."""
        total = reduce(operator.add, (term.formula("float32") for term in self.terms))
        constant = View.of(self.constant.astype(np.float32))
        return total + load(constant) if self.constant.any() else total


def _linear(tensors: Tensors, x: Tensor | None) -> _Linear | None:
    if x is None:
        return None
    if x.data is not None:
        return _Linear((), x.data.astype(np.float64)) if np.isfinite(x.data).all() else None
    if codes := tensors.codes(x):
        return _Linear((codes,), np.zeros(()))
    node = tensors.private_maker(x)
    if node is None or node.op not in ("Add", "Mul"):
        return None
    if not (a := _linear(tensors, node.inputs[0])) or not (b := _linear(tensors, node.inputs[1])):
        return None
    if node.op == "Add":
        terms = a.terms + b.terms
        return _Linear(terms, a.constant + b.constant) if len(terms) <= _MOST_TERMS else None
    return None if a.terms and b.terms else a.times(b.constant) if a.terms else b.times(a.constant)


def _rescale(tensors: Tensors, node: Node) -> Codes | None:
    """Codes times a positive number are the same codes, with another step."""
    x, factor = node.inputs
    codes = tensors.plain_codes(x)
    if x is None or codes is None or (x.dtype, x.shape) != ("float32", node.outputs[0].shape):
        return None
    if factor is None or factor.data is None or factor.size != 1:
        return None
    return codes.times(factor.data.item()) if 0 < factor.data.item() < np.inf else None


RULES = {"DequantizeLinear": _dequantize, "Mul": _rescale, "QuantizeLinear": _quantize}
