"""Finds what a normalizer and a pre-tokenizer do to each character, by asking them.

Python's `unicodedata` would give other answers: the parts of `tokenizers` follow several releases
of Unicode. Most blocks of code points are treated alike throughout, and take one call.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tokenizers import Tokenizer

from mlflow_export.errors import UnsupportedError

Part = Mapping[str, Any]
"""A normalizer or a pre-tokenizer, as tokenizer.json has it."""
_Value = TypeVar("_Value")
Ranges = tuple[tuple[int, int, _Value], ...]
"""The first and the last code point of each, rising, and what they share."""

ITSELF = 0xFFFFFFFF
LETTER, SYMBOL, SPACE, ALONE = range(4)
"""As in wordpiece.h."""

_BLOCK = 256
_SURROGATES = range(0xD800, 0xE000)
_HANGUL = range(0xAC00, 0xD7A4)
"""Only a decomposition changes these syllables, and the C computes that."""
_LAST_MARK = "\u0345"  # The only one of the highest combining class.
_ONE_BY_ONE = ("Lowercase", "StripAccents", "Nmt")
_DECOMPOSING = ("NFD", "NFKD")
_SPLITTERS = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
_KIND_BY_WORDS = {1: LETTER, 2: SPACE, 3: SYMBOL, 4: ALONE}
"""For a character that stands twice between two letters."""


@dataclass(frozen=True)
class Pass:
    replacements: Ranges[tuple[int, ...]]
    classes: Ranges[int] = ()


def passes_of(normalizer: Part | None) -> list[Pass]:
    return [_pass(json.dumps(step)) for step in _steps(normalizer)]


def kinds_of(pre_tokenizer: Part | None) -> Ranges[int]:
    if pre_tokenizer is None:
        return ()
    _require_followed(pre_tokenizer)
    return _kinds(json.dumps(pre_tokenizer))


def _steps(part: Part | None) -> Iterator[Part]:
    """Normalizers that each either decompose, or replace a character whatever its neighbours."""
    if part is None:
        return
    if (kind := part["type"]) == "Sequence":
        for own in part["normalizers"]:
            yield from _steps(own)
    elif kind == "BertNormalizer":
        strips = part["lowercase"] if part["strip_accents"] is None else part["strip_accents"]
        if not strips:
            yield part
            return
        yield {**part, "strip_accents": False, "lowercase": False}
        yield {"type": "NFD"}
        yield {**part, "clean_text": False, "handle_chinese_chars": False}
    elif kind in _ONE_BY_ONE or kind in _DECOMPOSING:
        yield part
    else:
        raise UnsupportedError(f"its normalizer has the step {kind}")


def _require_followed(part: Part) -> None:
    kind = part["type"]
    for own in part.get("pretokenizers", ()):
        _require_followed(own)
    isolates = part.get("behavior") == "Isolated" and kind == "Punctuation"
    if not (kind in (*_SPLITTERS, "Sequence") or isolates or part.get("individual_digits")):
        raise UnsupportedError(f"its pre-tokenizer has the step {kind}")


def _load(role: str, part: str) -> Any:
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    return getattr(Tokenizer.from_str(json.dumps({role: json.loads(part), "model": model})), role)


@functools.cache
def _pass(part: str) -> Pass:
    normalize = _load("normalizer", part).normalize_str
    decomposes = json.loads(part)["type"] in _DECOMPOSING

    def replacement(character: str) -> tuple[int, ...] | None:
        if ord(character) in _HANGUL or (found := normalize(character)) == character:
            return None
        return tuple(ITSELF if own == character else ord(own) for own in found)

    def of_block(block: str) -> Sequence[tuple[int, ...] | None]:
        found = normalize(block)
        return [None] if found == block else [*map(replacement, block)] if found else [()]

    return Pass(_ranges(of_block, None), _combining_classes() if decomposes else ())


@functools.cache
def _combining_classes() -> Ranges[int]:
    """Each mark's rank in the order into which a decomposition sorts marks."""
    normalize = _load("normalizer", '{"type": "NFD"}').normalize_str
    marks = [_LAST_MARK]
    for block in _blocks():
        if normalize(spaced := _LAST_MARK + _LAST_MARK.join(block)) != spaced:
            whole = (own for own in block if normalize(own) == own)
            marks += [own for own in whole if normalize(_LAST_MARK + own)[0] != _LAST_MARK]
    ordered = normalize("".join(marks))
    rises = (normalize(later + own) != later + own for own, later in itertools.pairwise(ordered))
    ranks = dict(zip(map(ord, ordered), itertools.accumulate(rises, initial=1), strict=True))
    return _joined((point, point, ranks[point]) for point in sorted(ranks))


@functools.cache
def _kinds(part: str) -> Ranges[int]:
    split = _load("pre_tokenizer", part).pre_tokenize_str

    def of_block(block: str) -> Sequence[int]:
        words = [word for word, _ in split(f"a{block}a")]
        if words in ([f"a{block}a"], ["a", block, "a"]):
            return [_KIND_BY_WORDS[len(words)]]
        return [_KIND_BY_WORDS[len(split(f"a{own}{own}a"))] for own in block]

    return _ranges(of_block, LETTER)


def _blocks() -> Iterator[str]:
    for first in range(0, 0x110000, _BLOCK):
        if first not in _SURROGATES:
            yield np.arange(first, first + _BLOCK, dtype="<u4").tobytes().decode("utf-32-le")


def _ranges(of_block: Callable[[str], Sequence[Any]], usual: object) -> Ranges[Any]:
    """`of_block` gives a value for each character, or one for all."""
    found = []
    for block in _blocks():
        first, values = ord(block[0]), of_block(block)
        size = _BLOCK // len(values)
        found += [(first + n, first + n + size - 1, own) for n, own in enumerate(values)]
    return _joined(own for own in found if own[2] != usual)


def _joined(ranges: Iterator[tuple[int, int, _Value]]) -> Ranges[_Value]:
    joined: list[tuple[int, int, _Value]] = []
    for first, last, value in ranges:
        if joined and joined[-1][1:] == (first - 1, value):
            first = joined.pop()[0]
        joined.append((first, last, value))
    return tuple(joined)
