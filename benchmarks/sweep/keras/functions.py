"""A call of each function of `keras.ops` and `keras.activations`.

A name's first word is its row in the table.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from benchmarks.sweep.keras.values import Call, Input

LEFT_OUT = (
    "convert_to_numpy convert_to_tensor custom_gradient dtype empty empty_like grad is_tensor jvp "
    "ndim isin vectorize image linalg nn numpy "  # no operator of a model's, or no specified result
    "arange bartlett blackman eye full geomspace hamming hanning identity kaiser logspace ones "
    "tri zeros"  # constants, which TensorFlow works out before a converter sees them
)

X, ROW, SQUARE = Input(), Input(()), Input((3, 3))
UNIT, POSITIVE = Input(span=(-0.99, 0.99)), Input(span=(1.01, 9))
SHARE = Input(span=(0.01, 0.99))
INT, LONG, FLAG = Input(dtype="int32"), Input(dtype="int64"), Input(dtype="bool")
DIVISOR = Input(dtype="int32", span=(2, 9), special=False)
ID, IDS = Input((), "int32", (0, 6)), Input((4,), "int32", (0, 6))
STEPS, IMAGE = Input((7, 4)), Input((6, 8, 3))
COLORS = Input((6, 8, 3), span=(0, 1), special=False)
CALLS: dict[str, Call] = {}


def add(name: str, function: Callable[..., Any], *inputs: Input, **flags: Any) -> None:
    CALLS[name] = Call(function, inputs or (X,), **flags)


def each(
    names: str, *inputs: Input, exact: bool = False, finite: bool = False, **given: Any
) -> None:
    for name in names.split():
        types = "".join(f" {spec.dtype}" for spec in inputs[:1] if spec.dtype != "float32")
        function = partial(getattr(ops, name), **given)
        add(name + types, function, *inputs, exact=exact, finite=finite)


def weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).normal(size=shape).astype("float32")


each(
    "abs absolute angle arcsinh arctan array cbrt celu conj conjugate copy cos cosh deg2rad diff "
    "elu erf erfc exp exp2 expm1 fabs fliplr flipud gelu glu hard_sigmoid hard_silu hard_swish "
    "hard_tanh i0 imag isreal leaky_relu log_sigmoid log_softmax negative normalize ones_like "
    "rad2deg ravel real reciprocal relu relu6 selu sigmoid silu sin sinc sinh size soft_shrink "
    "softmax softplus softsign sparse_plus sparse_sigmoid square stop_gradient "
    "swish tan tanh tanh_shrink transpose trapezoid zeros_like layer_normalization "
    "rms_normalization"
)
each("arccos arcsin arctanh erfinv", UNIT)
each("arccosh lgamma log log10 log1p log2 rsqrt sqrt", POSITIVE)
each(
    "ceil floor hard_shrink isfinite isinf isnan isneginf isposinf nan_to_num round sign signbit "
    "trunc",
    exact=True,
)
each("add divide divide_no_nan hypot logaddexp logaddexp2 multiply subtract true_divide", X, X)
each("fmax fmin maximum minimum append cdist inner outer vdot kron", X, X)
each("float_power power gammainc", POSITIVE, POSITIVE)
COMPARISONS = "equal greater greater_equal less less_equal not_equal"
each(f"{COMPARISONS} arctan2 copysign floor_divide fmod heaviside mod nextafter", X, X, exact=True)
each("allclose isclose", X, X, exact=True)
each(f"{COMPARISONS} add maximum minimum subtract bitwise_and bitwise_or bitwise_xor", INT, INT)
each("greater less_equal equal maximum add", LONG, LONG)
each("abs sign negative bitwise_invert bitwise_not relu", INT)
each("gcd lcm", DIVISOR, DIVISOR)
each("bitwise_left_shift bitwise_right_shift left_shift right_shift multiply", INT, DIVISOR)
each("power", DIVISOR, DIVISOR)
for whole in (INT, LONG):
    for name in ("floor_divide", "mod", "fmod", "divide"):
        by = partial(lambda f, x, y: [f(x, 7), f(x, -7), f(x, y * y + 1)], getattr(ops, name))
        add(f"{name} {whole.dtype}", by, whole, Input(dtype=whole.dtype, special=False))
each("logical_and logical_or logical_xor", FLAG, FLAG)
each("logical_not", FLAG)
each("all any", FLAG, axis=1)
each(
    "amax amin average cumprod cumsum flip logsumexp max mean min nancumprod nancumsum nanmax "
    "nanmean nanmin nanprod nanstd nansum nanvar norm prod ptp std sum var expand_dims",
    axis=1,
)
each("count_nonzero nanargmax nanargmin", axis=1, exact=True)
each("argmax argmin argsort median sort", axis=1, exact=True, finite=True)
each("sparsemax", finite=True)
each("nanmedian", axis=1, exact=True)
each("argmax argsort cumsum max min sort sum", INT, axis=1, exact=True)
add("mean int32", partial(ops.mean, axis=1), INT, sums=True)
each("max sort sum", LONG, axis=1, exact=True)
each("quantile", q=0.3, axis=1, finite=True)
each("percentile", q=30, axis=1, finite=True)
each("nanquantile", q=0.3, axis=1)
each("nanpercentile", q=30, axis=1)
each("top_k", k=3, exact=True, finite=True)
each("top_k", INT, k=3)
each("clip", x_min=-1, x_max=2)
each("clip", INT, x_min=-5, x_max=2**24 + 21)
each("threshold", threshold=0.5, default_value=-2.0, exact=True)
each("moments", axes=[1])
each("one_hot", IDS, num_classes=5)
each("multi_hot", IDS, num_classes=5)
each("corrcoef cov nonzero unique", exact=True, finite=True)
each("diag diagflat vander", ROW)
each("det inv matrix_rank pinv slogdet tril triu", SQUARE, finite=True)
each("matrix_power", SQUARE, n=3)
each("diagonal trace", SQUARE, axis1=1, axis2=2)
each("matmul solve solve_triangular", SQUARE, SQUARE, finite=True)
each("cross", Input((3,)), Input((3,)))
each("correlate", ROW, ROW)
each("meshgrid", ROW, ROW)
each("psnr", X, X, max_val=2.0)
each("binary_crossentropy categorical_crossentropy", SHARE, SHARE)
each("sparse_categorical_crossentropy", ID, SHARE)
each("in_top_k", ID, X, k=2, exact=True, finite=True)
each("repeat", repeats=2, axis=1)
each("tile", repeats=(1, 2))
each("roll", shift=-8, axis=1)
each("reshape", newshape=(-1, 3, 2))
each("rot90", SQUARE, axes=(1, 2))
each("moveaxis", STEPS, source=1, destination=2)
each("swapaxes", STEPS, axis1=1, axis2=2)
each("split array_split", indices_or_sections=2, axis=1)
each("hsplit", indices_or_sections=2)
each("dsplit", STEPS, indices_or_sections=2)
each("vsplit", indices_or_sections=[3])
each("unstack", axis=1)
each("full_like", fill_value=2.5)
each("rearrange", STEPS, pattern="b t c -> b c t")
each("average_pool", IMAGE, pool_size=3, strides=2, padding="same")
each("max_pool", IMAGE, pool_size=3, strides=2, padding="same", finite=True)
each("adaptive_average_pool", IMAGE, output_size=(4, 3))
each("adaptive_max_pool", IMAGE, output_size=(4, 3), finite=True)
each("space_to_depth", IMAGE, block_size=2)
each("depth_to_space", Input((2, 3, 8)), block_size=2)
each("unfold", Input((3, 4, 4)), kernel_size=2)
each("fold", Input((8, 9)), output_size=4, kernel_size=2)
each("extract_sequences", sequence_length=3, sequence_stride=2)
each("rfft", Input((8,)), finite=True)
add("stft", lambda x: ops.stft(x, 8, 4, 8), Input((16,)), finite=True, sums=True)
each("dot_product_attention", *[Input((4, 2, 3))] * 3)
each("take_along_axis", X, IDS, axis=1)
each("where", FLAG, X, X)
each("where", FLAG, LONG, LONG)
each("where", FLAG, FLAG, FLAG)
each("ldexp", X, DIVISOR)
each("view", dtype="int32", exact=True, finite=True)
each("saturate_cast", dtype="uint8", exact=True, finite=True)
each("linspace", ROW, ROW, num=4)
each("histogram", ROW, bins=4, range=(-2, 2), exact=True, finite=True)
each("unravel_index", Input((), "int32", (0, 6), False), shape=(2, 3))
each("bincount", Input((4,), "int32", (0, 6), False), minlength=6)
each("digitize", bins=np.array([-1, 0, 0.5, 21], "float32"), exact=True)
for name in ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"):
    add(name, partial(lambda f, x, y: f([x, y]), getattr(ops, name)), X, X)
for name in ("fft", "fft2", "ifft2", "irfft"):
    add(name, partial(lambda f, x, y: f((x, y)), getattr(ops, name)), SQUARE, SQUARE, finite=True)
for name in ("segment_max", "segment_min", "segment_prod", "segment_sum"):
    each(name, X, ID, num_segments=7)
for mode in ("constant", "reflect", "symmetric"):
    add(f"pad {mode}", partial(ops.pad, pad_width=((0, 0), (2, 3)), mode=mode))
for dtype in ("int32", "bool", "float16"):
    add(f"cast to {dtype}", partial(ops.cast, dtype=dtype), exact=True, finite=True)
for name, pick in (("cholesky", None), ("eig", 0), ("eigh", 0), ("qr", 1), ("svd", 1)):

    def factored(x: Any, name: str = name, pick: int | None = pick) -> Any:
        parts = getattr(ops, name)(x @ ops.swapaxes(x, 1, 2) + ops.eye(3))
        return parts if pick is None else ops.abs(parts[pick])

    add(name, factored, Input((3, 3), special=False))
add("cholesky_inverse", lambda x: ops.cholesky_inverse(ops.tril(x) + 9 * ops.eye(3)), SQUARE)
add("lstsq", lambda x: ops.lstsq(weights(6, 3), ops.transpose(x)))
add("logdet", lambda x: ops.logdet(x @ ops.swapaxes(x, 1, 2) + ops.eye(3)), SQUARE)
add("istft", lambda x, y: ops.istft((x, y), 8, 4, 8), Input((3, 5)), Input((3, 5)), finite=True)
add("polar", lambda x, y: ops.real(ops.polar(x, y)), X, X)
add("view_as_complex", lambda x: ops.abs(ops.view_as_complex(x)), Input((3, 2)))
add("view_as_real", lambda x: ops.view_as_real(ops.view_as_complex(x)), Input((3, 2)))
add("argpartition", lambda x: ops.sort(ops.argpartition(x, 2)[:, :2]), Input(special=False))
add("searchsorted", partial(ops.searchsorted, np.float32([-1, 0, 0.5])), exact=True, finite=True)
add("take", lambda i: ops.take(weights(6, 3), i, axis=0), IDS)
add("get_item", lambda x: [x[:, ::-2], x[:, -2:], x[:, 1, None], x[..., 4:1:-1], x[:, -9:9]])
add("slice", lambda x: ops.slice(x, (0, 1), (2, 3)))
add("slice_update", lambda x: ops.slice_update(x, (1, 1), weights(2, 3)))
add("scatter", lambda i, x: ops.scatter(i[:, None], x, (6, 6)), ID, X)
add("scatter_update", lambda x: ops.scatter_update(x, [[1, 2], [0, 5]], weights(2)))
add("select", lambda x, y: ops.select([x > 1, x < 0], [y / x, ops.log(-x)], 0.0), X, X)
add("shape", lambda x: x * ops.cast(ops.shape(x)[0], "float32"))
add("squeeze", lambda x: ops.squeeze(x[:, :1], 1))
add("broadcast_to", lambda x: ops.broadcast_to(x[:1], (3, 6)))
add("dot", lambda x: ops.dot(x, weights(6, 3)))
add("tensordot", lambda x: ops.tensordot(x, weights(7, 4, 2), 2), STEPS)
add("einsum", lambda x, y: ops.einsum("bik,bjk->bij", x, y), STEPS, STEPS)
add("conv", lambda x: ops.conv(x, weights(3, 3, 3, 2), 2, "same"), IMAGE)
add("conv_transpose", lambda x: ops.conv_transpose(x, weights(3, 3, 2, 3), 2, "same"), IMAGE)
add("depthwise_conv", lambda x: ops.depthwise_conv(x, weights(3, 3, 3, 2)), IMAGE)
add(
    "separable_conv",
    lambda x: ops.separable_conv(x, weights(3, 3, 3, 1), weights(1, 1, 3, 2)),
    IMAGE,
)
add("batch_normalization", lambda x: ops.batch_normalization(x, weights(6), weights(6) ** 2, -1))
add("cond", lambda x: ops.cond(ops.sum(x) > 0, lambda: ops.log1p(x), lambda: x % 3), exact=True)
add("switch", lambda x: ops.switch(ops.cast(x[0, 0] > 0, "int32"), [ops.abs, ops.negative], x))
add("fori_loop", lambda x: ops.fori_loop(0, 3, lambda i, v: ops.softplus(v) + 1, x))
add(
    "while_loop",
    lambda x: ops.while_loop(lambda v: ops.max(v) > 2, lambda v: (v / 8,), (x,)),
    finite=True,
)
add("map", lambda x: ops.map(ops.tanh, ops.transpose(x)))
add("scan", lambda x: ops.scan(lambda c, v: (c + v, c * v), x[:, 0], ops.transpose(x)))
add("associative_scan", lambda x: ops.associative_scan(ops.add, x, axis=1))
add("vectorized_map", lambda x: ops.vectorized_map(ops.tanh, x))
add("lu_factor", lambda x: ops.lu_factor(x[0])[0], SQUARE, finite=True)
add(
    "ctc_decode",
    lambda x: ops.ctc_decode(x, ops.full((ops.shape(x)[0],), 7, "int32")),
    STEPS,
    finite=True,
)
add(
    "ctc_loss",
    lambda x: ops.ctc_loss(np.ones((1, 2), "int32"), x[:1], np.int32([2]), np.int32([7])),
    STEPS,
)
add("squareplus", ops.squareplus, sums=True)
add("mish", keras.activations.mish)

image = ops.image
for method in ("nearest", "bilinear", "bicubic", "area", "lanczos3"):
    resize = partial(image.resize, size=(14, 9), interpolation=method)
    add(f"image.resize {method}", resize, Input((22, 41, 2)), finite=True, sums=method != "nearest")
    add(
        f"image.resize {method} any",
        resize,
        Input((None, None, 1), special=False),
        sizes=(2, 21, 46),
        sums=True,
    )
add("image.resize double", partial(image.resize, size=(12, 16), interpolation="nearest"), IMAGE)
add(
    "image.resize antialias", partial(image.resize, size=(4, 3), antialias=True), IMAGE, finite=True
)
add("image.resize uint8", partial(tf.image.resize, size=(5, 9)), Input((6, 8, 3), "uint8"))
for name, given in {
    "rgb_to_grayscale": {},
    "rgb_to_hsv": {},
    "hsv_to_rgb": {},
    "sobel_edges": {},
    "gaussian_blur": {},
    "extract_patches": {"size": 2},
    "crop_images": {"top_cropping": 1, "left_cropping": 2, "target_height": 3, "target_width": 3},
    "pad_images": {"top_padding": 1, "left_padding": 2, "target_height": 9, "target_width": 11},
    "affine_transform": {"transform": np.float32([1, 0.2, 1, 0.1, 1, 0, 0, 0])},
}.items():
    add(f"image.{name}", partial(getattr(image, name), **given), COLORS)
