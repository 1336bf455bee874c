"""Every private name of Keras's that is used here. Keras 2 runs in an old model's environment."""

from __future__ import annotations

from typing import Any

import keras

IS_KERAS_2 = not hasattr(keras, "ops")


def functional_form(model: Any) -> Any:
    """The graph of layers that the model is or has built; None for a subclassed model."""
    if IS_KERAS_2:
        return model if model._is_graph_network else None
    graph = model._functional if isinstance(model, keras.Sequential) else model
    return graph if isinstance(graph, keras.Function) else None


def all_layers(model: Any) -> list[Any]:
    """The model and its layers, at any depth."""
    return list(model._flatten_layers())


def takes_training(layer: Any) -> bool:
    return IS_KERAS_2 or bool(layer._call_has_training_arg)


def takes_mask(layer: Any) -> bool:
    return bool(layer._call_has_mask_arg)
