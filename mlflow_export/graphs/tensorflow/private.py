"""Every name of TensorFlow's that is used here and that its public API does not promise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.python.framework.convert_to_constants import (
    convert_variables_to_constants_from_session_graph,
)
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph
from tensorflow.python.grappler.tf_optimizer import OptimizeGraph
from tensorflow.python.saved_model.loader_impl import parse_saved_model

__all__ = [
    "COLOCATION",
    "OptimizeGraph",
    "SavedModel",
    "calibrate_only",
    "convert_variables_to_constants_from_session_graph",
    "flat_paths",
    "function_def_to_graph",
    "mlir_quantize",
    "parse_saved_model",
]

COLOCATION = "_class"
"""The attribute that ties a node to another's device."""


def flat_paths(structure: Any) -> Sequence[tuple[Any, ...]]:
    """The keys and indices that lead to each value, in the order of `tf.nest.flatten`."""
    return list(tf.__internal__.nest.yield_flat_paths(structure))


def calibrate_only(converter: Any) -> None:
    """Make a TFLiteConverter stop after it has recorded each tensor's range."""
    converter._experimental_calibrate_only = True
