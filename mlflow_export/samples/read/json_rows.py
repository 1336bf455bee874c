"""Parses a JSON document without keeping more than its first rows.

The streaming parsers refuse NaN, which Python writes, so this steers the standard one.
"""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

_STANDARD: Any = json.decoder
_NAMES = re.compile(r'"columns"\s*:\s*$')
# pandas' `{index: {column: value}}`, and the inner objects of its `{column: {index: value}}`.
_RECORDS_BY_INDEX = re.compile(r'\{\s*"\d+"\s*:\s*\{\s*"(?!\d+")')
_VALUES_BY_INDEX = re.compile(r'\{\s*"\d+"\s*:(?!\s*\{)')
_ENVELOPE = re.compile(r'"(inputs|instances|data)"\s*:\s*$')


class FirstRowsDecoder(json.JSONDecoder):
    """Rows are the items of an outermost list, or of an object whose keys are an index."""

    def __init__(self, most: int, **options: Any) -> None:
        super().__init__(**options)
        self._most = most
        self._scan_whole = _STANDARD.scanner.make_scanner(self)
        self._pass_over = _STANDARD.scanner.make_scanner(json.JSONDecoder())
        self.scan_once = self._scan

    def _scan(self, text: str, at: int) -> tuple[Any, int]:
        count, before = itertools.count(), text[max(0, at - 40) : at]

        def scan_row(text: str, at: int) -> tuple[Any, int]:
            if next(count) < self._most:
                return self._scan_whole(text, at)
            return None, self._pass_over(text, at)[1]

        if text.startswith("[", at) and not _NAMES.search(before):
            rows, end = _STANDARD.JSONArray((text, at + 1), scan_row)
            return rows[: self._most], end
        if not text.startswith("{", at):
            return self._scan_whole(text, at)
        is_column = before.strip() and not _ENVELOPE.search(before)
        has_rows = _RECORDS_BY_INDEX.match(text, at) or (
            is_column and _VALUES_BY_INDEX.match(text, at)
        )
        scan = scan_row if has_rows else self._scan
        pairs, end = _STANDARD.JSONObject((text, at + 1), self.strict, scan, None, list)
        return self.object_pairs_hook(pairs[: self._most] if has_rows else pairs), end
