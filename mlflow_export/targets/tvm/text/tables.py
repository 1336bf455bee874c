"""Writes a tokenizer as the array of words that native/text/wordpiece.h describes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.reading import Reading
from mlflow_export.targets.tvm.text.characters import Pass, kinds_of, passes_of

_NONE = 0xFFFFFFFF
_HEADER_WORDS = 35
_ID_BITS = 24
_PAIRS = ("never", "optional", "always")
_CUTS = ("longest_first", "only_first", "only_second")
_PROCESSORS = ("TemplateProcessing", "BertProcessing", "RobertaProcessing")
_BYTE_LEVEL_SPACE = "\u0120"

_Span = tuple[int, int]


class _Words:
    def __init__(self) -> None:
        self.content = bytearray(4 * _HEADER_WORDS)

    def add_bytes(self, content: bytes) -> _Span:
        at = len(self.content) // 4
        self.content += content + bytes(-len(content) % 4)
        return at, len(content)

    def add(self, items: Sequence[Any]) -> _Span:
        return self.add_bytes(np.array(items, "<u4").tobytes())[0], len(items)

    def add_pass(self, step: Pass) -> tuple[int, ...]:
        distinct = dict.fromkeys(points for _, _, points in step.replacements)
        places = {points: self.add([len(points), *points])[0] for points in distinct}
        ranges = [(first, last, places[points]) for first, last, points in step.replacements]
        return *self.add(ranges), *self.add(step.classes)

    def add_lexicon(self, tokens: Mapping[str, int]) -> tuple[int, ...]:
        ordered = sorted((text.encode(), value) for text, value in tokens.items())
        starts = itertools.accumulate((len(text) for text, _ in ordered), initial=0)
        entries = list(zip(starts, [*(value for _, value in ordered), 0], strict=True))
        return *self.add(entries), *self.add_bytes(b"".join(text for text, _ in ordered))


def write_tables(tokenizer: Tokenizer, reading: Reading) -> bytes:
    """Raises `UnsupportedError` with a clause on what in the tokenizer the C does not follow."""
    described = json.loads(tokenizer.to_str())
    model, processor = described["model"], described["post_processor"] or {}
    if model["type"] != "WordPiece":
        raise UnsupportedError(f"its tokenizer is {model['type']}, not WordPiece")
    if processor and processor["type"] not in _PROCESSORS:
        raise UnsupportedError(f"its post-processor is {processor['type']}")
    if model["unk_token"] not in (pieces := model["vocab"]):
        raise UnsupportedError("its vocabulary lacks the token for unknown words")
    added = tokenizer.get_added_tokens_decoder()
    if max([*pieces.values(), *added]) >> _ID_BITS:
        raise UnsupportedError(f"its token ids pass {1 << _ID_BITS:,}")
    raw, normalized = (_patterns(tokenizer, added, own) for own in (False, True))
    if trims := processor.get("trim_offsets", False):
        _require_plain_trimming(processor, pieces, raw | normalized)
    looks_around = trims or any(value >> _ID_BITS for value in (raw | normalized).values())
    words = _Words()
    texts = (model["continuing_subword_prefix"], reading.prefix, reading.suffix)
    header = [
        words.add([words.add_pass(step) for step in passes_of(described["normalizer"])]),
        words.add(kinds_of(described["pre_tokenizer"])),
        words.add(kinds_of({"type": "Whitespace"}) if looks_around else ()),
        *map(words.add_lexicon, (pieces, raw, normalized)),
        *(words.add([*map(ord, text)]) for text in texts),
        *(words.add(_template(tokenizer, reading, count)) for count in (1, 2)),
        (pieces[model["unk_token"]], min(model["max_input_chars_per_word"], _NONE), trims),
        (_PAIRS.index(reading.pairs), min(reading.cut_at or 0, _NONE), _CUTS.index(reading.cut)),
        (reading.cut_side == "left",),
    ]
    fields = np.array([*itertools.chain(*header)], "<u4")
    assert len(fields) == _HEADER_WORDS
    return fields.tobytes() + words.content[fields.nbytes :]


def _patterns(
    tokenizer: Tokenizer, added: Mapping[int, AddedToken], normalized: bool
) -> dict[str, int]:
    """The added tokens that are looked for after the normalizer, or before: ids and flags."""
    chosen = {number: own for number, own in added.items() if own.normalized == normalized}
    strips_right = any(own.rstrip for own in chosen.values())
    patterns: dict[str, int] = {}
    for number, token in chosen.items():
        text = token.content
        if normalized and tokenizer.normalizer is not None:
            text = tokenizer.normalizer.normalize_str(text)
        # `tokenizers` then fails, lets tokens overlap, or picks one by the order of a hash table.
        if not text or text in patterns or (strips_right and text[0].isspace()):
            raise UnsupportedError(f"its added token {token.content!a} can match in several ways")
        flags = token.single_word | token.lstrip << 1 | token.rstrip << 2
        patterns[text] = number | flags << _ID_BITS
    return patterns


def _require_plain_trimming(
    processor: Mapping[str, Any], pieces: Iterable[str], added: Mapping[str, int]
) -> None:
    """The C trims the offsets of added tokens alone, and treats a text's first token as any."""
    spaced = any(value >> _ID_BITS or text[0].isspace() for text, value in added.items())
    if (
        (processor["add_prefix_space"] and spaced)
        or any(_BYTE_LEVEL_SPACE in text for text in (*pieces, *added))
        or any(text != text.strip() for text in pieces)
    ):
        raise UnsupportedError("its post-processor trims offsets as for byte-level tokens")


def _template(tokenizer: Tokenizer, reading: Reading, count: int) -> list[tuple[int, int, int]]:
    """Read the template from what it does to `count` texts of one token."""
    if reading.pairs == ("always", "never")[count - 1]:
        return []
    pair = "a" if count == 2 else None
    found = tokenizer.encode("a", pair, add_special_tokens=reading.special_tokens)
    parts = [
        (_NONE, number, kind) if sequence is None else (sequence, 0, kind)
        for sequence, number, kind in zip(
            found.sequence_ids, found.ids, found.type_ids, strict=True
        )
    ]
    if found.special_tokens_mask.count(0) != count or len({*found.sequence_ids} - {None}) != count:
        raise UnsupportedError("its template repeats a text, or leaves one out")
    return parts
