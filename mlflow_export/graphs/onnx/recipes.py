"""A node of our own, which stands in a working graph for what is computed from a string or date.

Each target replaces it: with operators, or with an input that the loader computes.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.builder import STRING, Tensor, constant_of
from mlflow_export.graphs.onnx.text.steps import portable
from mlflow_export.records.manifest import Recipe
from mlflow_export.runtime.recipes import TO_TEXT, WITH_OTHER

DOMAIN = "mlflow_export"
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def derived(
    source: Tensor,
    steps: Sequence[Mapping[str, Any]],
    *others: Tensor,
) -> Tensor:
    """What `steps` (see `text.steps`) make of `source`, as a matrix of one column.

    `source` and `others` are each one column of a graph's input, or a derived text. Each `join`
    or `equals` takes the next of `others`. A derived text spells its blanks as `blanks.RESERVED`.
    """
    builder = source.builder
    stored = [step for given in steps for step in portable(given)]
    start, *_ = map(_required, (source, *others))
    recipe = start.model_copy(update={"steps": (*start.steps, *stored)})
    builder.graph.opset_imports[DOMAIN] = 1
    inputs = [source, *others]
    text = json.dumps(stored)
    result = builder.node("Recipe", inputs, [result_type(recipe)], DOMAIN, steps=text)[0]
    rows = source.value.shape[0] if source.value.shape else None
    result.value.shape = ir.Shape([rows, 1])
    return result


def result_type(recipe: Recipe) -> np.dtype:
    last = recipe.steps[-1]["op"] if recipe.steps else "fill"
    if last in TO_TEXT or last in ("fill", "join"):
        return STRING
    return np.dtype(np.float64 if last == "number" else np.int64)


def recipe_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if node.domain == DOMAIN]


def date_formats(graph: ir.Graph) -> dict[str, str | None]:
    """The string inputs that dates are read from, each with its format; None for ISO 8601."""
    recipes = filter(None, (recipe_of(node.outputs[0]) for node in recipe_nodes(graph)))
    steps = ((recipe.input, step) for recipe in recipes for step in recipe.steps)
    return {name: s["format"] for name, s in steps if s["op"] == "date" and not s["unit"]}


def recipe_of(value: ir.Value | None) -> Recipe | None:
    """How `value` comes from the graph's inputs, if it is one column and a recipe can say so."""
    columns = columns_of(value)
    return columns[0] if columns is not None and len(columns) == 1 else None


def columns_of(value: ir.Value | None) -> list[Recipe] | None:
    """A recipe for each value in a row of `value`, if those are only picked from the inputs."""
    if value is None:
        return None
    if (node := value.producer()) is None:
        sizes = [*value.shape[1:], 1] if value.is_graph_input() and value.shape else [None]
        if len(sizes) > 2 or not isinstance(width := sizes[0], int):
            return None
        return [Recipe(input=value.name or "", column=index) for index in range(width)]
    if node.domain == DOMAIN:
        return _made_by(node)
    axis = node.attributes.get_int("axis", 0)
    if node.op_type == "Concat" and axis in (1, -1):
        parts = [columns_of(own) for own in node.inputs]
        return None if None in parts else [column for part in parts for column in part or ()]
    if node.op_type not in (*_RESHAPES, "Gather") or not (own := columns_of(node.inputs[0])):
        return None
    second = constant_of(node.inputs[1]) if len(node.inputs) > 1 else None
    if node.op_type == "Reshape":
        row = None if second is None else second.tolist()[1:]
        keeps_rows = row in ([len(own)], [] if len(own) == 1 else [len(own)])
        return own if keeps_rows else None
    if node.op_type in _RESHAPES:
        return own if len(own) == 1 or node.op_type == "Identity" else None
    if second is None or second.ndim > 1 or axis not in (1, -1):
        return None
    return [own[place] for place in second.ravel()]


def _made_by(node: ir.Node) -> list[Recipe] | None:
    """The inputs are named anew after `derived`, so a join's recipe is read from the graph."""
    start, *others = map(recipe_of, node.inputs)
    if start is None or None in others:
        return None
    left = (other.model_dump(mode="json") for other in others if other is not None)
    steps = json.loads(node.attributes.get_string("steps") or "[]")
    steps = [{**step, "other": next(left)} if step["op"] in WITH_OTHER else step for step in steps]
    return [start.model_copy(update={"steps": (*start.steps, *steps)})]


def _required(tensor: Tensor) -> Recipe:
    if (recipe := recipe_of(tensor.value)) is None:
        raise UnsupportedError(
            "A string or date operation is applied to a value that an earlier step computed.\n"
            "Apply it to the input column itself, before the other steps."
        )
    return recipe
