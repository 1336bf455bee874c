"""Public pretrained models, downloaded from Hugging Face."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.zoo import networks
from benchmarks.zoo.entry import Trained

_EXAMPLE = ["A fine film.", "The plot makes no sense at all."]
_FRESH = [
    "Crème brûlée at the café was très bon!",
    "no",
    "I wanted to like it, but after two long hours of nothing much I walked out and went home.",
    "Ünbelievably GOOD: 10/10",
]


def _resnet18() -> Trained:
    from examples.resnet18 import pretrained

    draw, rng = networks.floats(3, 224, 224), np.random.default_rng(0)
    return networks.torch_trained(pretrained(), draw(rng, 2), draw(rng, 2))


def _pipeline(task: str, name: str, read: Any) -> Trained:
    import transformers

    pipeline = transformers.pipeline(task, name)
    return Trained(
        "transformers",
        pipeline,
        _EXAMPLE,
        _FRESH,
        lambda texts: read(pipeline(texts)),
        read_pyfunc=read,
        has_strings=True,
    )


def _labels_and_scores(result: Any) -> list[np.ndarray]:
    import pandas as pd

    frame = pd.DataFrame(result)
    return [frame["label"].to_numpy(str), frame["score"].to_numpy(float)]


def _token_vectors(result: Any) -> list[np.ndarray]:
    return [np.concatenate([np.reshape(text, (-1, np.shape(text)[-1])) for text in result])]


MODELS = {
    "timm/resnet18.a1_in1k": _resnet18,
    "distilbert-base-uncased-finetuned-sst-2-english": lambda: _pipeline(
        "text-classification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        _labels_and_scores,
    ),
    "all-MiniLM-L6-v2": lambda: _pipeline(
        "feature-extraction", "sentence-transformers/all-MiniLM-L6-v2", _token_vectors
    ),
}
