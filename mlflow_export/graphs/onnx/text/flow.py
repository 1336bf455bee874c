"""Follows each string column, raw or derived, to the operators that read it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import attribute, constant_of
from mlflow_export.graphs.onnx.recipes import DOMAIN, columns_of
from mlflow_export.records.manifest import Recipe

MOVES = {
    *("ArrayFeatureExtractor", "Cast", "Concat", "Expand", "Flatten", "Gather", "GatherElements"),
    *("Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"),
}


@dataclass(eq=False)
class Column:
    recipe: Recipe
    keys: set[str] = field(default_factory=set)
    """The strings that it is looked up among or compared with, as the graph spells them."""
    lookups: list[ir.Node] = field(default_factory=list)
    is_returned: bool = False
    reader: ir.Node | None = None
    """The first node that needs the text itself, such as a tokenizer."""

    @property
    def is_only_looked_up(self) -> bool:
        return self.reader is None and not self.is_returned


@dataclass(frozen=True)
class _Content:
    columns: frozenset[Column] = frozenset()
    constants: frozenset[str] = frozenset()


def follow(graph: ir.Graph) -> dict[ir.Value, list[Column]]:
    """The columns of each string input, and of each recipe's node that gives a text."""
    by_recipe: dict[str, Column] = {}

    def own_columns(value: ir.Value) -> list[Column]:
        recipes = columns_of(value) or ()
        return [by_recipe.setdefault(own.model_dump_json(), Column(own)) for own in recipes]

    made = (node.outputs[0] for node in graph if node.domain == DOMAIN)
    roots = {v: own_columns(v) for v in (*graph.inputs, *made) if v.dtype == ir.DataType.STRING}
    held = {value: _Content(frozenset(columns)) for value, columns in roots.items()}
    for node in graph:
        given = [own for value in node.inputs if (own := _content(value, held)) is not None]
        columns = frozenset().union(*(own.columns for own in given))
        if (texts := _texts_made_by(node)) is not None:
            held[node.outputs[0]] = _Content(constants=frozenset(texts))
        if not given or node.domain == DOMAIN or node.op_type == "Shape":
            continue
        if is_move(node):
            constants = frozenset().union(*(own.constants for own in given))
            picked = frozenset(own_columns(node.outputs[0]))
            held[node.outputs[0]] = _Content(picked or columns, constants)
        elif (keys := keys_of(node)) is not None:
            _note(columns, node, keys.tolist())
        elif node.op_type == "Equal" and not all(own.columns for own in given):
            _note(columns, node, [text for own in given for text in own.constants])
        else:
            for column in columns:
                column.reader = column.reader or node
    for value in graph.outputs:
        for column in held.get(value, _Content()).columns:
            column.is_returned = True
    return roots


def is_move(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return node.attributes.get_int("to") == ir.DataType.STRING
    return node.op_type in MOVES


def keys_of(node: ir.Node) -> np.ndarray | None:
    """The strings that a node of `ai.onnx.ml` looks its input up among."""
    if node.op_type == "LabelEncoder":
        return _texts(node, "keys_strings", "keys_tensor", "classes_strings")
    return _texts(node, "cats_strings")


def values_of(node: ir.Node) -> np.ndarray:
    """What a LabelEncoder or a CategoryMapper gives for each of its keys, and then by default."""
    if (texts := _texts_made_by(node)) is not None:
        return np.array(texts, object)
    kinds = ("values_int64s", "cats_int64s", "values_floats", "values_tensor")
    if (kind := next((kind for kind in kinds if kind in node.attributes), None)) is None:
        values = np.arange(len(node.attributes["classes_strings"].value))
    else:
        values = attribute(node, kind)
    own = ("default_float", -0.0) if values.dtype.kind == "f" else ("default_int64", -1)
    default = attribute(node, "default_tensor", attribute(node, *own))
    return np.append(values, default).astype(values.dtype)


def _texts_made_by(node: ir.Node) -> list[str] | None:
    if node.op_type != "LabelEncoder":
        return None
    if (values := _texts(node, "values_strings", "values_tensor")) is None:
        return None
    default = _texts(node, "default_tensor")
    return [
        *values,
        attribute(node, "default_string", "_Unused") if default is None else default[0],
    ]


def _texts(node: ir.Node, *names: str) -> np.ndarray | None:
    """As objects, since NumPy's string type drops the NUL characters that end a string."""
    for found in filter(None, map(node.attributes.get, names)):
        if found.type == ir.AttributeType.STRINGS:
            return np.array(found.value, object)
        if found.value.dtype == ir.DataType.STRING:
            return np.array([text.decode() for text in found.value.string_data()], object)
    return None


def string_constant(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return constant_of(value) if tensor is not None and tensor.dtype == ir.DataType.STRING else None


def _content(value: ir.Value | None, held: dict[ir.Value, _Content]) -> _Content | None:
    if value is not None and value not in held and (texts := string_constant(value)) is not None:
        held[value] = _Content(constants=frozenset(texts.ravel()))
    return None if value is None else held.get(value)


def _note(columns: frozenset[Column], node: ir.Node, keys: list[str]) -> None:
    for column in columns:
        column.keys.update(keys)
        column.lookups.append(node)
