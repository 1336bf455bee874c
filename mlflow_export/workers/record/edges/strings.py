"""Edge rows aimed by a graph's recipes: texts on both sides of each test, and untidy categories.

Texts that matter at a recipe's end are taken back through its steps. That need not be exact,
since the source is asked about whatever comes of it.
"""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import constant_of
from mlflow_export.graphs.onnx.recipes import DOMAIN, recipe_nodes, recipe_of
from mlflow_export.graphs.onnx.text import flow
from mlflow_export.graphs.onnx.text.inputs import coding_of
from mlflow_export.records.manifest import Recipe, TensorSpec
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.recipes import Step
from mlflow_export.runtime.runner import Tensors
from mlflow_export.workers.record.edges.kinds import Edge

Cells = Mapping[tuple[str, int], str]
"""Texts by input and column, to be put in one row."""

_MOST_ROWS = 600
_MOST_A_RECIPE = 48
_MOST_KEYS = 6
_MOST_STATES = 12
_LONGEST = 2000
_NUMBERS = ("0", "7", "-1.5", "+2.", ".25", "1e3", " 12 ", "007", "1,5", "1.2.3", "-", "inf", "n/a")
_MOMENTS = tuple(
    map(
        datetime.datetime.fromisoformat,
        (
            *("2024-02-29T23:59:59.5", "2021-01-03T00:00:00", "2020-12-31T12:30:15.123456"),
            *("1969-12-31T06:07:08", "2000-03-01T18:00:00", "2039-07-04T09:45:00"),
        ),
    )
)
_ISO_FORMS = ("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%d %H:%M")
_ODD_DATES = (
    *("2021-06-30T23:30:00Z", "2021-06-30T23:30:00-05:00", "2021-07-01 00:15:00+0530"),
    *("2021-02-30", "0000-00-00", "NaT", "unknown", "4 May 2021"),
)


def string_edges(
    graph: ir.Graph, bases: Sequence[Tensors], inputs: Sequence[TensorSpec]
) -> list[Edge]:
    texts = {spec.name: spec for spec in inputs if spec.dtype == "string"}
    if not recipe_nodes(graph):
        return []
    columns, found = flow.follow(graph), []
    for node in recipe_nodes(graph):
        recipe, result = recipe_of(node.outputs[0]), node.outputs[0]
        if recipe is not None and recipe.input in texts:
            keys = [key for own in columns.get(result, ()) for key in own.keys]
            wanted = _near(coding_of(keys, RESERVED).table) + _tested(recipe, _compared(result))
            found.append(_in_turn([_before(recipe, text) for text in wanted], _MOST_A_RECIPE))
    changes = _in_turn([iter(own) for own in found], _MOST_ROWS)
    return [
        Edge("strings", _with_texts(base, cells, texts))
        for cells, base in zip(changes, itertools.cycle(bases))
    ]


def _in_turn(sources: Sequence[Iterator[Cells]], most: int) -> list[Cells]:
    """Distinct ones, taking one from each source before a second from any."""
    turns = (cells for turn in itertools.zip_longest(*sources) for cells in turn if cells)
    distinct = {tuple(cells.items()): cells for cells in itertools.islice(turns, 20 * most)}
    return list(distinct.values())[:most]


def _with_texts(base: Tensors, cells: Cells, inputs: Mapping[str, TensorSpec]) -> Tensors:
    unit = dict(base)
    for (name, column), text in cells.items():
        array, blanks = unit[name].astype(object), inputs[name].blanks
        array.reshape(len(array), -1)[:, column] = text or (blanks.empty if blanks else "")
        unit[name] = array.astype(str)
    return unit


def _near(table: Sequence[str]) -> list[str]:
    keys = list(table[:: max(1, -(-len(table) // _MOST_KEYS))])
    return keys + [odd for key in keys[-1:] for odd in (f"{key}x", key[1:], key[::-1])]


def _compared(value: ir.Value, hops: int = 4) -> list[int]:
    """The small numbers that a count meets within a few operators."""
    found: list[int] = []
    for node in (node for node in value.consumers() if hops and node.domain != DOMAIN):
        for constant in (constant_of(own) for own in node.inputs):
            if constant is not None and constant.size < 8 and constant.dtype.kind in "if":
                found += [int(n) for n in constant.ravel() if 0 <= n < _LONGEST]
        found += _compared(node.outputs[0], hops - 1)
    return list(dict.fromkeys(found))[:8]


def _tested(recipe: Recipe, compared: Sequence[int]) -> list[str]:
    """Texts to be given to the last step."""
    step = recipe.steps[-1] if recipe.steps else {"op": "fill"}
    sizes = sorted({0, 1, 2, 9, *(size + more for size in compared for more in (0, 1))})
    sizes += [size - 1 for size in compared if size]
    match step["op"], step.get("text", ""):
        case "starts_with" | "ends_with" | "contains", text:
            return [text, f"{text}x", f"x{text}", f"x{text}x", text[1:], text[:-1], text.swapcase()]
        case "count", text:
            return [*(f"{text}~" * size for size in sizes), text * 3, text + text[1:]]
        case "pieces", _:
            gap = step["separator"] or " "
            return [*(gap.join("x" * size) for size in sizes), f"{gap}x{gap}{gap}x{gap}"]
        case "length", _:
            return [letter * size for letter in "x\N{CAT}" for size in sizes]
        case "number", _:
            return list(_NUMBERS)
        case "automaton", _:
            return list(_NUMBERS) if step.get("test") == "not_number" else _reaching(step)
        case "date", _:
            forms = [step["format"]] if step["format"] else _ISO_FORMS
            return [*(own.strftime(form) for form in forms for own in _MOMENTS), *_ODD_DATES]
    return ["", "x", "Caf\N{LATIN SMALL LETTER E WITH ACUTE} 12-b"]


def _reaching(step: Step) -> list[str]:
    """A shortest text for each of some states of an automaton, and each with one more letter."""
    letters: dict[int, str] = {}
    for point in (*b"aA1", *range(32, 127), *step["starts"]):
        if point and not 0xD800 <= point < 0xE000:
            kind = step["classes"][np.searchsorted(step["starts"], point, "right") - 1]
            letters.setdefault(kind, chr(point))
    texts, states = {0: ""}, [0]
    for state in states:
        for kind, letter in letters.items():
            if (after := step["next"][state][kind]) not in texts:
                texts[after] = texts[state] + letter
                states.append(after)
    passing = [text for state, text in texts.items() if step["results"][state] > 0][:_MOST_STATES]
    failing = [text for state, text in texts.items() if not step["results"][state]][-_MOST_STATES:]
    return [*passing, *failing, *(odd for t in passing[:3] for odd in (f"{t}~", f"~{t}", t * 2))]


def _before(recipe: Recipe, text: str) -> Iterator[Cells]:
    """Inputs that the recipe's steps may turn into `text`, the plainest first."""
    if not recipe.steps:
        yield {(recipe.input, recipe.column): text}
        return
    *earlier, step = recipe.steps
    rest = recipe.model_copy(update={"steps": tuple(earlier)})
    if "other" not in step:
        for given in _UNDOING.get(step["op"], lambda text, step: [text])(text, step):
            yield from _before(rest, given)
        return
    gap = earlier[-1]["text"] if earlier and earlier[-1]["op"] == "append" else ""
    ends = [end for end in range(1, len(text) + 1) if text[:end].endswith(gap)]
    pairs = [(text[:end], text[end:]) for end in ends] if step["op"] == "join" else [(text, text)]
    for own, other in pairs:
        theirs = _before(Recipe.model_validate(step["other"]), other)
        yield from ({**a, **b} for a, b in zip(_before(rest, own), theirs, strict=False))


def _unsliced(text: str, step: Step) -> list[str]:
    start, stop = step["start"] or 0, step["stop"]
    front = "~" * min(start if start >= 0 else 2, _LONGEST)
    back = "" if stop is None else "~" * min(2 if stop >= 0 else -stop, _LONGEST)
    return [front + text + back, front + text, text]


def _unsplit(text: str, step: Step) -> list[str]:
    gap, index = step["separator"] or " ", step["index"]
    others = ["x"] * min(index if index >= 0 else -index - 1, _LONGEST)
    whole = gap.join([*others, text] if index >= 0 else [text, *others])
    return [whole, f"{whole}{gap}y", f"y{gap}{gap}{whole}", text]


def _with_class(text: str, step: Step) -> list[str]:
    points = (*b" -1aA", *step["bounds"][::2])
    own = (p for p in points if np.searchsorted(step["bounds"], p, "right") % 2)
    member = next((chr(point) for point in own if 0 < point < 0xD800), "")
    return [text.replace(step["new"], member) if step["new"] else text, text + member * 2]


_UNDOING: Mapping[str, Callable[[str, Step], list[str]]] = {
    **dict.fromkeys(
        ("strip", "lstrip", "rstrip"),
        lambda text, s: [text, s["chars"][:1] + text + s["chars"][-1:] * 2],
    ),
    **dict.fromkeys(
        ("lower", "upper", "casefold", "title", "capitalize"),
        lambda text, s: [text, text.swapcase(), text.title()],
    ),
    "slice": _unsliced,
    "piece": _unsplit,
    "replace": lambda t, s: [t.replace(s["new"], s["old"]) if s["new"] else t + s["old"], t],
    "replace_class": _with_class,
    "zfill": lambda text, s: [text, text.lstrip("0"), "-" + text.lstrip("0")],
    "removeprefix": lambda text, s: [text, s["text"] + text, s["text"] * 2 + text],
    "removesuffix": lambda text, s: [text, text + s["text"]],
    "append": lambda text, s: [text.removesuffix(s["text"])],
    "prepend": lambda text, s: [text.removeprefix(s["text"])],
    "map": lambda text, s: [text, *[key for key, own in s["values"].items() if own == text][:2]],
}
