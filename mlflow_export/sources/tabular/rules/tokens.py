"""Matrices of tokens, one row a text, and the counts of their n-grams."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import ML_DOMAIN, STRING, Tensor, concat
from mlflow_export.graphs.onnx.splits import mark_stable

UNKNOWN, SKIPPED = -1, -2
PADDING = "\x01\x01"


def tokenized(texts: Tensor, **settings: Any) -> Tensor:
    texts.builder.graph.opset_imports["com.microsoft"] = 1
    settings |= {"mark": 0, "mincharnum": 1, "pad_value": PADDING}
    return texts.builder.node("Tokenizer", [texts], [STRING], "com.microsoft", **settings)[0]


def numbered(tokens: Tensor, numbers: Mapping[Any, int], default: int = UNKNOWN) -> Tensor:
    keys = "keys_strings" if tokens.dtype == STRING else "keys_int64s"
    table: dict[str, Any] = {keys: list(numbers), "values_int64s": list(numbers.values())}
    return tokens.builder.node(
        "LabelEncoder", [tokens], [np.int64], ML_DOMAIN, default_int64=default, **table
    )[0]


def width_of(matrix: Tensor) -> Tensor:
    return matrix.apply("Shape", dtype=np.int64).take([1], axis=0)


def places_first(chosen: Tensor) -> Tensor:
    """Each row's places: those that are `chosen` in their order, and then the others."""
    _, places = (-chosen.cast(np.float32)).smallest(width_of(chosen))
    mark_stable(places.value.producer())
    return places


def without_skipped(ids: Tensor) -> Tensor:
    """Move them to the end of each row: an n-gram joins the tokens on both sides of one."""
    return ids.take_along(places_first(~ids.equals(SKIPPED)))


def count_grams(ids: Tensor, grams: Mapping[int, list[int]], width: int) -> Tensor:
    """A matrix of `width` columns; `grams` has the tokens that each column counts."""
    lengths = [len(gram) for gram in grams.values()]
    columns = sorted(grams, key=lambda column: len(grams[column]))
    sizes = np.bincount(lengths) * np.arange(max(lengths) + 1)
    counts = ids.apply(
        "TfIdfVectorizer",
        dtype=np.float32,
        mode="TF",
        min_gram_length=min(lengths),
        max_gram_length=max(lengths),
        max_skip_count=0,
        ngram_counts=np.cumsum(sizes[:-1]).tolist(),
        ngram_indexes=columns,
        pool_int64s=[number for column in columns for number in grams[column]],
    )
    if unreachable := width - 1 - max(columns):
        counts = concat([counts, counts.take([0] * unreachable) * 0])
    return counts
