"""Leaves out the synthetic rows that the source answers, and that its graph says it cannot."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.inner_values import graph_as_source
from mlflow_export.graphs.onnx.recipes import recipe_nodes
from mlflow_export.runtime.recipes import Unanswerable
from mlflow_export.samples.cases import USER_ORIGIN, Case, join_cases


def without_limited_rows(
    cases: Sequence[Case], model: ir.Model, scratch: Path
) -> list[Case] | None:
    """None if there are none. The user's own rows stay, so that the check refuses the export."""
    if not recipe_nodes(model.graph) and not any(g.is_limit for g in guards.listed(model.graph)):
        return None
    save_working(model, path := scratch / "limited.onnx")
    try:
        run = graph_as_source(path, cases[0], batched=True)
    except Exception:  # each target reports what is wrong with the graph
        return None

    def is_limited(case: Case) -> bool:
        try:
            run(case.inputs)
        except Exception as error:
            return isinstance(error, Unanswerable)
        return False

    kept = []
    for case in cases:
        if case.origin in (USER_ORIGIN, "example") or not is_limited(case):
            kept.append(case)
        elif rows := list(itertools.filterfalse(is_limited, case.each_row())):
            kept.append(join_cases(rows))
    is_fewer = sum(case.rows for case in kept) < sum(case.rows for case in cases)
    has_drawn = any(case.origin in ("generated", "shuffled") for case in kept)
    return kept if is_fewer and has_drawn else None
