"""A call of each common layer, and idioms whose faults no single operator shows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from benchmarks.sweep.keras.functions import ID, IDS, IMAGE, INT, LONG, STEPS, X, weights
from benchmarks.sweep.keras.values import Call, Input

TOKENS = Input((5,), "int32", (0, 9), special=False)
VOLUME, ANY_IMAGE = Input((4, 4, 4, 2)), Input((None, None, 2), special=False)
CALLS: dict[str, Call] = {}


def add(name: str, function: Callable[..., Any], *inputs: Input, **flags: Any) -> None:
    CALLS[name] = Call(function, inputs or (X,), **flags)


def model(name: str, build: Callable[..., Any], *inputs: Input, **flags: Any) -> None:
    """`build` applies layers to Keras's inputs. No weight stays at its first 0 or 1."""

    @cache
    def built() -> Any:
        with tf.init_scope():
            given = [keras.Input(spec.shape, dtype=spec.dtype) for spec in inputs]
            made = keras.Model(given, build(*given))
            for weight in (w for w in made.weights if w.dtype == "float32"):
                value = weights(*weight.shape) / 2
                weight.assign(np.abs(value) if "variance" in weight.name else value)
        return made

    add(name, lambda *arrays: built()(list(arrays), training=False), *inputs, **flags)


def layer(name: str, spec: Input, *arguments: Any, flags: Any = None, **given: Any) -> None:
    kind = getattr(layers, name.split()[0])
    model(name, lambda x: kind(*arguments, **given)(x), spec, **(flags or {}))


def masked(name: str, after: Callable[[Any], Any], spec: Input = TOKENS, **flags: Any) -> None:
    model(name, lambda x: after(layers.Embedding(9, 4, mask_zero=True)(x)), spec, **flags)


for name in ["BatchNormalization", "LayerNormalization", "RMSNormalization", "UnitNormalization"]:
    layer(name, STEPS)
for name in ("ELU", "LeakyReLU", "PReLU", "Softmax", "Flatten"):
    layer(name, STEPS)
for name in ("GlobalAveragePooling1D", "GlobalMaxPooling1D"):
    layer(name, STEPS)
for name in ["Dense", "Cropping1D", "ZeroPadding1D", "UpSampling1D"]:
    layer(name, STEPS, 3)
for name in ["LSTM", "GRU", "SimpleRNN"]:
    layer(name, STEPS, 3, return_sequences=True, flags={"finite": True})
    masked(f"{name} masked", partial(lambda name, x: getattr(layers, name)(3)(x), name))
for rank, spec in ((1, STEPS), (2, IMAGE), (3, VOLUME)):
    for name in (f"Conv{rank}D", f"Conv{rank}DTranspose"):
        layer(name, spec, 2, 3, strides=2, padding="same")
    for name in (f"MaxPooling{rank}D", f"AveragePooling{rank}D"):
        layer(name, spec, 3, strides=2, padding="same", flags={"finite": "Max" in name})
ANY_SIZE = {"sizes": (4, 7)}
for name in ("Conv2D", "Conv2DTranspose", "SeparableConv2D"):
    layer(f"{name} any", ANY_IMAGE, 2, 3, strides=2, padding="same", flags=ANY_SIZE)
for name in ("MaxPooling2D", "AveragePooling2D", "DepthwiseConv2D"):
    layer(f"{name} any", ANY_IMAGE, 3, strides=2, padding="same", flags=ANY_SIZE)
layer("Conv2D dilated any", ANY_IMAGE, 2, 3, dilation_rate=2, padding="same", flags=ANY_SIZE)
layer("UpSampling2D any", ANY_IMAGE, 3, flags=ANY_SIZE)
layer(
    "UpSampling2D bilinear", IMAGE, interpolation="bilinear", flags={"finite": True, "sums": True}
)
layer("Conv1D causal", STEPS, 2, 3, dilation_rate=2, padding="causal")
layer("GlobalAveragePooling2D", IMAGE)
layer("GlobalMaxPooling2D", IMAGE)
layer("ZeroPadding2D", IMAGE)
layer("Cropping2D", IMAGE, 1)
layer("CenterCrop", IMAGE, 3, 4)
layer("Resizing", IMAGE, 5, 5, crop_to_aspect_ratio=True, flags={"finite": True})
layer("Rescaling", IMAGE, 1 / 255, -1)
layer("GroupNormalization", STEPS, 2)
layer("Normalization", X, mean=weights(6), variance=[0, 1, 2, 1e-12, 4, 1e6])
layer("ReLU", X, max_value=3, negative_slope=0.1, threshold=0.5, flags={"exact": True})
layer("Dropout", X, 0.5)
layer("Reshape", STEPS, (2, -1))
layer("Permute", STEPS, (2, 1))
layer("RepeatVector", X, 2)
layer("EinsumDense", STEPS, "abc,cde->abde", (7, 2, 3), bias_axes="de")
layer("Embedding", IDS, 6, 3)
layer("Discretization", X, [-1, 0, 0.5, 21], flags={"exact": True})
layer("IntegerLookup", LONG, vocabulary=[3, 1, 20, -7])
layer("Hashing", INT, 8)
for mode in ("one_hot", "multi_hot", "count"):
    layer(f"CategoryEncoding {mode}", IDS, 6, mode)
for name in ["Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"]:
    model(name, partial(lambda name, x, y: getattr(layers, name)()([x, y]), name), X, X)
model("Dot", lambda x, y: layers.Dot(1, normalize=True)([x, y]), X, X)
model("TimeDistributed", lambda x: layers.TimeDistributed(layers.Dense(2))(x), STEPS)
model("Masking", lambda x: layers.GRU(2)(layers.Masking()(x)), Input((4, 1)), finite=True)
masked("Bidirectional", lambda x: layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x))
masked(
    "LSTM masked any",
    lambda x: layers.LSTM(2)(x),
    Input((None,), "int32", (0, 9), False),
    sizes=(1, 6),
)
masked("GlobalAveragePooling1D masked", lambda x: layers.GlobalAveragePooling1D()(x))
masked("Softmax masked", lambda x: layers.Softmax()(x[:, :, 0], mask=x[:, :, 1] > 0))
masked("Attention", lambda x: layers.Attention()([x, x]))
masked("AdditiveAttention", lambda x: layers.AdditiveAttention()([x, x]))
masked("MultiHeadAttention", lambda x: layers.MultiHeadAttention(2, 3)(x, x))
masked(
    "MultiHeadAttention causal",
    lambda x: layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
)
masked("GroupQueryAttention", lambda x: layers.GroupQueryAttention(3, 2, 1)(x, x))

DOUBLE = Input(dtype="float64")
IDIOMS: dict[str, Callable[..., Any]] = {
    "where(v>0,c/v,0)": lambda x: ops.where(x[:, 3:] > 0, x[:, :3] / x[:, 3:], 0.0),
    "where(x>0,log(x),x)": lambda x: ops.where(x > 0, ops.log(x), x),
    "where(x<9,exp(x),0)": lambda x: ops.where(x < 9, ops.exp(x), 0.0),
    "where(x==x,x,0)": lambda x: ops.where(ops.equal(x, x), x, 0.0),
    "where(isfinite(a/b))": lambda x: ops.where(ops.isfinite(r := x[:, :3] / x[:, 3:]), r, -1.0),
    "nan_to_num(a/b)": lambda x: ops.nan_to_num(x[:, :3] / x[:, 3:], 0, 7, -7),
    "nan_to_num(log(x))": lambda x: ops.nan_to_num(ops.log(x), 0, 7, -7),
    "nan_to_num(sqrt(x))": lambda x: ops.nan_to_num(ops.sqrt(x), -1, 7, -7),
    "clip(a/b)": lambda x: ops.clip(x[:, :3] / x[:, 3:], -5, 5),
    "x/(sum(x)+1e-8)": lambda x: x / (ops.sum(ops.abs(x), 1, keepdims=True) + 1e-8),
    "x/(norm(x)+1e-9)": lambda x: x / (ops.norm(x, axis=1, keepdims=True) + 1e-9),
    "x/sqrt(sum(x*x)+1e-4)": lambda x: (
        x / ops.sqrt(ops.sum(ops.square(x), -1, keepdims=True) + 1e-4)
    ),
    "log(x*x+1e-12)": lambda x: ops.log(x * x + 1e-12),
    "log(sigmoid(x))": lambda x: ops.log(ops.sigmoid(ops.clip(x, -80, 80))),
    "log(softplus(x))": lambda x: ops.log(ops.softplus(ops.maximum(x, -80))),
    "log(softmax(x)+1e-20)": lambda x: ops.log(ops.softmax(x) + 1e-20),
    "log(erfc(x))": lambda x: ops.log(ops.erfc(ops.minimum(x, 8))),
    "log1p(x)/x": lambda x: ops.log1p(x) / x,
    "expm1(x)/x": lambda x: ops.expm1(x) / x,
    "tanh(x)/x": lambda x: ops.tanh(x) / x,
    "1/(1+exp(-x))": lambda x: 1 / (1 + ops.exp(-x)),
    "softmax(where(m,x,-inf))": lambda x: ops.softmax(ops.where(x > 0, x, -np.inf)),
    "max(where(m,x,-inf))": lambda x: ops.maximum(ops.max(ops.where(x > 0, x, -np.inf), 1), -9),
    "gelu(approximate=False)": partial(ops.gelu, approximate=False),
    "x**3": lambda x: [x**3, x**2, x**0.5, x**-1.0, x**0.0, 2.0**x],
    "tf.l2_normalize": lambda x: [tf.nn.l2_normalize(x, -1), tf.nn.l2_normalize(x, -1, 1e-4)],
    "tf.xlogy": lambda x: [f(x[:, :3], x[:, 3:]) for f in (tf.math.xlogy, tf.math.xlog1py)],
    "a/sigmoid(b)": lambda x: x[:, :3] / ops.sigmoid(ops.clip(x[:, 3:], -40, 40)),
    "log(sigmoid(x)+1e-9)": lambda x: ops.log(ops.sigmoid(x) + 1e-9),
    "log(softmax(x))": lambda x: ops.log(ops.softmax(ops.clip(x, -35, 35))),
    "sqrt(relu(x))": lambda x: [ops.sqrt(ops.relu(x)), ops.rsqrt(x * x + 1e-12)],
    "sqrt(x*x)": lambda x: [ops.sqrt(ops.square(x)), ops.power(ops.square(x), 0.5)],
    "exp(log(x))": lambda x: ops.exp(0.5 * ops.log(ops.abs(x))),
    "exp(-1/x**2)": lambda x: ops.exp(-1 / (x * x)),
    "atan(a/b)": lambda x: ops.arctan(x[:, :3] / x[:, 3:]),
    "max(x,a*x)": lambda x: [ops.maximum(x, 0.2 * x), ops.maximum(x, 1.5 * x), ops.maximum(x, -x)],
    "where(x>0,x,a*x)": lambda x: [ops.where(x > 1, x, 0.2 * x), ops.where(x > 0, x, 3 * x)],
    "min(relu(x),c)": lambda x: [
        ops.minimum(ops.relu(x), 6.5),
        ops.clip(x, -1, 1),
        ops.clip(x, 0, 1),
    ],
    "relu(x+c)*c": lambda x: ops.relu6(x + 3) * x * 0.1666,
    "where(isnan(x),m,x)@w": lambda x: ops.where(ops.isnan(x), weights(6), x) @ weights(6, 2),
    "where(isnan(x/c))": lambda x: ops.where(ops.isnan(z := (x - 3) / 2), 0.0, z),
    "where(isnan(log(x)))": lambda x: ops.where(ops.isnan(z := ops.log1p(x)), 0.0, z),
    "not(x>0)": lambda x: [~(x > 0), ~(x <= 0), ops.where(~(x >= 1), 1.0, 2.0)],
    "tf.clip_by_norm": lambda x: tf.clip_by_norm(x, 2.0, [1]),
    "tf.per_image_standardization": lambda x: tf.image.per_image_standardization(
        x[..., None, None]
    ),
    "tf.sigmoid_cross_entropy": lambda x: tf.nn.sigmoid_cross_entropy_with_logits(x * 0 + 1, x),
    "tf.reciprocal_no_nan": tf.math.reciprocal_no_nan,
    "tf.fake_quant": lambda x: tf.quantization.fake_quant_with_min_max_args(x, -3, 5),
    "tf.xdivy": lambda x: tf.math.xdivy(x[:, :3], x[:, 3:]),
    "tf.multiply_no_nan": lambda x: tf.math.multiply_no_nan(1 / x, x),
    "tf.cumsum": lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True),
    "tf.cumprod": lambda x: tf.math.cumprod(x, 1, exclusive=True, reverse=True),
    "tf.where": lambda x: tf.compat.v1.where(x[:, 0] > 0, x / x[:, :1], x),
}
for name, function in IDIOMS.items():
    add(name, function)
add("floor(x/7)", lambda x: [ops.floor(x / 7), x // 7, x % 7, x // 0.1, x % -2.5], exact=True)
add("x//41", lambda x: (41 * ops.round(x)) // 41, exact=True)
FAR = Input(span=(1e6, 1e6 + 9), special=False)
add("(x-m)@w", lambda x: (x[:1] - 1e6) @ weights(6, 2), FAR, exact=True)
for first, before in {
    "Normalization": partial(layers.Normalization, mean=[1e6 + 4] * 6, variance=[7] * 6),
    "Rescaling": partial(layers.Rescaling, 1, -1e6),
}.items():
    dense = partial(lambda before, x: layers.Dense(2)(before()(x)), before)
    model(f"{first} far from zero", dense, FAR, exact=True)
add("round(x,1)", lambda x: ops.round(x, 1))
add("cast(cast(x))", lambda x: ops.cast(ops.cast(x, "float32"), "int32"), INT)
add("cast(cast(x)) float16", lambda x: ops.cast(ops.cast(x, "float16"), "float32"), exact=True)
add(
    "cast(cast(x)) int32",
    lambda x: ops.cast(ops.cast(x, "int32"), "float32"),
    exact=True,
    finite=True,
)
add("take(x%n)", lambda x: ops.take(weights(11, 2), x % 11, axis=0), INT)
add("log(x) float64", lambda x: (ops.log(x * x + 1) - ops.log(x * x + 1.000001)) * 1e6, DOUBLE)
add("tf.truncatediv", lambda x: [tf.truncatediv(x, 7), tf.truncatemod(x, -7)], INT)
add("tf.one_hot", lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 4, 5, -1, axis=1)], IDS)
add("tf.reverse_sequence", lambda x, n: tf.reverse_sequence(x, n, 1), X, ID)
add("tf.scatter_nd", lambda i, x: tf.scatter_nd(i[:, None], x, [6, 6]), ID, X)
add("tf.segment_mean", lambda i, x: tf.math.unsorted_segment_mean(x, i, 7), ID, X)
add("uint8+uint8", lambda x: [x * 9 + 200, x - 20, x // 3], Input(dtype="uint8"))
add(
    "x[:,-3:]",
    lambda x: [x[:, -3:], x[:, ::-1], x[:, :-3], x[:, 1::2]],
    Input((None,)),
    sizes=(1, 2, 5),
)
add("tf.sequence_mask", lambda n: tf.sequence_mask(n, 4), ID)
add("tf.gather", partial(tf.gather, batch_dims=1), X, IDS)
for corners in (False, True):
    for name in ("nearest_neighbor", "bilinear", "bicubic"):
        resize = getattr(tf.compat.v1.image, f"resize_{name}")
        legacy = partial(resize, size=(15, 7), align_corners=corners)
        add(f"tf.resize_{name} {corners}", legacy, Input((8, 10, 1), special=False))
