"""Operators and short formulas on special values, each with NumPy's answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from scipy import special

f32 = np.float32
INF, NAN = np.inf, np.nan
BOOL, HALF, FLOAT, INT16, INT64 = 9, 10, 1, 5, 7


@dataclass(frozen=True)
class Edge:
    name: str
    build: Callable
    """Takes a `Formulas` and the inputs' names, and returns the output's name."""
    want: Callable | None
    """None: ONNX's reference implementation, which is written in NumPy."""
    inputs: tuple[np.ndarray, ...]
    rtol: float
    atol: float


def edge(name, build, want, *inputs, rtol=2e-5, atol=1e-30):
    return Edge(name, build, want, inputs, rtol, atol)


def applying(op_type, *constants, **attributes):
    return lambda g, *inputs: g.op(op_type, *inputs, *constants, **attributes)


def signed(values, dtype):
    return np.array([0, *values, *(-value for value in values)], dtype)


def pairs(values, keep=lambda a, b: a == a):
    a, b = (axis.ravel() for axis in np.meshgrid(values, values))
    return a[keep(a, b)], b[keep(a, b)]


def truncated(a, b):
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(f32)


def softplus(x):
    return np.logaddexp(x, 0)


SIZES = [1e-30, 1e-12, 1e-5, 0.1, 0.49999997, 0.5, 1, 1.5, 2.5, 6, 10, 17, 20, 50, 80, 1e4, 1e9]
FINITE = np.append(signed([*SIZES, 2**23 + 1, 1e30], f32), f32(-0.0))
SPECIAL = np.append(FINITE, f32([INF, -INF, NAN]))
WHOLE = signed([1, 2, 7, 255, 1009, 2**24 + 1, 20_000_001, 1_500_000_007, 2**31 - 1], np.int64)
COUNTS = np.arange(-300, 300, dtype=f32)
BYTES = np.uint8([0, 1, 100, 145, 255])
LARGE_ROWS = np.array(
    [[2**24 + 1, 2**24, 2**24 + 2], [-20_000_001, -20_000_003, -20_000_002], [1, 2, -7]]
)


def functions():
    exact = {
        "Abs": abs,
        "Ceil": np.ceil,
        "Floor": np.floor,
        "Round": np.rint,
        "Sign": np.sign,
        "Sqrt": np.sqrt,
        "Exp": np.exp,
        "Log": np.log,
        "Tanh": np.tanh,
        "Softplus": softplus,
        "Reciprocal": np.reciprocal,
        "IsNaN": np.isnan,
        "IsInf": np.isinf,
        "ThresholdedRelu": lambda x: np.where(x > 1, x, 0),
    }
    for name, want in exact.items():
        yield edge(name, applying(name), want, SPECIAL)
    near = {"Sigmoid": special.expit, "Erf": special.erf, "Gelu": lambda x: x * special.ndtr(x)}
    for name, want in near.items():
        yield edge(name, applying(name), want, SPECIAL, atol=5e-7)
    for power in (0.0, 2.0, 3.0, 0.5, -1.0, 1.5):
        yield edge(f"x ** {power}", applying("Pow", power), lambda x, p=power: x**p, FINITE)
    for name, want in {
        "Equal": np.equal,
        "Less": np.less,
        "GreaterOrEqual": np.greater_equal,
    }.items():
        yield edge(name, applying(name), want, *pairs(f32([0, -0.0, 1, INF, -INF, NAN])))
    yield edge("to bool", applying("Cast", to=BOOL), lambda x: x != 0, SPECIAL)
    yield edge("to int", applying("Cast", to=INT64), np.trunc, FINITE[abs(FINITE) < 2e9])
    yield edge(
        "through float16",
        lambda g, x: g.Cast(g.Cast(x, to=HALF), to=FLOAT),
        lambda x: x.astype(np.float16),
        np.append(SPECIAL, f32([2049, 2051, 65519, 3e-8, 1e-7])),
        rtol=0,
    )
    yield edge(
        "log of a sigmoid",
        lambda g, x: g.Log(g.Add(g.Sigmoid(x), 1e-30)),
        lambda x: np.log(special.expit(x) + 1e-30),
        SPECIAL,
        atol=3e-7,
    )


def formulas():
    yield edge(
        "sign of a negated zero",
        lambda g, x: g.Less(g.Div(1.0, g.Neg(x)), 0.0),
        lambda x: ~np.signbit(x),
        f32([0, -0.0, 2, -2]),
    )
    yield edge(
        "guarded ratio",
        lambda g, x: g.Where(g.Greater(x, 0.0), g.Div(1.0, x), 0.0),
        lambda x: np.where(x > 0, 1 / x, 0),
        SPECIAL,
    )
    yield edge(
        "epsilon after a constant",
        lambda g, x: g.Log(g.Add(g.Sub(1.0, x), 1e-12)),
        lambda x: np.log(1 - x + 1e-12),
        f32([1, 0.5]),
    )
    yield edge(
        "scaling far from zero",
        lambda g, x: g.Div(g.Sub(x, 1.7e9), 300.0),
        lambda x: (x - 1.7e9) / 300,
        COUNTS * 128 + f32(1.7e9),
    )
    for size in (41.0, 60.0):
        build = lambda g, x, size=size: g.Floor(g.Div(x, size))  # noqa: E731
        yield edge(f"x // {size}", build, lambda x, size=size: x // size, COUNTS * f32(size))
    a, b = normal(2, 2000)
    a = a * f32(10) ** np.resize(np.arange(-8, 12, dtype=f32), 2000)
    yield edge(
        "x // y", lambda g, *xs: g.Floor(g.Div(*xs)), lambda x, y: x // y, COUNTS * 7, COUNTS
    )
    yield edge(
        "products that tie",
        lambda g, w, x, y, z: g.Sign(g.Sub(g.Mul(w, x), g.Mul(y, z))),
        lambda w, *_: 0 * w,
        *(a, b, b, a),
    )
    yield edge("fmod", applying("Mod", fmod=1), np.fmod, a, b, rtol=0)
    divisions = pairs(f32([0, 0.1, 1, -3, 3600, 1.7e9, INF]))
    yield edge("fmod of round numbers", applying("Mod", fmod=1), np.fmod, *divisions, rtol=0)
    yield edge(
        "NaN replaced after Relu and Clip",
        lambda g, x: g.Where(g.IsNaN(y := g.Clip(g.Relu(x), 0.0, 6.0)), -1.0, y),
        lambda x: np.nan_to_num(x.clip(0, 6), nan=-1),
        SPECIAL,
    )
    for test, found in (("IsNaN", np.isnan), ("IsInf", np.isinf)):
        yield edge(
            f"{test} between other operators",
            lambda g, x, test=test: g.Where(g.op(test, y := g.Mul(x, 2.0)), -1.0, y),
            lambda x, found=found: np.where(found(x), -1, 2 * x),
            SPECIAL,
        )
    yield edge(
        "maximum of a masked row",
        lambda g, x: g.Where(g.IsInf(y := g.ReduceMax(x, [1])), 0.0, y),
        lambda x: np.nan_to_num(x.max(1, keepdims=True), neginf=0),
        f32([[1, -INF], [-INF, -INF]]),
    )


def integers():
    def fits(function):
        return lambda a, b: (b != 0) & (abs(function(a, b)) < 2**31)

    binary = {"Add": np.add, "Mul": np.multiply, "Div": truncated, "Mod": np.mod, "Max": np.maximum}
    with np.errstate(divide="ignore"):
        for name, want in binary.items():
            yield edge(f"int {name}", applying(name), want, *pairs(WHOLE, fits(want)))
    random = np.random.default_rng(0)
    a, b = random.integers(1 - 2**31, 2**31, (2, 4000)) >> random.integers(0, 31, (2, 4000))
    b[b == 0] = 1
    a[::2] = (truncated(a, b) * b + random.integers(-1, 2, 4000)).clip(1 - 2**31, 2**31 - 1)[::2]
    yield edge("any quotient", applying("Div"), truncated, a, b)
    yield edge("any remainder", applying("Mod"), np.mod, a, b)
    yield edge("any fmod", applying("Mod", fmod=1), np.fmod, a[abs(b) > 1], b[abs(b) > 1])
    yield edge("int Equal", applying("Equal"), np.equal, WHOLE, WHOLE - np.sign(WHOLE))
    yield edge("int Less", applying("Less"), np.less, WHOLE, WHOLE - np.sign(WHOLE))
    chosen = lambda g, x, y: g.Where(g.Not(g.Less(x, 0.0)), y, 0)  # noqa: E731
    yield edge("int Where", chosen, lambda x, y: y * (x >= 0), normal(len(WHOLE)), WHOLE)
    yield edge("int Relu", applying("Relu"), lambda x: x.clip(0), WHOLE.astype(np.int32))
    yield edge("int Pow", applying("Pow"), np.power, np.array([3, -7, 4097]), np.array([19, 9, 2]))
    yield edge(
        "hash past int32",
        lambda g, x, y: g.Mod(g.Add(g.Mul(x, 2654435761), y), 1_000_003),
        lambda x, y: (x * 2654435761 + y) % 1_000_003,
        *(a, b),
    )
    for name, want in {"Add": np.add, "Sub": np.subtract, "Div": np.floor_divide}.items():
        yield edge(f"uint8 {name}", applying(name), want, *pairs(BYTES, lambda _, y: y > 0))
    narrowed = lambda g, x: g.Cast(g.Cast(x, to=INT16), to=INT64)  # noqa: E731
    yield edge("through int16", narrowed, lambda x: x.astype(np.int16), WHOLE)
    reductions = {"Sum": np.sum, "Max": np.max, "Min": np.min}
    for name, want in (reductions | {"Mean": lambda x, axis: truncated(x.sum(axis), 3)}).items():
        build = applying(f"Reduce{name}", [1], keepdims=0)
        yield edge(f"int Reduce{name}", build, lambda x, want=want: want(x, 1), LARGE_ROWS)
    table = normal(4, 3)
    lookup = lambda g, x: g.Gather(table, g.Add(x, 1))  # noqa: E731
    yield edge("computed index", lookup, lambda x: table[x + 1], np.array([-5, -2, -1, 2]))


def rows():
    row, ones = normal(21), np.ones(21, f32)
    plain = f32(
        [row, 0 * ones, 3 * ones, row * 1e-6, row * 1e-12, row * 1e4, row + 1000, row.round()]
    )
    masked = f32([*plain, np.where(row > 0, -INF, row), -INF * ones, -1e9 * ones, -3e38 * ones])

    def standard(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)

    def norm(x):
        return np.linalg.norm(x, axis=1, keepdims=True)

    yield edge(
        "softmax of masked rows",
        lambda g, x: g.Where(g.IsNaN(y := g.Softmax(x)), 0.0, y),
        lambda x: np.nan_to_num(special.softmax(x, 1)),
        masked,
    )
    yield edge("ArgMax", applying("ArgMax", axis=1, keepdims=0), lambda x: x.argmax(1), masked)
    yield edge(
        "TopK",
        lambda g, x: g.TopK(x, [5], outputs=2)[1],
        lambda x: np.argsort(-x, 1, kind="stable")[:, :5],
        masked,
    )
    layer = applying("LayerNormalization", ones, 0 * ones, epsilon=1e-12)
    yield edge("LayerNormalization", layer, standard, plain, atol=1e-3)
    group = applying("GroupNormalization", [1.0], [0.0], num_groups=1, epsilon=1e-12)
    yield edge("GroupNormalization", group, standard, plain[:, None], atol=1e-3)
    flat = np.arange(99, dtype=f32)[:, None, None] * 100 + np.zeros(41, f32)
    instance = applying("InstanceNormalization", [1.0], [0.0])
    yield edge("constant channels far from zero", instance, np.zeros_like, flat)
    layer = applying("LayerNormalization", np.ones(41, f32))
    yield edge("constant rows far from zero", layer, np.zeros_like, flat)
    unit = applying("LpNormalization")
    yield edge("LpNormalization", unit, lambda x: np.nan_to_num(x / norm(x)), plain)
    yield edge(
        "epsilon outside the root",
        lambda g, x: g.Div(x, g.Max(g.Sqrt(g.ReduceSum(g.Pow(x, 2.0), [1])), 1e-12)),
        lambda x: x / np.maximum(norm(x), 1e-12),
        plain,
    )


def pooled(x, combine, padding, size, stride, pad):
    """With `ceil_mode`: the last window may be cut short, but starts before the input's end."""
    for axis in (2, 3):
        length, widths = x.shape[axis], [(pad * (own == axis),) * 2 for own in range(4)]
        padded = np.pad(x, widths, constant_values=padding).swapaxes(0, axis)
        starts = range(0, min(length + pad, len(padded) - size + stride), stride)
        x = np.stack([combine(padded[n : n + size], 0) for n in starts]).swapaxes(0, axis)
    return x


def layers():
    def layer(op_type, x, *constants, want=None, **attributes):
        name = f"{op_type} {x.shape} {attributes}"
        return edge(name, applying(op_type, *constants, **attributes), want, x, atol=2e-5)

    for image in (normal(1, 2, 5, 6), normal(1, 2, 3, 7)):
        for size, stride, pad in ((2, 2, 1), (3, 2, 1), (1, 2, 0)):
            window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
            shape = {"size": size, "stride": stride, "pad": pad}
            largest = partial(pooled, combine=np.max, padding=-INF, **shape)
            yield layer("MaxPool", image, want=largest, ceil_mode=1, **window)
            mean = partial(pooled, combine=np.mean, padding=0, **shape)
            yield layer("AveragePool", image, want=mean, ceil_mode=1, count_include_pad=1, **window)
        for settings in (
            {"mode": "nearest", "nearest_mode": "floor"},
            {"mode": "linear"},
            {"mode": "linear", "antialias": 1},
            {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
        ):
            yield layer("Resize", image, "", "", [4, 2], axes=[2, 3], **settings)
    image, weights = normal(2, 3, 4, 5), normal(3, 2, 3, 3)
    for padding in ("SAME_UPPER", "SAME_LOWER"):
        yield layer("ConvTranspose", image, weights, strides=[2, 2], auto_pad=padding)
    yield layer("Pad", image, [0, 0, 2, 1, 0, 0, 1, 3], mode="wrap")
    yield layer("DFT", normal(2, 10, 1), onesided=1)
    yield layer("DFT", normal(2, 3, 10, 2), inverse=1)
    has_real_inverse = "IRFFT" in onnx.defs.get_schema("DFT").attributes["onesided"].description
    for length in (10, 11, 15) if has_real_inverse else ():
        yield layer("DFT", normal(2, 3, 6, 2), np.array(length), inverse=1, onesided=1)


EDGES = [*functions(), *formulas(), *integers(), *rows(), *layers()]
