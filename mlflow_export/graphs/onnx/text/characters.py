"""Sets of characters, as Python sees them and as pyarrow does. Each is asked, not imitated."""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
from typing import Any

import numpy as np

Bounds = tuple[int, ...]
"""A code point is in the set if an odd number of these are at or below it."""

PYTHON, ARROW = "python", "arrow"
EVERY: Bounds = (0,)
ASSIGNED_BELOW = 0x40000
"""From here on, no character is a letter, a digit or a space."""


def engines(engine: str | None) -> tuple[str, ...]:
    """Those that may compute a step: pandas takes pyarrow for `str` columns, where there is one."""
    has_arrow = importlib.util.find_spec("pyarrow") is not None
    return (PYTHON, ARROW) if engine != PYTHON and has_arrow else (PYTHON,)


def bounds_of(characters: str) -> Bounds:
    points = set(map(ord, characters))
    return tuple(sorted(points ^ {point + 1 for point in points}))


def bounds_where(mask: Any) -> Bounds:
    """From a flag for each of the first code points. The later ones are like the last of those."""
    return tuple(np.flatnonzero(np.diff(np.asarray(mask, bool), prepend=False)).tolist())


def holds(bounds: Bounds, points: Any) -> Any:
    return np.searchsorted(bounds, points, side="right") % 2 == 1


def differing(*sets: Bounds) -> Bounds:
    """The characters that are in one of two sets alone; none, of one set."""
    return tuple(sorted(set(sets[0]) ^ set(sets[-1])))


def extent(method: str) -> int:
    """The ideographs after the first two planes have no case, and are no spaces."""
    is_about_ideographs = method in ("isalpha", "isalnum", "isnumeric")
    return ASSIGNED_BELOW if is_about_ideographs else 0x20000


@functools.cache
def answers(method: str, engine: str, before: str = "", after: str = "") -> np.ndarray:
    """What a method of `Series.str` gives for each character, between `before` and `after`."""
    texts = [before + character + after for character in _assigned()[: extent(method)]]
    if engine == PYTHON:
        return np.array(list(map(getattr(str, method), texts)), object)
    import pandas as pd  # not at the top: each converter imports this module, and few need it

    column = pd.Series(texts, dtype="string[pyarrow]")
    return np.asarray(getattr(column.str, method)().to_numpy(object))


@functools.cache
def matching(members: str, flags: int, engine: str) -> Bounds:
    """The characters of `[members]`, in which each single one is written as \\Uxxxxxxxx."""
    flags &= re.IGNORECASE | re.ASCII
    runs = re.finditer(f"[{members}]+", _every_character(), flags)
    own = tuple(end for run in runs for end in run.span() if end <= sys.maxunicode)
    if engine == PYTHON or flags & re.ASCII or not (flags or re.search(r"\\[^U]", members)):
        return own
    import pyarrow.compute

    pattern = re.sub(r"\\U(.{8})", r"\\x{\1}", f"[{members}]")
    mask = holds(own, np.arange(sys.maxunicode + 1))
    mask[:ASSIGNED_BELOW] = pyarrow.compute.match_substring_regex(
        _assigned_in_arrow(), pattern, ignore_case=bool(flags)
    )
    return bounds_where(mask)


@functools.cache
def _every_character() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@functools.cache
def _assigned() -> str:
    """A surrogate is in no valid text, so a private character takes its place."""
    return re.sub("[\ud800-\udfff]", "\ue000", _every_character()[:ASSIGNED_BELOW])


@functools.cache
def _assigned_in_arrow() -> Any:
    import pyarrow

    return pyarrow.array(list(_assigned()))
