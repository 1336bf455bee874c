"""How a text model reads a text: `calling.settings["text"]` in the manifest."""

from __future__ import annotations

from typing import Literal

from mlflow_export.records.manifest import Record

Pairs = Literal["never", "optional", "always"]


class Reading(Record):
    """What the source does, with its default params, around `tokenizer/tokenizer.json`."""

    prefix: str = ""
    suffix: str = ""
    """The prompt, which goes around the first text."""
    pairs: Pairs = "never"
    """Where a second text is optional, an empty one counts as none."""
    special_tokens: bool = True
    cut_at: int | None = None
    """The source drops the tokens past this number, which includes the special ones."""
    cut: str = "longest_first"
    cut_side: str = "right"
    most: int | None = None
    """With more tokens than this after the cut, the source raises, or reads on in windows."""
    pad_to: int | None = None
    """The source itself pads a text to this number of tokens."""
    pad_side: str = "right"
