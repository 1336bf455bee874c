"""The pyfunc of a `question-answering` pipeline: from tokens' scores to parts of a context."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .prepared import Options, PreparedText, Run, pairs_in, softmax
from .runner import Tensors
from .tokens import Plan, tensors_of

_USUAL_WINDOW = 384
_USUAL_STRIDE = 128
_DEFAULTS = {
    "top_k": 1,
    "max_answer_len": 15,
    "align_to_words": True,
    "handle_impossible_answer": False,
}
_MASKED = -10_000.0


class Answers(PreparedText):
    followed = frozenset({*_DEFAULTS, "doc_stride", "max_seq_len", "max_question_len", "padding"})
    is_always_light = True

    def items(self, data: Any) -> list[Any]:
        records = data.to_dict("records") if isinstance(data, pd.DataFrame) else data
        pairs: list[Any] = []
        for record in [records] if isinstance(records, Mapping) else records:
            if not isinstance(record, Mapping) or not {"question", "context"} <= record.keys():
                raise ValueError("This model takes a 'question' and a 'context' in each row.")
            pairs += pairs_in(record["question"], record["context"])
        if any("" in pair for pair in pairs):
            raise ValueError("Neither a question nor its context may be empty.")
        return pairs

    def plan(self, options: Options) -> Plan:
        usual = min(self.settings["model_max_length"] or _USUAL_WINDOW, _USUAL_WINDOW)
        length, stride = options.get("max_seq_len") or usual, options.get("doc_stride")
        return Plan(
            cut_at=length,
            cut="only_second",
            stride=min(length // 2, _USUAL_STRIDE) if stride is None else stride,
            pad_to=length if options.get("padding") == "max_length" else None,
        )

    def answer(self, run: Run, data: Any, options: Options) -> list[str]:
        """As in MLflow's pyfunc, the `top_k` answers of all rows are in one list."""
        options = _DEFAULTS | {name: value for name, value in options.items() if value is not None}
        if min(options["top_k"], options["max_answer_len"]) < 1:
            raise ValueError("top_k and max_answer_len must be 1 or more.")
        pairs = self.items(data)
        windows = [self.tokens.windows(pair, self.plan(options)) for pair in pairs]
        outputs = iter(self.outputs(run, (tensors_of(w) for own in windows for w in own)))
        return [
            answer.strip()
            for (_, context), own in zip(pairs, windows, strict=True)
            for answer in self._best(context, [(w, next(outputs)) for w in own], options)
        ]

    def _best(
        self, context: str, windows: Sequence[tuple[Any, Tensors]], options: Options
    ) -> list[str]:
        count = options["top_k"]
        if options["align_to_words"] and self.settings["spare_spans"]:
            count = 2 * count + 10  # several spans of tokens may be the same words
        found: dict[Any, tuple[str, float]] = {}
        no_answer = []
        for window, outputs in windows:
            allowed = np.array([sequence == 1 for sequence in window.sequence_ids])
            allowed |= np.array(window.ids) == self.settings["cls_id"]
            starts, ends = (
                softmax(np.where(allowed, outputs[name][: len(allowed)], _MASKED))
                for name in ("start_logits", "end_logits")
            )
            no_answer.append(float(starts[0] * ends[0]))
            starts[0] = ends[0] = 0
            for first, last, score in _spans(starts, ends, count, options["max_answer_len"]):
                if allowed[first] and allowed[last]:
                    text = context[_characters(window, first, last, options["align_to_words"])]
                    key = text.lower() if self.settings["adds_equal_answers"] else len(found)
                    text, before = found.get(key, (text, 0.0))
                    found[key] = (text, before + score)
        answers = list(found.values())
        if options["handle_impossible_answer"]:
            answers.append(("", min(no_answer)))
        ranked = [text for text, _ in sorted(answers, key=lambda own: -own[1])]
        return ranked[: options["top_k"]] or [""]


def _spans(
    starts: np.ndarray, ends: np.ndarray, count: int, longest: int
) -> Iterator[tuple[int, int, float]]:
    """The likeliest spans' first and last tokens, and their probabilities."""
    places = np.arange(len(starts))
    lengths = places - places[:, None] + 1
    scores = np.where((lengths > 0) & (lengths <= longest), np.outer(starts, ends), 0).ravel()
    best = np.argpartition(-scores, count)[:count] if count < len(scores) else range(len(scores))
    for index in sorted(best, key=lambda own: -scores[own]):
        if scores[index] > 0:
            yield *divmod(int(index), len(starts)), float(scores[index])


def _characters(window: Any, first: int, last: int, whole_words: bool) -> slice:
    words = [window.token_to_word(token) for token in (first, last)]
    if whole_words and None not in words:
        start, end = (window.word_to_chars(word, 1) for word in words)
        if start and end:
            return slice(start[0], end[1])
    return slice(window.offsets[first][0], window.offsets[last][1])
