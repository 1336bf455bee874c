"""Prepares a graph for the targets that have numeric tensor operators only."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import LOWEST_OPSET, ML_DOMAIN, PRODUCER, Builder, Tensor
from mlflow_export.graphs.onnx.files import save_working
from mlflow_export.graphs.onnx.interface import replace_node, with_opset
from mlflow_export.graphs.onnx.lowering import (
    lengths,
    misread,
    simple,
    strings,
    symmetric_trees,
    trees,
)
from mlflow_export.graphs.onnx.lowering.narrowing import narrow_to_float32
from mlflow_export.graphs.onnx.lowering.own_code import prepare_for_32_bits
from mlflow_export.graphs.onnx.lowering.reductions import (
    computes_on_reduction,
    squeeze_after_reducing,
)
from mlflow_export.graphs.onnx.recipes import recipe_nodes
from mlflow_export.graphs.onnx.text.flow import keys_of
from mlflow_export.graphs.onnx.text.inputs import described_inputs, graph_inputs
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.records.manifest import GraphInput, Guard, TensorSpec


@dataclass(frozen=True)
class TensorGraph:
    path: Path
    labels: dict[str, strings.Labels] = field(default_factory=dict)
    """For each output that held strings: what its indices now stand for."""
    dropped: tuple[str, ...] = ()
    """String inputs that the model ignores, and that the graph no longer has."""
    graph_inputs: tuple[GraphInput, ...] | None = None
    guards: tuple[Guard, ...] = ()
    """Both as in the manifest. With guards, the graph has `GUARD_OUTPUT`."""
    has_free_batch: bool = False
    """Known only of a graph that was rewritten: no input fixes the size of its first axis."""

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        return {name: own.categories for name, own in self.labels.items()}

    def labelled(self, outputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        """The outputs, with indices where they had strings."""
        return tuple(
            spec.model_copy(update={"dtype": "int64", **vars(self.labels[spec.name])})
            if spec.name in self.labels
            else spec
            for spec in outputs
        )


def to_tensor_graph(
    path: Path,
    scratch: Path,
    *,
    float64: bool = True,
    inputs: Sequence[TensorSpec] = (),
    whole_trees: bool = False,
) -> TensorGraph:
    """Return the graph at `path` without strings or classical-ML operators, or refuse it.

    `float64=False` is for OpenVINO, which takes float64 and computes in float32. The trees'
    thresholds are then chosen for inputs that were rounded on the way in, and the operators that
    it computes wrongly are written another way. `inputs` say how string inputs spell their blanks.
    `whole_trees` is for our compiler, which takes an ensemble as one operator.
    """
    model = ir.load(path)
    interface = (*model.graph.inputs, *model.graph.outputs)
    classical = model.producer_name == PRODUCER or any(map(_is_classical, model.graph.all_nodes()))
    has_strings = any(value.dtype == ir.DataType.STRING for value in interface)
    if not (classical or has_strings or recipe_nodes(model.graph) or guards.listed(model.graph)):
        if float64 or (rewritten := _for_openvino(model)) is None:
            return TensorGraph(path)
        return TensorGraph(_saved(rewritten, scratch))
    RemoveUnusedNodesPass()(model)
    is_free = all(v.shape and not isinstance(v.shape[0], int) for v in model.graph.inputs)
    described = described_inputs(model)
    dropped = strings.drop_unread(model.graph)
    strings.require_codable(model.graph, inputs := inputs or described)
    model = lower_preprocessing(model)
    builder = Builder(model.graph)
    for node in [node for node in model.graph if node.op_type in trees.OPERATORS]:
        x = _inputs(builder, node)[0]
        replace_node(builder, node, trees.lower(node, x, float64, whole_trees))
    for node in list(model.graph) if whole_trees else ():
        if (sums := symmetric_trees.lower(node, builder)) is not None:
            replace_node(builder, node, [sums])
    made, labels = strings.code_strings(model, inputs)
    if not float64:
        prepare_for_32_bits(model.graph)
    found = guards.as_output(model.graph)
    RemoveUnusedNodesPass()(model)
    _require_tensor_operators(model.graph)
    if classical and not float64:
        squeeze_after_reducing(model.graph)
        narrow_to_float32(model, keep_interface=True)
    used = {"", *(node.domain for node in model.graph.all_nodes())}
    for domain in set(model.opset_imports) - used:
        del model.opset_imports[domain]
    own = graph_inputs(model.graph, inputs, made)
    return TensorGraph(_saved(model, scratch), labels, dropped, own, found, is_free)


def _for_openvino(model: ir.Model) -> ir.Model | None:
    """The network in forms that OpenVINO reads rightly, or None if it has those already."""
    graph = model.graph
    if not (lengths.with_lengths(graph) or computes_on_reduction(graph) or misread.find(graph)):
        return None
    builder = Builder((model := _with_lowest_opset(model)).graph)
    if misread.find(model.graph):
        ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for find, lower in ((lengths.with_lengths, lengths.lower), (misread.find, misread.lower)):
        for node in find(model.graph):
            builder.before, builder.scope = node, node.op_type
            if (results := lower(node, builder)) is not None:
                replace_node(builder, node, results)
    RemoveUnusedNodesPass()(model)
    squeeze_after_reducing(model.graph)
    return model


def _saved(model: ir.Model, scratch: Path) -> Path:
    save_working(model, path := Path(tempfile.mkdtemp(dir=scratch), "tensors.onnx"))
    return path


def lower_preprocessing(model: ir.Model) -> ir.Model:
    """Lower all but the trees, and infer the shapes by which thresholds are traced back."""
    model = _with_lowest_opset(model)
    builder, infer = Builder(model.graph), ShapeInferencePass(check_type=False, strict_mode=False)
    nodes = [node for node in model.graph if _is_classical(node) and node.op_type in simple.RULES]
    for node in nodes:
        if any(value is not None and value.dtype is None for value in node.inputs):
            infer(model)
        if keys_of(node) is None:  # else it waits for the strings' codes
            replace_node(builder, node, simple.RULES[node.op_type](node, *_inputs(builder, node)))
    infer(model)
    return model


def _with_lowest_opset(model: ir.Model) -> ir.Model:
    model = with_opset(model, max(model.opset_imports.get("", 0), LOWEST_OPSET))
    model.ir_version = max(model.ir_version, 7)  # before 4, each weight had to be an input
    model.graph.sort()
    return model


def _require_tensor_operators(graph: ir.Graph) -> None:
    if left := {n.op_type: f"node '{n.name}'" for n in graph.all_nodes() if _is_classical(n)}:
        lacks, advice = "has no form in tensor operators", "Use --to onnx."
        raise Obstructed(
            "".join(f"The operator {op} ({at}) {lacks}.\n" for op, at in left.items()) + advice,
            (
                Cause("operator", f"The operator {op} {lacks}", advice, at)
                for op, at in left.items()
            ),
        )


def _is_classical(node: ir.Node) -> bool:
    return node.domain == ML_DOMAIN or node.op_type == "CDist"


def _inputs(builder: Builder, node: ir.Node) -> list[Tensor]:
    builder.before, builder.scope = node, node.op_type
    return [builder.wrap(value, np.float32) for value in node.inputs if value is not None]
