"""Replaces recipes' nodes with operators. Recipes of the same columns share their first steps."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import STRING, Builder, Tensor
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.graphs.onnx.recipes import DOMAIN, recipe_nodes, recipe_of
from mlflow_export.graphs.onnx.text import flow
from mlflow_export.graphs.onnx.text.forms import alphabet, operations, parsing, strings
from mlflow_export.graphs.onnx.text.forms.alphabet import Alphabet
from mlflow_export.graphs.onnx.text.forms.texts import NAN, NONE, Texts
from mlflow_export.graphs.onnx.text.inputs import coding_of, spellings
from mlflow_export.records.manifest import Recipe, TensorSpec
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.recipes import Step

_OTHERS = ("automaton", "screen", "join", "number", "date")
_UNSEEN = "<mlflow-export:unseen>"


def without_form(graph: ir.Graph) -> list[ir.Node]:
    """The nodes with a step that has no operators.

    A text that is needed as a string has few, since ONNX Runtime cannot join characters again.
    """
    columns = flow.follow(graph)

    def known(node: ir.Node) -> Sequence[str]:
        if all(own.is_only_looked_up for own in columns.get(node.outputs[0], ())):
            return (*operations.TO_TEXT, *operations.TO_INTEGER, *_OTHERS)
        return strings.known_steps(graph.opset_imports[""])

    return [
        node
        for node in recipe_nodes(graph)
        if any(step["op"] not in known(node) for step in _all_steps(_recipe(node)))
    ]


def expand_recipes(model: ir.Model, inputs: Sequence[TensorSpec]) -> None:
    """The graph has no node `without_form`."""
    graph, builder = model.graph, Builder(model.graph)
    recipes = {node: _recipe(node) for node in recipe_nodes(graph)}
    tables = {
        value: coding_of(columns[0].keys, RESERVED).table
        for value, columns in flow.follow(graph).items()
        if value.producer() and columns[0].is_only_looked_up
    }
    groups: dict[frozenset[tuple[str, int]], list[ir.Node]] = {}
    for node, recipe in recipes.items():
        groups.setdefault(frozenset(_columns(recipe)), []).append(node)
    for nodes in groups.values():
        steps = [step for node in nodes for step in _all_steps(recipes[node])]
        keys = [key for node in nodes for key in tables.get(node.outputs[0], ())]
        writer = _Writer(builder, inputs, steps, keys)
        for node in nodes:
            builder.before, builder.scope = node, recipes[node].input
            result = writer.value(recipes[node])
            if isinstance(result, Texts) and node.outputs[0] in tables:
                result = _as_key(result, tables[node.outputs[0]])
            elif isinstance(result, Texts):
                result = strings.as_strings(recipes[node], writer.column, writer.texts)
            replace_node(builder, node, [result])
    model.opset_imports.pop(DOMAIN, None)
    guards.attach(model)
    RemoveUnusedNodesPass()(model)


def _recipe(node: ir.Node) -> Recipe:
    recipe = recipe_of(node.outputs[0])
    assert recipe is not None
    return recipe


def _others(recipe: Recipe) -> Iterator[Recipe]:
    return (Recipe.model_validate(step["other"]) for step in recipe.steps if "other" in step)


def _all_steps(recipe: Recipe) -> list[Step]:
    return [*recipe.steps, *(step for other in _others(recipe) for step in _all_steps(other))]


def _columns(recipe: Recipe) -> list[tuple[str, int]]:
    return [(recipe.input, recipe.column), *(c for own in _others(recipe) for c in _columns(own))]


def _as_key(texts: Texts, table: Sequence[str]) -> Tensor:
    """For a text that is only looked up: itself if it is in `table`, and else one that is not."""
    place = texts.place_among(table).replace(~texts.is_text, texts.kind + len(table))
    blanks = {NONE: RESERVED["none"], NAN: RESERVED["nan"]}
    keys = [*(text or RESERVED["empty"] for text in table), _UNSEEN, *blanks.values()]
    return place.look_up(keys, STRING)


def _alphabet(steps: Sequence[Step], keys: Sequence[str]) -> Alphabet:
    letters = [
        strings.DOTTED_I,
        *keys,
        *(text for step in steps for text in operations.letters_of(step)),
    ]
    partitions: list[Any] = []
    for step in steps:
        if step["op"] in ("number", "date"):
            letters.append(parsing.LETTERS)
            step = parsing.form_of(step)
        if "starts" in step:
            partitions.append((step["starts"], step["classes"]))
        elif "bounds" in step or step["op"] == "title":
            partitions.append(alphabet.as_partition(step.get("bounds", alphabet.cased())))
    changes = [operations.CASES[step["op"]] for step in steps if step["op"] in operations.CASES]
    return Alphabet(letters, partitions, changes)


class _Writer:
    """Writes the recipes of one group of columns."""

    def __init__(
        self,
        builder: Builder,
        inputs: Sequence[TensorSpec],
        steps: Sequence[Step],
        keys: Sequence[str],
    ) -> None:
        self._builder, self._inputs, self._steps, self._keys = builder, inputs, steps, keys
        self._alphabet: Alphabet | None = None
        self._known: dict[str, Any] = {}

    def value(self, recipe: Recipe) -> Texts | Tensor:
        if (key := json.dumps([recipe.input, recipe.column])) not in self._known:
            self._known[key] = self._read(recipe)
        value = self._known[key]
        for step in recipe.steps:
            if (key := key + json.dumps({**step, "part": None})) not in self._known:
                self._known[key] = self._applied(step, value, recipe.input)
            value = self._known[key]
            value = value[step["part"]] if step["op"] == "date" else value
        return value

    def texts(self, recipe: Recipe) -> Texts:
        value = self.value(recipe)
        assert isinstance(value, Texts)
        return value

    def column(self, recipe: Recipe) -> Tensor:
        given = next(value for value in self._builder.graph.inputs if value.name == recipe.input)
        whole = self._builder.wrap(given)
        return whole.take([recipe.column]) if len(given.shape or ()) > 1 else whole.reshape(-1, 1)

    def _read(self, recipe: Recipe) -> Texts | Tensor:
        if (column := self.column(recipe)).dtype != STRING:
            return column
        self._alphabet = self._alphabet or _alphabet(self._steps, self._keys)
        blanks = spellings(Recipe(input=recipe.input), self._inputs)
        return Texts.read(column.reshape(-1), blanks, self._alphabet)

    def _applied(self, step: Step, value: Any, name: str) -> Texts | Tensor | Mapping[str, Tensor]:
        op = step["op"]
        if op == "date" and step["unit"] is not None:
            return parsing.date_of_count(value, step["unit"])
        if op in ("date", "number"):
            return (
                parsing.number(value, step) if op == "number" else parsing.date_of_text(value, step)
            )
        if op == "join":
            return operations.joined(value, self.texts(Recipe.model_validate(step["other"])))
        if op in operations.TO_TEXT:
            return operations.TO_TEXT[op](value, step)
        if op in operations.TO_INTEGER:
            return operations.TO_INTEGER[op](value, step).cast(np.int64).replace(~value.is_text, 0)
        verdict: Tensor = value.verdict(step).replace(~value.is_text, 0)
        if min(step["results"]) < 0:
            guards.require(self._builder, verdict < 0, f"Input '{name}': {step['reason']}", True)
        return value if op == "screen" else verdict
