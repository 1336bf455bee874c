"""Computes a graph's own inputs, which the manifest lists as `graph_inputs`, from the caller's."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import dates, recipes
from .blanks import RESERVED, VALUES, kind_of
from .packing import by_column, packed
from .runner import Tensors

Spec = Mapping[str, Any]
Recipe = Mapping[str, Any]
_Column = tuple[list[Any], np.ndarray]
"""The distinct values, and each row's place among them."""


class Features:
    def __init__(self, inputs: Sequence[Spec], graph_inputs: Sequence[Spec] | None) -> None:
        """Both as in the manifest."""
        self._blanks = {s["name"]: _blank_values(s.get("blanks")) for s in by_column(inputs)}
        self._matrices = [spec for spec in inputs if spec.get("parts")]
        self._made = [
            (spec, [_Feature(own) for own in spec.get("features") or ()])
            for spec in graph_inputs or ()
        ]

    def compute(self, tensors: Tensors) -> Tensors:
        """What the graph takes. `tensors` are by column, with each blank in its spelling."""
        given = packed(tensors, self._matrices)
        if not self._made:
            return given
        known: dict[Any, _Column] = {}
        result = {}
        for spec, features in self._made:
            if not features:
                result[spec["name"]] = given[spec["name"]]
                continue
            dtype = object if spec["dtype"] == "string" else spec["dtype"]
            columns = [self._feature(own, tensors, known, dtype) for own in features]
            matrix = np.stack(columns, axis=1)
            result[spec["name"]] = matrix.reshape(len(matrix), *spec["shape"][1:])
        return result

    def texts(self, recipe: Recipe, tensors: Tensors) -> np.ndarray:
        """Each row's text, with "" for every kind of blank."""
        values, places = self._column(recipe, _keys(recipe), tensors, {})
        return np.array([value if isinstance(value, str) else "" for value in values], object)[
            places
        ]

    def _feature(
        self, feature: _Feature, tensors: Tensors, known: dict[Any, _Column], dtype: Any
    ) -> np.ndarray:
        recipe = feature.recipe
        if (given := tensors[recipe["input"]]).dtype.kind not in "OU":
            column = _column_of(given, recipe)
            for step in recipe["steps"]:
                if step["op"] == "hash":
                    numbers, places = np.unique(column, return_inverse=True)
                    column = np.array(
                        [recipes.hash_half(n, step["half"]) for n in numbers.tolist()]
                    )
                    column = column[places]
                else:
                    column = getattr(dates.from_count(column, step["unit"]), step["part"])
            return column.astype(dtype)
        values, places = self._column(recipe, feature.keys, tensors, known)
        if recipe["steps"] and (last := recipe["steps"][-1])["op"] == "date":
            values = [getattr(date, last["part"]) for date in values]
        elif feature.codes is not None:
            values = [feature.code(value) for value in values]
        elif dtype is object:
            values = [RESERVED.get(kind_of(value) or "", value) for value in values]
        return np.array(values, dtype)[places]

    def _column(
        self, recipe: Recipe, keys: Sequence[Any], tensors: Tensors, known: dict[Any, _Column]
    ) -> _Column:
        """Each step runs once on each distinct value, whatever the number of recipes with it."""
        name = recipe["input"]
        if keys[0] not in known:
            texts, places = _distinct(_column_of(tensors[name], recipe))
            known[keys[0]] = [self._blanks[name].get(text, text) for text in texts], places
        for step, before, key in zip(recipe["steps"], keys, keys[1:], strict=False):
            if key in known:
                continue
            values, places = known[before]
            if combine := recipes.WITH_OTHER.get(step["op"]):
                others, theirs = self._column(step["other"], _keys(step["other"]), tensors, known)
                pairs, places = _distinct(places * len(others) + theirs)
                both = (divmod(pair, len(others)) for pair in pairs)
                values = [combine(values[own], others[other]) for own, other in both]
            else:
                values = _applied(step, values, places, name)
            known[key] = values, places
        return known[keys[-1]]


class _Feature:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.keys, self._coding = recipe, _keys(recipe), recipe.get("coding")
        self.codes = self._coding and {text: n for n, text in enumerate(self._coding["table"])}

    def code(self, value: Any) -> Any:
        assert self._coding is not None and self.codes is not None
        if isinstance(value, str):
            return self.codes.get(value, self._coding["unseen"])
        return self._coding["none" if value is None else "missing"]


def _keys(recipe: Recipe) -> list[str]:
    """A name for the column, and for the result of each step. A date's parts share theirs."""
    keys = [json.dumps([recipe["input"], recipe["column"]])]
    for step in recipe["steps"]:
        keys.append(keys[-1] + json.dumps({**step, "part": None}, sort_keys=True))
    return keys


def _applied(step: recipes.Step, values: list[Any], places: np.ndarray, name: str) -> list[Any]:
    if step["op"] == "date":
        return [dates.from_text(value, step) for value in values]
    results: list[Any] = []
    try:
        for value in values:
            results.append(recipes.apply(step, value))
    except recipes.Unanswerable as error:
        row = np.argmax(places == len(results))
        message = f"Input '{name}' cannot be answered in row {row}. {error}"
        raise recipes.Unanswerable(message) from None
    return results


def _column_of(array: np.ndarray, recipe: Recipe) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))[:, recipe["column"]]


def _distinct(column: np.ndarray) -> _Column:
    """Not `pandas.factorize`, which takes strings that differ only after a NUL for one."""
    items = column.tolist()
    numbers = {item: number for number, item in enumerate(dict.fromkeys(items))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, items), np.int64, len(items))


def _blank_values(spellings: Mapping[str, str] | None) -> dict[str, Any]:
    pairs = (*RESERVED.items(), *(spellings or {"nan": ""}).items())
    return {text: VALUES[kind] for kind, text in pairs}
