"""Estimators' methods that have no rule, written with those that do and with NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.inner_helpers import check_array
from mlflow_export.sources.tabular.rules.stand_ins import Columns
from mlflow_export.tracing.blockers import Blocked
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.state import fail
from mlflow_export.tracing.following.values import Cell
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.broadcasting import as_array
from mlflow_export.tracing.symbols.expressions import INT, OBJECT


def _is_a(model: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(model).__mro__)


def _log_probabilities(model: Any, data: Any) -> Any:
    return call(np.log, call(model.predict_proba, data))


def _score_samples(model: Any, data: Any) -> Any:
    if hasattr(model, "offset_"):
        return call(model.decision_function, data) + np.ravel(model.offset_)[0].item()
    if not _is_a(model, "GaussianMixture"):
        raise Blocked(f"{type(model).__name__}.score_samples has no form in a graph")
    x, terms = check_array(data), []
    for number, (mean, weight) in enumerate(zip(model.means_, model.weights_, strict=True)):
        factor = model.precisions_cholesky_[() if model.covariance_type == "tied" else number]
        factor = factor if np.ndim(factor) == 2 else np.eye(len(mean)) * factor
        peak = np.log(weight) + np.log(np.diag(factor)).sum() - len(mean) * np.log(2 * np.pi) / 2
        scaled = (x - mean) @ factor
        terms.append(call(np.sum, scaled * scaled, axis=1) * -0.5 + peak)
    joint = call(np.column_stack, terms)
    most = call(np.max, joint, axis=1)
    shares = call(np.exp, joint - call(np.reshape, most, (-1, 1)))
    return most + call(np.log, call(np.sum, shares, axis=1))


def _labels(classes: Any, codes: Any, unseen: Any = None) -> Any:
    """`unseen` is the code that stands for None."""
    codes = as_array(codes)
    for expr in codes.exprs.flat:
        is_known = (
            (expr >= 0) & (expr < len(classes)) & expr.cast(INT).cast(expr.dtype).equals(expr)
        )
        if unseen is not None:
            is_known |= expr.equals(unseen)
        fail(~is_known & codes.rows.mask, ValueError("A code is not that of a known label"))
    if unseen is None:
        return call(np.take, classes, call(np.asarray, codes, INT))
    places = call(np.asarray, call(np.where, codes == unseen, len(classes), codes), INT)
    return call(np.take, np.array([*classes, None], object), places)


def _inverse(model: Any, data: Any) -> Any:
    """NotImplemented for a transformer that `inverses` knows."""
    if _is_a(model, "LabelEncoder"):
        codes = as_array(call(np.ravel, data))
        if codes.dtype.kind == "f":
            raise Blocked("A LabelEncoder is given floats for codes", "Cast them to integers.")
        return _labels(model.classes_, codes)
    if _is_a(model, "LabelBinarizer") and model.y_type_ == "multiclass":
        return call(np.take, model.classes_, call(np.argmax, as_array(data), axis=1))
    if _is_a(model, "OrdinalEncoder") and not hasattr(model, "infrequent_categories_"):
        x = check_array(data)
        unseen = model.unknown_value if model.handle_unknown == "use_encoded_value" else None
        columns = [_labels(own, x[:, n], unseen) for n, own in enumerate(model.categories_)]
        return call(np.column_stack, columns)
    if any(_is_a(model, name) for name in ("_BasePCA", "TruncatedSVD", "FastICA", "NMF")):
        width = len(model.components_)
        answers = np.asarray(model.inverse_transform(np.eye(width + 1, width, -1)))
        x = check_array(data)
        dtype = np.result_type(x.dtype, model.components_.dtype)
        return x @ (answers[1:] - answers[0]).astype(dtype) + answers[0].astype(dtype)
    return NotImplemented


def imputed_texts(model: Any, given: Columns) -> Columns | None:
    """A `SimpleImputer` of strings as formulas, so that string methods can go on from them."""
    if not _is_a(model, "SimpleImputer") or model.add_indicator:
        return None
    marker, fillings = model.missing_values, list(model.statistics_)
    is_text = (objects.kinds(cell.expr) - objects.MISSING == {"text"} for cell in given.cells)
    if not all(is_text) or not all(isinstance(own, str) for own in fillings):
        return None
    if isinstance(marker, str) or (kind := objects.kind_of(marker)) not in ("nan", "none"):
        return None

    def filled(cell: Cell, filling: str) -> Cell:
        def known(item: Any) -> Any:
            return filling if objects.kind_of(item) == kind else item

        return Cell(objects.each(cell.expr, known, lambda text: text), OBJECT)

    is_named = private.output_container(model) != "default"
    names = tuple(model.get_feature_names_out()) if is_named else None
    return Columns(tuple(map(filled, given.cells, fillings)), names)


DERIVED: dict[str, Callable[[Any, Any], Any]] = {
    "inverse_transform": _inverse,
    "predict_log_proba": _log_probabilities,
    "score_samples": _score_samples,
}
