"""Reads the text files that users bring, however their editor or spreadsheet saved them."""

from __future__ import annotations

import contextlib
import io
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from mlflow_export.errors import UsageError

MAX_BYTES = 256 << 20
MAX_DEPTH = 64

_BLOCK = 1 << 18
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252"]
_ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


class TextFile:
    """Text with line feeds for line ends. `what` names the file in errors: "the labels"."""

    def __init__(self, path: Path, what: str, max_bytes: int = MAX_BYTES) -> None:
        self.path, self.what = path, f"{what} in {path}"
        with self._errors(), path.open("rb") as file:
            # A pipe, such as the shell's <(...), can be read only once.
            self._piped = None if path.is_file() else file.read(max_bytes + 1)
            if max(path.stat().st_size, len(self._piped or b"")) > max_bytes:
                raise self._error(
                    f"the file is larger than the limit of {max_bytes >> 20} MB. "
                    "Check that it is the right file, or use a part of it."
                )
            data = self._piped or _telling_part(file)
        found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
        # chardet names none for ASCII that has control characters or starts like a PDF.
        self._encoding = found["encoding"] or "utf-8"

    def text(self, characters: int = -1) -> str:
        with self._opened() as file:
            return self._without_nul(file.read(characters), 1)

    def lines(self) -> Iterator[str]:
        with self._opened() as file:
            for number, line in enumerate(file, 1):
                yield self._without_nul(line, number)

    def count(self, characters: str) -> int:
        """How often any of `characters` occurs, without holding the text."""
        with self._opened() as file:
            blocks = iter(lambda: file.read(_BLOCK), "")
            return sum(block.count(character) for block in blocks for character in characters)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        with self._errors():
            stream = self.path.open("rb") if self._piped is None else io.BytesIO(self._piped)
            with io.TextIOWrapper(stream, self._encoding) as file:
                yield file

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._error("it is not text in one encoding. Save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise self._error(f"{reason}. Check the path.") from error

    def _without_nul(self, text: str, line: int) -> str:
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise self._error(
                f"line {line} has a NUL character, so it is not text. "
                "Remove it, and save the file as UTF-8."
            )
        return text

    def _error(self, cause: str) -> UsageError:
        return UsageError(f"Cannot read {self.what}: {cause}")


def _telling_part(file: IO[bytes]) -> bytes:
    """The start of a file and what follows its first byte past ASCII, however far in that is."""
    blocks = iter(lambda: file.read(_BLOCK), b"")
    data = next(blocks, b"")
    if data.isascii():
        data += next((block for block in blocks if not block.isascii()), b"")
    return data + next(blocks, b"")


def read_text(path: Path, what: str, max_bytes: int = MAX_BYTES) -> str:
    return TextFile(path, what, max_bytes).text()


def parse_json(text: str, what: str, first_line: int = 1, **decoding: Any) -> Any:
    """Parse JSON, refusing repeated keys and deep nesting.

    `what` names the text in errors, and `first_line` is where it starts in its file. `decoding`
    goes to `json.loads`.
    """

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise UsageError(f"Cannot read {what}: the key '{key}' appears twice. Keep one.")
        return mapping

    try:
        content = json.loads(text, object_pairs_hook=unique, **decoding)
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


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    return depth
