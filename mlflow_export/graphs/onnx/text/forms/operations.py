"""The steps of `runtime.recipes` that give a text or a count, on `Texts`."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.text.forms.alphabet import PAD, Method, is_cased
from mlflow_export.graphs.onnx.text.forms.texts import (
    NAN,
    NONE,
    TEXT,
    Texts,
    count,
    delayed,
    running,
    spelled,
)
from mlflow_export.runtime.recipes import WHITESPACE, Step

CASES: Mapping[str, tuple[Method, ...]] = {
    **{op: (getattr(str, op),) for op in ("lower", "upper", "casefold")},
    **dict.fromkeys(("capitalize", "title"), (str.title, str.lower)),
}
"""The method for a first character, and the one for the others where that is another."""
_FAR = 2**62


def _strip(texts: Texts, step: Step) -> Texts:
    stays = texts.present & ~texts.among(step["chars"])
    ends = {"lstrip": [False], "rstrip": [True], "strip": [False, True]}[step["op"]]
    return texts.kept(functools.reduce(operator.and_, (running(stays, end) > 0 for end in ends)))


def _recase(texts: Texts, step: Step) -> Texts:
    tables = [texts.alphabet.table(method, "") for method in CASES[step["op"]]]
    rows = texts.ids
    if len(tables) > 1:
        is_later = delayed(texts.each(is_cased)) if step["op"] == "title" else texts.places > 0
        rows += is_later.cast(np.int64) * len(tables[0])
    table = spelled(texts.alphabet, [text for own in tables for text in own])
    return texts.made_of(rows.look_up(table).reshape(0, -1))


def _slice(texts: Texts, step: Step) -> Texts:
    def place(end: int) -> Any:
        return texts.length + max(end, -_FAR) if end < 0 else min(end, _FAR)

    stop = _FAR if step["stop"] is None else step["stop"]
    return texts.kept((texts.places >= place(step["start"] or 0)) & (texts.places < place(stop)))


def _covered(starts: Tensor, size: int) -> Tensor:
    return running(starts) > delayed(running(starts), size)


def _replace(texts: Texts, step: Step) -> Texts:
    starts = texts.matches(step["old"])
    return texts.substituted(starts, _covered(starts, len(step["old"])), step["new"])


def _replace_class(texts: Texts, step: Step) -> Texts:
    inside = texts.each(lambda c: bisect.bisect_right(step["bounds"], ord(c)) % 2 == 1)
    starts = inside & ~delayed(inside) if step["runs"] else inside
    return texts.substituted(starts, inside, step["new"])


def _split(texts: Texts, step: Step) -> tuple[Tensor, Tensor, Tensor]:
    """The number of each character's piece, whether it is in a piece, and how many there are."""
    most = _FAR if step["most"] < 0 else min(step["most"], _FAR)
    if (separator := step["separator"]) is not None:
        starts = texts.matches(separator)
        starts &= running(starts) < most + 1
        return running(starts), ~_covered(starts, len(separator)), count(starts) + 1
    letters = texts.present & ~texts.among(WHITESPACE)
    starts = letters & ~delayed(letters)
    number = running(starts) - 1
    pieces = count(starts).apply("Min", most + 1)
    return number.apply("Min", most), letters | (number >= most), pieces


def _piece(texts: Texts, step: Step) -> Texts:
    number, inside, pieces = _split(texts, step)
    index = step["index"]
    own = texts.kept(inside & number.equals(pieces + index if index < 0 else index))
    return own.missing_where(texts.is_text & (pieces < (-index if index < 0 else index + 1)))


def _zfill(texts: Texts, step: Step) -> Texts:
    is_sign = texts.among("+-") & texts.places.equals(0)
    width = max(step["width"], 1)
    is_needed = texts.is_text & (texts.length + np.arange(width) < step["width"])
    sign = texts.ids.replace(~is_sign, PAD).take([0])
    return texts.made_of(sign, texts.constant("0", is_needed), texts.ids.replace(is_sign, PAD))


def _starts_with(texts: Texts, step: Step) -> Tensor:
    return texts.occurrences(step["text"]).take([0])


def _ends_with(texts: Texts, step: Step) -> Tensor:
    is_last = texts.places.equals(texts.length - len(step["text"]))
    return count(texts.occurrences(step["text"]) & is_last) > 0


def _remove_prefix(texts: Texts, step: Step) -> Texts:
    return texts.kept(~(_starts_with(texts, step) & (texts.places < len(step["text"]))))


def _remove_suffix(texts: Texts, step: Step) -> Texts:
    is_end = texts.places >= texts.length - len(step["text"])
    return texts.kept(~(_ends_with(texts, step) & is_end))


def _map(texts: Texts, step: Step) -> Texts:
    values = step["values"]
    place = texts.place_among(list(values)).replace(~texts.is_text, len(values))
    table = spelled(texts.alphabet, [*(own or "" for own in values.values()), ""])
    own = texts.made_of(
        texts.ids.replace(place < len(values), PAD), place.reshape(-1).look_up(table)
    )
    return own.missing_where(place.look_up([*(v is None for v in values.values()), False], bool))


def _fill(texts: Texts, step: Step) -> Texts:
    fillings = {TEXT: "", NONE: step["none"], NAN: step["nan"]}
    table = spelled(texts.alphabet, [own or "" for own in fillings.values()])
    kinds = [kind if own is None else TEXT for kind, own in fillings.items()]
    filled = texts.made_of(texts.ids, texts.kind.reshape(-1).look_up(table))
    return replace(filled, kind=texts.kind.look_up(kinds, np.int64))


def joined(first: Texts, second: Texts) -> Texts:
    return first.made_of(first.ids, second.ids).missing_where(~(first.is_text & second.is_text))


def letters_of(step: Step) -> list[str]:
    """The texts whose characters a step must tell from all others."""
    named = [step.get(name) for name in ("chars", "old", "new", "separator", "text", "none", "nan")]
    named += [*step.get("values", ()), *step.get("values", {}).values()]
    named += ["+-0"] if step["op"] == "zfill" else []
    named += [WHITESPACE] if step.get("separator", "") is None else []
    return [text for text in named if text]


TO_TEXT: Mapping[str, Callable[[Texts, Step], Texts]] = {
    **dict.fromkeys(("strip", "lstrip", "rstrip"), _strip),
    **dict.fromkeys(CASES, _recase),
    "slice": _slice,
    "replace": _replace,
    "replace_class": _replace_class,
    "piece": _piece,
    "zfill": _zfill,
    "removeprefix": _remove_prefix,
    "removesuffix": _remove_suffix,
    "append": lambda t, step: t.made_of(t.ids, t.constant(step["text"], t.is_text)),
    "prepend": lambda t, step: t.made_of(t.constant(step["text"], t.is_text), t.ids),
    "map": _map,
    "fill": _fill,
}
TO_INTEGER: Mapping[str, Callable[[Texts, Step], Tensor]] = {
    "length": lambda texts, step: texts.length,
    "starts_with": _starts_with,
    "ends_with": _ends_with,
    "contains": lambda texts, step: count(texts.occurrences(step["text"])) > 0,
    "count": lambda texts, step: count(texts.matches(step["text"])),
    "pieces": lambda texts, step: _split(texts, step)[2],
}
"""What these give for a missing text is not used."""
