"""Goes on past a step that is refused, so that one message names every such step.

The graph is thrown away by then, so what stands in for a step's result needs only its shape.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.builder import Tensor
from mlflow_export.records.causes import Obstructed, together
from mlflow_export.sources.tabular.rules.table import Answer, Rule, Table, Translation
from mlflow_export.tracing.blockers import Refusal


def go_past(error: Exception, rule: Rule, estimator: Any, table: Table, transforms: bool) -> Any:
    """Note what `rule` raised, and return a stand-in for its result."""
    translation = table.translation
    if translation.blockers or translation.is_guessing:
        if rule not in (translation.transformers.custom, translation.predictors.custom):
            _try_alone(rule, estimator, table)
    elif isinstance(error, UnsupportedError) and not isinstance(error, Refusal):
        translation.refused.setdefault(str(error), error)
    elif not translation.refused:
        raise error
    if not transforms:
        classes = _numbers(translation, len(getattr(estimator, "classes_", ())) or 1)
        return Answer(_numbers(translation, 1).reshape(-1), classes, classes, (), classes)
    if translation.blockers:
        return replace(table, is_lost=True)
    with contextlib.suppress(Exception):
        width = len(estimator.get_feature_names_out())
        return table.of(_numbers(translation, width), width)
    translation.is_guessing = True
    return table


def require_none(translation: Translation, home: Path | None = None) -> None:
    errors = list(translation.refused.values())
    if translation.blockers and not translation.is_guessing:
        errors.append(Refusal(translation.blockers, home))
    if errors:
        raise together(errors)


def _try_alone(rule: Rule, estimator: Any, table: Table) -> None:
    """Its error may only echo an earlier step's. What it is refused for on plain numbers is not."""
    translation = table.translation
    width = getattr(estimator, "n_features_in_", 1)
    names = getattr(estimator, "feature_names_in_", None)
    plain = table.of(_numbers(translation, width), width)
    known = set(translation.blockers), translation.is_guessing
    try:
        rule(estimator, replace(plain, names=None if names is None else tuple(names)))
    except Exception as error:
        if isinstance(error, Obstructed) and error.causes[0].kind == "estimator":
            translation.refused.setdefault(str(error), error)
    translation.blockers, translation.is_guessing = known


def _numbers(translation: Translation, width: int) -> Tensor:
    return translation.builder.wrap(ir.val("refused", ir.DataType.DOUBLE, ir.Shape([None, width])))
