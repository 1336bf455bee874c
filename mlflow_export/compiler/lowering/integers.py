"""Products and windows of 8-bit codes, summed exactly in 32 bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_export.compiler.dots import GROUP, choose_dot, code_type
from mlflow_export.compiler.expressions import Expr, apply, const, load, result
from mlflow_export.compiler.lowering.plan import Plan
from mlflow_export.compiler.lowering.windows import STILL, fits_window, unfolded
from mlflow_export.compiler.operations import IntegerProduct, IntegerWindow, Slide
from mlflow_export.compiler.tiling import choose_tile, shared_panel
from mlflow_export.compiler.views import View, merge_axes, merged

MOST_DEPTH = 1 << 14
"""So many products of two 9-bit differences, and a bias below 2**30, fit in 32 bits."""
_SHORTEST_LOOP = 8
"""With fewer words there is no loop, and LLVM needs room to mix the sums with their formula."""


@dataclass(frozen=True)
class Offsets:
    """What an integer layer takes from each code, and what it adds to each filter's sums."""

    zero: int | View
    """A view is a scalar of the codes' type."""
    bias: np.ndarray

    def fill(self, dtype: str) -> Expr:
        return load(self.zero) if isinstance(self.zero, View) else const(self.zero, dtype)


def native(plan: Plan, codes: View) -> tuple[View, int]:
    """Return codes in the type that the processor multiplies, and what that has added to them."""
    if codes.dtype == (dtype := code_type(plan.cpu)):
        return codes, 0
    flipped = apply("xor", load(codes).cast("uint8"), 0x80).cast(dtype)
    return plan.compute(flipped, codes.shape), 128 if dtype == "uint8" else -128


def contract_codes(plan: Plan, out: View, a: View, b: View, batch: int, offsets: Offsets) -> None:
    """Like `products.contract`. `b` is constant, and already less its zero points."""
    leading, zero = out.rank - 1, offsets.zero
    depth = [axis - leading for axis in a.order if axis >= leading]
    weights = b.permute([*range(batch), *(batch + axis for axis in depth), b.rank - 1]).array
    assert weights is not None
    rows = merge_axes([a], range(batch, leading)) or [[]]
    runs = merge_axes([a], [leading + axis for axis in depth])
    if not runs or a.strides[runs[-1][-1]] != 1:
        runs.append([])
    a = merged(a, [*([n] for n in range(batch)), *rows, *runs])
    flat = weights.reshape(*weights.shape[:batch], -1, out.shape[-1])

    def per_column(values: np.ndarray) -> Expr:
        return load(View.of(values.astype(np.int32)).insert(batch, leading - batch))

    def product(target: View, own: np.ndarray, bias: np.ndarray | int) -> None:
        totals = own.sum(axis=-2, dtype=np.int64)
        if isinstance(zero, int):
            plan.add(_product(plan, target, a, own, batch, len(rows), bias - zero * totals))
            return
        raw = _like(target)
        plan.add(_product(plan, raw, a, own, batch, len(rows), bias + 0 * totals))
        plan.write(target, load(raw) - load(zero).cast("int32") * per_column(totals))

    bias = offsets.bias.reshape(*flat.shape[:batch], -1)
    _in_8_bits(plan, out, flat, bias, product, per_column, shared=True)


def slide_codes(
    plan: Plan, out: View, x: View, slides: Sequence[Slide], weights: np.ndarray, offsets: Offsets
) -> None:
    """Like `windows.slide_window` with "add". `weights` are already less their zero points."""
    zero, taps = offsets.zero, weights.shape[:-1]
    if isinstance(zero, View) and fits_window(x, slides):
        reach = [replace(slide, taps=1, stride=1, count=slide.reach) for slide in slides]
        padded = unfolded(plan, x, reach, load(zero))
        padded = padded.split((x.shape[0], *(slide.reach for slide in slides), x.shape[-1]))
        raw, inside = _like(out), [replace(slide, before=0) for slide in slides]
        slide_codes(plan, raw, padded, inside, weights, replace(offsets, zero=0))
        totals = View.of(weights.reshape(math.prod(taps), -1).sum(axis=0, dtype=np.int32))
        plan.write(out, load(raw) - load(zero).cast("int32") * load(totals))
        return
    if isinstance(zero, View) or not fits_window(x, slides):
        windows = unfolded(plan, x, slides, offsets.fill(x.dtype))
        value = load(windows).cast("int32") - offsets.fill(x.dtype).cast("int32")
        total = (value * load(View.of(weights)).cast("int32")).reduce("add")
        sums = _like(out)
        whole = sums.insert(out.rank - 1, len(slides)).broadcast(windows.shape)
        plan.write(whole, total, range(out.rank - 1, whole.rank - 1))
        plan.write(out, load(sums) + load(View.of(offsets.bias.astype(np.int32))))
        return
    if len(slides) == 1:
        slides, x = [STILL, *slides], x.insert(1)
    x, (down, across) = plan.innermost(x), slides

    def window(target: View, own: np.ndarray, bias: np.ndarray | int) -> None:
        width = shared_panel(plan.cpu)
        filters = _padded(own.reshape(down.taps, across.taps, -1), GROUP, 1, width)
        words = filters.reshape(-1, GROUP, *filters.shape[1:]).transpose(0, 2, 3, 1)
        start = _padded(np.broadcast_to(bias, own.shape[-1:]), width).astype(np.int32)
        dot, stored = choose_dot(plan.cpu, words, shared_rows=1), View.of(_as_words(words))
        plan.add(
            IntegerWindow(
                target, result("int32"), x, stored, "add", down, across, dot, zero, View.of(start)
            )
        )

    def per_column(values: np.ndarray) -> Expr:
        return load(View.of(values.astype(np.int32)))

    flat = weights.reshape(math.prod(taps), -1)
    _in_8_bits(plan, out, flat, offsets.bias, window, per_column, shared=False)


def _in_8_bits(
    plan: Plan,
    out: View,
    weights: np.ndarray,
    bias: np.ndarray,
    layer: Callable[[View, np.ndarray, np.ndarray | int], None],
    per_column: Callable[[np.ndarray], Expr],
    shared: bool,
) -> None:
    """Run a layer on weights (..., depth, column) of up to 9 bits.

    A column that int8 cannot hold is moved into its range, and that much of the plain sum of its
    codes is added. `shared` columns meet the same codes.
    """
    moved = np.clip(0, weights.max(axis=-2) - 127, weights.min(axis=-2) + 128)
    if not moved.any():
        layer(out, weights, bias)
        return
    sums, plain = _like(out), _like(out.slice(-1, 0, 1) if shared else out)
    layer(sums, weights - moved[..., None, :], bias)
    layer(plain, np.ones_like(weights[..., : plain.shape[-1]]), 0)
    plan.write(out, load(sums) + load(plain) * per_column(moved))


def _product(
    plan: Plan, out: View, a: View, weights: np.ndarray, batch: int, rows: int, start: np.ndarray
) -> IntegerProduct:
    *heights, length = a.shape[batch:]
    heights, outer, columns = heights[:rows], heights[rows:], out.shape[-1]
    # The few filters of a small group would be mostly padding in a whole panel.
    width = min(shared_panel(plan.cpu), max(1 << (columns - 1).bit_length(), 4))
    lines = weights.reshape(*a.shape[:batch], *outer, length, columns)
    lines = _padded(lines.astype(np.int8), GROUP, width)
    words = lines.reshape(*lines.shape[:-2], -1, GROUP, lines.shape[-1] // width, width)
    words = np.moveaxis(words, (-2, -3), (batch, -1))
    dot = choose_dot(plan.cpu, words, math.prod(heights))
    panels = View.of(_as_words(words))
    last = panels.rank - 1
    panels = panels.permute([*range(batch), *range(batch + 1, last), batch, last])
    cpu = plan.cpu
    if dot.by_lane and math.prod(panels.shape[batch:-2]) < _SHORTEST_LOOP:
        cpu = replace(cpu, registers=cpu.registers * 5 // 8)
    tile = choose_tile(cpu, "int32", math.prod(heights), heights[-1], columns, width, dot)
    a = a.restrided((*a.shape[:-1], panels.shape[-3]), (*a.strides[:-1], GROUP))
    initial = View.of(_padded(start, width).astype(np.int32))
    return IntegerProduct(
        out, result("int32"), a, panels, batch, rows, tile, True, dot, length % GROUP, initial
    )


def _like(view: View) -> View:
    return View.new("int32", view.shape, view.order)


def _padded(array: np.ndarray, *multiples: int) -> np.ndarray:
    """Add zeros until the last axes are whole `multiples`."""
    sizes = zip(array.shape[-len(multiples) :], multiples, strict=True)
    return np.pad(array, [(0, 0)] * (array.ndim - len(multiples)) + [(0, -n % m) for n, m in sizes])


def _as_words(weights: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(weights, np.int8).view("<i4")[..., 0]
