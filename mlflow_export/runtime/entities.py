"""The pyfunc of a `token-classification` pipeline: from each token's scores to entities."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .prepared import Options, PreparedText, Run, softmax
from .tokens import Plan, tensors_of

STRATEGIES = ("none", "simple", "first", "average", "max")


class Entity(NamedTuple):
    label: str
    score: float
    start: int
    end: int


class _Token(NamedTuple):
    scores: np.ndarray
    start: int
    end: int


class Entities(PreparedText):
    followed = frozenset({"aggregation_strategy", "ignore_labels", "stride"})
    is_always_light = True

    def items(self, data: Any) -> list[Any]:
        items = super().items(data)
        return [next(iter(item.values())) if isinstance(item, Mapping) else item for item in items]

    def plan(self, options: Options) -> Plan:
        return Plan(cut_at=self.settings["model_max_length"], stride=options.get("stride"))

    def answer(self, run: Run, data: Any, options: Options) -> list[str]:
        """MLflow's pyfunc keeps only the labels. It raises for a text without an entity."""
        found = self.entities(run, self.items(data), options)
        return [",".join(entity.label for entity in own).strip() for own in found]

    def entities(self, run: Run, texts: Sequence[str], options: Options) -> list[list[Entity]]:
        strategy = str(options.get("aggregation_strategy") or "none").lower()
        if strategy not in STRATEGIES:
            raise ValueError(f"aggregation_strategy is one of {', '.join(STRATEGIES)}.")
        ignored = ["O"] if options.get("ignore_labels") is None else options["ignore_labels"]
        windows = [self.tokens.windows(text, self.plan(options)) for text in texts]
        logits = iter(self.each(run, (tensors_of(w) for own in windows for w in own), "logits"))
        answers = []
        for text, own in zip(texts, windows, strict=True):
            found = [
                entity
                for window in own
                for entity in self._in_window(text, window, softmax(next(logits)), strategy)
                if entity.label not in ignored
            ]
            answers.append(_without_overlaps(found) if len(own) > 1 else found)
        return answers

    def _in_window(self, text: str, window: Any, scores: np.ndarray, strategy: str) -> list[Entity]:
        words: list[list[_Token]] = []
        by_word = strategy not in ("none", "simple")
        tokens = zip(window.ids, window.offsets, window.special_tokens_mask, scores, strict=False)
        for number, (start, end), is_special, own in tokens:
            if is_special:
                continue
            if not (by_word and words and self._continues_a_word(text, number, start, end)):
                words.append([])
            words[-1].append(_Token(own, start, end))
        labelled = [self._labelled(word, strategy) for word in words]
        return labelled if strategy == "none" else list(_joined(labelled))

    def _continues_a_word(self, text: str, number: int, start: int, end: int) -> bool:
        """As the pipeline judges it: by the length of a marked piece, or else by spaces."""
        tokenizer = self.tokens.tokenizer
        if number == self.settings["unknown_id"]:
            return False
        if getattr(tokenizer.model, "continuing_subword_prefix", None):
            return len(tokenizer.id_to_token(number)) != len(text[start:end])
        return start > 0 and " " not in text[start - 1 : start + 1]

    def _labelled(self, word: Sequence[_Token], strategy: str) -> Entity:
        each = np.stack([token.scores for token in word])
        scores = each[each.max(1).argmax() if strategy == "max" else 0]
        scores = each.mean(0) if strategy == "average" else scores
        label = self.settings["labels"][scores.argmax()]
        return Entity(label, scores.max(), word[0].start, word[-1].end)


def _joined(parts: Sequence[Entity]) -> Iterator[Entity]:
    """Neighbours of one kind are one entity, unless a `B-` label begins another."""

    def kind(part: Entity) -> str:
        return part.label[2:] if part.label.startswith(("B-", "I-")) else part.label

    groups: list[list[Entity]] = []
    for part in parts:
        if not groups or part.label.startswith("B-") or kind(part) != kind(groups[-1][-1]):
            groups.append([])
        groups[-1].append(part)
    for group in groups:
        score = float(np.mean([part.score for part in group]))
        yield Entity(group[0].label.split("-", 1)[-1], score, group[0].start, group[-1].end)


def _without_overlaps(found: Sequence[Entity]) -> list[Entity]:
    """Where two windows found an entity, the longer counts, and then the surer."""
    kept: list[Entity] = []
    for entity in sorted(found, key=lambda own: own.start):
        if kept and entity.start < kept[-1].end:
            kept[-1] = max(kept[-1], entity, key=lambda own: (own.end - own.start, own.score))
        else:
            kept.append(entity)
    return kept
