"""Python's ways to put one row's strings together, and the module `re`."""

from __future__ import annotations

import functools
import re
import string
from dataclasses import dataclass
from typing import Any

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.rules import METHODS, function, method, rule_for
from mlflow_export.tracing.following.state import current, fail, genuine
from mlflow_export.tracing.following.values import Accessor, Array, Row, Scalar, traced_in
from mlflow_export.tracing.library import matching, objects
from mlflow_export.tracing.library.strings import on_value
from mlflow_export.tracing.library.texts import PYTHON
from mlflow_export.tracing.symbols.expressions import OBJECT


def as_string(value: Any, error: Exception) -> Any:
    """`value`, for which the source raises `error` unless it is a string."""
    if not isinstance(value, Scalar):
        if not traced_in(value) and objects.kind_of(value) not in ("text", "other"):
            raise genuine(error)
        return value
    is_text = objects.test(
        value.cell.expr, lambda item: isinstance(item, str), lambda leaf: leaf.dtype == OBJECT
    )
    fail(~is_text, error)
    return Scalar(objects.by_python(objects.present(value.cell.expr)))


@method("join", str)
def _join(separator: str, parts: Any) -> Any:
    if (rule := rule_for(METHODS, parts, "__join__")) is not None:
        return rule(parts, separator)
    if isinstance(parts, Row | Array):
        parts = current().call(list, parts)
    if not isinstance(parts, list | tuple):
        raise Blocked("What is joined cannot be followed", "Join a list of the row's values.")
    texts = [as_string(part, TypeError("expected str instance")) for part in parts]
    return functools.reduce(lambda joined, part: joined + separator + part, texts)


class _Formatter(string.Formatter):
    """Leaves a mark for each field, and keeps the field's text."""

    def __init__(self) -> None:
        self.fields: list[Any] = []

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        convert = {None: None, "s": str, "r": repr, "a": ascii}[conversion]
        return value if convert is None else current().call(convert, value)

    def format_field(self, value: Any, format_spec: str) -> str:
        self.fields.append(current().call(format, value, format_spec))
        return "\0"


@method("format", str)
def _format(template: str, /, *args: Any, **kwargs: Any) -> Any:
    formatter = _Formatter()
    between = formatter.vformat(template, args, kwargs).split("\0")
    pairs = zip(between, [*formatter.fields, ""], strict=True)
    return current().call("".join, [part for pair in pairs for part in pair])


@dataclass(eq=False, repr=False)
class Match(Accessor):
    """Of a row in which the pattern matches."""

    pattern: str
    flags: int


class Matches(Match):
    """The list that `findall` gives."""


def _found(how: str, pattern: Any, value: Scalar, flags: int = 0) -> Match | None:
    compiled = re.compile(pattern, flags)
    pattern, flags = matching.parts_of(compiled)
    matches = on_value(
        value,
        lambda item: bool(getattr(compiled, how)(item)),
        lambda text: matching.matches(how, text, PYTHON, pattern, flags),
    )
    if how == "fullmatch" or (how == "match" and "|" in pattern):
        pattern = f"^(?:{pattern})" + r"\Z" * (how == "fullmatch")
    elif how == "match":
        pattern = "^" + pattern.removeprefix("^")
    return Match(value, pattern, flags) if matches else None


@method("group __getitem__", Match)
def _group(match: Match, number: Any = 0) -> Any:
    compiled = re.compile(match.pattern, match.flags)
    if compiled.groups != bool(number) or compiled.groupindex.get(number, number) not in (0, 1):
        raise Blocked("A group of a match is taken", "Give the pattern one group, and take that.")
    pattern = match.pattern if number else re.sub(r"^(\^?)(.*)", r"\1(\2)", match.pattern)

    def real(item: Any) -> Any:
        found = compiled.search(item) if isinstance(item, str) else None
        return found[number] if found else objects.NOTHING.data

    return on_value(
        match.subject,
        real,
        lambda text: objects.present(matching.first_group(text, pattern, match.flags)),
    )


@function(re.findall)
@method("findall", re.Pattern)
def _findall(pattern: Any, value: Scalar, flags: int = 0) -> Matches:
    text = as_string(value, TypeError("expected string or bytes-like object"))
    return Matches(text, *matching.parts_of(pattern, flags))


@method("__len__", Matches)
def _count(found: Matches) -> Any:
    return on_value(
        found.subject,
        lambda item: len(re.findall(found.pattern, item, found.flags)),
        lambda text: matching.counted(text, PYTHON, found.pattern, found.flags),
    )


@method("__bool__", Matches)
def _has_any(found: Matches) -> bool:
    return _found("search", found.pattern, found.subject, found.flags) is not None


@method("__getitem__", Matches)
def _first(found: Matches, index: Any) -> Any:
    if index != 0:
        raise Blocked("A later match is taken", "Take the first, or use split.")
    if not _has_any(found):
        raise genuine(IndexError("list index out of range"))
    return _group(found, re.compile(found.pattern).groups)


@function(re.sub)
@method("sub", re.Pattern)
def _substituted(pattern: Any, repl: Any, value: Scalar, *, flags: int = 0) -> Any:
    pattern, flags = matching.parts_of(pattern, flags)
    if not isinstance(repl, str):
        raise Blocked("A replacement is not a constant text")
    return on_value(
        value,
        lambda item: re.sub(pattern, repl, item, flags=flags),
        lambda text: matching.replaced(text, PYTHON, pattern, flags, repl),
    )


method("__bool__", Match)(lambda match: True)
for _how in ("search", "match", "fullmatch"):
    function(getattr(re, _how))(functools.partial(_found, _how))
    method(_how, re.Pattern)(lambda pattern, value, *, how=_how: _found(how, pattern, value))
