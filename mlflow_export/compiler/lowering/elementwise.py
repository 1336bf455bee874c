"""Operators whose every output element follows from the input elements at the same place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from mlflow_export.compiler.expressions import Expr, apply, const, load, where
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule, computed_as, select
from mlflow_export.compiler.views import View

Formula = Callable[..., Expr]
"""Takes the node and a formula or None for each input."""

_FUNCTIONS = (
    *("Abs", "Ceil", "Floor", "Round", "Sqrt", "Exp", "Log", "Erf", "Sigmoid", "Softplus"),
    *("Log1p", "Expm1", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Not", "Equal", "Less"),
)


def _clip(_: Node, x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return (x * alpha + beta).at_least(0).at_most(1)


def _elu(x: Expr, alpha: float, width: float = 1) -> Expr:
    return where(x < 0, (apply("exp", x if width == 1 else x / width) - 1) * alpha, x)


def _gelu(node: Node, x: Expr) -> Expr:
    if node.attrs.get("approximate") == "tanh":
        step = apply("tanh", (x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi))
    else:
        step = apply("erf", x * math.sqrt(0.5))
    return x * 0.5 * (step + 1)


def _power(_: Node, base: Expr, exponent: Expr) -> Expr:
    known = exponent.value if exponent.op == "const" else None
    if known in (1, 2, 3, 4):
        return reduce(operator.mul, [base] * int(known))
    if base.is_float and known in (0.5, -0.5, -1):
        root = base if known == -1 else apply("sqrt", base)
        return root if known == 0.5 else 1 / root
    dtype = base.dtype if base.is_float else "float64"
    return apply("pow", base.cast(dtype), exponent.cast(dtype)).cast(base.dtype)


def _mod(node: Node, x: Expr, y: Expr) -> Expr:
    rest = apply("fmod", x, y)
    if node.attrs.get("fmod"):
        return rest
    return where(~rest.equals(0) & apply("xor", rest < 0, y < 0), rest + y, rest)


def _is_inf(node: Node, x: Expr) -> Expr:
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    tests = [x.equals(value) for name, value in signs.items() if node.attrs.get(name, 1)]
    return reduce(operator.or_, tests, const(False, "bool"))


def _cast(node: Node, x: Expr) -> Expr:
    dtype = node.outputs[0].dtype
    return x.cast(dtype).cast(computed_as(dtype))


def _shift(node: Node, x: Expr, bits: Expr) -> Expr:
    op = "shift_left" if node.attrs["direction"] == "LEFT" else "shift_right"
    beyond = where(x < 0, -1, x * 0) if op == "shift_right" and x.dtype[0] == "i" else 0
    return where((bits >= 0) & (bits < 8 * np.dtype(x.dtype).itemsize), apply(op, x, bits), beyond)


def _shrink(node: Node, x: Expr) -> Expr:
    bias, limit = node.attrs.get("bias", 0.0), node.attrs.get("lambd", 0.5)
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0))


def _function(name: str, _: Node, *args: Expr) -> Expr:
    return apply(name, *args)


FORMULAS: dict[str, Formula] = {
    **{name: partial(_function, name.lower()) for name in _FUNCTIONS},
    **{f"Bitwise{name}": partial(_function, name.lower()) for name in ("And", "Or", "Xor", "Not")},
    "BitShift": _shift,
    "Cast": _cast,
    "Celu": lambda n, x: _elu(x, n.attrs.get("alpha", 1.0), n.attrs.get("alpha", 1.0)),
    "Clip": _clip,
    "Elu": lambda n, x: _elu(x, n.attrs.get("alpha", 1.0)),
    "Gelu": _gelu,
    "Greater": lambda _, x, y: x > y,
    "GreaterOrEqual": lambda _, x, y: x >= y,
    "HardSigmoid": lambda n, x: _hard_sigmoid(
        x, n.attrs.get("alpha", 0.2), n.attrs.get("beta", 0.5)
    ),
    "HardSwish": lambda _, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "IsInf": _is_inf,
    "IsNaN": lambda _, x: x.is_nan(),
    "LeakyRelu": lambda n, x: where(x < 0, x * n.attrs.get("alpha", 0.01), x),
    "LessOrEqual": lambda _, x, y: x <= y,
    "Max": lambda _, *xs: reduce(partial(apply, "max"), xs),
    "Mean": lambda _, *xs: reduce(operator.add, xs) / len(xs),
    "Min": lambda _, *xs: reduce(partial(apply, "min"), xs),
    "Mish": lambda _, x: x * apply("tanh", apply("softplus", x)),
    "Mod": _mod,
    "Neg": lambda _, x: -x,
    "Pow": _power,
    "PRelu": lambda _, x, slope: where(x < 0, x * slope, x),
    "Reciprocal": lambda _, x: 1 / x,
    "Relu": lambda _, x: x.at_least(0),
    "Selu": lambda n, x: _elu(x, n.attrs.get("alpha", 1.6732632)) * n.attrs.get("gamma", 1.050701),
    "Shrink": _shrink,
    "Sign": lambda _, x: where(x > 0, 1, where(x < 0, -1, x)),
    "Softsign": lambda _, x: x / (abs(x) + 1),
    "Sum": lambda _, *xs: reduce(operator.add, xs),
    "ThresholdedRelu": lambda n, x: where(x > n.attrs.get("alpha", 1.0), x, 0),
    "Where": lambda _, condition, yes, no: where(condition, yes, no),
}


def _elementwise(plan: Plan, node: Node, *inputs: View | None) -> View:
    expr = FORMULAS[node.op](node, *(view and load(view) for view in inputs))
    return plan.compute(expr, node.outputs[0].shape)


def _batch_normalization(plan: Plan, node: Node, x: View, *statistics: View) -> View:
    if node.attrs.get("training_mode") or len(node.outputs) > 1:
        raise node.unsupported("it is in training mode")
    epsilon = node.attrs.get("epsilon", 1e-5)
    scale, bias, mean, variance = (view.insert(1, x.rank - 2) for view in statistics)
    if scale.array is not None and variance.array is not None:
        deviation = np.sqrt(variance.array.astype(np.float64) + epsilon)
        factor = load(View.of((scale.array / deviation).astype(x.dtype)))
    else:
        factor = load(scale).cast(x.dtype) / apply("sqrt", load(variance).cast(x.dtype) + epsilon)
    centered = load(x) - load(mean).cast(x.dtype)
    expr = apply("fma", centered, factor, load(bias).cast(x.dtype))
    return plan.compute(expr, x.shape)


def _per_axis(node: Node, x: View, parameter: View) -> Expr:
    """A scale or zero point: for the whole tensor, each position on an axis, or each block."""
    if parameter.size == 1:
        return load(parameter.split(()))
    axis = node.attrs.get("axis", 1) % x.rank
    if block := node.attrs.get("block_size"):
        return select(parameter, axis, np.arange(x.shape[axis]) // block)
    return load(parameter.insert(1, x.rank - 1 - axis))


def _quantize(plan: Plan, node: Node, x: View, scale: View, zero: View | None = None) -> View:
    dtype = node.outputs[0].dtype
    value = apply("round", load(x).cast("float32") / _per_axis(node, x, scale).cast("float32"))
    if zero is not None:
        value += _per_axis(node, x, zero).cast("float32")
    limits = np.iinfo(dtype)
    return plan.compute(value.at_least(limits.min).at_most(limits.max).cast(dtype), x.shape)


def _dequantize(plan: Plan, node: Node, x: View, scale: View, zero: View | None = None) -> View:
    value = load(x).cast("int32")
    if zero is not None:
        value -= _per_axis(node, x, zero).cast("int32")
    return plan.compute(value.cast(scale.dtype) * _per_axis(node, x, scale), x.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(FORMULAS, _elementwise),
    "BatchNormalization": _batch_normalization,
    "DequantizeLinear": _dequantize,
    "QuantizeLinear": _quantize,
}
