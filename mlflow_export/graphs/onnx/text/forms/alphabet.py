"""Numbers characters, with one number for all those that some steps treat alike."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.text.characters import Bounds, bounds_where

PAD = 0
_CASED_BELOW = 0x20000
_SURROGATES = slice(0xD800, 0xE000)  # in no valid text, and an ONNX file cannot hold one

Method = Callable[[str], str]


class Alphabet:
    def __init__(
        self, letters: Iterable[str], partitions: Sequence[Any], changes: Sequence[Sequence[Method]]
    ) -> None:
        """Each of `letters` has its own number, and so has each class of the `partitions`, which
        are pairs of `starts` and `classes`. `changes` has the methods of each change of case.
        """
        own = sorted({ord(letter) for text in letters for letter in text})
        starts = np.unique([0, *own, *np.add(own, 1), *(n for p, _ in partitions for n in p)])
        starts = starts[starts <= sys.maxunicode].astype(np.int64)
        traits = [np.where(np.isin(starts, own), starts, -1)]
        traits += [
            np.take(kinds, np.searchsorted(p, starts, "right") - 1) for p, kinds in partitions
        ]
        kinds = np.unique(np.array(traits).T, axis=0, return_inverse=True)[1].ravel()
        self._numbers = np.repeat(kinds + 1, np.diff(starts, append=sys.maxunicode + 1))
        methods = list(dict.fromkeys(method for own in changes for method in own))
        for _ in changes:
            self._tell_apart_by(methods)
        self._numbers[_SURROGATES] = PAD
        runs = np.flatnonzero(np.diff(self._numbers, prepend=PAD))
        self._examples = {int(self._numbers[start]): chr(start) for start in runs[::-1]}
        del self._examples[PAD]

    def _tell_apart_by(self, methods: Sequence[Method]) -> None:
        """Characters stay alike only if what the methods make of them is alike."""
        before, new = self._numbers.copy(), dict[Any, int]()
        last = int(before.max())
        for character in sorted({own for method in methods for own in _changed_by(method)}):
            number = before[ord(character)]
            images = tuple(tuple(before[ord(c)] for c in method(character)) for method in methods)
            if set(images) != {(number,)}:
                self._numbers[ord(character)] = new.setdefault(
                    (number, images), last + 1 + len(new)
                )

    def spell(self, text: str) -> list[int]:
        return [int(self._numbers[ord(character)]) for character in text]

    def table(self, function: Callable[[str], Any], padding: Any) -> list[Any]:
        """What `function` gives for the characters of each number."""
        examples = map(self._examples.get, range(max(self._examples) + 1))
        return [padding if character is None else function(character) for character in examples]

    def listed(self) -> tuple[dict[str, int], int]:
        """The characters' numbers, but for the commonest number, which comes second."""
        usual = int(np.bincount(self._numbers).argmax())
        points = np.flatnonzero((self._numbers != usual) & (self._numbers != PAD))
        return dict(zip(map(chr, points), self._numbers[points].tolist(), strict=True)), usual


def as_partition(bounds: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
    return [0, *bounds], [number % 2 for number in range(len(bounds) + 1)]


def is_cased(character: str) -> bool:
    return character.islower() or character.isupper() or character.istitle()


@functools.cache
def cased() -> Bounds:
    return bounds_where([is_cased(chr(point)) for point in range(_CASED_BELOW)])


@functools.cache
def _changed_by(method: Method) -> list[str]:
    return [c for c in map(chr, range(_CASED_BELOW)) if method(c) != c]
