"""A column of texts as a matrix of characters' numbers, and what the steps need to do with one."""

from __future__ import annotations

import bisect
import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import ML_DOMAIN, STRING, Builder, Tensor, concat
from mlflow_export.graphs.onnx.text.forms.alphabet import PAD, Alphabet
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.recipes import Step

TEXT, NONE, NAN = range(3)
_EMPTY = 3
_KINDS = {"none": NONE, "nan": NAN, "empty": _EMPTY}
_PADDING = "\x01\x01"  # no single character


@dataclass(frozen=True)
class Texts:
    ids: Tensor
    """A row has a text's characters, and then `PAD` at least once. A missing text has none."""
    kind: Tensor
    """One column of TEXT, NONE or NAN."""
    alphabet: Alphabet

    @classmethod
    def read(cls, strings: Tensor, spellings: Mapping[str, str], alphabet: Alphabet) -> Texts:
        """`strings` is a vector. Where blanks share a spelling, it is NaN's."""
        pairs = (*RESERVED.items(), *sorted(spellings.items(), key=lambda pair: pair[0] == "nan"))
        kind = _encoded(strings, {text: _KINDS[own] for own, text in pairs}, TEXT)
        # A batch of empty strings would have no column, and a reserved spelling too many.
        strings = strings.replace(kind > TEXT, " ")
        builder, kind = strings.builder, kind.reshape(-1, 1)
        builder.graph.opset_imports["com.microsoft"] = 1
        settings = {"mark": 0, "mincharnum": 1, "pad_value": _PADDING, "separators": [""]}
        (split,) = builder.node("Tokenizer", [strings], [STRING], "com.microsoft", **settings)
        numbers, usual = alphabet.listed()
        ids = _encoded(split, numbers | {_PADDING: PAD}, usual).replace(kind > TEXT, PAD)
        return cls(_padded(ids, 0, 1), kind.replace(kind.equals(_EMPTY), TEXT), alphabet)

    @functools.cached_property
    def is_text(self) -> Tensor:
        return self.kind.equals(TEXT)

    @functools.cached_property
    def present(self) -> Tensor:
        return self.ids > PAD

    @functools.cached_property
    def length(self) -> Tensor:
        return count(self.present)

    @functools.cached_property
    def places(self) -> Tensor:
        return running(self.ids >= PAD) - 1

    @functools.cached_property
    def _last(self) -> Tensor:
        return self.ids.apply("Shape").take([1], axis=0) - 1

    def each(self, function: Callable[[str], Any], padding: Any = False) -> Tensor:
        """What `function` gives for each character: a flag, or with `padding=0` an integer."""
        dtype = bool if isinstance(padding, bool) else np.int64
        return self.ids.look_up(self.alphabet.table(function, padding), dtype)

    def among(self, characters: str) -> Tensor:
        return self.each(characters.__contains__)

    def at(self, values: Tensor, places: Tensor) -> Tensor:
        """Of `values`, which are one for each place. A place outside the row is padding's."""
        return values.take_along(places.replace(places < 0, self._last).apply("Min", self._last))

    def occurrences(self, text: str) -> Tensor:
        """The places at which `text` starts, overlapping or not."""
        tests = (
            _padded(self.ids, 0, shift).slice(shift, sys.maxsize, 1).equals(number)
            if shift
            else self.ids.equals(number)
            for shift, number in enumerate(self.alphabet.spell(text))
        )
        return functools.reduce(operator.and_, tests) if text else self.ids >= PAD

    def matches(self, text: str) -> Tensor:
        """The occurrences that a search from the left finds, which do not overlap."""
        found, size = self.occurrences(text), len(text)
        if not any(text.endswith(text[:end]) for end in range(1, size)):
            return found
        # The state is the number of a match's characters that have been read.
        following = [[0, 1] if read in (0, size) else [read + 1] * 2 for read in range(size + 1)]
        return scanned(found.cast(np.int64), following).equals(1)

    def verdict(self, automaton: Step) -> Tensor:
        starts, following = automaton["starts"], automaton["next"]
        classes = self.each(
            lambda c: automaton["classes"][bisect.bisect_right(starts, ord(c)) - 1],
            len(following[0]),
        )
        states = scanned(classes, [[*row, state] for state, row in enumerate(following)])
        return states.take([-1]).look_up(automaton["results"], np.int64)

    def place_among(self, texts: Sequence[str]) -> Tensor:
        """Each row's place in `texts`, or their number. A missing text counts as "".

        A text is known by a 64-bit sum of random weights, one for each character and place.
        """
        rng, longest = np.random.default_rng(0), max(map(len, texts), default=0)
        of_character = rng.integers(1 << 62, size=len(self.alphabet.table(len, 0))) * 2 + 1
        of_character[PAD], of_place = 0, rng.integers(1 << 62, size=longest + 1) * 2 + 1
        terms = self.ids.look_up(of_character) * self.places.clip(0, longest).look_up(of_place)
        keys = {
            int(of_character[self.alphabet.spell(text)] @ of_place[: len(text)]): place
            for place, text in enumerate(texts)
        }
        # Not ReduceSum, which ONNX Runtime computes in float64.
        return _encoded(terms.apply("CumSum", 1).take([-1]), keys or {0: 0}, len(texts))

    def constant(self, text: str, where: Tensor) -> Tensor:
        """The characters of `text` on a last axis, where a flag holds, and else padding."""
        return where.cast(np.int64) * np.array(self.alphabet.spell(text) or [PAD])

    def made_of(self, *parts: Tensor) -> Texts:
        """The texts of these matrices side by side, without the padding between them."""
        ids = _padded(concat(parts), 0, 1)
        last = ids.apply("Shape").take([1], axis=0) - 1
        targets = (running(ids > PAD) - 1).replace(ids.equals(PAD), last)
        ids = ids.builder.op("ScatterElements", ids * 0, targets, ids, axis=1)
        width = count(ids > PAD).reshape(-1).reduce("Max", 0, keep=True) + 1
        return replace(self, ids=ids.slice(0, width, axis=1))

    def kept(self, flags: Tensor) -> Texts:
        return self.made_of(self.ids.replace(~flags, PAD))

    def substituted(self, starts: Tensor, removed: Tensor, new: str) -> Texts:
        """With `new` at each of the `starts`, and without the characters that are `removed`."""
        parts = [
            self.constant(new, starts.unsqueeze(2)),
            self.ids.replace(removed, PAD).unsqueeze(2),
        ]
        return self.made_of(concat(parts, axis=2).reshape(0, -1))

    def missing_where(self, flags: Tensor) -> Texts:
        return replace(self, ids=self.ids.replace(flags, PAD), kind=self.kind.replace(flags, NAN))


def count(flags: Tensor) -> Tensor:
    return flags.cast(np.int32).reduce("Sum", keep=True).cast(np.int64)


def running(flags: Tensor, reverse: bool = False) -> Tensor:
    """How many flags hold up to each place, that one included."""
    return flags.cast(np.int64).apply("CumSum", 1, reverse=int(reverse))


def delayed(values: Tensor, shift: int = 1) -> Tensor:
    """Each value `shift` places further on, after zeros."""
    return _padded(values.cast(np.int64), shift, 0).slice(0, -shift, axis=1).cast(values.dtype)


def spelled(alphabet: Alphabet, texts: Sequence[str]) -> np.ndarray:
    """A table with a row for each text."""
    table = np.full((len(texts), max(1, *map(len, texts))), PAD, np.int64)
    for row, text in zip(table, texts, strict=True):
        row[: len(text)] = alphabet.spell(text)
    return table


def scanned(letters: Tensor, following: Sequence[Sequence[int]]) -> Tensor:
    """An automaton's state after each letter of each row."""
    outer = letters.builder
    table = outer.constant(np.ravel(following), np.int64)
    ends = [ir.val(outer.name(name), ir.DataType.INT64) for name in ("state", "letter")]
    body = ir.Graph(ends, [], nodes=[], opset_imports={"": outer.opset}, name=outer.name("step"))
    inner = Builder(body)
    inner.scope = str(body.name)
    state, letter = map(inner.wrap, ends)
    state = inner.wrap(table.value).take(state * len(following[0]) + letter, axis=0)
    body.outputs.extend([state.value, state.apply("Identity").value])
    inputs = [letters.take(0) * 0, letters]
    axes = {"scan_input_axes": [1], "scan_output_axes": [1]}
    return outer.node("Scan", inputs, [np.int64] * 2, "", body=body, num_scan_inputs=1, **axes)[1]


def _padded(matrix: Tensor, before: int, after: int) -> Tensor:
    return matrix.apply("Pad", [0, before, 0, after])


def _encoded(keys: Tensor, numbers: Mapping[Any, int], default: int) -> Tensor:
    keys.builder.graph.opset_imports.setdefault(ML_DOMAIN, 3)
    role = "keys_strings" if keys.dtype == STRING else "keys_int64s"
    table: dict[str, Any] = {role: list(numbers), "values_int64s": list(numbers.values())}
    return keys.builder.node(
        "LabelEncoder", [keys], [np.int64], ML_DOMAIN, default_int64=default, **table
    )[0]
