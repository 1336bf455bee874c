"""Linear models and preprocessing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Tensor, attribute, concat, constant_of
from mlflow_export.graphs.onnx.lowering import svm
from mlflow_export.graphs.onnx.lowering.scores import both_classes, class_labels, post_transform

_MOST_COMPARED = 512


def _linear(node: ir.Node, x: Tensor, count: int) -> Tensor:
    scores = x.cast(np.float32) @ attribute(node, "coefficients").reshape(count, -1).T
    intercepts = attribute(node, "intercepts", ())
    return scores + intercepts if len(intercepts) else scores


def _linear_regressor(node: ir.Node, x: Tensor) -> list[Tensor]:
    scores = _linear(node, x, attribute(node, "targets", 1))
    return [post_transform(scores, attribute(node, "post_transform", "NONE"))]


def _linear_classifier(node: ir.Node, x: Tensor) -> list[Tensor]:
    labels, transform = class_labels(node), attribute(node, "post_transform", "NONE")
    scores = _linear(node, x, count := len(attribute(node, "intercepts", labels)))
    if count == 1 and len(labels) == 2:
        positive = (scores > 0).cast(np.int64).reshape(-1)
        return [positive.look_up(labels), both_classes(scores, transform, is_probability=True)]
    return [scores.argmax().look_up(labels), post_transform(scores, transform)]


def _scaler(node: ir.Node, x: Tensor) -> list[Tensor]:
    x = x if x.dtype.kind == "f" else x.cast(np.float32)
    return [((x - attribute(node, "offset", 0)) * attribute(node, "scale", 1)).cast(np.float32)]


def _imputer(node: ir.Node, x: Tensor) -> list[Tensor]:
    if x.dtype.kind != "f":
        missing = x.equals(attribute(node, "replaced_value_int64", 0))
        return [x.replace(missing, attribute(node, "imputed_value_int64s"))]
    marker = attribute(node, "replaced_value_float", 0.0)
    missing = x.is_nan() if np.isnan(marker) else x.equals(marker)
    return [x.replace(missing, attribute(node, "imputed_value_floats"))]


def _normalizer(node: ir.Node, x: Tensor) -> list[Tensor]:
    x, norm = x.cast(np.float32), attribute(node, "norm", "MAX").lower()
    if norm != "max":
        return [x.normalized(norm)]
    largest = x.reduce("Max", keep=True)  # with its sign, unlike scikit-learn's
    return [x / largest.replace(largest.equals(0), 1)]


def _binarizer(node: ir.Node, x: Tensor) -> list[Tensor]:
    return [(x > attribute(node, "threshold", 0.0)).cast(x.dtype)]


def _feature_extractor(node: ir.Node, x: Tensor, indices: Tensor) -> list[Tensor]:
    known = constant_of(indices.value)
    picked = x.take(indices.reshape(-1) if known is None else known.ravel(), axis=-1)
    is_vector = x.value.shape is not None and len(x.value.shape) == 1
    return [picked.unsqueeze(0) if is_vector else picked]


def _feature_vectorizer(node: ir.Node, *parts: Tensor) -> list[Tensor]:
    sizes = zip(parts, attribute(node, "inputdimensions"), strict=True)
    return [concat([part.cast(np.float32).reshape(-1, size) for part, size in sizes])]


def _one_hot_encoder(node: ir.Node, x: Tensor) -> list[Tensor]:
    return [x.cast(np.int64).one_hot(attribute(node, "cats_int64s"), np.float32)]


def position_in(x: Tensor, keys: np.ndarray) -> Tensor:
    """Each value's place among the distinct `keys`, or `len(keys)`. NaN can be a key."""
    steps = np.arange(len(keys)) - len(keys)
    known = keys == keys
    if known.sum() > _MOST_COMPARED:
        place = _searched(x, keys[known], np.flatnonzero(known), len(keys))
        return place if known.all() else place.replace(x.is_nan(), np.argmin(known))
    if not known.any():
        offset = x.is_nan().cast(np.float32) * 0
    else:
        offset = (x.one_hot(keys[known], np.float32) * steps[known]).reduce("Sum", -1)
    if not known.all():
        offset = offset.replace(x.is_nan(), steps[~known][0])
    return (offset + len(keys)).cast(np.int64)


def _searched(x: Tensor, keys: np.ndarray, places: np.ndarray, default: int) -> Tensor:
    """A binary search, where comparing with every key would take their number a row."""
    order, rounds = np.argsort(keys), (len(keys) - 1).bit_length()
    order = np.pad(order, (0, 2**rounds - len(keys)), "edge")
    table, first = x.builder.constant(keys[order], x.dtype), x.builder.constant(0, np.int32)
    for step in 2 ** np.arange(rounds)[::-1]:
        first += (table.take(first + (step - 1), 0) < x).cast(np.int32) * step
    return first.look_up(places[order], np.int64).replace(~table.take(first, 0).equals(x), default)


def _label_encoder(node: ir.Node, x: Tensor) -> list[Tensor]:
    def listed(role: str) -> tuple[str, np.ndarray]:
        kinds = ("int64s", "floats", "strings", "tensor")
        kind = next(kind for kind in kinds if f"{role}_{kind}" in node.attributes)
        return kind, attribute(node, f"{role}_{kind}")

    (_, keys), (kind, values) = listed("keys"), listed("values")
    usual = {"f": -0.0, "i": -1}.get(values.dtype.kind, "_Unused")
    default = attribute(node, f"default_{kind.removesuffix('s')}", usual)
    table = np.append(values, default)
    return [position_in(x, keys).look_up(table, None if kind == "strings" else values.dtype)]


def _distances(node: ir.Node, x: Tensor, points: Tensor) -> list[Tensor]:
    gaps = x.unsqueeze(1) - points
    squares = (gaps * gaps).reduce("Sum", 2)
    return [squares.apply("Sqrt") if attribute(node, "metric") == "euclidean" else squares]


RULES: dict[str, Callable[..., list[Tensor]]] = {
    "ArrayFeatureExtractor": _feature_extractor,
    "Binarizer": _binarizer,
    "CDist": _distances,
    "FeatureVectorizer": _feature_vectorizer,
    "Imputer": _imputer,
    "LabelEncoder": _label_encoder,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Normalizer": _normalizer,
    "OneHotEncoder": _one_hot_encoder,
    "SVMClassifier": svm.lower_classifier,
    "SVMRegressor": svm.lower_regressor,
    "Scaler": _scaler,
}
