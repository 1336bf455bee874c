"""Turns a text, or a pair of texts, into a network's inputs."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .runner import Tensors

TOKENIZER_FOLDER = "tokenizer"
EMBEDDING, PLAIN_EMBEDDING = "sentence_embedding", "plain_embedding"
"""The outputs of a model that pools its tokens."""
TOKENIZER_OPTIONS = ("add_special_tokens", "max_length", "padding", "truncation")

Text = str | tuple[str, str]


class TooLongError(ValueError):
    """A text has more tokens than the model, or an export of a fixed length, takes."""


@dataclass(frozen=True)
class Plan:
    """How one call tokenizes."""

    around: Sequence[str] = ("", "")
    """The prompt: the (first) text goes between each two of these."""
    special_tokens: bool = True
    cut_at: int | None = None
    cut: str = "longest_first"
    stride: int | None = None
    """What is cut off is read in further windows, each of which repeats this many tokens."""
    pad_to: int | None = None
    strips: bool = False


def plan_for(options: Mapping[str, Any], usual_length: int | None) -> Plan:
    """What a `transformers` tokenizer makes of these arguments."""
    given = {name: options[name] for name in TOKENIZER_OPTIONS if options.get(name) is not None}
    length = given.get("max_length", usual_length)
    cut = given.get("truncation", "max_length" in given and not given.get("padding"))
    return Plan(
        special_tokens=given.get("add_special_tokens", True),
        cut_at=None if cut in (False, "do_not_truncate") else length,
        cut="longest_first" if cut in (True, False, "do_not_truncate") else cut,
        pad_to=length if given.get("padding") == "max_length" else None,
    )


def padded(name: str, tokens: np.ndarray, length: int, pad_id: int) -> np.ndarray:
    widths = [(0, 0)] * (tokens.ndim - 1) + [(0, length - tokens.shape[-1])]
    return np.pad(tokens, widths, constant_values=pad_id if name == "input_ids" else 0)


class Tokens:
    """Tokenizes with `tokenizers` alone, where that was seen to give the source's tokens."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._lock = threading.Lock()  # truncation is a setting, which a server's threads share
        if settings["light"]:
            from tokenizers import Tokenizer

            self.tokenizer: Any = Tokenizer.from_file(
                str(folder / TOKENIZER_FOLDER / "tokenizer.json")
            )
            self.tokenizer.no_padding()
        else:
            from transformers import AutoTokenizer

            self.tokenizer = AutoTokenizer.from_pretrained(folder / TOKENIZER_FOLDER)

    def encode(self, item: Text, plan: Plan) -> Tensors:
        """The first window."""
        if self._settings["light"]:
            return tensors_of(self.windows(item, plan)[0])
        with self._lock:
            tokens = self.tokenizer(
                *([text] for text in _texts(item, plan)),
                add_special_tokens=plan.special_tokens,
                truncation=plan.cut if plan.cut_at else False,
                padding="max_length" if plan.pad_to else False,
                max_length=plan.cut_at or plan.pad_to,
            )
        return {name: np.array(rows[0], np.int64) for name, rows in tokens.items()}

    def windows(self, item: Text, plan: Plan) -> list[Any]:
        """An `Encoding` of `tokenizers` for each."""
        texts = _texts(item, plan)
        with self._lock:
            self.tokenizer.no_truncation()
            if plan.cut_at and plan.stride is None:
                self._cut(plan)
            first = self.tokenizer.encode(*texts, add_special_tokens=plan.special_tokens)
            if plan.cut_at and plan.stride is not None and len(first) > plan.cut_at:
                _require_room(first, plan.cut_at, plan.stride)
                self._cut(plan)
                first = self.tokenizer.encode(*texts, add_special_tokens=plan.special_tokens)
        if plan.pad_to:
            first.pad(plan.pad_to, self._settings["padding_side"], self._settings["pad_id"])
        return [first] if plan.stride is None else [first, *first.overflowing]

    def _cut(self, plan: Plan) -> None:
        self.tokenizer.enable_truncation(
            plan.cut_at,
            stride=plan.stride or 0,
            strategy=plan.cut,
            direction=self._settings["truncation_side"],
        )


def tensors_of(encoding: Any) -> Tensors:
    return {
        "input_ids": np.array(encoding.ids, np.int64),
        "attention_mask": np.array(encoding.attention_mask, np.int64),
        "token_type_ids": np.array(encoding.type_ids, np.int64),
    }


def _texts(item: Text, plan: Plan) -> list[str]:
    first, *rest = texts = item if isinstance(item, tuple) else (item,)
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"This model takes text, not {type(text).__name__}.")
    return [text.strip() if plan.strips else text for text in (first.join(plan.around), *rest)]


def _require_room(whole: Any, length: int, stride: int) -> None:
    """`tokenizers` panics where a window would not move on."""
    moving = whole.n_sequences - 1
    repeated = sum(sequence != moving for sequence in whole.sequence_ids)
    if length - repeated <= stride:
        raise ValueError(
            f"A window has {length} tokens, of which {repeated} are special or the question's, "
            f"and {stride} repeat the window before. That leaves none to read on with. Shorten "
            "the question, or use a smaller stride."
        )
