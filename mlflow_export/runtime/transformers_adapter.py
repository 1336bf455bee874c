"""The pyfuncs of `transformers` pipelines that classify a text or an image, or embed a text."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .pixels import Pixels
from .prepared import Options, Prepared, PreparedText, Run, embedding_response, softmax
from .runner import Tensors
from .tokens import TOKENIZER_OPTIONS, Plan, plan_for

_RANKING_OPTIONS = frozenset({"top_k", "function_to_apply"})
_USUAL_IMAGE_CLASSES = 5


class ImageClasses(Prepared):
    followed = _RANKING_OPTIONS
    values_a_call = 1 << 21

    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        super().__init__(folder, manifest)
        self._pixels = Pixels(folder, self.settings)

    def encode(self, item: Any, options: Options) -> Tensors:
        return self._pixels.encode(item)

    def answer(self, run: Run, data: Any, options: Options) -> pd.DataFrame:
        rows = (self.encode(item, options) for item in self.items(data))
        most = options.get("top_k") or _USUAL_IMAGE_CLASSES
        answers = [
            _ranked(x, self.settings, options)[:most] for x in self.each(run, rows, "logits")
        ]
        return pd.DataFrame(answers[0] if isinstance(data, str) else answers)


class TextClasses(PreparedText):
    followed = _RANKING_OPTIONS.union(TOKENIZER_OPTIONS)

    def items(self, data: Any) -> list[Any]:
        if isinstance(data, pd.DataFrame) and "text" in data.columns:
            paired = "text_pair" in data.columns
            data = data[["text", "text_pair"]].to_dict("records") if paired else data["text"]
        elif isinstance(data, pd.DataFrame) and data.columns[0] == 0:
            data = _as_literals(data[0].tolist())
        return [_text_or_pair(item) for item in super().items(data)]

    def plan(self, options: Options) -> Plan:
        return plan_for(options, self.settings["model_max_length"])

    def answer(self, run: Run, data: Any, options: Options) -> pd.DataFrame:
        rows = (self.encode(item, options) for item in self.items(data))
        answers = [_ranked(x, self.settings, options) for x in self.each(run, rows, "logits")]
        if "top_k" not in options:
            return pd.DataFrame([ranked[0] for ranked in answers])
        answers = [ranked[: options["top_k"]] for ranked in answers]
        return pd.DataFrame(answers[0] if isinstance(data, str) else answers)


class TokenVectors(PreparedText):
    followed = frozenset(TOKENIZER_OPTIONS)

    def plan(self, options: Options) -> Plan:
        options = {**options, **(options.get("tokenize_kwargs") or {})}
        template = self.settings["prompt_template"] or "{prompt}"
        around = template.format(prompt="\0").split("\0")
        return replace(plan_for(options, self.settings["model_max_length"]), around=around)

    def answer(self, run: Run, data: Any, options: Options) -> Any:
        if self.settings["openai_style"]:  # MLflow answers with each text's first token
            rows = [self.encode(item, options) for item in self.items(data["input"])]
            vectors = (states[0] for states in self.each(run, rows, "last_hidden_state"))
            return embedding_response(vectors, sum(len(row["input_ids"]) for row in rows))
        # MLflow's pyfunc answers the first text alone: for a bare string, its first token.
        row = self.encode(self.items(data)[0], options)
        states = self.each(run, [row], "last_hidden_state")[0][: len(row["input_ids"])]
        return (states[0] if isinstance(data, str) else states).astype(np.float64)


def _text_or_pair(item: Any) -> Any:
    if not isinstance(item, Mapping):
        return item
    return (item["text"], item["text_pair"]) if item.get("text_pair") else item["text"]


def _as_literals(texts: list[Any]) -> list[Any]:
    """A signature of one string column lets a text pair through as a dict's `repr`."""
    if all(isinstance(text, str) and text.lstrip().startswith("{") for text in texts):
        with contextlib.suppress(ValueError, SyntaxError, RecursionError):
            pairs = [ast.literal_eval(text) for text in texts]
            if all(isinstance(pair, dict) and "text" in pair for pair in pairs):
                return pairs
    return texts


def _ranked(logits: np.ndarray, settings: Options, options: Options) -> list[dict[str, Any]]:
    function = str(options.get("function_to_apply") or settings["function"]).lower()
    functions: dict[str, Any] = {"softmax": softmax, "sigmoid": _sigmoid, "none": np.asarray}
    scores = functions[function](logits)
    return [
        {"label": settings["labels"][index], "score": float(scores[index])}
        for index in np.argsort(-scores, kind="stable")
    ]


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))
