"""Regular expressions on a leaf: tests, counts, replacements and a first group."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.library.texts import PYTHON, do, piece
from mlflow_export.tracing.symbols.expressions import FALSE, INT, OBJECT, Expr, any_of, const, where

_CLASS = r"\[\^?(?:\\.|[^\]\\^])(?:\\.|[^\]\\])*\]|\\[dswDSW]|\."
_PLAIN = r"(?:\\\W|[^\\.^$*+?{}\[\]|()])"
_RUN = re.compile(rf"(?P<members>{_CLASS}|{_PLAIN})(?P<runs>\+?)")
_GROUP = re.compile(
    rf"(?P<start>\^?)(?P<before>{_PLAIN}*)\((?:\?P<\w+>)?"
    rf"(?P<members>{_CLASS})(?P<runs>\+?)\)(?P<after>{_PLAIN}*|\$)"
)
_WORDS = re.compile(rf"\((?:\?P<\w+>)?({_PLAIN}+(?:\|{_PLAIN}+)*)\)")
_SEPARATORS = " ,\n0a"


def literal(pattern: str) -> str | None:
    """The one text that `pattern` matches, if it is only that."""
    is_plain = re.fullmatch(f"{_PLAIN}*", pattern)
    return re.sub(r"\\(\W)", r"\1", pattern) if is_plain else None


def is_one_class(pattern: Any) -> bool:
    return isinstance(pattern, str) and _RUN.fullmatch(pattern) is not None


def parts_of(pattern: Any, flags: int = 0, case: bool | None = True) -> tuple[str, int]:
    if isinstance(pattern, re.Pattern):
        pattern, flags = pattern.pattern, flags | pattern.flags
    return pattern, int(flags & ~re.UNICODE | (re.IGNORECASE if case is False else 0))


def matches(how: str, text: Expr, engine: str | None, pattern: str, flags: int) -> Expr:
    if how == "search" and not flags and (plain := literal(pattern)) is not None:
        return do(text, "contains", text=plain)
    return do(text, how, pattern=pattern, flags=flags, engine=engine)


def replaced(text: Expr, engine: str | None, pattern: str, flags: int, new: Any) -> Expr:
    if not isinstance(new, str) or "\\" in new:
        raise Blocked("A replacement is a function, or refers to a group", "Use split or a slice.")
    if not flags and (plain := literal(pattern)):
        return do(text, "replace", old=plain, new=new)
    return do(text, "replace_pattern", pattern=pattern, flags=flags, new=new, engine=engine)


def counted(text: Expr, engine: str | None, pattern: str, flags: int) -> Expr:
    """Each match adds one to the length, if it is replaced by one character in place of none."""
    if not flags and (plain := literal(pattern)):
        return do(text, "count", text=plain)
    if not (found := _RUN.fullmatch(pattern)):
        advice = "Count a plain text, one class of characters or runs of one, such as [a-z]+."
        raise Blocked("A pattern is counted", advice)
    marked = replaced(text, engine, pattern, flags, "x") if found["runs"] else text
    return do(marked, "length") - do(replaced(text, engine, pattern, flags, ""), "length")


def found_at(text: Expr, part: str) -> Expr:
    """`str.find`."""
    before = do(piece(text, part, 0, most=1), "length")
    return before.replace(~do(text, "contains", text=part), -1)


def first_group(text: Expr, pattern: str, flags: int) -> Expr:
    """The group of the first match, or NaN."""
    if not flags and (words := _WORDS.fullmatch(pattern)):
        return _first_word(text, re.findall(f"{_PLAIN}+", words[1]))
    if flags or not (parts := _GROUP.fullmatch(pattern)):
        raise _too_hard(pattern)
    members, at_end = parts["members"], parts["after"] == "$"
    before, after = literal(parts["before"]) or "", literal(parts["after"]) or ""
    group = members + parts["runs"]
    is_found = matches("search", text, PYTHON, pattern, 0)
    # The run is looked for at the first of each text around it. A match elsewhere is a limit.
    tries = []
    if parts["start"]:
        _require(pattern, not after or not re.match(members, after))
        tries.append((is_found, do(text, "slice", start=len(before)), 0))
    elif not (before or after or at_end):
        tries.append((is_found, text, 0))
    elif after or at_end:
        _require(pattern, not re.search(members, before[-1:] + after))
        part = text if at_end else piece(text, after, 0, most=1)
        ending = parts["before"] + group + ("$" if at_end else r"\Z")
        tries.append((matches("search", part, PYTHON, ending, 0), part, -1))
    if before and not parts["start"] and not at_end:
        part = piece(text, before, 1, most=1)
        tries.append((matches("match", part, PYTHON, group + parts["after"], 0), part, 0))
    error = ValueError(f"{pattern!r} matches, but not at the first {before or after!r}")
    fail(is_found & ~any_of(holds for holds, _, _ in tries), error, is_limit=True)
    result = const(np.nan)
    for holds, part, index in tries:
        run = _run(part, members, index)
        run = run if parts["runs"] else do(run, "slice", start=index, stop=index + 1 or None)
        result = result.replace(is_found & holds, run)
    return result


def _require(pattern: str, holds: bool) -> None:
    if not holds:
        raise _too_hard(pattern)


def _too_hard(pattern: str) -> Blocked:
    return Blocked(
        f"A group is taken out of {pattern!r}",
        r"Use split, or one group that is a class or a run of one between plain texts: ' (\w+)\.'.",
    )


def _run(text: Expr, members: str, index: int) -> Expr:
    """The first or the last run of the class `members`."""
    if members.startswith("["):
        others = f"[{members[2:]}" if members.startswith("[^") else f"[^{members[1:]}"
    else:
        others = r"[\n]" if members == "." else members.swapcase()
    separator = next((own for own in _SEPARATORS if not re.match(members, own)), None)
    if separator is None:
        separator = next(own for own in map(chr, range(1, 0xD800)) if not re.match(members, own))
    spaced = do(text, "replace_pattern", pattern=f"{others}+", new=separator, engine=PYTHON)
    return piece(do(spaced, "strip", chars=separator), separator, index)


def _first_word(text: Expr, patterns: list[str]) -> Expr:
    words = [literal(own) or "" for own in patterns]
    best, start, has_one = const(len(words), INT), const(0, INT), FALSE
    for number, word in enumerate(words):
        own = found_at(text, word)
        wins = (own >= 0) & (~has_one | (own < start))
        best, start, has_one = best.replace(wins, number), where(wins, own, start), has_one | wins
    return best.look_up([*words, np.nan], OBJECT)
