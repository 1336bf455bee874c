"""Writes formulas as nodes of a graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import recipes
from mlflow_export.graphs.onnx.builder import ML_DOMAIN, Builder, Tensor, concat, onnx_type
from mlflow_export.graphs.onnx.curves import note_curves
from mlflow_export.graphs.onnx.lowering.simple import position_in
from mlflow_export.graphs.onnx.splits import mark_branch, mark_product, mark_wave
from mlflow_export.runtime.blanks import RESERVED, kind_of
from mlflow_export.tracing.blockers import UNWRITTEN, Blocker
from mlflow_export.tracing.symbols.expressions import (
    ELEMENTWISE,
    INT,
    OBJECT,
    Expr,
    as_objects,
    const,
    ordered,
)
from mlflow_export.tracing.symbols.stretching import stretched
from mlflow_export.tracing.symbols.times import Time

_WIDE = 16  # from here on, like operations on several columns become one node
_JUMPING = ("Where", "Less", "Greater", "GreaterOrEqual", "Equal", "Floor", "Ceil", "Round", "Fmod")
_RISING_FROM = {"Log": 0, "Log10": 0, "Log2": 0, "Log1p": -1, "Sqrt": 0}


@dataclass(frozen=True, eq=False)
class Place:
    """A column of a matrix in a graph."""

    matrix: Tensor
    index: int
    origin: tuple[str, int] | None = None
    """The graph's input and column whose values these are."""
    blanks: Mapping[str, str] | None = None
    """For strings: the spellings, where they are not the reserved ones."""
    is_param: bool = False
    """It has one value in all the rows of a call."""


def places_of(matrix: Tensor, width: int) -> list[Place]:
    matrix.value.shape = ir.Shape([None, width])
    return [Place(matrix, index) for index in range(width)]


def spelled(value: Any, blanks: Mapping[str, str] | None = None) -> str:
    kind = kind_of(value)
    return (blanks or RESERVED)[kind] if kind else str(value)


class Emitter:
    """A formula is written once. Every value is a matrix with one row for each of the batch."""

    def __init__(self, builder: Builder, context: Any = None) -> None:
        self.builder = builder
        self.context = context
        """What the functions of `block`s need. Its `blockers` get those of what is unknown."""
        self.looked_for: list[tuple[Expr, Sequence[Any]]] = []
        """Each value that is looked for among keys, with those."""
        self._places: dict[Expr, Place] = {}
        self._blocks: dict[Expr, Sequence[Place]] = {}
        self._columns: dict[Expr, Tensor] = {}
        self._zeros: Tensor | None = None

    def adopt(self, expr: Expr, place: Place) -> None:
        """The graph has that value already."""
        if place.matrix.builder is self.builder:
            self._places[expr] = place

    def places(self, exprs: Sequence[Expr]) -> list[Place]:
        due = [e for e in ordered(exprs, self._places) if e.op != "const" and e not in self._blocks]
        for _, level in itertools.groupby(due, lambda expr: expr.depth):
            alike: dict[Any, list[Expr]] = {}
            for expr in level:
                kinds = tuple((arg.dtype, arg.op == "const") for arg in expr.args)
                joins = expr.op in ELEMENTWISE and expr.dtype != OBJECT
                alike.setdefault((expr.op, expr.dtype, kinds) if joins else expr, []).append(expr)
            for group in alike.values():
                for part in [group] if len(group) >= _WIDE else ([expr] for expr in group):
                    self._write(part)
        for expr in exprs:
            if expr not in self._places:
                self._places[expr] = places_of(self._repeated(expr), 1)[0]
        return [self._places[expr] for expr in exprs]

    def matrix(self, exprs: Sequence[Expr]) -> Tensor:
        """The values side by side. They have one type."""
        if len(exprs) == 1 and exprs[0] in self._columns:
            return self._columns[exprs[0]]
        parts = []
        for matrix, run in itertools.groupby(self.places(exprs), lambda place: place.matrix):
            indices, shape = [place.index for place in run], matrix.value.shape
            is_whole = shape is not None and indices == list(range(int(str(shape[1]))))
            parts.append(
                matrix if is_whole else places_of(matrix.take(indices), len(indices))[0].matrix
            )
        joined = parts[0] if len(parts) == 1 else places_of(concat(parts), len(exprs))[0].matrix
        if len(exprs) == 1 and exprs[0].op != "const":
            self._columns[exprs[0]] = joined
        return joined

    def texts(self, expr: Expr) -> Tensor:
        """A column of strings, with the reserved spellings."""
        if expr.op == "const":
            return self.builder.constant(spelled(expr.data), object)
        texts = self.matrix([expr])
        for kind, own in (self._places[expr].blanks or RESERVED).items():
            if own != RESERVED[kind]:
                texts = texts.replace(_numbered(texts, [own]).equals(0), RESERVED[kind])
        return texts

    def _operand(self, exprs: Sequence[Expr]) -> Tensor:
        if exprs[0].dtype == OBJECT:
            return self.texts(exprs[0])
        if exprs[0].op != "const":
            return self.matrix(exprs)
        if len(set(exprs)) > 1:
            return self.builder.constant([expr.data for expr in exprs], exprs[0].dtype)
        return self._constant(exprs[0])

    def _constant(self, expr: Expr) -> Tensor:
        """One value for each, since `thresholds` knows a clip by its limit being used twice."""
        known: dict[Expr, Tensor] = self.builder.graph.meta.setdefault("tracing.constants", {})
        if expr not in known:
            known[expr] = self.builder.constant(expr.data, expr.dtype)
        return known[expr]

    def _repeated(self, constant: Expr) -> Tensor:
        if self._zeros is None:
            graph = self.builder.graph
            given = sorted(map(self.builder.wrap, graph.inputs), key=lambda t: t.dtype.kind != "f")
            first = given[0] if given else self._stand_in(np.dtype(float))
            first = first.reshape(0, -1).take([0])
            if first.dtype == OBJECT:
                first = _numbered(first, [""])
            flags = first.is_nan() if first.dtype.kind == "f" else first.cast(INT).equals(0)
            self._zeros = flags.cast(INT)
        value = spelled(constant.data) if constant.dtype == OBJECT else constant.data
        return self._zeros.look_up(np.array([value, value], constant.dtype))

    def _stand_in(self, dtype: np.dtype) -> Tensor:
        """An input, for a trial in a graph of its own."""
        value = ir.val(self.builder.name("input"), onnx_type(dtype), ir.Shape([None, 1]))
        self.builder.graph.inputs.append(value)
        return self.builder.wrap(value)

    def _write(self, group: Sequence[Expr]) -> None:
        expr = group[0]
        if expr.op == "block":
            self._blocks[expr] = expr.data[0](self, expr.args, *expr.data[1:])
        elif expr.op == "part":
            self._places[expr] = self._blocks[expr.args[0]][expr.data]
        elif expr.op in ("time", "box"):  # a step that is followed takes the formula instead
            own = Time.of(expr).ticks() if expr.op == "time" else expr.args[0]
            self._places[expr] = self.places([own])[0]
        elif expr.op == "input":
            place: Place = expr.data
            if place.matrix.builder is not self.builder:
                place = Place(self._stand_in(expr.dtype), 0, place.origin, place.blanks)
            self._places[expr] = place
        else:
            result = self._single(expr) if expr.op not in ELEMENTWISE else self._elementwise(group)
            if (node := result.value.producer()) is not None and _is_branch(expr):
                mark_branch(node)
            elif node is not None and expr.op == "Mul" and expr.dtype == INT:
                mark_product(node)
            if len(group) == 1 and (found := stretched(expr)) is not None:
                note_curves(result, wide := self.matrix([found[0]]), [found[1]])
                if expr.op == "Where" and expr.args[2].op in ("Sin", "Cos", "Tan"):
                    mark_wave(wide.value.producer())
            self._places.update(zip(group, places_of(result, len(group)), strict=True))

    def _single(self, expr: Expr) -> Tensor:
        if expr.op == "unknown":  # the code is refused, but the steps after it are still followed
            self.context.blockers |= expr.blockers
            return self._repeated(const("" if expr.dtype == OBJECT else 0, expr.dtype))
        first = self.matrix(expr.args[:1])
        if expr.op == "lookup":
            is_text = expr.dtype == OBJECT
            return first.look_up(as_objects(map(spelled, expr.data)) if is_text else expr.data)
        if isinstance(expr.data, Blocker):
            stand_in = self.builder.node("StringConcat", [first], [OBJECT])[0]
            stand_in.value.meta[UNWRITTEN] = expr.data
            return stand_in
        if expr.op == "digits":
            return first.cast(OBJECT)
        if expr.op == "recipe":
            others = (self.matrix([arg]) for arg in expr.args[1:])
            return recipes.derived(first, expr.data, *others)
        assert expr.op == "place", expr.op
        self.looked_for.append((expr.args[0], expr.data))
        if first.dtype != OBJECT:
            return position_in(first, np.array(expr.data, first.dtype))
        blanks = self._places[expr.args[0]].blanks
        return _numbered(first, [spelled(key, blanks) for key in expr.data])

    def _elementwise(self, group: Sequence[Expr]) -> Tensor:
        op, dtype = group[0].op, group[0].dtype
        args = [self._operand(exprs) for exprs in zip(*(e.args for e in group), strict=True)]
        if op == "Cast":
            return _cast(args[0], dtype)
        if op == "Where" and dtype.kind in "iu" and dtype not in (INT, np.int32):
            return args[2].cast(INT).replace(args[0], args[1]).cast(dtype)
        result = (
            _COMPOSED[op](*args) if op in _COMPOSED else self.builder.op(op, *args, dtype=dtype)
        )
        if (least := _RISING_FROM.get(op)) is not None:
            x = args[0]
            result = result.replace(x.is_nan(), x)
            curves = [lambda values: ELEMENTWISE[op](np.maximum(values, least))] * len(group)
            note_curves(result, x.replace(x < least, np.nan), curves)
        return result


def _is_branch(expr: Expr) -> bool:
    """Whether its value jumps where an argument passes some value."""
    is_cut = expr.op == "Cast" and expr.dtype.kind in "iu" and expr.args[0].dtype.kind == "f"
    return is_cut or expr.op in _JUMPING


def _numbered(texts: Tensor, keys: Iterable[str]) -> Tensor:
    keys = list(keys)
    table = {"keys_strings": keys, "values_int64s": list(range(len(keys)))}
    node = texts.builder.node
    return node("LabelEncoder", [texts], [INT], ML_DOMAIN, default_int64=len(keys), **table)[0]


def _cast(x: Tensor, dtype: np.dtype) -> Tensor:
    """NumPy wraps a whole number around that a small type cannot hold; runtimes may not."""
    if dtype.kind not in "iu" or dtype.itemsize >= 4 or np.can_cast(x.dtype, dtype):
        return x.apply("Cast", dtype=dtype, to=int(onnx_type(dtype)))
    lowest = int(np.iinfo(dtype).min)
    return ((x.cast(INT) - lowest).apply("Mod", 256**dtype.itemsize) + lowest).cast(dtype)


def _log1p(x: Tensor) -> Tensor:
    near = x + 1
    corrected = near.apply("Log") * (x / (near - 1))
    return corrected.replace(abs(x) < 1e-5, x - x * x * (0.5 - x / 3)).replace(
        x > 1e7, near.apply("Log")
    )


def _expm1(x: Tensor) -> Tensor:
    series = x * ((((x / 5 + 1) * x / 4 + 1) * x / 3 + 1) * x / 2 + 1)
    return (x.apply("Exp") - 1).replace(abs(x) < 3e-3, series).replace(x.is_nan(), x)


def _cosine(x: Tensor) -> Tensor:
    """ONNX Runtime has only `Sin` in float64."""
    half = (x * 0.5).apply("Sin")
    return 1 - half * half * 2


def _arctangent(x: Tensor) -> Tensor:
    """ONNX Runtime has it in float32 only; one of Newton's steps gives the other digits."""
    guess = x.cast(np.float32).apply("Atan").cast(x.dtype)
    sine, cosine = guess.apply("Sin"), _cosine(guess)
    step = (x * cosine - sine) / (cosine + x * sine)
    quarter_turn = x.like(math.pi / 2).replace(x < 0, -math.pi / 2)
    return (guess + step).replace(abs(x) > 1e6, quarter_turn - 1 / x)


def _logarithm(base: int) -> Callable[[Tensor], Tensor]:
    """Exact for a power of the base, as NumPy's is, so that its floor counts digits."""

    def logarithm(x: Tensor) -> Tensor:
        rough = x.apply("Log") / math.log(base)
        whole = rough.apply("Round")
        place = whole.replace(~(abs(whole) < 31), 0).cast(INT) + 30
        powers = [float(f"1e{n}") if base == 10 else 2.0**n for n in range(-30, 31)]
        return rough.replace(place.look_up(powers, x.dtype).equals(x), whole)

    return logarithm


def _common_bits(x: Tensor, y: Tensor) -> Tensor:
    if x.builder.opset < 18:
        raise UnsupportedError("A bitwise operation needs ONNX opset 18.\nUse 18 or later.")
    return x.apply("BitwiseAnd", y)


_COMPOSED: dict[str, Callable[..., Tensor]] = {
    "Atan": _arctangent,
    "BitwiseAnd": _common_bits,
    "Cos": _cosine,
    "Exp": lambda x: x.apply("Exp").replace(x.is_nan(), x),  # OpenVINO's makes a number of NaN
    "Expm1": _expm1,
    "Fmod": lambda x, y: x.apply("Mod", y, fmod=1),
    "Log10": _logarithm(10),
    "Log1p": _log1p,
    "Log2": _logarithm(2),
    "Tan": lambda x: x.apply("Sin") / _cosine(x),
}
