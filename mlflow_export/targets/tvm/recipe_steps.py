"""Each step of a recipe as a function of native/recipes/ and the tables that it reads."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import Coding
from mlflow_export.runtime import dates
from mlflow_export.runtime.recipes import WHITESPACE, Step

_INT32_MAX = 2**31 - 1
_CASED_BELOW = 0x20000  # the later planes hold ideographs, tags and private characters
_SIGMA = "It has a capital sigma, whose small form depends on the letters around it."


@dataclass(frozen=True)
class NativeStep:
    function: str
    """Defined in C by `MLX_STEP(function)`."""
    texts: Sequence[Sequence[str]] = ()
    numbers: Sequence[Sequence[int]] = ()
    """Up to four lists of each. A list that C looks texts up in is sorted."""
    on_missing: Literal["keep", "zero", "apply"] = "keep"
    reason: str = ""
    """Why the step could not answer."""


def native_step(step: Step) -> NativeStep:
    if (make := _STEPS.get(step["op"])) is None:
        raise UnsupportedError(
            f"The string operation '{step['op']}' has no form in C, so a compiled library cannot "
            "take this model's strings.\nUse --to onnx or openvino."
        )
    return make(step)


def coding_step(coding: Coding) -> NativeStep:
    codes = [coding.unseen, coding.missing, coding.none]
    return NativeStep("code", [coding.table], [codes], "apply")


def _clipped(number: int) -> int:
    return max(-_INT32_MAX, min(number, _INT32_MAX))


def _strip(step: Step) -> NativeStep:
    sides = [step["op"] != "rstrip", step["op"] != "lstrip"]
    return NativeStep("strip", [[step["chars"]]], [sides])


def _recase(step: Step) -> NativeStep:
    op = step["op"]
    extent = {"capitalize": 1, "title": 2}.get(op, 0)
    methods = (str.title, str.lower) if extent else (getattr(str, op),)
    changed = sorted({c for method in methods for c in _changed_by(method)})
    texts = [changed, *([method(c) for c in changed] for method in methods)]
    cased = _cased_bounds() if op == "title" else []
    return NativeStep("recase", texts, [[extent, op == "lower"], cased], reason=_SIGMA)


def _characters() -> Iterable[str]:
    return map(chr, range(_CASED_BELOW))


@functools.cache
def _changed_by(method: Callable[[str], str]) -> list[str]:
    return [c for c in _characters() if method(c) != c]


@functools.cache
def _cased_bounds() -> list[int]:
    cased = {ord(c) for c in _characters() if c.islower() or c.isupper() or c.istitle()}
    return sorted(cased ^ {point + 1 for point in cased})


def _slice(step: Step) -> NativeStep:
    stop = _INT32_MAX if step["stop"] is None else step["stop"]
    return NativeStep("slice", (), [[_clipped(step["start"] or 0), _clipped(stop)]])


def _split(step: Step) -> NativeStep:
    separator = step["separator"]
    numbers = [separator is None, _clipped(step["most"]), _clipped(step.get("index", 0))]
    on_missing: Literal["keep", "zero"] = "keep" if step["op"] == "piece" else "zero"
    return NativeStep(step["op"], [[separator or WHITESPACE]], [numbers], on_missing)


def _map(step: Step) -> NativeStep:
    values = [step["values"][key] for key in sorted(step["values"])]
    texts = [sorted(step["values"]), ["" if value is None else str(value) for value in values]]
    return NativeStep("map", texts, [[value is None for value in values]])


def _fill(step: Step) -> NativeStep:
    texts = [[] if step[kind] is None else [step[kind]] for kind in ("none", "nan")]
    return NativeStep("fill", texts, on_missing="apply")


def _automaton(step: Step) -> NativeStep:
    following = [state for row in step["next"] for state in row]
    numbers = [step["starts"], step["classes"], following, step["results"]]
    on_missing: Literal["keep", "zero"] = "keep" if step["op"] == "screen" else "zero"
    return NativeStep(step["op"], (), numbers, on_missing, step.get("reason", ""))


def _date(step: Step) -> NativeStep:
    part = dates.Date._fields.index(step["part"])
    if step["unit"] is not None:
        return NativeStep("date_of_count", (), [[part, dates.PER_SECOND[step["unit"]]]], "apply")
    form = step["format"]
    formats = [] if form is None else [form, re.sub("%.|[0-9\t-\r\x1c- ]", "", form).lower()]
    fields_touch = bool(re.search("%.%", form or ""))
    texts = [dates.MISSING_TEXTS, dates.CLOCK_WORDS, dates.NAME_STARTS, formats]
    numbers = [part, step["utc"], fields_touch, *step["years"], *dates.NANOSECOND_YEARS]
    return NativeStep("date_of_text", texts, [numbers], "apply")


def _each(ops: str, make: Callable[[Step], NativeStep]) -> dict[str, Callable[[Step], NativeStep]]:
    return dict.fromkeys(ops.split(), make)


_STEPS: Mapping[str, Callable[[Step], NativeStep]] = {
    **_each("strip lstrip rstrip", _strip),
    **_each("lower upper casefold capitalize title", _recase),
    **_each("piece pieces", _split),
    **_each("automaton screen", _automaton),
    **_each("join equals number", lambda s: NativeStep(s["op"], on_missing="apply")),
    **_each(
        "removeprefix removesuffix append prepend", lambda s: NativeStep(s["op"], [[s["text"]]])
    ),
    **_each(
        "starts_with ends_with contains count",
        lambda s: NativeStep(s["op"], [[s["text"]]], on_missing="zero"),
    ),
    "slice": _slice,
    "replace": lambda s: NativeStep("replace", [[s["old"]], [s["new"]]]),
    "replace_class": lambda s: NativeStep(s["op"], [[s["new"]]], [[s["runs"]], s["bounds"]]),
    "zfill": lambda s: NativeStep("zfill", (), [[_clipped(s["width"])]]),
    "map": _map,
    "fill": _fill,
    "length": lambda s: NativeStep("length", on_missing="zero"),
    "date": _date,
    "hash": lambda s: NativeStep("hash", (), [[s["half"]]], "apply"),
}
