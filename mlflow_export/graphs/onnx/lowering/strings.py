"""Takes strings out of a graph: inputs become codes, and outputs become indices.

Each value that held strings holds places in a vocabulary of its own, so a lookup is one Gather.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import Builder, Tensor, attribute
from mlflow_export.graphs.onnx.interface import replace_node
from mlflow_export.graphs.onnx.text import flow
from mlflow_export.graphs.onnx.text.inputs import coding_of, lift_recipes, spellings
from mlflow_export.records.manifest import DYNAMIC, Feature, GraphInput, Recipe, TensorSpec

Vocabulary = list[str | flow.Column]
"""A column stands for any text of that column that is not in its table."""


@dataclass(frozen=True)
class Labels:
    """What an output's indices stand for: the `categories`, and then each of `echoes`' texts."""

    categories: tuple[str, ...]
    echoes: tuple[Recipe, ...] = ()


def drop_unread(graph: ir.Graph) -> tuple[str, ...]:
    """Remove the string inputs that nothing reads, such as an identifier that a pipeline drops."""
    strings = [value for value in graph.inputs if value.dtype == ir.DataType.STRING]
    unread = [value for value in strings if not value.uses() and not value.is_graph_output()]
    for value in unread:
        graph.inputs.remove(value)
    return tuple(value.name or "" for value in unread)


def require_codable(graph: ir.Graph, inputs: Sequence[TensorSpec]) -> None:
    """Give the string inputs their widths, and refuse one whose text the graph itself reads."""
    shapes = {spec.name: spec.shape for spec in inputs}
    for value in (value for value in graph.inputs if value.dtype == ir.DataType.STRING):
        if len(shape := shapes[value.name or ""]) not in (1, 2) or DYNAMIC in shape[1:]:
            raise _unreadable(value.name or "", f" in the shape {shape}")
        value.shape = ir.Shape([value.shape[0] if value.shape else None, *shape[1:]])
    for column in (column for own in flow.follow(graph).values() for column in own):
        if (node := column.reader) is not None:
            estimator, is_ours, _ = (node.name or "").partition(f"/{node.op_type}_")
            where = f" ({estimator if is_ours else node.op_type}, node {list(graph).index(node)})"
            raise _unreadable(column.recipe.input, where)


def _unreadable(name: str, where: str) -> UnsupportedError:
    return UnsupportedError(
        f"Input '{name}' is a string, which this target has no operator for{where}. It takes "
        "categories and string operations on them, but not free text.\n"
        f"Use --to onnx, or encode '{name}' before the model."
    )


def code_strings(
    model: ir.Model, inputs: Sequence[TensorSpec]
) -> tuple[dict[ir.Value, GraphInput], dict[str, Labels]]:
    """Return the inputs that the loader now computes, and the outputs that held strings."""
    graph = model.graph
    columns = {c.recipe.model_dump_json(): c for own in flow.follow(graph).values() for c in own}
    made = lift_recipes(model, inputs)
    coder = _Coder(Builder(graph))
    nodes = list(graph)
    for value in [value for value in graph.inputs if value.dtype == ir.DataType.STRING]:
        spec = made.get(value) or next(spec for spec in inputs if spec.name == value.name)
        width = spec.shape[1] if spec.shape[1:] else 1
        raw = [Recipe(input=spec.name, column=index) for index in range(width)]
        recipes = made[value].features or () if value in made else raw
        own = [columns[Recipe(**dict(recipe)).model_dump_json()] for recipe in recipes]
        features = coder.code_input(value, own, [spellings(c.recipe, inputs) for c in own])
        described = {"dtype": "int32", "blanks": None, "features": features}
        made[value] = GraphInput(**dict(spec)).model_copy(update=described)
    for node in nodes:
        coder.rewrite(node)
    return made, coder.label_outputs()


class _Coder:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._held: dict[ir.Value, tuple[ir.Value, Vocabulary]] = {}
        """For each value that held strings: the one that holds their places, and in what."""

    def code_input(
        self, value: ir.Value, columns: Sequence[flow.Column], spelled: Sequence[Mapping[str, str]]
    ) -> tuple[Feature, ...]:
        features, starts = [], []
        vocabulary: Vocabulary = []
        for column, blanks in zip(columns, spelled, strict=True):
            coding = coding_of(column.keys, blanks)
            features.append(Feature(**dict(column.recipe), coding=coding))
            starts.append(len(vocabulary))
            vocabulary += [text or blanks["empty"] for text in coding.table]
            vocabulary += [column, blanks["nan"], blanks["none"]]
        value.dtype = ir.DataType.INT32
        self._builder.before = next(iter(self._builder.graph), None)
        places = self._builder.wrap(value).cast(np.int64)
        self._held[value] = ((places + starts if len(starts) > 1 else places).value, vocabulary)
        return tuple(features)

    def rewrite(self, node: ir.Node) -> None:
        builder = self._builder
        builder.before = node
        given = {place: own for place, v in enumerate(node.inputs) if (own := self._coded(v))}
        if not given:
            return
        if flow.is_move(node) or node.op_type in ("Equal", "Shape"):
            vocabulary = self._in_one_vocabulary(node, given)
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", ir.DataType.INT64)
            if flow.is_move(node):
                node.outputs[0].dtype = ir.DataType.INT64
                self._held[node.outputs[0]] = node.outputs[0], vocabulary
        elif (keys := flow.keys_of(node)) is not None:
            self._look_up(node, keys, *given[0])
        else:
            raise _no_strings(node)

    def label_outputs(self) -> dict[str, Labels]:
        builder, labels = self._builder, {}
        builder.before = None
        for index, value in enumerate(builder.graph.outputs):
            if (coded := self._coded(value)) is None:
                if value.dtype == ir.DataType.STRING and (producer := value.producer()):
                    raise _no_strings(producer)
                continue
            texts = [entry for entry in dict.fromkeys(coded[1]) if isinstance(entry, str)]
            echoed = [entry for entry in dict.fromkeys(coded[1]) if not isinstance(entry, str)]
            new = builder.op("Identity", self._moved(*coded, [*texts, *echoed])).value
            new.name, value.name, new.shape = value.name, builder.name("coded"), value.shape
            builder.graph.outputs[index] = new
            labels[new.name or ""] = Labels(tuple(texts), tuple(own.recipe for own in echoed))
        return labels

    def _coded(self, value: ir.Value | None) -> tuple[Tensor, Vocabulary] | None:
        if value is None:
            return None
        if value not in self._held and (texts := flow.string_constant(value)) is not None:
            numbers = {text: number for number, text in enumerate(dict.fromkeys(texts.ravel()))}
            places = np.reshape([numbers[text] for text in texts.ravel()], texts.shape)
            self._held[value] = self._builder.constant(places, np.int64).value, list(numbers)
        if value not in self._held:
            return None
        return self._builder.wrap(self._held[value][0]), self._held[value][1]

    def _in_one_vocabulary(
        self, node: ir.Node, given: Mapping[int, tuple[Tensor, Vocabulary]]
    ) -> Vocabulary:
        entries = [entry for _, own in given.values() for entry in own]
        vocabulary = list(dict.fromkeys(entries)) if len(given) > 1 else entries
        for place, coded in given.items():
            node.replace_input_with(place, self._moved(*coded, vocabulary).value)
        return vocabulary

    @staticmethod
    def _moved(places: Tensor, old: Vocabulary, new: Vocabulary) -> Tensor:
        if new[: len(old)] == old:
            return places
        numbers = {entry: number for number, entry in enumerate(new)}
        return places.look_up([numbers[entry] for entry in old], np.int64)

    def _look_up(self, node: ir.Node, keys: np.ndarray, places: Tensor, old: Vocabulary) -> None:
        numbers = {key: number for number, key in enumerate(keys.tolist())}
        found = np.array([numbers.get(entry, len(keys)) for entry in old], np.int64)
        if node.op_type == "OneHotEncoder":
            result = places.look_up(found).one_hot(np.arange(len(keys)), np.float32)
            if not attribute(node, "zeros", 1):
                unknown = places.look_up(found == len(keys), np.float32).reshape(0, -1)
                reason = "The model rejects a category that it was not trained on."
                guards.require(self._builder, unknown.reduce("Max", keep=True) > 0, reason)
        elif (values := flow.values_of(node)[found]).dtype.kind == "O":
            vocabulary = {text: number for number, text in enumerate(dict.fromkeys(values))}
            result = places.look_up([vocabulary[text] for text in values], np.int64)
            self._held[node.outputs[0]] = result.value, list(vocabulary)
            return
        else:
            result = places.look_up(values)
        replace_node(self._builder, node, [result])


def _no_strings(node: ir.Node) -> UnsupportedError:
    return UnsupportedError(
        f"The operator {node.op_type} (node '{node.name}') computes with strings, which this "
        "target cannot.\nUse --to onnx."
    )
