"""Matrix products. `contract` also serves the convolutions."""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mlflow_export.compiler.expressions import const, load, result
from mlflow_export.compiler.graph import Node
from mlflow_export.compiler.lowering.plan import Plan, Rule
from mlflow_export.compiler.operations import Product
from mlflow_export.compiler.tiling import choose_tile
from mlflow_export.compiler.views import View, merge_axes, merged


def contract(plan: Plan, out: View, a: View, b: View, batch: int) -> None:
    """`out[batch, rows, n] = sum(a[batch, rows, depth] * b[batch, depth, n])` over depth.

    Each of batch, rows and depth is any number of axes; `batch` is the number of batch axes.
    With `a` in float16, and `b` constant, the kernel computes in float16.
    """
    leading, columns = out.rank - 1, out.shape[-1]
    if not a.size:
        plan.write(out, const(0, out.dtype))
        return
    depth = [axis - leading for axis in a.order if axis >= leading]
    a = a.permute([*range(leading), *(leading + axis for axis in depth)])
    b = b.permute([*range(batch), *(batch + axis for axis in depth), b.rank - 1])
    lanes = (plan.cpu.family or plan.cpu).lanes(out.dtype)
    narrow = 4 * columns <= lanes and a.strides[-1] == 1 and a.shape[-1] >= 2 * lanes
    if narrow or not a.dtype.startswith("float") or not depth:
        _sum_of_products(plan, out, a, b, batch)
        return
    rows = merge_axes([a], range(batch, leading)) or [[]]
    a = merged(a, [*([n] for n in range(batch)), *rows, *([n] for n in range(leading, a.rank))])
    heights = a.shape[batch : batch + len(rows)]
    packed = b.array is not None
    shared = plan.panel() if packed else 0
    tile = choose_tile(plan.cpu, a.dtype, math.prod(heights), heights[-1], columns, shared)
    width = shared or tile.vectors * plan.cpu.lanes(a.dtype)
    if packed:
        if (key := (b, width, a.dtype)) not in plan.packed:
            plan.packed[key] = _pack(b, batch, width, a.dtype)
        panels = plan.packed[key]
    else:
        b = plan.innermost(_without_repeats(b, batch)).broadcast(b.shape)
        shape = (*b.shape[:-1], -(-columns // width), width)
        panels = b.restrided(shape, (*b.strides[:-1], width, 1))
    plan.add(Product(out, result(out.dtype), a, panels, batch, len(rows), tile, packed))


def _without_repeats(view: View, batch: int) -> View:
    for axis in range(batch):
        view = view if view.strides[axis] else view.slice(axis, 0, 1)
    return view


def in_panels(weights: np.ndarray, width: int) -> np.ndarray:
    """Cut the last axis into (panel, column in the panel), padded with zeros."""
    padding = [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % width)]
    padded = np.pad(weights, padding)
    # Subnormal weights, which weight decay leaves in dead channels, slow x86 a hundredfold.
    padded[np.abs(padded) < np.finfo(padded.dtype).tiny] = 0
    return padded.reshape(*weights.shape[:-1], -1, width)


def _pack(b: View, batch: int, width: int, dtype: str) -> View:
    """Store weights in the order in which the kernel reads them: a panel at a time."""
    weights = _without_repeats(b, batch).array
    assert weights is not None
    panels = in_panels(weights, width).astype(dtype, copy=False)
    order = [*range(batch), b.rank - 1, *range(batch, b.rank - 1), b.rank]
    stored = View.of(panels.transpose(order)).permute(np.argsort(order).tolist())
    return stored.broadcast(b.shape[:-1] + panels.shape[-2:])


def _sum_of_products(plan: Plan, out: View, a: View, b: View, batch: int) -> None:
    """For integers, and for results so narrow that vectors are better spent on depth."""
    leading, depth = out.rank - 1, a.rank - out.rank + 1
    b = b.permute([*range(batch), b.rank - 1, *range(batch, b.rank - 1)])
    products = load(a.insert(leading)).cast(b.dtype) * load(b.insert(batch, leading - batch))
    if not depth:
        plan.write(out, products)
        return
    whole = out.insert(out.rank, depth).broadcast(out.shape + a.shape[leading:])
    plan.write(whole, products.reduce("add"), range(out.rank, whole.rank))


def matmul(plan: Plan, a: View, b: View) -> View:
    """Multiply stacks of matrices, broadcasting the stacks."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = View.new(b.dtype, (*stack, a.shape[-2], b.shape[-1]))
    a, b = (view.broadcast(stack + view.shape[-2:]) for view in (a, b))
    batch = len(stack)
    while batch and not b.strides[batch - 1]:  # Matrices that share `b` are more rows.
        batch -= 1
    b = b.restrided(b.shape[:batch] + b.shape[-2:], b.strides[:batch] + b.strides[-2:])
    contract(plan, out, a, b, batch)
    return out


def _matmul(plan: Plan, node: Node, a: View, b: View) -> View:
    a, b = (a.insert(0) if a.rank == 1 else a), (b.insert(1) if b.rank == 1 else b)
    return matmul(plan, a, b).split(node.outputs[0].shape)


def _matmul_integer(
    plan: Plan, node: Node, a: View, b: View, a_zero: View | None = None, b_zero: View | None = None
) -> View:
    if a_zero is not None and a_zero.rank == 1 and a.rank > 1:
        a_zero = a_zero.insert(1)
    return _matmul(plan, node, centered(plan, a, a_zero), centered(plan, b, b_zero))


def centered(plan: Plan, x: View, zero: View | None) -> View:
    """Return quantized values less their zero point."""
    value = load(x).cast("int32")
    return plan.compute(value if zero is None else value - load(zero).cast("int32"), x.shape)


def _gemm(plan: Plan, node: Node, a: View, b: View, c: View | None = None) -> View:
    if (a.rank, b.rank) != (2, 2):
        raise node.unsupported("its factors are not matrices")
    a = a.permute((1, 0)) if node.attrs.get("transA") else a
    b = b.permute((1, 0)) if node.attrs.get("transB") else b
    alpha, beta = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
    expr = load(matmul(plan, a, b))
    expr = expr if alpha == 1 else expr * alpha
    if c is not None and beta:
        expr += load(c) if beta == 1 else load(c) * beta
    return plan.compute(expr, node.outputs[0].shape)


def _einsum(plan: Plan, node: Node, *inputs: View) -> View:
    terms, wanted = _parse_equation(node.attrs["equation"], [view.rank for view in inputs])
    sizes: dict[str, int] = {}
    for term, view in zip(terms, inputs, strict=True):
        for letter, size in zip(term, view.shape, strict=True):
            sizes[letter] = max(sizes.get(letter, 1), size)

    def arranged(view: View, term: str, letters: Sequence[str]) -> View:
        """A repeated letter walks a diagonal, and a missing one repeats."""
        pairs = list(zip(term, view.strides, strict=True))
        strides = [sum(stride for name, stride in pairs if name == item) for item in letters]
        return view.restrided([sizes[item] for item in letters], strides)

    left, have = inputs[0], terms[0]
    for n in range(1, len(inputs)):
        needed, term = wanted + "".join(terms[n + 1 :]), terms[n]
        letters = list(dict.fromkeys(have + term))
        depth = [item for item in letters if item not in needed]
        stack = [item for item in letters if item in needed and item in have and item in term]
        rows = [item for item in letters if item in needed and item not in term]
        columns = [item for item in letters if item in needed and item not in have]
        right = arranged(inputs[n], term, stack + depth + columns)
        inner, width = len(stack + depth), math.prod(sizes[item] for item in columns)
        out = View.new(left.dtype, [sizes[item] for item in stack + rows + columns])
        contract(
            plan,
            out.split((*out.shape[: len(stack + rows)], width)),
            arranged(left, have, stack + rows + depth),
            plan.reshape(right, (*right.shape[:inner], width)),
            len(stack),
        )
        left, have = out, "".join(stack + rows + columns)
    summed = [item for item in dict.fromkeys(have) if item not in wanted]
    left = arranged(left, have, [*wanted, *summed])
    total = plan.reduce(load(left).reduce("add"), left.shape, range(len(wanted), left.rank))
    return total.split(node.outputs[0].shape)


def _parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Return a letter for each axis of each input and of the output; digits stand for `...`."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = left.split(",")
    counts = [
        rank - len(term.replace("...", "")) for term, rank in zip(written, ranks, strict=True)
    ]
    dots = string.digits[: max(counts)]
    if not arrow:
        letters = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(item for item, count in letters.items() if count == 1))
    terms = [
        term.replace("...", dots[len(dots) - count :])
        for term, count in zip(written, counts, strict=True)
    ]
    return terms, right.replace("...", dots)


RULES: dict[str, Rule] = {
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "MatMulInteger": _matmul_integer,
}
