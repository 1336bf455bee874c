"""Reads texts one character at a time, for what ONNX Runtime's string operators cannot do.

They cannot strip accents, nor join characters again. So a table, which the vectorizer's own
preprocessor fills in, turns each character into numbers, and the rest is arithmetic.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.sources.tabular.rules import tokens
from mlflow_export.sources.tabular.rules.tokens import SKIPPED

_RUN = re.compile(r"(\\b)?(\\[wS]|\[(?:\\.|[^\]])+\])(\2*)(?:\+|\{(\d+),\})(\\b)?")
_WORD = re.compile(r"\w")
_UNASSIGNED = "\U0010fffd"
_CAPITAL_SIGMA, _SIGMA, _FINAL_SIGMA = "\u03a3\u03c3\u03c2"


@dataclass(frozen=True)
class Run:
    """A token pattern that takes each long enough run of one class of characters."""

    member: str
    least: int
    whole_words: bool

    @classmethod
    def of(cls, pattern: str) -> Run | None:
        found = _RUN.fullmatch(pattern)
        if found is None or (found[1] != found[5] and found[2] != r"\w"):
            return None
        least = len(found[3]) // len(found[2]) + int(found[4] or 1)
        return cls(found[2], least, whole_words=bool(found[1]))


class Alphabet:
    """Numbers the characters of the `known` texts. Others share a number where `kind` is equal."""

    def __init__(self, model: Any, known: str, kind: Callable[[str], Any]) -> None:
        self._prepare, self._lowers, self._kind = model.build_preprocessor(), model.lowercase, kind
        self._characters = sorted({*known, " ", _CAPITAL_SIGMA, _SIGMA, _FINAL_SIGMA})
        self._numbers = {character: number for number, character in enumerate(self._characters)}
        self._kinds: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._characters)

    def number(self, character: str) -> int:
        if character in self._numbers:
            return self._numbers[character]
        if (kind := (self._kind(character), _is_cased(character))) not in self._kinds:
            self._kinds[kind] = len(self._characters)
            self._characters.append(character)
        return self._kinds[kind]

    def where(self, ids: Tensor, test: Callable[[str], Any]) -> Tensor:
        """Whether each character passes `test`. The two last rows are those of negative ids."""
        return ids.look_up([*(bool(test(c)) for c in self._characters), False, False], bool)

    def read(self, texts: Tensor) -> Tensor:
        """The numbers of each preprocessed text's characters, and then `SKIPPED`."""
        rows: dict[tuple[int, ...], int] = {(): 0}

        def row_of(character: str) -> int:
            prepared = self._prepare(character)
            if character == _CAPITAL_SIGMA and prepared == _SIGMA:
                prepared = character  # its neighbours decide
            return rows.setdefault(tuple(map(self.number, prepared)), len(rows))

        usual = row_of(_UNASSIGNED)
        every = map(chr, range(1, sys.maxunicode))
        assigned = [c for c in every if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
        numbers = {c: row for c in (*assigned, *self._numbers) if (row := row_of(c)) != usual}
        numbers[tokens.PADDING] = 0
        found = tokens.numbered(tokens.tokenized(texts, separators=[""]), numbers, usual)
        table = np.full((len(rows), max(map(len, rows))), SKIPPED)
        for spelled, row in rows.items():
            table[row, : len(spelled)] = spelled
        # One ligature has 18 letters, so the table is cut to what this batch needs.
        needed = (
            found.look_up([max(len(row), 1) for row in rows]).reshape(-1).reduce("Max", 0, True)
        )
        spelling = texts.builder.constant(table).slice(0, needed, axis=1).take(found, axis=0)
        ids = tokens.without_skipped(spelling.reshape(0, -1))
        return self._with_small_sigmas(ids) if self._lowers else ids

    def _with_small_sigmas(self, ids: Tensor) -> Tensor:
        cased, capital = self.where(ids, _is_cased), ids.equals(self.number(_CAPITAL_SIGMA))
        is_final = capital & _previous(cased) & ~_next(cased)
        return ids.replace(capital, self.number(_SIGMA)).replace(
            is_final, self.number(_FINAL_SIGMA)
        )


def _is_cased(character: str) -> bool:
    return character.islower() or character.isupper() or character.istitle()


def _previous(flags: Tensor) -> Tensor:
    return concat([flags.take([0]) & False, flags]).slice(0, -1, axis=1)


def _next(flags: Tensor) -> Tensor:
    return concat([flags, flags.take([0]) & False]).slice(1, sys.maxsize, axis=1)


def character_counts(model: Any, texts: Tensor) -> Tensor:
    """For the analyzers `char` and `char_wb`."""
    alphabet = Alphabet(model, "".join(model.vocabulary_), str.isspace)
    ids, space = alphabet.read(texts), alphabet.number(" ")
    blank = alphabet.where(ids, str.isspace)
    shortest, longest = model.ngram_range
    if model.analyzer == "char":  # a run of white space becomes one space
        ids = ids.replace(blank & _next(blank), space).replace(blank & _previous(blank), SKIPPED)
    else:  # each word gets a space of its own on both sides, and counts whole if it is short
        letter = ~blank & ~ids.equals(SKIPPED)
        nothing = ids * 0 + SKIPPED
        parts = [
            nothing.replace(letter & ~_previous(letter), space),
            nothing.replace(letter, ids),
            nothing.replace(letter & ~_next(letter), space),
        ]
        ids = concat([part.unsqueeze(2) for part in parts], axis=2).reshape(0, -1)
    grams = {
        int(column): [alphabet.number(character) for character in term]
        for term, column in model.vocabulary_.items()
        if shortest <= len(term) <= longest
        or (model.analyzer == "char_wb" and re.fullmatch(r" \S+ ", term) and len(term) < shortest)
    }
    return tokens.count_grams(tokens.without_skipped(ids), grams, len(model.vocabulary_))


def word_ids(model: Any, run: Run, texts: Tensor, numbers: Mapping[str, int]) -> Tensor:
    """Each text's words as their `numbers`, with `SKIPPED` between them.

    A word is known by a 64-bit sum of random weights, one for each character and place.
    """
    is_member = re.compile(run.member).fullmatch
    is_inside = _WORD.fullmatch if run.whole_words else is_member
    alphabet = Alphabet(model, "".join(numbers), lambda c: (bool(is_member(c)), bool(is_inside(c))))
    ids = alphabet.read(texts)
    inside = alphabet.where(ids, is_inside)
    starts, ends = inside & ~_previous(inside), inside & ~_next(inside)
    word = (_running_sum(starts) - 1).clip(0, sys.maxsize)
    first = tokens.places_first(starts).take_along(word)

    def in_word(values: Tensor) -> Tensor:
        """The sum from the first character of its word. It may wrap around on the way."""
        sums = _running_sum(values)
        return sums - (sums - values).take_along(first)

    rng, longest = np.random.default_rng(0), max(map(len, numbers))
    of_character = rng.integers(1 << 62, size=len(alphabet) + 2) * 2 + 1
    of_length = rng.integers(1 << 62, size=longest + 2)
    length = in_word(inside.cast(np.int64))
    sums = in_word(ids.look_up(of_character) * length.clip(0, longest + 1).look_up(of_length))
    keys = {
        int(of_character[[*map(alphabet.number, word)]] @ of_length[1 : len(word) + 1]): number
        for word, number in numbers.items()
    }
    members = in_word(alphabet.where(ids, is_member).cast(np.int64))
    is_token = ends & (length >= run.least) & members.equals(length)
    return tokens.numbered(sums, keys).replace(~is_token, SKIPPED)


def _running_sum(values: Tensor) -> Tensor:
    return values.cast(np.int64).apply("CumSum", 1)
