"""Replaces the recipes' nodes: with operators where that is exact, and else with new inputs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from mlflow_export.graphs.onnx.text.forms.expansion import expand_recipes, without_form
from mlflow_export.graphs.onnx.text.hashes import write_hashes
from mlflow_export.graphs.onnx.text.inputs import described_inputs, graph_inputs, lift_recipes
from mlflow_export.records.manifest import GraphInput, TensorSpec


def without_recipes(
    model: ir.Model, inputs: Sequence[TensorSpec]
) -> tuple[tuple[GraphInput, ...] | None, tuple[str, ...]]:
    """Return the manifest's `graph_inputs`, and a note on those that the loader computes."""
    described_inputs(model)
    write_hashes(model, inputs)
    made = lift_recipes(model, inputs, without_form(model.graph))
    expand_recipes(model, inputs)
    names = ", ".join(f"'{spec.name}'" for spec in made.values())
    note = (
        f"ONNX Runtime has no exact operators for {names}, so the graph takes those as inputs. "
        "The pyfunc computes them; other callers must follow `graph_inputs` in export.json."
    )
    return graph_inputs(model.graph, inputs, made), (note,) if made else ()
