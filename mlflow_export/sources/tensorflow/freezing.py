"""Turns a model's variables into constants, and reads out its lookup tables."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph, node_name, value_of
from mlflow_export.graphs.tensorflow.private import (
    COLOCATION,
    convert_variables_to_constants_from_session_graph,
)
from mlflow_export.graphs.tf2onnx.private import (
    convert_variables_to_constants_large_model,
    fix_freezing_errors_part2,
)

_TABLES = {"HashTableV2", "MutableHashTableV2", "MutableDenseHashTableV2", "AnonymousHashTable"}
_TABLE_WRITES = {"LookupTableInsertV2", "LookupTableRemoveV2", "LookupTableImportV2"}


def freeze_function(function: Any, names: Sequence[str]) -> FrozenGraph:
    """Freeze a concrete function whose arguments stand for the inputs `names`."""
    # Unlike `convert_variables_to_constants_v2`, this leaves the original function working.
    graph = convert_variables_to_constants_large_model(function)
    # The check shows whether a write to a variable, such as a call counter, mattered.
    graph = fix_freezing_errors_part2(_without_variable_writes(graph))
    frozen = FrozenGraph(
        graph,
        inputs={name: tensor.name for name, tensor in zip(names, function.inputs, strict=False)},
        outputs={str(index): tensor.name for index, tensor in enumerate(function.outputs)},
    ).pruned()
    handles = {inner.op.name: outer for outer, inner in function.graph.captures}

    def read_table(node: Any) -> tuple[np.ndarray, np.ndarray] | None:
        find = _first_lookup(frozen.graph.node, node.name, frozen.graph.library)
        if find is None or node.name not in handles:
            return None
        keys, values = tf.raw_ops.LookupTableExportV2(
            table_handle=handles[node.name],
            Tkeys=find.attr["Tin"].type,
            Tvalues=find.attr["Tout"].type,
        )
        return keys.numpy(), values.numpy()

    return _with_tables(frozen, read_table)


def freeze_session(
    session: Any, feeds: Mapping[str, tuple[str, Any]], fetches: Sequence[str]
) -> FrozenGraph:
    """`feeds` has, for each input, the tensor that it replaces and its `tf.TensorSpec`."""
    with tf.Graph().as_default() as graph:
        inputs, replaced = {}, {}
        for index, (name, (tensor, spec)) in enumerate(feeds.items()):
            given = tf.compat.v1.placeholder(spec.dtype, spec.shape, f"export_input_{index}")
            inputs[name] = given.name
            replaced[tensor] = tf.cast(given, session.graph.get_tensor_by_name(tensor).dtype)
        constant = convert_variables_to_constants_from_session_graph(
            session, session.graph.as_graph_def(), [node_name(t) for t in (*fetches, *replaced)]
        )
        for node in constant.node:
            node.device = ""
            node.attr.pop(COLOCATION, None)
            if node.op == "PlaceholderWithDefault":  # such as `is_training`: nobody can feed it now
                node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
                del node.attr["dtype"], node.attr["shape"]
        results = tf.import_graph_def(constant, replaced, list(fetches), name="")
        outputs = {
            str(index): tf.identity(result, f"export_output_{index}").name
            for index, result in enumerate(results)
        }

    def read_table(node: Any) -> tuple[np.ndarray, np.ndarray] | None:
        if node.op not in _TABLES:
            return None
        with session.graph.as_default():
            export = tf.raw_ops.LookupTableExportV2(
                table_handle=session.graph.get_tensor_by_name(f"{node.name}:0"),
                Tkeys=node.attr["key_dtype"].type,
                Tvalues=node.attr["value_dtype"].type,
            )
        keys, values = session.run(export)
        return keys, values

    return _with_tables(FrozenGraph(graph.as_graph_def(), inputs, outputs).pruned(), read_table)


def _first_lookup(nodes: Sequence[Any], handle: str, library: Any) -> Any:
    """A node that reads the table. A handle does not tell its types, and a wrong guess aborts."""
    functions = {function.signature.name: function for function in library.function}
    for node in nodes:
        data = [node_name(name) for name in node.input if not name.startswith("^")]
        if handle not in data:
            continue
        if node.op == "LookupTableFindV2":
            return node
        places = [(nodes, node.name)] if node.op == "Identity" else []
        for value in node.attr.values():  # a branch or a loop's body takes the last inputs
            if (called := functions.get(value.func.name)) is not None:
                argument = called.signature.input_arg[data.index(handle) - len(data)]
                places.append((called.node_def, argument.name))
        for place in places:
            if (found := _first_lookup(*place, library)) is not None:
                return found
    return None


def _without_variable_writes(graph: Any) -> Any:
    writes = {
        f"^{node.name}"
        for node in graph.node
        if node.op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
    }
    for node in graph.node if writes else ():
        node.input[:] = [name for name in node.input if name not in writes]
    return graph


def _with_tables(
    frozen: FrozenGraph, read: Callable[[Any], tuple[np.ndarray, np.ndarray] | None]
) -> FrozenGraph:
    """Make each remaining resource a static table, and refuse what cannot be kept."""
    _refuse_outside_state(frozen)
    fed = {node_name(tensor) for tensor in frozen.inputs.values()}
    tables = {}
    for node in frozen.graph.node:
        if node.name in fed or not (node.op == "Placeholder" or "HashTable" in node.op):
            continue
        if (content := read(node)) is None or content[0].shape != content[1].shape:
            users = (n for n in frozen.graph.node if node.name in map(node_name, n.input))
            user = next(users, node)
            raise UnsupportedError(
                f"The graph needs '{node.name}' (for the {user.op} '{user.name}'), which is not an "
                "input, a variable or a lookup table of single values.\n"
                "Make it an input of the signature, or a constant."
            )
        order = np.argsort(content[0])
        keys, values = content[0][order], content[1][order]
        # A process shares tables by name, so only equal tables may have the same one.
        digest = hashlib.sha256(repr((keys.dtype, values.dtype)).encode())
        digest.update(repr((keys.tolist(), values.tolist())).encode())
        tables[name := f"table_{digest.hexdigest()[:16]}"] = (keys, values)
        node.op = "HashTableV2"
        node.ClearField("attr")
        node.attr["shared_name"].s = name.encode()
        node.attr["key_dtype"].type = tf.as_dtype(keys.dtype).as_datatype_enum
        node.attr["value_dtype"].type = tf.as_dtype(values.dtype).as_datatype_enum
    return replace(frozen, tables=tables)


def _refuse_outside_state(frozen: FrozenGraph) -> None:
    for node in frozen.nodes():
        if node.op in _TABLE_WRITES:
            raise UnsupportedError(
                f"The model writes to a lookup table as it runs ({node.op} '{node.name}'), and an "
                "export keeps no state.\nSave a signature that only reads the table."
            )
        if node.op == "ReadFile":
            texts = (
                value_of(constant)
                for constant in frozen.nodes()
                if constant.op == "Const" and constant.attr["dtype"].type == tf.string
            )
            paths = [text.item().decode(errors="replace") for text in texts if text.ndim == 0]
            assets = ", ".join(f"'{Path(p).name}'" for p in paths if Path(p).suffix or "/" in p)
            raise UnsupportedError(
                f"The model reads a file as it runs ({assets or node.name}), and an export cannot "
                "carry such an asset.\nPut its content in a constant or a lookup table."
            )
