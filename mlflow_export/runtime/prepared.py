"""The base of the pyfuncs that prepare each text or image for the graph, and read its answer.

Before an export is published, each is compared with its source's pyfunc.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .params import require_built_in
from .runner import Tensors
from .tokens import Plan, Tokens, TooLongError, padded

Options = Mapping[str, Any]
Run = Callable[[Tensors], Tensors]


class Prepared(ABC):
    followed: frozenset[str] = frozenset()
    """The params that a call may change, beside those that change no answer."""
    values_a_call = 4096
    is_always_light = False
    """It needs more of `tokenizers` than the ids, so `transformers` cannot stand in."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        self.settings: Mapping[str, Any] = manifest["calling"]["settings"]
        self._inputs = manifest["inputs"]

    def predict(self, run: Run, data: Any, params: Options | None) -> Any:
        defaults = self.settings["options"]
        free = self.followed | {"batch_size", "num_workers", "timeout", "show_progress_bar"}
        require_built_in({n: v for n, v in defaults.items() if n not in free}, params)
        return self.answer(run, data, {**defaults, **(params or {})})

    def items(self, data: Any) -> list[Any]:
        """The texts, pairs or images in what a pyfunc is given."""
        if isinstance(data, pd.DataFrame):
            data = data.iloc[:, 0]
        if isinstance(data, str | bytes | Mapping):
            return [data]
        items = data.tolist() if hasattr(data, "tolist") else list(data)
        # MLflow puts a dict's list of strings in one cell.
        in_one_cell = len(items) == 1 and isinstance(items[0], list | np.ndarray)
        return list(items[0]) if in_one_cell else items

    @abstractmethod
    def encode(self, item: Any, options: Options) -> Tensors:
        """One row of the graph's inputs."""

    @abstractmethod
    def answer(self, run: Run, data: Any, options: Options) -> Any: ...

    def each(self, run: Run, rows: Iterable[Tensors], name: str) -> list[np.ndarray]:
        return [outputs[name] for outputs in self.outputs(run, rows)]

    def outputs(self, run: Run, rows: Iterable[Tensors]) -> list[Tensors]:
        """Rows of one shape share a call, so that no padding can change an answer."""
        answers: dict[int, Tensors] = {}
        waiting: dict[tuple[int, ...], dict[int, Tensors]] = {}
        names = [spec["name"] for spec in self._inputs]

        def call(rows: dict[int, Tensors]) -> None:
            outputs = run({name: np.stack([r[name] for r in rows.values()]) for name in names})
            for place, index in enumerate(rows):
                answers[index] = {name: values[place] for name, values in outputs.items()}

        for index, row in enumerate(map(self.fitted, rows)):
            first = row[names[0]]
            waiting.setdefault(first.shape, {})[index] = row
            if len(waiting[first.shape]) * first.size >= self.values_a_call:
                call(waiting.pop(first.shape))
        for group in waiting.values():
            call(group)
        return [answers[index] for index in range(len(answers))]

    def fitted(self, row: Tensors) -> Tensors:
        """The row as this export takes it."""
        return row


class PreparedText(Prepared):
    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        super().__init__(folder, manifest)
        self.tokens = Tokens(folder, self.settings)

    @abstractmethod
    def plan(self, options: Options) -> Plan: ...

    def encode(self, item: Any, options: Options) -> Tensors:
        return self.tokens.encode(item, self.plan(options))

    def fitted(self, row: Tensors) -> Tensors:
        given, length = len(row["input_ids"]), self._inputs[0]["shape"][1]
        if not given:
            raise ValueError("A text has no tokens, and the model needs one. Leave it out.")
        if (most := self.settings["max_tokens"]) and given > most:
            raise TooLongError(  # some runtimes would read past a table
                f"A text has {given} tokens, and the model takes {most}. Shorten it, or log the "
                "source so that it cuts texts, as with model_config={'truncation': True}."
            )
        if length < 0 or length == given:
            return row
        if given > length:
            raise TooLongError(
                f"A text has {given} tokens; this export was made for {length}. Shorten it, or "
                "export again with longer `shapes`."
            )
        if self.settings.get("padding_matters"):
            raise ValueError(
                "Padding changes this model's answers, so it cannot have a fixed length unless "
                "the source pads too. Log it with model_config={'padding': 'max_length', "
                f"'truncation': True, 'max_length': {length}}}, or use --to onnx."
            )
        return {n: padded(n, tokens, length, self.settings["pad_id"]) for n, tokens in row.items()}


def pairs_in(first: Any, second: Any) -> list[tuple[Any, Any]]:
    """Those of one row, whose cells may be lists: MLflow puts a dict of lists in one row."""
    both = (np.array(cell, object, ndmin=1) for cell in (first, second))
    return list(zip(*np.broadcast_arrays(*both), strict=True))


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def embedding_response(vectors: Iterable[np.ndarray], tokens: int) -> dict[str, Any]:
    """MLflow's answer for the task `llm/v1/embeddings`."""
    return {
        "object": "list",
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
