"""torch and Keras networks, each trained for a few steps on seeded data."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.zoo.entry import Trained

Draw = Callable[[np.random.Generator, int], Any]
FRESH_ROWS = 37


def floats(*shape: int) -> Draw:
    return lambda rng, rows: rng.standard_normal((rows, *shape), dtype=np.float32)


def tokens(length: int) -> Draw:
    return lambda rng, rows: rng.integers(0, 50, (rows, length))


def named(**draws: Draw) -> Draw:
    return lambda rng, rows: {name: draw(rng, rows) for name, draw in draws.items()}


def _flags(rng: np.random.Generator, rows: int) -> np.ndarray:
    return rng.random((rows, 4)) < 0.6


def between(low: Sequence[float], high: Sequence[float], dtype: str = "float32") -> Draw:
    return lambda rng, rows: rng.uniform(low, high, (rows, len(low))).astype(dtype)


def signature_of(example: Any, free_axis: int | None = None) -> Any:
    from mlflow.models import ModelSignature, infer_signature
    from mlflow.types import Schema, TensorSpec

    if free_axis is None:
        return infer_signature(example)
    shape = [-1 if axis in (0, free_axis) else size for axis, size in enumerate(example.shape)]
    return ModelSignature(Schema([TensorSpec(example.dtype, shape)]))


def torch_answer(model: Any, rows: Any) -> list[Any]:
    import torch

    arrays = rows.values() if isinstance(rows, dict) else [rows]
    result = model(*map(torch.from_numpy, arrays))
    result = list(result.values()) if isinstance(result, dict) else result
    return list(result) if isinstance(result, list | tuple) else [result]


def torch_trained(model: Any, example: Any, fresh: Any, free_axis: int | None = None) -> Trained:
    def answer(rows: Any) -> list[np.ndarray]:
        return [part.detach().numpy() for part in torch_answer(model, rows)]

    logging = {"serialization_format": "pickle", "signature": signature_of(example, free_axis)}
    return Trained("pytorch", model.eval(), example, fresh, answer, logging)


def _torch(module: str, kind: str, draw: Draw, free_axis: int | None = None) -> Trained:
    import torch

    build = getattr(importlib.import_module(f"benchmarks.zoo.{module}"), kind)
    torch.manual_seed(0)
    model, rng = build(), np.random.default_rng(0)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        parts = torch_answer(model, draw(rng, 16))
        sum((part - torch.randn_like(part)).square().mean() for part in parts).backward()
        optimizer.step()
    return torch_trained(model, draw(rng, 3), draw(rng, FRESH_ROWS), free_axis)


def _keras(layers: Callable[[Any], list[Any]], draw: Draw) -> Trained:
    import keras

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    rows = draw(rng, 32)
    model = keras.Sequential([keras.Input(rows.shape[1:], dtype=rows.dtype), *layers(keras.layers)])
    return _keras_trained(model, rows, draw, rng)


def _keras_guarded(kind: str, draw: Draw, free_axis: int | None = None) -> Trained:
    import keras

    from benchmarks.zoo import keras_guarded

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    return _keras_trained(getattr(keras_guarded, kind)(), draw(rng, 32), draw, rng, free_axis)


def _keras_trained(
    model: Any, rows: Any, draw: Draw, rng: np.random.Generator, free_axis: int | None = None
) -> Trained:
    model.compile("adam", "mse", run_eagerly=True)
    model.fit(rows, rng.random((32, 3)), batch_size=16, verbose=0)
    example = draw(rng, 3)
    return Trained(
        "tensorflow",
        model,
        example,
        draw(rng, FRESH_ROWS),
        lambda rows: [np.asarray(model(rows, training=False))],
        {"signature": signature_of(example, free_axis)},
    )


def _keras_dense(layers: Any) -> list[Any]:
    scaling = layers.Normalization(mean=np.arange(6) / 5, variance=np.arange(1, 7))
    return [scaling, layers.Dense(16, "relu"), layers.Dropout(0.2), layers.Dense(3, "softmax")]


def _keras_convolutions(layers: Any) -> list[Any]:
    features = [layers.Conv2D(8, 3), layers.BatchNormalization(), layers.ReLU(6)]
    head = [layers.SeparableConv2D(8, 3, 2), layers.GlobalAveragePooling2D(), layers.Dense(3)]
    return [*features, *head]


def _keras_recurrent(layers: Any) -> list[Any]:
    return [layers.Embedding(50, 8), layers.LSTM(8, return_sequences=True), layers.GRU(3)]


_TORCH = {
    "torch perceptron": ("perceptron", floats(6)),
    "torch CNN, uneven adaptive pooling": ("convolutions", floats(3, 22, 22)),
    "torch LSTM on token ids": ("TokenLstm", tokens(7)),
    "torch bidirectional GRU": ("TwoWayGru", floats(6, 4)),
    "torch attention": ("attention", floats(5, 16)),
    "torch, 3 inputs, dict output": ("ManyEnded", named(x=floats(4), ids=tokens(3), keep=_flags)),
    "torch reshape at run time": ("PatchMixer", floats(2, 8, 8)),
}
_KERAS = {
    "Keras dense, Normalization": (_keras_dense, floats(6)),
    "Keras CNN": (_keras_convolutions, floats(16, 16, 3)),
    "Keras LSTM + GRU": (_keras_recurrent, tokens(6)),
}
_HISTORY = named(query=floats(4), events=floats(6, 4), length=between([1], [7], "int64"))
_TORCH_GUARDED = {
    "torch guarded ratios": ("Ratios", between([1, 30, 2, 2, 2, 2], [9, 90, 60, 60, 60, 60])),
    "torch masked pooling, any length": ("MaskedPooling", tokens(8), 1),
    "torch masked attention": ("MaskedAttention", _HISTORY),
    "torch hashed ids": ("HashedIds", between([1, 1], [900_000, 4000], "int64")),
    "torch buckets": ("Buckets", between([18, 5, 1, 20], [60, 90, 5, 400])),
    "torch signal, any length": ("Signal", floats(2, 24), 2),
}
_KERAS_GUARDED = {
    "Keras log features": ("log_features", between([15, 1, 2, 20], [90, 40, 12, 300])),
    "Keras calendar integers": ("calendar", between([1, 480], [80, 1000], "int32")),
    "Keras masked attention, any length": ("masked_text", tokens(8), 1),
    "Keras tariff steps": ("tariff", between([0.2, 10, 4, 0], [12, 800, 28, 0.3])),
}
MODELS = {
    **{name: functools.partial(_torch, "torch_models", *own) for name, own in _TORCH.items()},
    **{n: functools.partial(_torch, "torch_guarded", *own) for n, own in _TORCH_GUARDED.items()},
    **{name: functools.partial(_keras, *own) for name, own in _KERAS.items()},
    **{name: functools.partial(_keras_guarded, *own) for name, own in _KERAS_GUARDED.items()},
}
