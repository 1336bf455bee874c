"""`interpolate`, reading the pixels that torch reads.

ONNX's Resize rounds its coordinates otherwise, so at some sizes its nearest pixel is another.
It also holds a scale as float32, from which it may work out another size than torch does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlflow_export.sources.torch.formulas.terms import DOUBLE, FLOAT, INT64, Term, polynomial, where

Sizes = Sequence[Term | int] | None
Scales = Sequence[float] | None

_SMALL_PICTURE = 128


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Term
    new: Term
    scale: float | None
    """As the caller gave it."""
    ratio: float | None
    """`new / old`, where that is known and is what torch divides coordinates by."""

    def step(self) -> Term:
        if self.scale is None:
            return self.old.cast(FLOAT) / self.new.cast(FLOAT)
        return self.old.constant(1 / self.scale, FLOAT)

    def centers(self) -> Term:
        return (self.new.counted().cast(FLOAT) + 0.5) * self.step()


def _axes(x: Term, sizes: Sizes, scales: Scales) -> list[_Axis]:
    axes = []
    for index, wish in enumerate(sizes or scales or (), 2):
        old, known = x.size(index), x.known[index] if x.known else None
        if sizes:
            new = wish.cast(INT64) if isinstance(wish, Term) else old.constant(wish)
            ratio = wish / known if known and isinstance(wish, int) else None
            axes.append(_Axis(index, old, new, None, ratio))
            continue
        if isinstance(wish, Term):
            raise NotImplementedError("The scale of a resize is computed at run time.")
        if known:
            new = old.constant(math.floor(known * wish))
        elif float(wish).is_integer():
            new = old * int(wish)
        else:
            new = (old.cast(DOUBLE) * wish).apply("Floor").cast(INT64)
        is_exact = float((known or 1) * wish).is_integer()
        axes.append(_Axis(index, old, new, wish, wish if is_exact else None))
    return axes


def _resize(x: Term, axes: Sequence[_Axis], **attributes: Any) -> Term:
    if all(axis.ratio and float(axis.ratio).is_integer() for axis in axes):
        scales = x.constant([1, 1, *(axis.ratio for axis in axes)], FLOAT)
        return x.apply("Resize", None, scales, **attributes)
    sizes = [x.size(0), x.size(1), *(axis.new for axis in axes)]
    first, *rest = (size.apply("Reshape", [1]) for size in sizes)
    return x.apply("Resize", None, None, first.apply("Concat", *rest, axis=0), **attributes)


def nearest(x: Term, output_size: Sizes, scale_factors: Scales, centered: bool = False) -> Term:
    axes = _axes(x, output_size, scale_factors)
    if all(axis.ratio in (1, 2, 4, 8, 16, 32) for axis in axes):  # nothing is rounded
        mode = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _resize(x, axes, mode="nearest", **mode)
    # torch has another kernel for small pictures.
    is_small = axes[0].new + axes[1].new <= _SMALL_PICTURE if len(axes) == 2 else None
    for axis in reversed(axes):
        source = (_by_centers if centered else _by_corners)(axis, is_small)
        places = source.apply("Floor").cast(INT64).at_most(axis.old - 1)
        x = x.apply("Gather", places, axis=axis.index)
    return x


def _by_corners(axis: _Axis, is_small: Term | None) -> Term:
    """The kernel for small pictures ignores the scale where a size stays or doubles."""
    places = axis.new.counted().cast(FLOAT)
    if axis.scale is None or is_small is None:
        return places * axis.step()
    step = where(axis.new.equals(axis.old * 2) & is_small, 0.5, axis.step())
    return places * where(axis.new.equals(axis.old) & is_small, 1, step)


def _by_centers(axis: _Axis, is_small: Term | None) -> Term:
    """The general kernel takes 0.5 off before it rounds the product, and then adds it again."""
    exact = (axis.new.counted().cast(DOUBLE) + 0.5) * axis.step().cast(DOUBLE)
    general = (exact - 0.5).cast(FLOAT) + 0.5
    return general if is_small is None else where(is_small, axis.centers(), general)


def smooth(
    x: Term,
    output_size: Sizes,
    align_corners: bool,
    scale_factors: Scales,
    cubic: bool = False,
    antialias: bool = False,
) -> Term:
    axes, sharpness = _axes(x, output_size, scale_factors), -0.5 if antialias else -0.75
    if align_corners and antialias:
        return _filtered_between_corners(x, axes, cubic)
    if align_corners or all(axis.scale is None or axis.ratio for axis in axes):
        return _resize(
            x,
            axes,
            mode="cubic" if cubic else "linear",
            coordinate_transformation_mode="align_corners" if align_corners else "half_pixel",
            cubic_coeff_a=sharpness,
            antialias=int(antialias),
            exclude_outside=int(antialias),
        )
    kernel = functools.partial(_cubic, sharpness) if cubic else _linear
    for axis in axes:
        assert axis.scale is not None
        width = max(1 / axis.scale, 1) if antialias else 1
        reach = math.ceil(width * (2 if cubic else 1))
        centers = (axis.centers() - 0.5).along(0, 2)
        taps = centers.apply("Floor") + centers.constant(range(1 - reach, reach + 1))
        weights, last = kernel(abs(taps - centers) / width), (axis.old - 1).cast(FLOAT)
        if antialias:
            weights *= ((taps >= 0) & (taps <= last)).cast(FLOAT)
            weights /= weights.apply("ReduceSum", [1], keepdims=1)
        if not cubic:  # torch copies an axis whose size stays
            taps = where(axis.new.equals(axis.old), axis.new.counted().along(0, 2), taps)
        x = _weighted(x, axis, taps, weights, len(axes))
    return x


def filtered_to_size(
    cubic: bool,
    x: Term,
    output_size: Sizes,
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Term:
    """The antialiasing operators' other form, in which a scale may disagree with the size."""
    if not align_corners and (scales_h or scales_w):
        raise NotImplementedError("A resize is given both a size and a scale.")
    return smooth(x, output_size, align_corners, None, cubic, antialias=True)


def _filtered_between_corners(x: Term, axes: Sequence[_Axis], cubic: bool) -> Term:
    """With `antialias`, torch takes only its step from the corners, and measures from centers."""
    kernel = functools.partial(_cubic, -0.5) if cubic else _linear
    x = x.apply("Identity")
    for axis in (axis for axis in axes if axis.ratio != 1):
        last, steps = (axis.old - 1).cast(FLOAT), (axis.new - 1).cast(FLOAT)
        step = where(steps > 0, last / steps.at_least(1), 0)
        width = step.at_least(1)
        reach = (width * (2 if cubic else 1)).apply("Ceil")
        centers = ((axis.new.counted().cast(FLOAT) + 0.5) * step).along(0, 2)
        around = (1 - reach).apply("Range", reach + 1, reach.constant(1))
        taps = (centers - 0.5).apply("Floor") + around
        weights = kernel(abs(taps - centers + 0.5) * (1 / width))
        weights *= ((taps >= 0) & (taps <= last)).cast(FLOAT)
        weights /= weights.apply("ReduceSum", [1], keepdims=1)
        taps = where(axis.new.equals(axis.old), axis.new.counted().along(0, 2), taps)
        x = _weighted(x, axis, taps, weights, len(axes))
    return x


def _weighted(x: Term, axis: _Axis, taps: Term, weights: Term, resized: int) -> Term:
    """`taps` and `weights` have a row for each new pixel. The last `resized` axes are spatial."""
    places = taps.cast(INT64).at_least(0).at_most(axis.old - 1)
    if later := resized + 1 - axis.index:
        weights = weights.apply("Unsqueeze", range(2, 2 + later))
    pixels = x.apply("Gather", places, axis=axis.index)
    return (pixels * weights.cast(x.dtype)).apply("ReduceSum", [axis.index + 1], keepdims=0)


def interpolate(
    x: Term,
    size: Sizes | Term | int,
    scale_factor: Scales | float,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool = False,
) -> Term:
    """`torch.nn.functional.interpolate` itself, as a scripted model calls it."""
    if mode == "area" or isinstance(size, Term) or isinstance(scale_factor, Term):
        raise NotImplementedError("This form of interpolate has no translation.")
    sizes = [size] * (len(x.shape) - 2) if isinstance(size, int) else size
    scales = (
        [scale_factor] * (len(x.shape) - 2)
        if isinstance(scale_factor, int | float)
        else scale_factor
    )
    if recompute_scale_factor:
        sizes, scales = [axis.new for axis in _axes(x, sizes, scales)], None
    if mode.startswith("nearest"):
        return nearest(x, sizes, scales, centered=mode == "nearest-exact")
    return smooth(x, sizes, bool(align_corners), scales, mode == "bicubic", antialias)


def _linear(distance: Term) -> Term:
    return (1 - distance).at_least(0)


def _cubic(a: float, distance: Term) -> Term:
    near = polynomial(distance, [a + 2, -a - 3, 0, 1])
    far = polynomial(distance.at_most(2), [a, -5 * a, 8 * a, -4 * a])
    return where(distance < 1, near, far)


FORMULAS: dict[str, Callable[..., Any]] = {
    **{f"upsample_nearest{rank}d.vec": nearest for rank in (1, 2, 3)},
    **{
        f"_upsample_nearest_exact{rank}d.vec": functools.partial(nearest, centered=True)
        for rank in (1, 2, 3)
    },
    "upsample_linear1d.vec": smooth,
    "upsample_bilinear2d.vec": smooth,
    "upsample_trilinear3d.vec": smooth,
    "upsample_bicubic2d.vec": functools.partial(smooth, cubic=True),
    "_upsample_bilinear2d_aa.vec": functools.partial(smooth, antialias=True),
    "_upsample_bicubic2d_aa.vec": functools.partial(smooth, cubic=True, antialias=True),
}
