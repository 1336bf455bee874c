"""What the classifiers and regressors share: link functions and class labels."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from mlflow_export.graphs.onnx.builder import Tensor, attribute, concat


def post_transform(scores: Tensor, name: str) -> Tensor:
    if name == "LOGISTIC":
        return scores.sigmoid()
    if name == "SOFTMAX":
        return scores.softmax()
    if name == "SOFTMAX_ZERO":
        powers = (scores - scores.reduce("Max", keep=True)).apply("Exp")
        powers = powers.replace(abs(scores) < 1e-7, 0)
        return powers / powers.reduce("Sum", keep=True)
    return _probit(scores) if name == "PROBIT" else scores


def _probit(share: Tensor) -> Tensor:
    """Winitzki's approximation of the inverse error function, which ONNX Runtime uses too."""
    x = share * 2 - 1
    log = ((1 - x) * (x + 1)).apply("Log")
    shift = log * 0.5 + 2 / (math.pi * 0.147)
    size = ((shift * shift - log / 0.147).apply("Sqrt") - shift).apply("Max", 0).apply("Sqrt")
    return size.replace(x < 0, -size) * math.sqrt(2)


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """Two columns from the positive class's score alone."""
    if transform == "PROBIT":
        return _probit(score)
    if is_probability:
        return concat([1 - score, score])
    pair = concat([-score, score])
    return pair.sigmoid() if transform == "LOGISTIC" else pair


def class_labels(node: ir.Node) -> np.ndarray:
    names = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
    return next(found for name in names if len(found := attribute(node, name, ())))
