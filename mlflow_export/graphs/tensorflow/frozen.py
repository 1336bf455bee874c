"""A graph without variables, and its form on disk: a SavedModel with one signature."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.graphs.tensorflow.private import OptimizeGraph, SavedModel
from mlflow_export.records.manifest import TensorSpec

SIGNATURE = "serving_default"
_INITIALIZER = "__saved_model_init_op"
_FILL_ALL = "fill_all_tables"
_FILL = "LookupTableImportV2"


@dataclass(frozen=True)
class FrozenGraph:
    graph: Any
    """A GraphDef."""
    inputs: Mapping[str, str]
    """The graph's tensor, such as `x:0`, for each of the model's names."""
    outputs: Mapping[str, str]
    tables: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """The keys and values of each HashTableV2 node, by its `shared_name`."""

    def nodes(self) -> Iterator[Any]:
        return all_nodes(self.graph)

    def optimized(self, passes: Sequence[str]) -> FrozenGraph:
        """Run these Grappler passes, which keep the inputs and outputs."""
        config = tf.compat.v1.ConfigProto()
        options = config.graph_options.rewrite_options
        options.optimizers.extend(passes)
        options.min_graph_nodes = -1
        options.experimental_disable_folding_quantization_emulation = True
        meta_graph = tf.compat.v1.MetaGraphDef(graph_def=self.graph)
        kept = meta_graph.collection_def["train_op"].node_list.value
        kept.extend([*self.inputs.values(), *self.outputs.values()])
        return replace(self, graph=OptimizeGraph(config, meta_graph))

    def pruned(self) -> FrozenGraph:
        """Drop the nodes that no output needs."""
        ends = [node_name(name) for name in (*self.inputs.values(), *self.outputs.values())]
        by_name = {node.name: node for node in self.graph.node}
        needed = set(ends)
        while ends:
            found = {node_name(name) for name in by_name[ends.pop()].input} - needed
            needed |= found
            ends += found
        graph = tf.compat.v1.GraphDef(versions=self.graph.versions, library=self.graph.library)
        graph.node.extend(node for node in self.graph.node if node.name in needed)
        return replace(self, graph=graph)

    def save(self, path: Path, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
        """Write a plain graph, which holds none of the checkpoint code of TensorFlow 2's form."""
        saved = SavedModel(saved_model_schema_version=1)
        meta_graph = saved.meta_graphs.add(graph_def=self.graph)
        meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
        meta_graph.meta_info_def.tensorflow_version = tf.__version__
        signature = meta_graph.signature_def[SIGNATURE]
        signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
        for infos, tensors, specs in (
            (signature.inputs, self.inputs, inputs),
            (signature.outputs, self.outputs, outputs),
        ):
            for spec in specs:
                info, described = infos[spec.name], tf_spec(spec)
                info.name, info.dtype = tensors[spec.name], described.dtype.as_datatype_enum
                info.tensor_shape.CopyFrom(described.shape.as_proto())
        if fills := self._add_table_contents(meta_graph.graph_def):
            meta_graph.graph_def.node.add(name=_FILL_ALL, op="NoOp", input=fills)
            meta_graph.signature_def[_INITIALIZER].outputs[_INITIALIZER].name = _FILL_ALL
        path.mkdir(parents=True)
        (path / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))

    def _add_table_contents(self, graph: Any) -> list[str]:
        fills = []
        tables = {n.attr["shared_name"].s.decode(): n for n in graph.node if n.op == "HashTableV2"}
        for shared_name, table in tables.items():
            name = f"{table.name}/fill"
            fill = graph.node.add(name=name, op=_FILL, input=[table.name])
            for part, attribute, content in zip(
                ("keys", "values"), ("Tin", "Tout"), self.tables[shared_name], strict=True
            ):
                node = graph.node.add(name=f"{name}/{part}")
                make_constant(node, content)
                fill.input.append(node.name)
                fill.attr[attribute].type = node.attr["dtype"].type
            fills.append(f"^{name}")
        return fills

    @classmethod
    def load(cls, path: Path) -> FrozenGraph:
        """Read what `save` wrote."""
        saved = SavedModel.FromString((path / "saved_model.pb").read_bytes())
        graph, signature = saved.meta_graphs[0].graph_def, saved.meta_graphs[0].signature_def
        nodes = {node.name: node for node in graph.node}
        tables = {}
        for fill in (node for node in graph.node if node.op == _FILL):
            table, keys, values = (nodes[name] for name in fill.input)
            tables[table.attr["shared_name"].s.decode()] = (value_of(keys), value_of(values))
        inputs = {name: info.name for name, info in signature[SIGNATURE].inputs.items()}
        outputs = {name: info.name for name, info in signature[SIGNATURE].outputs.items()}
        return cls(graph, inputs, outputs, tables).pruned()


def all_nodes(graph: Any) -> Iterator[Any]:
    """The nodes of a GraphDef and of its functions."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def node_name(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def value_of(constant: Any) -> np.ndarray:
    return tf.make_ndarray(constant.attr["value"].tensor)


def make_constant(node: Any, value: np.ndarray) -> None:
    """Turn a NodeDef into a Const."""
    node.op = "Const"
    node.ClearField("input")
    node.ClearField("attr")
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    node.attr["dtype"].type = node.attr["value"].tensor.dtype


def tf_spec(spec: TensorSpec, name: str | None = None) -> Any:
    return tf.TensorSpec([None if size < 0 else size for size in spec.shape], spec.dtype, name)
