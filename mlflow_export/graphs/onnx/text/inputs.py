"""Turns recipes into inputs of the graph, which the loader computes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.graphs.onnx.builder import STRING, Builder, onnx_type
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.graphs.onnx.recipes import DOMAIN, recipe_nodes, recipe_of, result_type
from mlflow_export.records.manifest import DYNAMIC, Coding, Feature, GraphInput, Recipe, TensorSpec
from mlflow_export.runtime.blanks import RESERVED

_DESCRIBED = "mlflow_export inputs"


def describe_inputs(model: ir.Model, inputs: Sequence[TensorSpec]) -> None:
    """Store in a working graph with recipes what it takes to run them: how blanks are spelled."""
    if DOMAIN in model.opset_imports:
        model.metadata_props[_DESCRIBED] = json.dumps([spec.model_dump() for spec in inputs])


def described_inputs(model: ir.Model) -> tuple[TensorSpec, ...]:
    if (stored := model.metadata_props.pop(_DESCRIBED, None)) is not None:
        return tuple(map(TensorSpec.model_validate, json.loads(stored)))
    return tuple(map(_spec_of, model.graph.inputs))


def _spec_of(value: ir.Value) -> TensorSpec:
    dtype = Builder.dtype_of(value, np.float32)
    return TensorSpec(
        name=value.name or "",
        dtype="string" if dtype == STRING else dtype.name,
        shape=tuple(size if isinstance(size, int) else DYNAMIC for size in value.shape or ()),
    )


def spellings(recipe: Recipe, inputs: Sequence[TensorSpec]) -> Mapping[str, str]:
    """How the graph spells the blanks among a recipe's texts."""
    if recipe.steps:
        return RESERVED
    blanks = next(spec.blanks for spec in inputs if spec.name == recipe.input)
    return blanks.model_dump() if blanks else dict.fromkeys(RESERVED, "")


def coding_of(keys: Iterable[str], spelled: Mapping[str, str]) -> Coding:
    """The real texts among a graph's `keys`, and a code for each other case."""
    keys, blanks = set(keys), {"", *RESERVED.values(), *spelled.values()}
    has_empty = spelled["empty"] in keys and spelled["empty"] != spelled["nan"]
    table = (*([""] if has_empty else []), *sorted(keys - blanks))
    return Coding(table=table, unseen=len(table), missing=len(table) + 1, none=len(table) + 2)


def lift_recipes(
    model: ir.Model, inputs: Sequence[TensorSpec], nodes: Sequence[ir.Node] | None = None
) -> dict[ir.Value, GraphInput]:
    """Replace recipes' `nodes`, or all, by new inputs, and remove inputs that only they read."""
    graph, builder = model.graph, Builder(model.graph)
    nodes = recipe_nodes(graph) if nodes is None else nodes
    found = {node: recipe_of(node.outputs[0]) for node in nodes}
    read = {value for value in graph.inputs if value.uses()}
    taken = {value.name for node in graph for value in node.outputs} | {s.name for s in inputs}
    shared: dict[str, ir.Value] = {}
    lifted = {}
    for node, recipe in reversed(found.items()):
        assert recipe is not None
        if not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
            graph.remove(node, safe=True)
            continue
        if (key := recipe.model_dump_json()) not in shared:
            spec = _as_input(recipe, inputs, taken)
            shape = ir.Shape(["batch" if spec.shape[0] == DYNAMIC else spec.shape[0], 1])
            dtype = onnx_type(STRING if spec.dtype == "string" else spec.dtype)
            shared[key] = ir.val(spec.name, dtype, shape)
            lifted[shared[key]] = spec
        builder.before = node
        replace_node(builder, node, [builder.wrap(shared[key]).cast(result_type(recipe))])
    graph.inputs.extend(reversed(lifted))
    if found:
        RemoveUnusedNodesPass()(model)
    if not recipe_nodes(graph):
        model.opset_imports.pop(DOMAIN, None)
    for value in read:
        if not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)
    return lifted


def _as_input(recipe: Recipe, inputs: Sequence[TensorSpec], taken: set[str | None]) -> GraphInput:
    source = next(spec for spec in inputs if spec.name == recipe.input)
    last = recipe.steps[-1] if recipe.steps else {"op": "text"}
    column = f".{recipe.column}" if math.prod(source.shape[1:]) > 1 else ""
    stem = f"{source.name}{column}.{last.get('part') or last.get('test') or last['op']}"
    stem += str(last.get("half", ""))
    names = (stem, *(f"{stem}.{number}" for number in range(2, len(taken) + 2)))
    taken.add(name := next(name for name in names if name not in taken))
    dtype = {"O": "string", "i": "int32", "f": "float64"}[result_type(recipe).kind]
    features = (Feature(**dict(recipe)),)
    return GraphInput(name=name, dtype=dtype, shape=(source.shape[0], 1), features=features)


def graph_inputs(
    graph: ir.Graph, inputs: Sequence[TensorSpec], made: Mapping[ir.Value, GraphInput]
) -> tuple[GraphInput, ...] | None:
    """The manifest's field of that name. `made` has the inputs that the loader computes."""
    given = {spec.name: spec for spec in inputs}
    if not made:
        return None
    return tuple(made.get(v) or GraphInput(**dict(given[v.name or ""])) for v in graph.inputs)
