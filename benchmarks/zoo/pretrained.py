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


def _sentiment() -> Trained:
    """Judged through the export's pyfunc, and so with its tokenizer."""
    import pandas as pd
    import transformers

    def read(result: Any) -> list[np.ndarray]:
        frame = pd.DataFrame(result)
        return [frame["label"].to_numpy(str), frame["score"].to_numpy(float)]

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    pipeline = transformers.pipeline("text-classification", name)
    return Trained(
        "transformers",
        pipeline,
        _EXAMPLE,
        _FRESH,
        lambda texts: read(pipeline(texts)),
        read_pyfunc=read,
        has_strings=True,
    )


def _embeddings() -> Trained:
    """Judged on a padded batch of tokens, since MLflow's pyfunc answers the first text only."""
    import transformers

    pipeline = transformers.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
    tokens = pipeline.tokenizer(_FRESH, padding=True, return_tensors="pt")
    states = pipeline.model(**tokens).last_hidden_state.detach().numpy()
    fresh = {name: tensor.numpy() for name, tensor in tokens.items()}
    return Trained("transformers", pipeline, _EXAMPLE, fresh, lambda _: [states], has_strings=True)


def _resnet50() -> Trained:
    import transformers
    from sklearn.datasets import load_sample_images

    pipeline = transformers.pipeline("image-classification", "microsoft/resnet-50")
    pixels = pipeline.image_processor(load_sample_images().images, return_tensors="pt").pixel_values
    logits = pipeline.model(pixels).logits.detach()
    answers = [part.numpy() for part in (logits.argmax(1), logits.softmax(1), logits)]
    return Trained("transformers", pipeline, None, pixels.numpy(), lambda _: answers)


MODELS = {
    "timm/resnet18.a1_in1k": _resnet18,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": _sentiment,
    "sentence-transformers/all-MiniLM-L6-v2": _embeddings,
    "microsoft/resnet-50": _resnet50,
}
