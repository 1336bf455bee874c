"""The kinds of fault: slips that converters make, each as a rewrite of one node."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.faults.planting import Slip, Spot

Found = Iterator[tuple[str, str]]

_TREES = "TreeEnsembleRegressor"
_OTHER_STRICTNESS = {"Greater": "GreaterOrEqual", "Less": "LessOrEqual"}
_OTHER_STRICTNESS |= {loose: strict for strict, loose in _OTHER_STRICTNESS.items()}
_OTHER_MODE = {b"BRANCH_LEQ": b"BRANCH_LT", b"BRANCH_LT": b"BRANCH_LEQ", b"LEAF": b"LEAF"}
_SPECIAL_TESTS = ("IsNaN", "IsInf")
_LARGEST_EPSILON = 2e-3


def _is_epsilon(s: Spot, name: str) -> bool:
    return 0 < (s.scalar(name) or 0) < _LARGEST_EPSILON


def lost_epsilon(s: Spot) -> Found:
    if s.op in ("LayerNormalization", "BatchNormalization", "InstanceNormalization"):
        yield "epsilon is 0", s.again(epsilon=0.0)
        yield (
            "epsilon is 100 times as large",
            s.again(epsilon=100 * s.attributes.get("epsilon", 1e-5)),
        )
    for place, name in enumerate(s.inputs[:2] if s.op in ("Add", "Max", "Clip") else ()):
        if _is_epsilon(s, name):
            yield "epsilon is lost", s.inputs[1 - place]
            for factor in (100, 0.01):
                other = s.constant(factor * s.scalar(name))
                inputs = (other if own == name else own for own in s.inputs)
                yield f"epsilon is {factor} times as large", s.again(*inputs)


def lost_mask(s: Spot) -> Found:
    """A select that keeps one branch, a mask that is not applied, or half a condition."""
    if s.op == "Where" and s.origin(s.inputs[0]) not in _SPECIAL_TESTS:
        for side, name in zip(("first", "second"), s.inputs[1:], strict=True):
            if name in s.facts.fed:
                yield f"always its {side} branch", _in_full(s, name)
    for place, name in enumerate(s.inputs if s.op in ("Mul", "And", "Or") else ()):
        maker = s.facts.makers.get(name)
        is_mask = maker and maker.op_type == "Cast" and s.dtype(maker.input[0]).kind == "b"
        if s.op != "Mul" or is_mask:
            yield f"operand {place} is not applied", _in_full(s, s.inputs[1 - place])


def _in_full(s: Spot, name: str) -> str:
    """Broadcast to the shape of the node's result, without computing the other operands."""
    if s.shape(name) == s.shape(s.output):
        return name
    return s.new("Expand", name, s.new("Shape", s.again()))


def lost_nan_guard(s: Spot) -> Found:
    if s.op == "Where" and s.origin(s.inputs[0]) in _SPECIAL_TESTS:
        negated = s.facts.makers[s.inputs[0]].op_type == "Not"
        yield f"{s.origin(s.inputs[0])} is not acted on", _in_full(s, s.inputs[2 - negated])
    if s.op in _SPECIAL_TESTS:
        other = _SPECIAL_TESTS[s.op == "IsNaN"]
        wider = s.new(other, s.cast(s.inputs[0], np.float32))
        yield f"true for {other[2:]} too", s.new("Or", s.again(), wider)
    if s.op == _TREES and any(ways := s.attributes["nodes_missing_value_tracks_true"]):
        for what, chosen in _parts_of_trees(s):
            lost = [way * (not own) for way, own in zip(ways, chosen, strict=True)]
            yield f"NaN goes right {what}", s.again(nodes_missing_value_tracks_true=lost)


def _parts_of_trees(s: Spot) -> Iterator[tuple[str, np.ndarray]]:
    features, trees = (np.array(s.attributes[f"nodes_{n}ids"]) for n in ("feature", "tree"))
    yield "in all nodes", features >= 0
    yield from ((f"for feature {own}", features == own) for own in np.unique(features)[:6])
    yield from ((f"in tree {own}", trees == own) for own in np.unique(trees)[::5])


def select_as_arithmetic(s: Spot) -> Found:
    if s.op == "Where" and (dtype := s.dtype(s.output)).kind == "f":
        keep, drop = (s.cast(own, dtype) for own in (s.inputs[0], s.new("Not", s.inputs[0])))
        parts = s.new("Mul", keep, s.inputs[1]), s.new("Mul", drop, s.inputs[2])
        yield "products and a sum", s.new("Add", *parts)
    if s.op in ("Relu", "Elu"):
        x, dtype = s.inputs[0], s.dtype(s.output)
        above = s.new("Greater", x, s.constant(0))
        result = s.new("Mul", x, s.cast(above, dtype))
        if s.op == "Elu":
            curve = s.new("Sub", s.new("Exp", x), s.constant(1))
            result = s.new("Add", result, s.new("Mul", curve, s.cast(s.new("Not", above), dtype)))
        yield "a product with x > 0", result


def wrong_rounding(s: Spot) -> Found:
    x, whole = s.inputs[0], s.dtype(s.output).kind == "i"
    if s.op == "Floor":
        yield "truncates", s.cast(x, np.int64, s.dtype(x))
        yield "ceil(x) - 1", s.new("Sub", s.new("Ceil", x), s.constant(1))
    elif s.op == "Ceil":
        yield "floor(x) + 1", s.new("Add", s.new("Floor", x), s.constant(1))
        yield "away from zero", s.new("Mul", s.new("Sign", x), s.new("Ceil", s.new("Abs", x)))
    elif s.op == "Round":
        yield "halves go up", s.new("Floor", s.new("Add", x, s.constant(0.5)))
        size = s.new("Floor", s.new("Add", s.new("Abs", x), s.constant(0.5)))
        yield "halves go away from zero", s.new("Mul", s.new("Sign", x), size)
    elif s.op == "Cast" and whole and s.dtype(x).kind == "f":
        yield from ((f"{op} for truncation", s.again(s.new(op, x))) for op in ("Floor", "Round"))
    elif s.op == "Mod" and whole:
        yield "the sign of the other operand", s.again(fmod=1 - s.attributes.get("fmod", 0))
    elif s.op == "Div" and whole:
        multiple = s.new("Sub", x, s.new("Mod", *s.inputs))
        yield "floor for truncation", s.again(multiple, s.inputs[1])


def wrong_strictness(s: Spot) -> Found:
    if s.op in _OTHER_STRICTNESS:
        yield _OTHER_STRICTNESS[s.op], s.new(_OTHER_STRICTNESS[s.op], *s.inputs)
    for what, chosen in _parts_of_trees(s) if s.op == _TREES else ():
        modes = zip(s.attributes["nodes_modes"], chosen, strict=True)
        changed = [_OTHER_MODE[mode] if own else mode for mode, own in modes]
        yield f"< and <= swapped {what}", s.again(nodes_modes=changed)


def zeroed_channel(s: Spot) -> Found:
    shape, axis = s.shape(s.output), 1 if s.op == "Conv" else -1
    is_layer = s.op in ("Conv", "Gemm", "MatMul", "Concat", "Softmax", "Relu", "Where")
    is_layer |= s.output in s.facts.outputs
    if is_layer and s.dtype(s.output).kind == "f" and len(shape) > 1 and shape[axis] > 1:
        for channel in range(min(shape[axis], 16)):
            keep = np.arange(shape[axis]) != channel
            keep = keep.reshape(-1, *[1] * (len(shape) - 2)) if axis == 1 else keep
            yield f"channel {channel} is zero", s.new("Mul", s.again(), s.constant(keep))


def lost_clip(s: Spot) -> Found:
    if s.op == "Clip":
        x, low, high = [*s.inputs, "", ""][:3]
        if low and not _is_epsilon(s, low):
            yield "no lower bound", s.again(x, "", high) if high else x
        if high:
            yield "no upper bound", s.again(x, low) if low else x
    for place, name in enumerate(s.inputs if s.op in ("Max", "Min") else ()):
        if s.scalar(name) is not None and not _is_epsilon(s, name):
            yield "the bound is lost", s.inputs[1 - place]
    if s.op in ("Abs", "Relu"):
        yield "left out", s.inputs[0]
    if s.op == "Relu":
        yield "ReLU6", s.new("Clip", s.inputs[0], s.constant(0), s.constant(6))


def naive_formula(s: Spot) -> Found:
    """The textbook's formula, which overflows or cancels where the operator does not."""
    x = s.inputs[0]

    def over_one_more(power: str, top: str) -> str:
        return s.new("Div", top, s.new("Add", power, s.constant(1)))

    if s.op in ("Softmax", "LogSoftmax"):
        axis, power = s.attributes.get("axis", -1), s.new("Exp", x)
        shares = s.new("Div", power, s.new("ReduceSum", power, s.constant([axis], np.int64)))
        yield "exp / sum(exp)", shares if s.op == "Softmax" else s.new("Log", shares)
        if s.op == "LogSoftmax":
            yield "log(softmax)", s.new("Log", s.new("Softmax", x, axis=axis))
    elif s.op == "Softplus":
        yield "log(1 + exp)", s.new("Log", s.new("Add", s.new("Exp", x), s.constant(1)))
    elif s.op == "ReduceLogSumExp":
        total = s.new("ReduceSum", s.new("Exp", x), *s.inputs[1:], **s.attributes)
        yield "log(sum(exp))", s.new("Log", total)
    elif s.op == "Sigmoid":
        yield "exp / (exp + 1)", over_one_more(power := s.new("Exp", x), power)
    elif s.op == "Tanh":
        power = s.new("Exp", s.new("Add", x, x))
        yield "by exp(2x)", over_one_more(power, s.new("Sub", power, s.constant(1)))
    elif s.op == "Div" and s.scalar(x) == 1 and s.origin(s.inputs[1]) == "Add":
        power = s.facts.makers[s.inputs[1]].input
        if len(exps := [own for own in power if s.origin(own) == "Exp"]) == 1:
            inverse = s.new("Exp", s.new("Neg", s.facts.makers[exps[0]].input[0]))
            yield "exp / (exp + 1)", over_one_more(inverse, inverse)
    elif s.op == "LayerNormalization" and s.attributes.get("axis", -1) == -1:
        last = s.constant([-1], np.int64)
        mean, square = (s.new("ReduceMean", own, last) for own in (x, s.new("Mul", x, x)))
        variance = s.new("Sub", square, s.new("Mul", mean, mean))
        spread = s.new(
            "Sqrt", s.new("Add", variance, s.constant(s.attributes.get("epsilon", 1e-5)))
        )
        scaled = s.new("Mul", s.new("Div", s.new("Sub", x, mean), spread), s.inputs[1])
        yield "variance as E[x^2] - E[x]^2", s.new("Add", scaled, s.inputs[2])


def wrong_padding(s: Spot) -> Found:
    """How a window or a resampling treats the ends, and sizes that do not divide."""
    pads = s.attributes.get("pads", ())
    if s.op == "Pad":
        for mode in sorted({b"constant", b"edge"} - {s.attributes.get("mode", b"constant")}):
            yield f"mode {mode.decode()}", s.again(mode=mode)
    if s.op in ("MaxPool", "AveragePool"):
        yield "the other ceil_mode", s.again(ceil_mode=1 - s.attributes.get("ceil_mode", 0))
    if s.op == "AveragePool" and any(pads):
        counted = 1 - s.attributes.get("count_include_pad", 0)
        yield "the other count_include_pad", s.again(count_include_pad=counted)
    if s.op == "MaxPool" and any(pads):
        half = len(pads) // 2
        widths = s.constant([0, 0, *pads[:half], 0, 0, *pads[half:]], np.int64)
        yield "pads with zeros", s.again(s.new("Pad", s.inputs[0], widths), pads=None)
    if s.op == "Conv" and any(pads):
        totals = np.reshape(pads, (2, -1)).sum(axis=0).tolist()
        yield "pads the end only", s.again(pads=[0] * len(totals) + totals)
    if s.op == "Resize":
        yield "rounds to the nearest", s.again(nearest_mode="round_prefer_ceil")
        for mode in ("half_pixel", "align_corners"):
            yield mode, s.again(coordinate_transformation_mode=mode)


def narrow_cast(s: Spot) -> Found:
    """An operand passes through a type that holds fewer of its values."""
    computes = ("Add", "Sub", "Mul", "Div", "Mod", "Clip", "Min", "Max", "Equal", _TREES)
    if s.op in (*computes, *_OTHER_STRICTNESS) and (x := s.inputs[0]) in s.facts.fed:
        narrower = {"int64": ("int32", "float32"), "int32": ("float32",), "float64": ("float32",)}
        for dtype in narrower.get(s.dtype(x).name, ()):
            yield f"through {dtype}", s.again(s.cast(x, dtype, s.dtype(x)), *s.inputs[1:])


SLIPS: dict[str, Slip] = {
    "lost or wrong epsilon": lost_epsilon,
    "lost mask or branch": lost_mask,
    "lost NaN guard": lost_nan_guard,
    "select as arithmetic": select_as_arithmetic,
    "wrong rounding": wrong_rounding,
    "> for >=": wrong_strictness,
    "zeroed channel": zeroed_channel,
    "lost clip": lost_clip,
    "naive formula": naive_formula,
    "wrong padding": wrong_padding,
    "narrow cast": narrow_cast,
}
