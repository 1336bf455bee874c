"""Applies `redact` to what libraries write or raise while a command or public function runs."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from mlflow_export.errors import ExportError
from mlflow_export.redaction import redact

_TEXT_FILES = {".html", ".json", ".log", ".txt"}
_calls: list[None] = []
_lock = threading.Lock()


class RedactedError(ExportError):
    """Stands in for another library's exception whose text held a secret."""


@contextlib.contextmanager
def redacting() -> Iterator[None]:
    """Redact every log record, and any exception that leaves the block, with its causes."""
    with _lock:
        _redact_log_records()
    _calls.append(None)
    try:
        yield
    except BaseException as error:
        if (clean := _cleaned(error, {})) is error:
            raise
        raise clean from clean.__cause__
    finally:
        _calls.pop()


@contextlib.contextmanager
def redacting_streams() -> Iterator[None]:
    """Redact standard output and standard error. Only the command line may do this."""
    out: Any = _Stream(sys.stdout)
    err: Any = _Stream(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


def underlying(stream: TextIO) -> TextIO:
    """The stream itself, without what `redacting_streams` put around it."""
    return underlying(stream.stream) if isinstance(stream, _Stream) else stream


def redact_files(paths: Iterable[Path]) -> None:
    """Rewrite those that are logs or reports and hold a secret."""
    for path in paths:
        if path.suffix in _TEXT_FILES and path.is_file():
            text = path.read_bytes().decode(errors="surrogateescape")
            if (clean := redact(text)) != text:
                path.write_bytes(clean.encode(errors="surrogateescape"))


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(redact(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@functools.cache
def _redact_log_records() -> None:
    """A filter would miss the records of child loggers, and of handlers that are added later."""
    make = logging.getLogRecordFactory()

    def make_redacted(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make(*arguments, **keywords)
        if _calls:
            with contextlib.suppress(Exception):  # the handler reports a wrong format
                if (clean := redact(message := record.getMessage())) != message:
                    record.msg, record.args = clean, ()
            if record.exc_info and (error := record.exc_info[1]) is not None:
                shown = _cleaned(error, {})
                record.exc_info = (type(shown), shown, record.exc_info[2])
        return record

    logging.setLogRecordFactory(make_redacted)


def _cleaned(error: BaseException, seen: dict[int, BaseException]) -> BaseException:
    """Exceptions build their text in ways of their own, so one with a secret is replaced whole."""
    if id(error) in seen:
        return seen[id(error)]
    clean = error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    text = "".join(traceback.format_exception_only(error)).strip()
    if redact(text) != text or any(_cleaned(member, seen) is not member for member in members):
        clean = RedactedError(text).with_traceback(error.__traceback__)
    seen[id(error)] = clean
    cause, context, suppressed = error.__cause__, error.__context__, error.__suppress_context__
    clean.__cause__ = None if cause is None else _cleaned(cause, seen)
    clean.__context__ = None if context is None else _cleaned(context, seen)
    clean.__suppress_context__ = suppressed
    if clean is not error and clean.__cause__ is None and not suppressed:
        clean.__cause__ = clean.__context__  # raising it again would lose its context
    return clean
