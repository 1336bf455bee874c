"""Reads the text files that users bring, however their editor or spreadsheet saved them."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError

MAX_BYTES = 256 << 20
MAX_DEPTH = 64

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's mark, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, what: str, max_bytes: int = MAX_BYTES) -> str:
    """Return UTF-8, UTF-16, UTF-32 or Windows-1252 text, with line feeds for line ends.

    `what` names the file in errors, such as "the labels".
    """
    try:
        with path.open("rb") as file:
            data = b"" if path.stat().st_size > max_bytes else file.read(max_bytes + 1)
        if max(len(data), path.stat().st_size) > max_bytes:
            raise UsageError(
                f"Cannot read {what} in {path}: the file is larger than the limit of "
                f"{max_bytes >> 20} MB. Check that it is the right file, or use a part of it."
            )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {what} in {path}: {reason}. Check the path.") from error
    text = _decode(data)
    if text is not None and "\0" in text and text.count("\0") * 20 < len(text):
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(
            f"Cannot read {what} in {path}: line {line} has a NUL character, so it is not text. "
            "Remove it, and save the file as UTF-8."
        )
    if text is None or "\0" in text:
        raise UsageError(f"Cannot read {what} in {path}: it is not text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, what: str, first_line: int = 1) -> Any:
    """Parse JSON, refusing repeated keys and deep nesting.

    `what` names the text in errors, and `first_line` is where it starts in its file.
    """

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise UsageError(f"Cannot read {what}: the key '{key}' appears twice. Keep one.")
        return mapping

    try:
        content = json.loads(text, object_pairs_hook=unique)
        if _depth(content) <= MAX_DEPTH:
            return content
    except json.JSONDecodeError as error:
        raise UsageError(
            f"Cannot read {what}: it is not JSON at line {error.lineno + first_line - 1}, column "
            f"{error.colno} ({_cause(error)}). Correct it there."
        ) from error
    except ValueError as error:
        raise UsageError(f"Cannot read {what}: {error}.") from error
    except RecursionError:
        pass
    raise UsageError(f"Cannot read {what}: it is nested more than {MAX_DEPTH} levels deep.")


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 20]
    if before.endswith(",") and after[:1] in ("]", "}", ""):
        return "a comma after the last item"
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if after.startswith("'"):
        return "JSON has double quotes, not single ones"
    return f"{error.msg}: {after.splitlines()[0]!r}" if after.strip() else "it ends too early"


def _decode(data: bytes) -> str | None:
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1]
    if not encodings and re.match(rb"[^\0]\0[^\0]\0|\0[^\0]\0[^\0]", data):
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ("utf-8", "cp1252"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    return depth
