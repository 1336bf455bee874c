"""From the steps that a source asks for to those that a manifest stores (`runtime.recipes`).

| op | arguments |
|---|---|
| `strip`, `lstrip`, `rstrip` | `chars`; whitespace by default |
| `lower`, `upper`, `title`, `capitalize`, `casefold`, `length` | |
| `slice` | `start`, `stop` |
| `replace` | `old`, `new` |
| `replace_pattern` | `pattern`, which is one class of characters or a run of it; `new`; `flags` |
| `piece`, `pieces` | `separator` (whitespace by default), `most`; for `piece`, `index` |
| `zfill` | `width` |
| `removeprefix`, `removesuffix`, `append`, `prepend` | `text` |
| `starts_with`, `ends_with`, `contains`, `count` | `text` |
| `fill` | `none` and `nan`: the text for each, or None to leave it |
| `map` | `values`: a dict, with None for NaN. Other texts stay |
| `join`, `equals` | |
| `isdigit`, `isdecimal`, `isnumeric`, `isalpha`, `isalnum`, `isspace`, `islower`, `isupper` | |
| `search`, `match`, `fullmatch` | `pattern`, `flags` |
| `number` | |
| `hash` | `half`: 0 or 1. It also takes a column of numbers |
| `not_number` | `reader`: `float` or `to_numeric`. 1 where that raises, but 0 for "" |
| `date` | `part`; `unit` for an int64 input, and else `format` and `utc` (`runtime.dates`) |

pandas computes with pyarrow on a `str` column and with Python on one of objects, so a text on
which the two differ is `Unanswerable`. `engine="python"` says that Python's answer is the one.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.text import automata, characters, patterns, private
from mlflow_export.graphs.onnx.text.automata import UNANSWERABLE, Machine
from mlflow_export.graphs.onnx.text.characters import answers, bounds_where
from mlflow_export.runtime import dates
from mlflow_export.runtime.recipes import TO_INTEGER, TO_TEXT, WHITESPACE, WITH_OTHER, Step

_Steps = list[dict[str, Any]]

_DEFAULTS: Mapping[str, Step] = {
    **{op: {"chars": WHITESPACE} for op in ("strip", "lstrip", "rstrip")},
    **{op: {"separator": None, "most": -1} for op in ("piece", "pieces")},
    **{op: {"flags": 0} for op in ("search", "match", "fullmatch", "replace_pattern")},
    "slice": {"start": None, "stop": None},
    "fill": {"none": None, "nan": None},
    "date": {"format": None, "utc": False, "unit": None},
}
_NEVER_EMPTY = {"replace": "old", "count": "text", "piece": "separator", "pieces": "separator"}
_CASED = {"islower": "a", "isupper": "A"}
"""These two tests allow characters that do not pass alone, after a letter that does."""
_TESTS = (*_CASED, "isdigit", "isdecimal", "isnumeric", "isalpha", "isalnum", "isspace")
_SIGMA = ord("\N{GREEK CAPITAL LETTER SIGMA}")
_DISPUTED = "The text has a character for which pandas' {} depends on the column's type."
_DECIMAL = r"({0}\.?({0})?|\.{0})(e[+-]?{0})?"
_NUMBER_FOR_ALL = rf"[ \t-\r]*[+-]?{_DECIMAL.format('[0-9]+')}[ \t-\r]*|[+-]?inf(inity)?"
_NUMBER_FOR_FLOAT = r"\s*[+-]?(" + _DECIMAL.format(r"\d(_?\d)*") + r"|inf(inity)?)\s*"
_UNUSUAL_NUMBER = "The text is a number in a form that only some of Python's readers take."


def portable(step: Step) -> _Steps:
    given = {name: value for name, value in step.items() if value is not None}
    # Through JSON, so that a table is built once, and no caller can change it.
    stored: _Steps = json.loads(_portable(json.dumps(given, default=np.generic.item)))
    return stored


@functools.lru_cache(256)
def _portable(given: str) -> str:
    step = json.loads(given)
    engines = characters.engines(step.pop("engine", None))
    step = {"op": (op := step["op"]), **_DEFAULTS.get(op, {}), **step}
    if step.get(_NEVER_EMPTY.get(op, "")) == "":
        raise UnsupportedError(f"The string operation '{op}' is given an empty text to look for.")
    if op in _RULES:
        return json.dumps(_RULES[op](step, engines))
    if op not in (*TO_TEXT, *TO_INTEGER, *WITH_OTHER, "fill"):
        raise UnsupportedError(f"No target has the string operation '{op}'.")
    return json.dumps([step])


def _screen(machines: Sequence[Machine], reason: str, refuses: Any = any) -> _Steps:
    """A step that refuses the texts for whose results `refuses` holds; none if there are none."""
    found = automata.tables(machines, lambda *results: UNANSWERABLE * bool(refuses(results)))
    return [{"op": "screen", "reason": reason, **found}] if any(found["results"]) else []


def _disputed(method: str, engines: Sequence[str], before: str = "", after: str = "") -> np.ndarray:
    if len(engines) == 1:
        return np.zeros(characters.extent(method), bool)
    first, second = (answers(method, engine, before, after) for engine in engines)
    return np.asarray(first != second)


def _strip(step: Step, engines: Sequence[str]) -> _Steps:
    if step["chars"] != WHITESPACE:
        return [dict(step)]
    disputed = automata.containing(bounds_where(_disputed("strip", engines)))
    return [*_screen([disputed], _DISPUTED.format("strip")), dict(step)]


def _case(step: Step, engines: Sequence[str]) -> _Steps:
    """`capitalize` and `title` treat a character in one way after a letter, and else in another."""
    op = step["op"]
    first = later = _disputed(op, engines)
    letters = characters.EVERY
    if op in ("capitalize", "title"):
        first, later = _disputed(op, engines, "", "a"), _disputed(op, engines, "a", "a")
    if op == "title":
        letters = bounds_where([text.endswith("a") for text in answers(op, engines[0], "", "a")])
    if op in ("lower", "capitalize", "title"):
        first[_SIGMA] = later[_SIGMA] = True

    def read(state: tuple[bool, bool], held: Sequence[bool]) -> tuple[bool, bool]:
        return state[0] or held[state[1]], held[2]

    sets = [bounds_where(first), bounds_where(later), letters]
    examples = " or ".join(map(chr, np.flatnonzero(first)[:2]))
    reason = (
        f"The text has a letter, such as {examples}, whose {op}() depends on the column's type or "
        "on the letters around it."
    )
    return [*_screen([Machine(sets, (False, False), read, lambda s: s[0])], reason), dict(step)]


def _predicate(step: Step, engines: Sequence[str]) -> _Steps:
    """Each holds if one character passes alone, and all may follow one that does."""
    op = step["op"]

    def machine(engine: str) -> Machine:
        sets = [bounds_where(answers(op, engine, before)) for before in ("", _CASED.get(op, ""))]
        return Machine(
            sets, (False, True), lambda s, held: (s[0] or held[0], s[1] and held[1]), all
        )

    return [_automaton(op, automata.tables([machine(engine) for engine in engines]))]


def _automaton(test: str, tables: Step, **more: Any) -> dict[str, Any]:
    return {"op": "automaton", "test": test, "reason": _DISPUTED.format(test), **more, **tables}


def _match(step: Step, engines: Sequence[str]) -> _Steps:
    machines = [patterns.matcher(step["pattern"], step["flags"], step["op"], e) for e in engines]
    return [_automaton(step["op"], automata.tables(machines), pattern=step["pattern"])]


def _replace_pattern(step: Step, engines: Sequence[str]) -> _Steps:
    items, flags = patterns.parsed(step["pattern"], step["flags"])
    new, runs = step["new"], False
    if items and all(str(kind) == "LITERAL" for kind, _ in items) and not flags & re.IGNORECASE:
        stored = [{"op": "replace", "old": "".join(chr(point) for _, point in items), "new": new}]
    else:
        if len(items := _ungrouped(items)) == 1 and str(items[0][0]) == "MAX_REPEAT":
            least, most, inner = items[0][1]
            if runs := most == private.UNBOUNDED and (least == 1 or (least == 0 and not new)):
                items = _ungrouped(inner)
        found = (patterns.one_character(items[0], flags, e) for e in engines if len(items) == 1)
        stored = []
        if sets := [own for own in found if own is not None]:
            disputed = automata.containing(characters.differing(*sets))
            stored += _screen([disputed], _DISPUTED.format(f"replacement of {step['pattern']!r}"))
            stored += [{"op": "replace_class", "bounds": list(sets[0]), "new": new, "runs": runs}]
    if not stored or "\\" in new:
        raise UnsupportedError(
            f"Replacing {step['pattern']!r} needs a regular-expression engine in the export.\n"
            "Replace a plain text, one class of characters or a run of one (such as [^a-z]+), "
            "with a text that has no backslash."
        )
    return stored


def _ungrouped(items: Any) -> Any:
    while len(items) == 1 and str(items[0][0]) == "SUBPATTERN" and not any(items[0][1][1:3]):
        items = items[0][1][3]
    return items


def _numbers() -> list[Machine]:
    """Whether every reader takes a text for a number, whether `float` does, if "", and if NaN."""
    return [
        patterns.matcher(_NUMBER_FOR_ALL, re.ASCII | re.IGNORECASE),
        patterns.matcher(_NUMBER_FOR_FLOAT, re.IGNORECASE),
        patterns.matcher(""),
        patterns.matcher(r"\s*[+-]?nan\s*", re.IGNORECASE),
    ]


def _number(step: Step, engines: Sequence[str]) -> _Steps:
    return [*_screen(_numbers()[:2], _UNUSUAL_NUMBER, lambda found: found == (0, 1)), dict(step)]


def _not_number(step: Step, engines: Sequence[str]) -> _Steps:
    def verdict(is_read: int, may_be: int, is_empty: int, is_nan: int) -> int:
        if is_nan:
            return {"float": 0, "to_numeric": 1}.get(step.get("reader", ""), UNANSWERABLE)
        return 0 if is_read or is_empty else UNANSWERABLE if may_be else 1

    return [_automaton("not_number", automata.tables(_numbers(), verdict), reason=_UNUSUAL_NUMBER)]


def _date(step: Step, engines: Sequence[str]) -> _Steps:
    form = None if step["format"] == "ISO8601" else step["format"]
    fields = re.findall("%(.?)", form or "", re.DOTALL)
    is_plain = set(fields) <= set(dates.FIELD_DIGITS) and not re.search(r"\d", form or "")
    is_plain &= 0 < len(fields) == len({"Y" if field == "y" else field for field in fields})
    if form is not None and not is_plain:
        raise UnsupportedError(
            f"The date format {form!r} is not one that an export can read.\n"
            "Use ISO 8601, or a format of %Y, %y, %m, %d, %H, %M, %S and %f, each at most once."
        )
    import pandas as pd  # not at the top: each converter imports this module, and few need it

    # pandas 2 has nanoseconds alone.
    years = (1, 9999) if int(pd.__version__.partition(".")[0]) >= 3 else dates.NANOSECOND_YEARS
    return [{"years": years, **step, "format": form}]


_RULES: Mapping[str, Callable[[Step, Sequence[str]], _Steps]] = {
    **dict.fromkeys(("strip", "lstrip", "rstrip"), _strip),
    **dict.fromkeys(("lower", "upper", "casefold", "capitalize", "title"), _case),
    **dict.fromkeys(_TESTS, _predicate),
    **dict.fromkeys(("search", "match", "fullmatch"), _match),
    "replace_pattern": _replace_pattern,
    "number": _number,
    "not_number": _not_number,
    "date": _date,
}
