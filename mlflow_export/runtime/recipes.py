"""What each step of a recipe means. The C library and the ONNX forms must agree with this file.

A step is `{"op": name, **arguments}`. A text is a sequence of code points, which is what
positions and lengths count. A missing text is None or NaN: a step that gives text passes it on
as it is, except for `fill` and `join`; one that gives an integer gives 0; `number` gives NaN.
`dates.py` has the step `date`.

An automaton is four lists. Code points from `starts[i]` up to the next start are of the class
`classes[i]`; `starts[0]` is 0. It begins in state 0, goes to `next[state][class]` for each code
point, and answers `results[state]` at the end of the text. A result of -1 means `Unanswerable`.
"""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from .cityhash import category_hash

Step = Mapping[str, Any]

WHITESPACE = (
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007"
    "\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000"
)
NUMBER = r"[ \t-\r]*[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)[ \t-\r]*"
"""The texts that `number` reads, with ASCII letters in either case."""
_NUMBER = re.compile(NUMBER, re.ASCII | re.IGNORECASE)


class Unanswerable(ValueError):
    """The export cannot tell what the source would make of a text."""


def _automaton(text: str, step: Step) -> int:
    starts, classes, following, state = step["starts"], step["classes"], step["next"], 0
    for character in text:
        state = following[state][classes[bisect.bisect_right(starts, ord(character)) - 1]]
    if (result := step["results"][state]) < 0:
        raise Unanswerable(step["reason"])
    return int(result)


def _screen(text: str, step: Step) -> str:
    """The text itself, unless the step's automaton answers -1."""
    _automaton(text, step)
    return text


def _replace_class(text: str, step: Step) -> str:
    """Put `new` for each code point in the class, or with `runs` for each run of them.

    A code point is in the class if an odd number of the rising `bounds` are at or below it.
    """
    parts = []
    for inside, run in itertools.groupby(
        text, lambda character: bisect.bisect_right(step["bounds"], ord(character)) % 2
    ):
        own = "".join(run)
        parts.append(step["new"] * (1 if step["runs"] else len(own)) if inside else own)
    return "".join(parts)


def _pieces(text: str, step: Step) -> list[str]:
    """Python's `split`, at most `most` times (-1: no limit). A `separator` of None: WHITESPACE."""
    return text.split(step["separator"], step["most"])


def _piece(text: str, step: Step) -> str | float:
    pieces, index = _pieces(text, step), step["index"]
    return pieces[index] if -len(pieces) <= index < len(pieces) else math.nan


def _map(text: str, step: Step) -> str | float:
    """A text that is not a key of `values` stays. A value of None gives NaN."""
    found = step["values"].get(text, text)
    return math.nan if found is None else str(found)


def _number(text: str, step: Step) -> float:
    """The nearest float64, as C's `strtod` gives it."""
    return float(text) if _NUMBER.fullmatch(text) else math.nan


def hash_half(value: Any, half: int) -> int:
    """One more than the lower (0) or upper (1) 16 bits of CatBoost's hash; 0 for a missing value.

    This step also takes a column of numbers. It hashes the decimal digits of the whole part, and
    takes a number that int64 cannot hold for missing.
    """
    if not isinstance(value, str):
        if value is None or not -(2**63) <= value < 2**63:
            return 0
        value = str(int(value))
    return 1 + (category_hash(value) >> 16 * half & 0xFFFF)


TO_TEXT: Mapping[str, Callable[[str, Step], str | float]] = {
    "screen": _screen,
    "strip": lambda text, step: text.strip(step["chars"]),
    "lstrip": lambda text, step: text.lstrip(step["chars"]),
    "rstrip": lambda text, step: text.rstrip(step["chars"]),
    # These five change each code point `c` on its own, into up to three. Python's one rule of
    # context is for the capital sigma, which a `screen` in front keeps away.
    "lower": lambda text, step: text.lower(),
    "upper": lambda text, step: text.upper(),
    "casefold": lambda text, step: text.casefold(),
    # `c.title()` for the first code point, and `c.lower()` for the others.
    "capitalize": lambda text, step: text.capitalize(),
    # `c.lower()` after a cased code point (`islower`, `isupper` or `istitle`), else `c.title()`.
    "title": lambda text, step: text.title(),
    # Either end may be None or negative.
    "slice": lambda text, step: text[step["start"] : step["stop"]],
    # From the left, without overlaps. `old` is never empty, nor is a separator.
    "replace": lambda text, step: text.replace(step["old"], step["new"]),
    "replace_class": _replace_class,
    "piece": _piece,
    # Zeros go in front, but after a leading + or -.
    "zfill": lambda text, step: text.zfill(step["width"]),
    "removeprefix": lambda text, step: text.removeprefix(step["text"]),
    "removesuffix": lambda text, step: text.removesuffix(step["text"]),
    "append": lambda text, step: text + step["text"],
    "prepend": lambda text, step: step["text"] + text,
    "map": _map,
}
TO_INTEGER: Mapping[str, Callable[[str, Step], int]] = {
    "length": lambda text, step: len(text),
    "starts_with": lambda text, step: text.startswith(step["text"]),
    "ends_with": lambda text, step: text.endswith(step["text"]),
    "contains": lambda text, step: step["text"] in text,
    # From the left, without overlaps. The text to count is never empty.
    "count": lambda text, step: text.count(step["text"]),
    "pieces": lambda text, step: len(_pieces(text, step)),
    "automaton": _automaton,
    "hash": lambda text, step: hash_half(text, step["half"]),
}


def apply(step: Step, value: Any) -> Any:
    """One step on a text, None or NaN.

    `fill` puts its `none` for None and its `nan` for NaN, each unless that is None itself.
    """
    op, is_text = step["op"], isinstance(value, str)
    if op == "fill":
        filled = None if is_text else step["none" if value is None else "nan"]
        return value if filled is None else filled
    if op in TO_TEXT:
        return TO_TEXT[op](value, step) if is_text else value
    if op == "number":
        return _number(value, step) if is_text else math.nan
    return int(TO_INTEGER[op](value, step)) if is_text else 0


def joined(first: Any, second: Any) -> str | float:
    """The step `join`: the text, then that of the recipe `other`. NaN if either is missing."""
    return first + second if isinstance(first, str) and isinstance(second, str) else math.nan


def same(first: Any, second: Any) -> int:
    """The step `equals`: 1 if the text is that of the recipe `other`. 0 if either is missing."""
    return int(isinstance(first, str) and first == second)


WITH_OTHER: Mapping[str, Callable[[Any, Any], Any]] = {"join": joined, "equals": same}
