"""The separate reasons in a refusal, so that the same one in two models can be told as such."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from mlflow_export.errors import ExportError, UnsupportedError

Kind = Literal["operator", "estimator", "code", "other"]


class Cause(NamedTuple):
    kind: Kind
    what: str
    """A sentence without its full stop. Unless the kind is `other`, it names no place."""
    advice: str = ""
    where: str = ""


class Obstructed(UnsupportedError):
    """A refusal that lists its causes."""

    def __init__(self, message: str, causes: Iterable[Cause]) -> None:
        super().__init__(message)
        self.causes = tuple(causes)


def lacking(kind: Kind, sentences: Iterable[str], advice: str) -> Obstructed:
    """A refusal with a line for each sentence, and then the advice."""
    causes = [Cause(kind, what, advice) for what in dict.fromkeys(sentences)]
    return Obstructed("".join(f"{cause.what}.\n" for cause in causes) + advice, causes)


def causes_of(error: ExportError) -> tuple[Cause, ...]:
    if isinstance(error, Obstructed):
        return error.causes
    what, *advice = str(error).splitlines() or [""]
    return (Cause("other", what.rstrip("."), " ".join(map(str.strip, advice))),)


def together(errors: Sequence[UnsupportedError]) -> UnsupportedError:
    if len(errors) == 1:
        return errors[0]
    causes = [cause for error in errors for cause in causes_of(error)]
    return Obstructed("\n".join(map(str, errors)), causes)


def append_line(error: ExportError, line: str) -> None:
    """In place, since the kinds of error take different arguments."""
    error.args = ExportError(f"{error}\n{line}").args
