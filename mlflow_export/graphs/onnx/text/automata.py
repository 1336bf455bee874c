"""Builds the tables of a recipe's automaton (`runtime.recipes`) from machines written in Python."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.text.characters import Bounds, holds

UNANSWERABLE = -1
_MOST_STATES = 4000


@dataclass(frozen=True)
class Machine:
    """Reads a text by characters, of which it knows only which of its `sets` hold them."""

    sets: Sequence[Bounds]
    start: Hashable
    step: Callable[[Any, Sequence[bool]], Hashable]
    result: Callable[[Any], int]


def containing(characters: Bounds) -> Machine:
    return Machine([characters], False, lambda found, held: found or held[0], int)


def agreed(*results: int) -> int:
    return int(results[0]) if len(set(results)) == 1 else UNANSWERABLE


def tables(machines: Sequence[Machine], combine: Callable[..., int] = agreed) -> dict[str, Any]:
    """The smallest automaton that answers with `combine` of the machines' results."""
    starts = sorted({0, *(b for m in machines for s in m.sets for b in s if b <= sys.maxunicode)})
    held = np.array([holds(own, starts) for machine in machines for own in machine.sets]).T
    kinds, classes = np.unique(held, axis=0, return_inverse=True)
    ends = np.cumsum([len(machine.sets) for machine in machines])[:-1]
    letters = [[tuple(part.tolist()) for part in np.split(kind, ends)] for kind in kinds]
    numbers = {(first := tuple(machine.start for machine in machines)): 0}
    states, following = [first], []
    for state in states:
        row = []
        for letter in letters:
            after = tuple(m.step(s, own) for m, s, own in zip(machines, state, letter, strict=True))
            if after not in numbers:
                numbers[after] = len(states)
                states.append(after)
            row.append(numbers[after])
        following.append(row)
        if len(states) > _MOST_STATES:
            raise UnsupportedError(
                f"The regular expression needs a table of over {_MOST_STATES:,} states.\n"
                "Split it into several, or use fewer counted repeats."
            )
    results = [
        combine(*(m.result(own) for m, own in zip(machines, s, strict=True))) for s in states
    ]
    return _smallest(np.array(starts), classes.ravel(), np.array(following), np.array(results))


def _smallest(
    starts: np.ndarray, classes: np.ndarray, following: np.ndarray, results: np.ndarray
) -> dict[str, Any]:
    """Merge the states that no text tells apart, and then the classes that no state does."""
    groups, count = _numbered(results[:, None]), 0
    while count != (count := groups.max() + 1):
        groups = _numbered(np.column_stack([groups, groups[following]]))
    kept = np.unique(groups, return_index=True)[1]
    following = groups[following[kept]]
    merged = _numbered(following.T)
    is_start = np.diff(classes := merged[classes], prepend=-1) != 0
    return {
        "starts": starts[is_start].tolist(),
        "classes": classes[is_start].tolist(),
        "next": following[:, np.unique(merged, return_index=True)[1]].tolist(),
        "results": results[kept].tolist(),
    }


def _numbered(rows: np.ndarray) -> np.ndarray:
    """Equal rows get one number, in the order of first appearance."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
