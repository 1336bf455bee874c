"""Regular expressions as machines. Only whether one matches is asked, so greed plays no part."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.text import private
from mlflow_export.graphs.onnx.text.automata import Machine
from mlflow_export.graphs.onnx.text.characters import EVERY, PYTHON, Bounds, bounds_of, matching

_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_MOST_NODES = 5000
_NEWLINE, _WORD = 0, 1  # the first two sets of a machine
# Python's `$` also holds before a newline that ends the text, which a path then has to do.
_FREE, _BEFORE_LAST, _AT_END = range(3)

_Path = tuple[int, int]
_State = tuple[frozenset[_Path], Sequence[bool] | None]
"""The paths that are alive, and the last character's first two sets; None at the start."""


def parsed(pattern: str, flags: int) -> tuple[Any, int]:
    try:
        return private.parse(pattern, flags)
    except (re.error, ValueError) as error:
        raise UnsupportedError(f"{pattern!r} is not a regular expression: {error}.") from None


def one_character(item: tuple[Any, Any], flags: int, engine: str) -> Bounds | None:
    """What a parsed item matches, if that is one character."""
    kind, argument = str(item[0]), item[1]
    if kind == "ANY":
        return EVERY if flags & re.DOTALL else (0, 10, 11)
    if kind == "LITERAL" and not flags & re.IGNORECASE:
        return bounds_of(chr(argument))
    if kind in ("LITERAL", "NOT_LITERAL"):
        return matching("^" * (kind == "NOT_LITERAL") + _escaped(argument), flags, engine)
    return matching("".join(map(_member, argument)), flags, engine) if kind == "IN" else None


def _member(item: tuple[Any, Any]) -> str:
    kind, argument = str(item[0]), item[1]
    if kind == "CATEGORY":
        written = _CATEGORIES[str(argument).rpartition("_")[2]]
        return written.upper() if "_NOT_" in str(argument) else written
    if kind == "RANGE":
        return "-".join(map(_escaped, argument))
    return "^" if kind == "NEGATE" else _escaped(argument)


def _escaped(point: int) -> str:
    return f"\\U{point:08x}"


def matcher(pattern: str, flags: int = 0, how: str = "fullmatch", engine: str = PYTHON) -> Machine:
    """Gives 1 where `re`'s function `how` finds a match."""
    items, flags = parsed(pattern, flags)
    graph = _Graph(pattern, flags, engine)
    start = graph.sequence(items, flags, 0 if how == "fullmatch" else graph.anything(0))
    start = graph.anything(start) if how == "search" else start
    first: _State = (frozenset([(start, _FREE)]), None)
    return Machine(graph.sets, first, functools.cache(graph.step), graph.result)


class _Graph:
    """Thompson's construction, from the end backwards. Node 0 accepts."""

    def __init__(self, pattern: str, flags: int, engine: str) -> None:
        self._pattern, self._flags, self._engine = pattern, flags, engine
        self.sets: list[Bounds] = [bounds_of("\n"), ()]
        self._nodes: list[tuple[int | str | None, list[int]]] = [(None, [])]
        """Each reads a character of a set, or asserts something, or neither; and what follows."""

    def _node(self, test: int | str | None, *following: int) -> int:
        if len(self._nodes) > _MOST_NODES:
            raise self._refused("too many counted repeats")
        self._nodes.append((test, list(following)))
        return len(self._nodes) - 1

    def _reading(self, characters: Bounds, then: int) -> int:
        if characters not in self.sets[2:]:
            self.sets.append(characters)
        return self._node(self.sets.index(characters, 2), then)

    def anything(self, then: int) -> int:
        loop = self._node(None, then)
        self._nodes[loop][1].append(self._reading(EVERY, loop))
        return loop

    def sequence(self, items: Any, flags: int, then: int) -> int:
        for item in reversed(list(items)):
            then = self._item(item, flags, then)
        return then

    def _item(self, item: tuple[Any, Any], flags: int, then: int) -> int:
        kind, argument = str(item[0]), item[1]
        if (characters := one_character(item, flags, self._engine)) is not None:
            return self._reading(characters, then)
        if kind == "BRANCH":
            return self._node(None, *(self.sequence(own, flags, then) for own in argument[1]))
        if kind == "SUBPATTERN" and not argument[1] & (re.ASCII | re.UNICODE):
            return self.sequence(argument[3], (flags | argument[1]) & ~argument[2], then)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            return self._repeat(argument, flags, then)
        if kind != "AT" or (place := str(argument)) == "AT_NON_BOUNDARY":
            raise self._refused("a look-around, a back-reference, \\B or an atomic part")
        if place == "AT_BOUNDARY":
            self.sets[_WORD] = matching(r"\w", self._flags & re.ASCII, self._engine)
        is_line = flags & re.MULTILINE and place in ("AT_BEGINNING", "AT_END")
        return self._node(f"{place}_LINE" if is_line else place, then)

    def _repeat(self, argument: Any, flags: int, then: int) -> int:
        (least, most, items), start = argument, then
        if most == private.UNBOUNDED:
            start = self._node(None, then)
            self._nodes[start][1].append(self.sequence(items, flags, start))
        else:
            for _ in range(most - least):
                start = self._node(None, then, self.sequence(items, flags, start))
        for _ in range(least):
            start = self._node(None, self.sequence(items, flags, start))
        return start

    def _refused(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"The regular expression {self._pattern!r} has {what}, which no table of states can "
            "hold.\nWrite it as several simpler tests, joined with &, | and ~."
        )

    def step(self, state: _State, held: Sequence[bool]) -> _State:
        paths = {
            (self._nodes[node][1][0], _FREE if mode == _FREE else _AT_END)
            for node, mode in self._closure(state, held)
            if mode != _AT_END and isinstance(test := self._nodes[node][0], int) and held[test]
        }
        return frozenset(paths), held[:2]

    def result(self, state: _State) -> int:
        return int(any(node == 0 for node, _ in self._closure(state, None)))

    def _closure(self, state: _State, after: Sequence[bool] | None) -> set[_Path]:
        """The paths that can be reached without reading, in front of the character `after`."""
        found, before = set(state[0]), state[1]
        waiting = list(found)
        while waiting:
            node, mode = waiting.pop()
            test, following = self._nodes[node]
            if test == "AT_END" and self._engine == PYTHON and after and after[_NEWLINE]:
                mode = max(mode, _BEFORE_LAST)
            elif isinstance(test, int) or (test and not _asserted(test, before, after)):
                continue
            new = {(own, mode) for own in following} - found
            found |= new
            waiting += new
        return found


def _asserted(place: str, before: Sequence[bool] | None, after: Sequence[bool] | None) -> bool:
    if place == "AT_BOUNDARY":
        return bool(before and before[_WORD]) != bool(after and after[_WORD])
    beside = before if "BEGINNING" in place else after
    return beside is None or (place.endswith("_LINE") and beside[_NEWLINE])
