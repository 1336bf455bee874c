"""Names the operator at which an edge row goes wrong, where the ONNX graph itself is at fault.

The source has no inner values to compare with, so this goes by what is unusual on that row.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.inner_values import value_reader
from mlflow_export.graphs.onnx.interface import fed_by_inputs
from mlflow_export.graphs.onnx.sites import Site, find_sites
from mlflow_export.runtime.runner import Tensors

_SIZED = ("Resize", "Pool", "Pad", "Slice", "Range", "ConvTranspose", "Reshape")
_MOST_NAMED = 3


def suspect(model: ir.Model, edge: Tensors, usual: Sequence[Tensors], scratch: Path) -> str:
    graph, fed = model.graph, fed_by_inputs(model.graph)
    read = value_reader(
        model, [value for node in graph for value in node.outputs if value.name], scratch
    )
    try:
        found, ordinary = read(edge), [read(inputs) for inputs in usual]
    except Exception as error:
        return f"On this row it raises {summarize(error, 300)}"
    numbered = {node: f"{node.op_type} (node {number})" for number, node in enumerate(graph)}
    nodes = [node for node in graph if fed.intersection(node.inputs)]

    def is_finite(values: Sequence[ir.Value | None], among: Tensors = found) -> bool:
        arrays = (among.get(value.name or "") for value in values if value is not None)
        return all(a is None or a.dtype.kind != "f" or np.isfinite(a).all() for a in arrays)

    if not is_finite(list(graph.outputs)):
        for node in nodes:
            if not is_finite(node.outputs) and is_finite(node.outputs, ordinary[0]):
                return f"The first operator to give NaN or infinity is {numbered[node]}."
    if any(edge[name].shape != usual[0][name].shape for name in edge):
        named = [node for kind in _SIZED for node in nodes if node.op_type.endswith(kind)]
        lead = "The operators that depend on the size are"
    else:
        sites = find_sites(graph)
        named = [node for node in nodes if _loses(node, found) and not _loses(node, ordinary[0])]
        named += [site.node for site in sites if _is_unusual(site, found, ordinary)]
        lead = "The operators that get an unusual value on this row are"
        if not named:
            named = [site.node for site in sites] or nodes
            lead = "The operators to suspect are"
    names = [numbered[node] for node in dict.fromkeys(named)]
    more = " and others" * (len(names) > _MOST_NAMED)
    return f"{lead} {', '.join(names[:_MOST_NAMED])}{more}." if names else ""


def _loses(node: ir.Node, found: Tensors) -> bool:
    """Whether it is a cast of whole numbers that changes one."""
    ends = [found.get(value.name or "") for value in (*node.inputs, *node.outputs) if value]
    if node.op_type != "Cast" or ends[0] is None or ends[1] is None:
        return False
    return (
        ends[0].dtype.kind in "iu"
        and ends[1].dtype != bool
        and ends[0].tolist() != ends[1].tolist()
    )


def _is_unusual(site: Site, found: Tensors, ordinary: Sequence[Tensors]) -> bool:
    """Whether the operand is on a target, or on a side of one, where it otherwise never is."""
    own, *others = (site.reading(values) for values in (found, *ordinary))
    if own is None or any(other is None for other in others):
        return False
    seen = np.concatenate([other for other in others if other is not None])
    return any(
        not np.isin(np.sign(own - target), np.sign(seen - target)).all()
        for target in (0.0, *site.targets)
    )
