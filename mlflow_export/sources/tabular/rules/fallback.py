"""Estimators without a rule of their own: skl2onnx converts each, and its graph is spliced in."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.graphs.onnx.interface import with_opset
from mlflow_export.graphs.onnx.splicing import splice
from mlflow_export.records.causes import Cause, Obstructed
from mlflow_export.runtime.onnx_runner import open_session
from mlflow_export.sources.tabular.rules.table import Answer, Table


def _ask(model: Any, method: str, rows: np.ndarray) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the columns have no names
        return getattr(model, method)(rows)


def affine(model: Any, table: Table, method: str = "transform") -> Table:
    """For a method that is known to be affine: its answers to the unit vectors are its weights."""
    answers = np.asarray(_ask(model, method, np.eye(len(table) + 1, len(table), -1)))
    answers = answers.reshape(len(answers), -1)
    return table.of(table.floats() @ (answers[1:] - answers[0]) + answers[0], answers.shape[1])


def _converted(model: Any, x: Tensor, width: int) -> tuple[Tensor, ir.Model]:
    """In the input's type if ONNX Runtime loads that, which it often does not for float64."""
    import skl2onnx
    from sklearn.base import is_classifier

    problem: Exception | None = None
    for dtype in dict.fromkeys((x.dtype, np.dtype(np.float32))):
        try:
            proto = skl2onnx.to_onnx(
                model,
                np.ones((1, width), dtype),
                target_opset={"": x.builder.opset, "ai.onnx.ml": 3},
                options={id(model): {"zipmap": False}} if is_classifier(model) else None,
            )
            open_session(proto.SerializeToString(), threads=1)
            return x.cast(dtype), with_opset(
                InlinePass()(ir.from_proto(proto)).model, x.builder.opset
            )
        except Exception as error:
            problem = error
    assert problem is not None
    reason = "" if "Unable to find" in str(problem) else f" ({summarize(problem, 300)})"
    what = f"There is no converter for the estimator {type(model).__name__}"
    advice = "Replace it with one that docs/tabular.md lists, or move it in front of the model."
    raise Obstructed(f"{what}{reason}.\n{advice}", [Cause("estimator", what, advice)]) from problem


def _spliced(model: Any, table: Table) -> list[Tensor]:
    x, part = _converted(model, table.floats(), len(table))
    return splice(x.builder, part, [x])


def transform(model: Any, table: Table) -> Table:
    result = _spliced(model, table)[-1]
    sample = _ask(model, "transform", np.ones((1, len(table))))
    return table.of(result, sample.shape[1], sparse=hasattr(sample, "toarray"))


def answer(model: Any, table: Table) -> Answer:
    prediction, *others = _spliced(model, table)
    if others and hasattr(model, "predict_proba"):
        return Answer(prediction.reshape(-1), others[0])
    return Answer(prediction, scores=others[0] if others else None)
