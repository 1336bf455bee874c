"""Makes a graph refuse the rows for which its source raises, on every target.

ONNX has no operator that raises, but ONNX Runtime does for an index past the end of a table, and
names the node. Other runtimes do not, so for them the guards become one more output.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Builder, Tensor
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.records.manifest import Guard
from mlflow_export.runtime.guards import GUARD_OUTPUT, node_name

_GUARD, _TIE = "mlflow-export guard ", "mlflow-export tie"  # in a node's doc_string
_CHOSEN = "mlflow_export.guarded_rows"


def require(builder: Builder, failed: Tensor, reason: str, is_limit: bool = False) -> None:
    """Refuse each row in which `failed` (bool, one value a row) holds, with the sentence `reason`.

    `is_limit` says that the source answers such a row. Call `attach` once the outputs exist.
    """
    for chosen in builder.graph.meta.get(_CHOSEN, ()):
        failed = failed.reshape(-1, 1) & chosen
    node = failed.cast(np.int64).look_up(np.zeros(1, np.int32)).value.producer()
    assert node is not None
    node.doc_string = _GUARD + Guard(reason=reason, is_limit=is_limit).model_dump_json()


@contextlib.contextmanager
def only_where(builder: Builder, chosen: Tensor | None) -> Iterator[None]:
    """The guards that are made in here hold only for the `chosen` rows."""
    outer = builder.graph.meta.get(_CHOSEN, ())
    builder.graph.meta[_CHOSEN] = outer if chosen is None else (*outer, chosen)
    yield
    builder.graph.meta[_CHOSEN] = outer


def attach(model: ir.Model) -> None:
    """Make the outputs depend on the guards, so that nothing removes those as unused."""
    graph, builder = model.graph, Builder(model.graph)
    builder.scope = "guards"
    if not (found := _find(graph)):
        return
    _untie(builder)
    zero = builder.constant([0], np.int32)
    for number, (node, guard) in enumerate(found, 1):
        # Each takes its table from the one before, so that the first to fail is the one reported.
        node.replace_input_with(0, zero.value)
        node.name, builder.before = node_name(number, guard.reason), _after(node)
        zero = builder.wrap(node.outputs[0]).reshape(-1).reduce("Sum", 0, keep=True)
    builder.before = None
    zero = zero.cast(np.int64)
    for index, value in enumerate(graph.outputs):
        output = builder.wrap(value)
        tied = builder.op("Reshape", output, output.apply("Shape", dtype=np.int64) + zero).value
        tied.shape, tied.name, value.name = value.shape, value.name, tied.name
        tied.producer().doc_string = _TIE  # type: ignore[union-attr]
        graph.outputs[index] = tied


def _after(node: ir.Node) -> ir.Node | None:
    nodes = list(node.graph or ())
    return next(iter(nodes[nodes.index(node) + 1 :]), None)


def listed(graph: ir.Graph) -> tuple[Guard, ...]:
    return tuple(guard for _, guard in _find(graph))


def detach(graph: ir.Graph) -> list[tuple[ir.Value, Guard]]:
    """Let every row through. Returns each guard, with the int64 value that is 1 where it fails."""
    _untie(Builder(graph))
    found = _find(graph)
    for node, _ in found:
        node.doc_string = None
    return [(value, guard) for node, guard in found if (value := node.inputs[1]) is not None]


def as_output(graph: ir.Graph) -> tuple[Guard, ...]:
    """Replace the guards, if there are any, by the last output `GUARD_OUTPUT`."""
    if not (found := detach(graph)):
        return ()
    builder = Builder(graph)
    builder.scope = "guards"
    first = builder.constant(0, np.int32)
    for number, (failed, _) in reversed(list(enumerate(found, 1))):
        first = first.replace(builder.wrap(failed).reshape(-1, 1).cast(bool), number)
    rows = graph.inputs[0].shape[0] if graph.inputs[0].shape else None
    first.value.name, first.value.shape = GUARD_OUTPUT, ir.Shape([rows, 1])
    graph.outputs.append(first.value)
    return tuple(guard for _, guard in found)


def _find(graph: ir.Graph) -> list[tuple[ir.Node, Guard]]:
    return [
        (node, Guard.model_validate_json(node.doc_string.removeprefix(_GUARD)))
        for node in graph
        if node.doc_string and node.doc_string.startswith(_GUARD)
    ]


def _untie(builder: Builder) -> None:
    for node in [node for node in builder.graph if node.doc_string == _TIE]:
        builder.before = node
        assert node.inputs[0] is not None
        replace_node(builder, node, [builder.wrap(node.inputs[0])])
