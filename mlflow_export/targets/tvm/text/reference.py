"""What a library's tokenizer must give: the answer of the `tokenizers` package."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from mlflow_export.records.reading import Reading

FIELDS = ("id", "type", "sequence", "word", "start", "end")
"""Those of a token in C, each an int32."""


def open_tokenizer(path: Path) -> Tokenizer:
    """The file's truncation and padding are left from the last call before it was saved."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def expected_tokens(
    tokenizer: Tokenizer, reading: Reading, text: str, pair: str | None
) -> np.ndarray | None:
    """Return a row of `FIELDS` for each token, or None if the source raises an error."""
    if reading.pairs == ("always" if pair is None else "never"):
        return None
    if reading.cut_at:
        tokenizer.enable_truncation(
            reading.cut_at, strategy=reading.cut, direction=reading.cut_side
        )
    try:
        found = tokenizer.encode(
            reading.prefix + text + reading.suffix,
            pair if reading.pairs == "always" else pair or None,
            add_special_tokens=reading.special_tokens,
        )
    except Exception as error:  # It has no class of its own.
        if "Truncation error" not in str(error):
            raise
        return None
    finally:
        tokenizer.no_truncation()
    places = [0] * len(reading.prefix) + _places(text), _places(pair or "")
    places[0].extend(places[0][-1:] * len(reading.suffix))
    columns = found.ids, found.type_ids, found.sequence_ids, found.word_ids, found.offsets
    rows = [
        (number, kind, -1, -1, 0, 0)
        if own is None
        else (number, kind, own, word, places[own][start], places[own][end])
        for number, kind, own, word, (start, end) in zip(*columns, strict=True)
    ]
    return np.array(rows, np.int32) if rows else None


def c_text(text: str) -> bytes:
    """U+0000 has two bytes, as in Java, since one would end the string."""
    return text.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")


def _places(text: str) -> list[int]:
    """Where each character of `c_text` starts, and where the last ends."""
    content = np.frombuffer(c_text(text), np.uint8)
    return [*np.flatnonzero(content >> 6 != 2).tolist(), len(content)]
