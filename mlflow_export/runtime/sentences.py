"""The pyfuncs of `sentence_transformers` models: embeddings, and a cross-encoder's scores."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .prepared import Options, PreparedText, Run, embedding_response, pairs_in
from .tokens import EMBEDDING, PLAIN_EMBEDDING, Plan, plan_for

SCORES = "scores"
FINISHING_OPTIONS = frozenset({"truncate_dim", "normalize_embeddings"})

_LEAST_NORM = 1e-12


def prompt_of(settings: Options, options: Options) -> str:
    prompt, name = options.get("prompt"), options.get("prompt_name")
    if prompt is None and name is not None and name not in settings["prompts"]:
        raise ValueError(f"The model has no prompt '{name}', only {list(settings['prompts'])}.")
    if prompt is None:
        prompt = settings["prompts"].get(settings["prompt_name"] if name is None else name)
    return prompt or ""


class _Prompted(PreparedText):
    followed = frozenset({"prompt", "prompt_name"})

    def plan(self, options: Options) -> Plan:
        settings = self.settings
        prompt = prompt_of(settings, options)
        if settings["skips_prompt"] and prompt != (own := prompt_of(settings, settings["options"])):
            raise ValueError(
                f"This model's pooling leaves out the prompt, so the export has {own!r} built in, "
                f"and cannot answer for {prompt!r}. Log the model with that prompt as its default, "
                "and export it again."
            )
        plan = plan_for(settings["tokenizing"], settings["model_max_length"])
        return replace(plan, around=(prompt, ""), strips=settings.get("strips", False))


class Embeddings(_Prompted):
    followed = _Prompted.followed | FINISHING_OPTIONS

    def items(self, data: Any) -> list[Any]:
        """In a plain list, a list is a pair of texts to the source, and an error here."""
        return data if isinstance(data, list) else super().items(data)

    def answer(self, run: Run, data: Any, options: Options) -> Any:
        texts = self.items(data)
        if not texts:
            return np.array([])
        outputs = self.outputs(run, (self.encode(text, options) for text in texts))
        vectors = np.stack([own.get(PLAIN_EMBEDDING, own[EMBEDDING]) for own in outputs])
        vectors = vectors[:, : options.get("truncate_dim") or self.settings["truncate_dim"]]
        if options.get("normalize_embeddings"):
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(_LEAST_NORM)
        if self.settings["openai_style"]:  # MLflow counts the texts whole, without their prompt
            rows = (self.tokens.encode(text, Plan()) for text in texts)
            return embedding_response(vectors, sum(len(row["input_ids"]) for row in rows))
        return vectors[0] if isinstance(data, str) else vectors


class PairScores(_Prompted):
    def items(self, data: Any) -> list[Any]:
        frame = pd.DataFrame(data)
        if set(frame.columns) == {"text", "text_pair"}:
            frame = frame[["text", "text_pair"]]
        if frame.shape[1] != 2:
            raise ValueError("This model takes two texts in each row: a query and a passage, say.")
        return [pair for row in frame.to_numpy() for pair in pairs_in(*row)]

    def answer(self, run: Run, data: Any, options: Options) -> np.ndarray:
        rows = (self.encode(pair, options) for pair in self.items(data))
        return np.array(self.each(run, rows, SCORES), np.float32)
