"""The kinds of TensorFlow model, behind one interface: tensors by name in, any structure out."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.tensorflow.frozen import FrozenGraph, all_nodes
from mlflow_export.graphs.tensorflow.private import flat_paths
from mlflow_export.samples.specs import UNNAMED_INPUT
from mlflow_export.sources.tensorflow import freezing, private

_AUTOMATIC_NAME = re.compile(r"(input_layer|keras_tensor|args)(_\d+)*")


class Model(ABC):
    declared: dict[str, Any] | None = None
    """A `tf.TensorSpec` for each input, where the model knows them."""

    @abstractmethod
    def run(self, inputs: Mapping[str, Any]) -> Any:
        """The model's own answer to tensors of the declared types."""

    @abstractmethod
    def freeze(self, inputs: Mapping[str, Any]) -> FrozenGraph:
        """Freeze it for these `tf.TensorSpec`s. Outputs are in the order of `tf.nest.flatten`."""

    @abstractmethod
    def count_nodes(self) -> int:
        """The size of the graph before freezing. Called after `freeze`."""

    def run_graph(self, inputs: Mapping[str, Any]) -> Any:
        """Like `run`, without a framework's work around the graph. Called after `freeze`."""
        return self.run(inputs)

    def default_output_names(self, count: int) -> list[str]:
        return [f"output_{index}" for index in range(count)]

    def typed(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.declared or {}
        return {
            name: tensor
            if name not in declared or tensor.dtype == declared[name].dtype
            else tf.cast(tensor, declared[name].dtype)
            for name, tensor in inputs.items()
        }


class TracedModel(Model):
    """A model that can be called inside a `tf.function`."""

    def call(self, inputs: Mapping[str, Any]) -> Any:
        return self.run(inputs)

    def freeze(self, inputs: Mapping[str, Any]) -> FrozenGraph:
        def flat(*tensors: Any) -> list[Any]:
            return tf.nest.flatten(self.call(self.typed(dict(zip(inputs, tensors, strict=True)))))

        self._names = list(inputs)
        self._traced = tf.function(flat).get_concrete_function(*inputs.values())
        return freezing.freeze_function(self._traced, self._names)

    def run_graph(self, inputs: Mapping[str, Any]) -> Any:
        return self._traced(*(inputs[name] for name in self._names))

    def count_nodes(self) -> int:
        return sum(1 for _ in all_nodes(self._traced.graph.as_graph_def()))


class KerasModel(TracedModel):
    def __init__(self, model: Any, takes_dict: bool) -> None:
        """`takes_dict` settles it for a subclassed model that recorded nothing of its inputs."""
        self.model = model
        self._takes_dict = takes_dict
        graph = private.functional_form(model)
        self._structure = None if graph is None else graph.input
        if self._structure is not None:
            # A Sequential model without an Input declares the batch that it was first called with.
            any_batch = isinstance(model, keras.Sequential) and not any(
                getattr(layer, "stateful", False) for layer in private.all_layers(model)
            )

            def describe(tensor: Any) -> Any:
                shape = (None, *tensor.shape[1:]) if any_batch else tensor.shape
                return tf.TensorSpec(shape, tensor.dtype, tensor.name)

            self.declared = _by_name(_leaves(tf.nest.map_structure(describe, self._structure)))
        for layer in private.all_layers(model):
            if type(layer) is keras.layers.TimeDistributed and not private.IS_KERAS_2:
                layer.call = _with_any_length(layer)

    def run(self, inputs: Mapping[str, Any]) -> Any:
        return self.model.predict_on_batch(self._packed(self.typed(inputs)))

    def call(self, inputs: Mapping[str, Any]) -> Any:
        keywords = {"training": False} if private.takes_training(self.model) else {}
        return self.model(self._packed(inputs), **keywords)

    def default_output_names(self, count: int) -> list[str]:
        layers = list(getattr(self.model, "output_names", None) or ())
        if count == 1:
            return ["output"]
        return layers if len(set(layers)) == count else super().default_output_names(count)

    def _packed(self, inputs: Mapping[str, Any]) -> Any:
        if self.declared is not None:
            return tf.nest.pack_sequence_as(self._structure, [inputs[n] for n in self.declared])
        shapes = (self.model.get_build_config() or {}).get("input_shape")
        if isinstance(shapes, Mapping) or (not shapes and self._takes_dict):
            return dict(inputs)
        several = len(inputs) > 1 or (shapes and isinstance(shapes[0], list | tuple))
        return list(inputs.values()) if several else next(iter(inputs.values()))


class FunctionModel(TracedModel):
    """A function or a signature of a TensorFlow 2 SavedModel."""

    def __init__(self, owner: Any, function: Any) -> None:
        self._owner = owner  # a function holds only weak references to its variables
        self._function = function
        traces = getattr(function, "concrete_functions", [function])
        self._arguments = max(traces, key=_generality).structured_input_signature
        leaves = _leaves(self._arguments)
        for _, leaf in leaves:
            if isinstance(leaf, tf.TypeSpec) and not isinstance(leaf, tf.TensorSpec):
                raise _not_dense(type(leaf).__name__)
        self.declared = _by_name([item for item in leaves if isinstance(item[1], tf.TensorSpec)])

    def run(self, inputs: Mapping[str, Any]) -> Any:
        typed = self.typed(inputs)
        tensors = (typed[name] for name in self.declared or ())
        leaves = [
            next(tensors) if isinstance(leaf, tf.TensorSpec) else leaf
            for leaf in tf.nest.flatten(self._arguments)
        ]
        arguments, keywords = tf.nest.pack_sequence_as(self._arguments, leaves)
        return self._function(*arguments, **keywords)


class SessionModel(Model):
    """A signature of a TensorFlow 1 SavedModel, whose variables only a session can hold."""

    def __init__(self, path: Path, tags: Sequence[str], key: str) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            meta_graph = tf.compat.v1.saved_model.load(
                self._session, tags, str(path), clear_devices=True
            )
        self._nodes = sum(1 for _ in all_nodes(meta_graph.graph_def))
        signature = meta_graph.signature_def[key]
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            if (encoding := info.WhichOneof("encoding")) != "name":
                raise _not_dense(encoding)
        self._feeds = {name: info.name for name, info in sorted(signature.inputs.items())}
        self._fetches = {name: info.name for name, info in sorted(signature.outputs.items())}
        self.declared = {
            name: tf.TensorSpec.from_tensor(self._session.graph.get_tensor_by_name(tensor))
            for name, tensor in self._feeds.items()
        }

    def run(self, inputs: Mapping[str, Any]) -> Any:
        feed = {self._feeds[name]: tensor.numpy() for name, tensor in self.typed(inputs).items()}
        return self._session.run(self._fetches, feed)

    def freeze(self, inputs: Mapping[str, Any]) -> FrozenGraph:
        feeds = {name: (self._feeds[name], spec) for name, spec in inputs.items()}
        return freezing.freeze_session(self._session, feeds, list(self._fetches.values()))

    def count_nodes(self) -> int:
        return self._nodes


def _with_any_length(layer: Any) -> Callable[..., Any]:
    """Where the length is open, Keras's TimeDistributed makes as many steps as there are rows.

    Keras traces its first predictions at their own length, so the check still sees its own code.
    """
    with_known_length, inner = layer.call, layer.layer

    def call(inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if inputs.shape[1] is not None:
            return with_known_length(inputs, training=training, mask=mask)

        def as_rows(steps: Any) -> Any:
            return tf.reshape(steps, [-1, *keras.ops.shape(steps)[2:]])

        keywords = {"training": training} if private.takes_training(inner) else {}
        if private.takes_mask(inner) and mask is not None:
            keywords["mask"] = as_rows(mask)
        rows = inner.call(as_rows(inputs), **keywords)
        return tf.reshape(rows, [*keras.ops.shape(inputs)[:2], *keras.ops.shape(rows)[1:]])

    return call


def _leaves(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    return list(zip(flat_paths(structure), tf.nest.flatten(structure), strict=True))


def _by_name(specs: Sequence[tuple[tuple[Any, ...], Any]]) -> dict[str, Any]:
    """Name inputs by their keys where they are in a dict, and else by their own names."""
    names = [path[-1] if path and isinstance(path[-1], str) else s.name for path, s in specs]
    if len(specs) == 1 and _AUTOMATIC_NAME.fullmatch(names[0] or "args"):
        names = [UNNAMED_INPUT]
    if None in names or len(set(names)) < len(names):
        names = [f"input_{index}" for index in range(len(specs))]
    return {name: spec for name, (_, spec) in zip(names, specs, strict=True)}


def _generality(trace: Any) -> tuple[bool, int]:
    """Prefer a trace that is not for training, and then the one with the most open sizes."""
    leaves = tf.nest.flatten(trace.structured_input_signature)
    shapes = [leaf.shape for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
    open_sizes = sum(99 if s.rank is None else s.as_list().count(None) for s in shapes)
    return not any(leaf is True for leaf in leaves), open_sizes


def _not_dense(kind: str) -> UnsupportedError:
    return UnsupportedError(
        f"The model takes or returns a sparse or ragged tensor ({kind}), which no target has.\n"
        "Save it with a signature of dense tensors."
    )
