"""Activation functions between codes, which would take longer in float32 than their layers do."""

from __future__ import annotations

import math

import numpy as np

from mlflow_export.compiler.expressions import Expr, apply, load
from mlflow_export.compiler.graph import Node, Tensor
from mlflow_export.compiler.lowering.elementwise import FORMULAS
from mlflow_export.compiler.lowering.tensors import Tensors
from mlflow_export.compiler.reading.evaluate import evaluate
from mlflow_export.compiler.views import View

_ELEMENTWISE = {*FORMULAS, "QuantizeLinear", "DequantizeLinear"}
_CHEAP = {"Add", "Sub", "Mul", "Relu", "Clip", "Cast", "QuantizeLinear", "DequantizeLinear"}
_MOST_STEPS = 24
_ROUNDER = 1.5 * 2**23
_POWER_OF_2 = (1.000443, 0.703448, 0.238429)
"""From -0.5 to 0.5, with a relative error under 0.0018."""


def as_table(tensors: Tensors, last: Node) -> tuple[Tensor, np.ndarray] | None:
    """Where a node's result is a costly function of one 8-bit tensor alone, return that tensor.

    With it come the results for all its values, from the least on.
    """
    steps: list[Node] = []
    found, wanted = None, {last.outputs[0]}
    while wanted and len(steps) < _MOST_STEPS:
        node = max((tensors.maker(t) for t in wanted), key=tensors.position)
        if node is None or node.op not in _ELEMENTWISE:
            break
        given = [tensor for tensor in node.inputs if tensor is not None]
        if any(t.shape != last.outputs[0].shape if t.data is None else t.size > 1 for t in given):
            break
        steps.append(node)
        wanted = wanted - {node.outputs[0]} | {t for t in given if t.data is None}
        source, *others = wanted
        if not others and source.dtype in ("int8", "uint8"):
            found = source, steps[::-1]
    if found is None or all(node.op in _CHEAP for node in found[1]):
        return None
    source, limits = found[0], np.iinfo(found[0].dtype)
    values = {source: Tensor.of(np.arange(limits.min, limits.max + 1), source.dtype)}
    for node in found[1]:
        inputs = [t and (values[t] if t.data is None else _scalar(t.data)) for t in node.inputs]
        values[node.outputs[0]] = evaluate(node.proto, inputs, {"": node.opset})[0]
    results = values[last.outputs[0]].data
    assert results is not None
    return source, results


def _scalar(data: np.ndarray) -> Tensor:
    return Tensor.of(data.reshape(()))


def looked_up(codes: View, results: np.ndarray) -> Expr:
    """`results` are codes of the same type, for each code from the least on.

    The table has them by a code's bits, and then again for pshufb: in rows of 16, each of which
    gives the results when xored with the 7 rows before it.
    """
    table = np.roll(results, np.iinfo(codes.dtype).min).view(np.uint8)
    rows = table.reshape(16, 16).copy()
    for n in range(1, 16):
        rows[n] ^= np.bitwise_xor.reduce(rows[max(n - 7, 0) : n])
    stored = View.of(np.append(table, rows)).restrided((), ())
    return Expr("lookup", codes.dtype, (load(codes),), stored)


def swish(tensors: Tensors, x: Tensor, factor: float) -> Expr | None:
    """Return `x * factor`, if `x` is a layer's sums times their sigmoid.

    The result is about to be rounded to 8 bits, so an error of 0.2 % is allowed. No product is
    fused with a sum, so every processor gives the same bits.
    """
    node = tensors.private_maker(x)
    if node is None or node.op != "Mul" or not 1e-9 < factor < 1e9:
        return None
    for given, gate in (node.inputs, node.inputs[::-1]):
        sums, sigmoid = tensors.codes(given), gate and tensors.private_maker(gate)
        if sums and sigmoid and (sigmoid.op, sigmoid.inputs) == ("Sigmoid", (given,)):
            break
    else:
        return None
    power = sums.times(-1 / math.log(2)).formula("float32")
    bounded = power.at_least(-60).at_most(60)
    shifted = bounded + _ROUNDER
    rest, unit = bounded - (shifted - _ROUNDER), -1 / math.log(2) / factor
    a, b, c = (unit * coefficient for coefficient in _POWER_OF_2)
    exponent = apply("shift_left", Expr("bits", "int32", (shifted,)), 23)
    bits = Expr("bits", "int32", ((rest * c + b) * rest + a,)) + exponent
    return power / (Expr("bits", "float32", (bits,)) + unit)
