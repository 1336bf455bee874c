"""Calibrates a float graph once, and then writes it with any choice of its layers in int8."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from mlflow_export.graphs.onnx.builder import Builder, attribute
from mlflow_export.graphs.onnx.files import save_final, save_working
from mlflow_export.precision.integer import calibration, placement, writing
from mlflow_export.precision.integer.calibration import Range
from mlflow_export.precision.integer.folding import CONVOLUTIONS, prepared, weights_of
from mlflow_export.precision.integer.smoothing import smooth
from mlflow_export.precision.layers import Layer, Operator, find_layers
from mlflow_export.precision.weight_codes import RoundedWeights
from mlflow_export.runtime.runner import Tensors


class Quantizer:
    def __init__(self, source: Path, feeds: Sequence[Tensors], scratch: Path) -> None:
        model = prepared(ir.load(source))
        graph = model.graph
        self.layers = find_layers([_describe(node) for node in graph])
        names = {layer.name for layer in self.layers}
        nodes = [node for node in graph if node.name in names and node.op_type != "Gather"]
        self._is_convolutional = placement.is_convolutional(graph)
        fixed = [node for node in nodes if self._has_fixed_range(node)]
        products = [node for node in nodes if not self._has_fixed_range(node)]
        stored = placement.stored_anyway(graph, set(fixed)) if self._is_convolutional else []
        inner = {name for layer in self.layers for name in layer.operators if name not in names}
        stored = [own for own in stored if any(n.name in inner for n in own.consumers())]
        whole = [*map(_input, fixed), *stored]
        measured = calibration.measure(model, whole, [*map(_input, products)], feeds, scratch)
        self._ranges, self._stored = measured.ranges, {str(value.name) for value in stored}
        smooth(graph, products, measured.peaks)
        RemoveUnusedNodesPass()(model)
        self._path = scratch / "prepared.onnx"
        save_working(model, self._path)
        self._rounded = RoundedWeights(self._path, feeds, scratch)

    def graph(self, lowered: Sequence[Layer], bits: int = 8) -> ir.Model:
        """With 7 `bits`, the weights of all but depthwise layers are within -64 and 64."""
        model, names = ir.load(self._path), {layer.name for layer in lowered}
        builder = Builder(model.graph)
        nodes = [node for node in model.graph if node.name in names]
        given = {node: str(_input(node).name) for node in nodes if self._has_fixed_range(node)}
        ranges = self._quantize_tensors(builder, lowered, given)
        rows: dict[ir.Value, writing.Rows] = {}
        for node in nodes:
            builder.before, builder.scope = node, str(node.name)
            weights = weights_of(node)
            assert weights is not None
            if node.op_type == "Gather":
                writing.write_embedding(builder, node, weights)
                continue
            is_depthwise = attribute(node, "group", 1) > 1 and weights.shape[1] == 1
            steps = writing.FULL_STEPS if bits == 8 or is_depthwise else 1 << (bits - 1)
            weights = self._rounded.of(weights, steps)
            if node in given:
                writing.write_fixed(builder, node, weights, steps, ranges[given[node]])
                continue
            if (x := _input(node)) not in rows:
                rows[x] = writing.by_rows(builder.wrap(x, np.float32))
            writing.write_by_rows(node, weights, steps, rows[x])
        RemoveUnusedNodesPass()(model)
        return model

    def _has_fixed_range(self, node: ir.Node) -> bool:
        return node.op_type in CONVOLUTIONS or (self._is_convolutional and node.op_type == "MatMul")

    def _quantize_tensors(
        self, builder: Builder, lowered: Sequence[Layer], given: Mapping[ir.Node, str]
    ) -> dict[str, Range]:
        """`given` has the input of each lowered layer with a fixed range."""
        graph = builder.graph
        in_float = {layer.name for layer in self.layers} - {layer.name for layer in lowered}
        integer = {name for layer in lowered for name in layer.operators}
        # What a float layer or the preprocessing makes is in memory as floats, for all to read.
        computed = {own for node in graph if node.name in integer for own in node.outputs}
        values = {str(own.name): own for own in map(_input, given)}
        values |= {
            name: own
            for node in graph
            for own in node.outputs
            if (name := str(own.name)) in self._stored and own in computed and name in self._ranges
        }
        copies = [(n, m) for n, own in values.items() for m in placement.moved_from(own, values)]
        ranges = calibration.shared({name: self._ranges[name] for name in values}, copies)
        order = {node: place for place, node in enumerate(graph)}
        for name, value in values.items():
            is_for_all = self._is_convolutional and value in computed
            uses = [
                use
                for use in value.uses()
                if use.node in given
                or (is_for_all and use.node in order and use.node.name not in in_float)
            ]
            if uses:
                builder.before, builder.scope = (
                    min((u.node for u in uses), key=order.__getitem__),
                    name,
                )
                rounded = writing.round_trip(builder.wrap(value, np.float32), ranges[name])
                for node, place in uses:
                    node.replace_input_with(place, rounded.value)
        return ranges


def _input(node: ir.Node) -> ir.Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def _describe(node: ir.Node) -> Operator:
    producers = (value.producer() for value in node.inputs if value is not None)
    weights = weights_of(node)
    size = weights.size if weights is not None and np.isfinite(weights).all() else 0
    return Operator(str(node.name), tuple(str(own.name) for own in producers if own), size)


def quantize_whole(source: Path, path: Path, feeds: Sequence[Tensors], bits: int = 8) -> None:
    """Write `source` with every layer in int8, unchecked. It is for benchmarks and tests."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        quantizer = Quantizer(source, feeds, Path(scratch))
        save_final(quantizer.graph(quantizer.layers, bits), path)
