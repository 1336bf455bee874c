"""Emits a formula for one vector of elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mlflow_export.compiler.expressions import Expr
from mlflow_export.compiler.kernels import coding, functions, values
from mlflow_export.compiler.kernels.builder import Index, Kernel, offset
from mlflow_export.compiler.kernels.lookup import look_up
from mlflow_export.compiler.kernels.values import Value, binary, cast, choose, number
from mlflow_export.compiler.operations import Producer
from mlflow_export.compiler.views import View

_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round": "rint"}
_HEAVIEST_UNROLLED = 12


class Evaluator:
    """What is the same in every lane stays a scalar."""

    def __init__(
        self,
        kernel: Kernel,
        index: Sequence[Index],
        axis: int | None,
        lanes: int,
        known: Mapping[Expr, Value],
    ) -> None:
        """The vector has `lanes` elements along `axis`, the first of them at `index`."""
        self.kernel = kernel
        self.index = index
        self.axis = axis
        self.lanes = lanes
        self.known = dict(known)

    def __call__(self, expr: Expr) -> Value:
        for node in expr.nodes(self.known):
            value = self._compute(node)
            self.known[node] = value if node.op in ("const", "load") else self.kernel.let(value)
        return self.known[expr]

    def store(self, out: View, expr: Expr) -> None:
        stride = self._stride(out)
        value = values.spread(self(expr), self.lanes if stride else 1)
        self.kernel.store(self.kernel.memory(out), offset(self.index, out.strides), value, stride)

    def _stride(self, view: View) -> int:
        return 0 if self.axis is None else view.strides[self.axis]

    def _compute(self, expr: Expr) -> Value:
        if expr.op == "const":
            return number(expr.value, expr.dtype)
        if (expansion := functions.expansion(expr)) is not None:
            return self(expansion)
        args = [self.known[arg] for arg in expr.args]
        if expr.view is not None and expr.op == "lookup":
            return look_up(self.kernel, self.kernel.memory(expr.view), args[0])
        if expr.view is not None:
            return self._read(expr.view, *args)
        match expr.op:
            case "keep":
                return args[0]
            case "index":
                return self._position(args[0], *expr.value)
            case "cast":
                return _convert(args[0], expr.dtype)
            case "code":
                return coding.encode(self.kernel, args, expr.value, expr.dtype)
            case "bits":
                return values.reinterpret(args[0], expr.dtype)
            case "where":
                return choose(*args)
            case "not":
                return values.invert(args[0])
            case "max" | "min":
                return values.combine(expr.op, *args)
            case "fma":
                return values.multiply_add(*args)
        return _arithmetic(expr.op, args)

    def _read(self, view: View, moved: Value | None = None) -> Value:
        kernel, stride = self.kernel, self._stride(view)
        memory, at = kernel.memory(view), offset(self.index, view.strides)
        if moved is None or moved.lanes == 1:
            at = at if moved is None else kernel.as_index(moved) + at
            return kernel.load(memory, at, self.lanes, stride)
        start = cast(kernel.places(at, self.lanes if stride else 1, stride), "int32")
        return kernel.gather(memory, kernel.let(binary("add", start, moved)))

    def _position(self, given: Value, length: int, report: bool) -> Value:
        kernel = self.kernel
        dtype = "int32" if given.dtype in ("int8", "int16", "int32", "uint8") else "int64"
        given, zero = kernel.let(cast(given, dtype)), number(0, dtype)
        wrapped = binary(
            "add", given, choose(binary("less", given, zero), number(length, dtype), zero)
        )
        wrapped = kernel.let(wrapped)
        inside = kernel.let(binary("less", cast(wrapped, "u" + dtype), number(length, "u" + dtype)))
        if report:
            missed = cast(values.invert(inside), "int32")
            misses = kernel.misses(missed.lanes)
            kernel.assign(misses, binary("or", misses.value, missed))
        return choose(inside, cast(wrapped, "int32"), number(0, "int32"))


def _arithmetic(op: str, args: Sequence[Value]) -> Value:
    x = args[0]
    if x.is_float:
        if op == "mul":
            # TVM lets LLVM fuse any a * b + c, which would round otherwise than the source does.
            return values.intrinsic("arithmetic.fence", binary(op, *args))
        if op in values.BINARY:
            return binary(op, *args)
        return values.intrinsic(_INTRINSICS[op], x) if op in _INTRINSICS else values.libm(op, *args)
    if op in ("div", "fmod"):
        return _divide(op, *args)
    if op == "abs":
        zero = number(0, x.dtype)
        return choose(binary("less", x, zero), values.wrapping("sub", zero, x), x)
    return values.wrapping(op, *args) if op in ("add", "sub", "mul") else binary(op, *args)


def _divide(op: str, x: Value, y: Value) -> Value:
    """Integer division traps on 0, and on -1 for the least integer; neither may end the app."""
    zero, one = number(0, x.dtype), number(1, x.dtype)
    safe = choose(binary("equal", y, zero), one, y)
    if x.dtype.startswith("int"):
        negates = binary("equal", y, number(-1, x.dtype))
        x, safe = choose(negates, values.wrapping("sub", zero, x), x), choose(negates, one, safe)
    return binary("div" if op == "div" else "mod", x, safe)


def _convert(value: Value, dtype: str) -> Value:
    """To LLVM a float that does not fit an integer is undefined, which no index may be."""
    if not value.is_float or "int" not in dtype:
        return cast(value, dtype)
    wide = dtype if dtype in ("int64", "uint64") else "int64" if dtype == "uint32" else "int32"
    low, high = (number(n, value.dtype) for n in (np.iinfo(wide).min, np.iinfo(wide).max + 1))
    fits = binary("and", binary("less_equal", low, value), binary("less", value, high))
    return cast(cast(choose(fits, value, low), wide), dtype)


def store_tile(
    kernel: Kernel,
    producer: Producer,
    sums: Sequence[Sequence[Value]],
    row: Index,
    column: Index,
    columns: int,
) -> None:
    """Apply a producer's formula to rows of vectors, and store them from (row, column) on."""
    lanes = sums[0][0].lanes
    results = [node for node in producer.expr.nodes() if node.op == "result"]

    def evaluators(n: Index, vectors: Sequence[Value]) -> Iterator[Evaluator]:
        leading = kernel.unravel(row + n, producer.out.shape[:-1])
        for start, vector in zip(range(0, columns, lanes), vectors, strict=True):
            count = min(lanes, columns - start)
            known = dict.fromkeys(results, values.lanes_of(vector, 0, count))
            yield Evaluator(kernel, [*leading, column + start], -1, count, known)

    if len(sums) == 1 or is_light(producer):
        each = ((n, own) for n, vectors in enumerate(sums) for own in evaluators(n, vectors))
        _store_all(producer, each)
        return
    width = len(sums[0]) * lanes
    spilled = kernel.stack(sums[0][0].dtype, len(sums) * width)
    for n, vectors in enumerate(sums):
        for position, vector in enumerate(vectors):
            kernel.store(spilled, n * width + position * lanes, vector)

    def reloaded(n: Index) -> list[Value]:
        places = enumerate(sums[0])
        return [kernel.load(spilled, n * width + at * lanes, v.lanes) for at, v in places]

    gives_codes = _before_lookup(producer.expr).op == "code"
    together = coding.TOGETHER // math.gcd(coding.TOGETHER, len(sums[0])) if gives_codes else 1
    for first, count in kernel.pieces(len(sums), together):
        rows = (
            (n, own) for n in range(count) for own in evaluators(first + n, reloaded(first + n))
        )
        _store_all(producer, rows)


def _store_all(producer: Producer, evaluators: Iterator[tuple[int, Evaluator]]) -> None:
    """Each evaluator comes with its row. Codes are narrowed several vectors at a time."""
    out, expr, table = producer.out, _before_lookup(producer.expr), producer.expr.view
    if expr.op != "code":
        for _, own in evaluators:
            own.store(out, producer.expr)
        return
    while group := list(itertools.islice(evaluators, coding.TOGETHER)):
        kernel, lanes = group[0][1].kernel, max(own.lanes for _, own in group)
        for node in expr.args[0].nodes():  # In step, so that the vectors hide each other's latency.
            for _, own in group:
                own(node)
        floats = [values.spread(own(expr.args[0]), lanes) for _, own in group]
        codes, first = coding.encode(kernel, floats, expr.value, expr.dtype), 0
        if table is not None:
            codes = kernel.let(look_up(kernel, kernel.memory(table), codes))
        for _, same_row in itertools.groupby(group, key=lambda item: item[0]):
            row = [own for _, own in same_row]
            part = coding.part_of(codes, first * lanes, sum(own.lanes for own in row))
            at = offset(row[0].index, out.strides)
            kernel.store(kernel.memory(out), at, kernel.let(part), out.strides[-1])
            first += len(row)


def _before_lookup(expr: Expr) -> Expr:
    return expr.args[0] if expr.op == "lookup" else expr


def is_light(producer: Producer) -> bool:
    """Tell whether a formula is short enough to repeat for each register of a tile."""
    views = [producer.out, *producer.operands()]
    return functions.weight(producer.expr) <= _HEAVIEST_UNROLLED and all(
        view.strides[-1] in (0, 1) for view in views
    )
