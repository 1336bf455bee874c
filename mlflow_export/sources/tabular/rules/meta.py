"""Estimators that combine or adjust the answers of others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import STRING, Tensor, concat
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules.linear_and_kernel import by_scores, one_against_rest
from mlflow_export.sources.tabular.rules.preprocessing import interpolate
from mlflow_export.sources.tabular.rules.table import (
    Answer,
    Rule,
    Table,
    is_before,
    most_probable,
    refuse,
    stacked,
    two_columns,
    weighted_mean,
)


def _shares(model: Any, answer: Answer) -> Tensor:
    if answer.probabilities is None:
        raise refuse(model, "a member that has no plain predict_proba")
    return answer.probabilities


def _confidence(model: Any, answer: Answer) -> Tensor:
    """A binary member's `decision_function`, or else its positive class's probability."""
    return (
        _shares(model, answer).take([1]) if answer.scores is None else answer.scores.reshape(-1, 1)
    )


def _voting(model: Any, table: Table) -> Answer:
    answers, weights = [table.answer(m) for m in model.estimators_], private.voting_weights(model)
    if not hasattr(model, "classes_"):
        return Answer(weighted_mean([a.prediction.reshape(-1) for a in answers], weights))
    if model.voting == "soft":
        shares = weighted_mean([_shares(model, answer) for answer in answers], weights)
        return most_probable(table, model.classes_, shares)
    codes = np.arange(len(model.classes_))
    votes = weighted_mean([a.prediction.one_hot(codes, np.float64) for a in answers], weights)
    return Answer(table.labels(model.classes_, votes.argmax()))


def _stacking(model: Any, table: Table) -> Answer:
    count, parts = len(getattr(model, "classes_", ())), []
    if private.has_several_labels(model):
        raise refuse(model, "several labels a row")
    for member, method in zip(model.estimators_, model.stack_method_, strict=True):
        answer, width = table.answer(member), count if count > 2 and method != "predict" else 1
        if method == "predict_proba":
            values = _shares(model, answer).take([1]) if count == 2 else _shares(model, answer)
        else:
            values = (
                answer.prediction if method == "predict" else answer.scores or answer.prediction
            )
        parts.append(table.of(values.cast(np.float64).reshape(-1, width), width))
    parts += [table] if model.passthrough else []
    final = table.beside(parts, table.sparse and model.passthrough).answer(model.final_estimator_)
    return (
        replace(final, prediction=table.labels(model.classes_, final.prediction))
        if count
        else final
    )


def _multi_output(model: Any, table: Table) -> Answer:
    answers = [table.answer(member) for member in model.estimators_]
    each = tuple(answer.probabilities for answer in answers if answer.probabilities)
    return Answer(stacked([answer.prediction for answer in answers]), per_output=each)


def _chain(model: Any, table: Table) -> Answer:
    if getattr(model, "chain_method_", "predict") != "predict":
        raise refuse(model, f"chain_method={model.chain_method_!r}")
    answers = []
    for member in model.estimators_:
        answers.append(table.answer(member))
        earlier = table.of(answers[-1].prediction.cast(np.float64).reshape(-1, 1), 1)
        table = table.beside([table, earlier], table.sparse)
    answers = [answers[place] for place in np.argsort(model.order_)]
    shares = [answer.probabilities.take([1]) for answer in answers if answer.probabilities]
    predictions = stacked([answer.prediction.cast(np.float64) for answer in answers])
    return Answer(predictions, concat(shares) if shares else None)


def _one_vs_rest(model: Any, table: Table) -> Answer:
    answers = [table.answer(member) for member in model.estimators_]
    confidence = concat([_confidence(model, answer) for answer in answers])
    scores = None if answers[0].scores is None else confidence
    positive = (confidence > (0.5 if scores is None else 0)).cast(np.int64)
    shares = None
    if answers[0].probabilities is not None:
        shares = concat([_shares(model, answer).take([1]) for answer in answers])
    if model.multilabel_:
        return Answer(positive, shares, scores)
    if len(answers) == 1:
        label = table.labels(model.classes_, positive.reshape(-1))
        return Answer(label, shares and two_columns(shares), scores)
    # Of equal scores, the last wins.
    best = confidence.take(np.arange(len(answers))[::-1]).argmax()
    return Answer(
        table.labels(model.classes_[::-1], best), shares and shares.normalized("l1"), scores
    )


def _one_vs_one(model: Any, table: Table) -> Answer:
    answers, count = [table.answer(member) for member in model.estimators_], len(model.classes_)
    confidence = concat([_confidence(model, answer) for answer in answers])
    first_wins = stacked([answer.prediction for answer in answers]).equals(0)
    scores = one_against_rest(-confidence, first_wins, count)
    if count == 2:
        positive = (~first_wins).cast(np.int64).reshape(-1)
        return Answer(table.labels(model.classes_, positive), scores=scores.take([1]))
    return Answer(by_scores(table, model.classes_, scores), scores=scores)


def _isotonic(model: Any, x: Tensor) -> Tensor:
    knots, values = model.X_thresholds_[:, None], model.y_thresholds_[:, None]
    result = interpolate(x, knots.astype(np.float64), values.astype(np.float64))
    if model.out_of_bounds == "clip":
        return result
    return result.replace((x < model.X_min_) | (x > model.X_max_), np.nan)


def _calibrated_member(model: Any, member: Any, table: Table) -> Tensor:
    inner = member.base_estimator if is_before("sklearn", "1.2") else member.estimator
    answer, count = table.answer(inner), len(model.classes_)
    if len(inner.classes_) != count:
        raise refuse(model, "a fold that lacks a class")
    if member.method == "temperature":
        if answer.scores is None:
            logits = (_shares(model, answer) + 1e-12).apply("Log")
        else:
            logits = answer.scores if count > 2 else _confidence(model, answer) * [-1, 1]
        return (logits * member.calibrators[0].beta_).softmax()
    raw = _confidence(model, answer) if count == 2 else answer.scores or _shares(model, answer)
    if member.method == "sigmoid":
        shares = (
            raw * [-c.a_ for c in member.calibrators] - [c.b_ for c in member.calibrators]
        ).sigmoid()
    else:
        shares = concat([_isotonic(c, raw.take([i])) for i, c in enumerate(member.calibrators)])
    if count == 2:
        return two_columns(shares)
    return shares.replace(shares.reduce("Sum", keep=True).equals(0), 1).normalized("l1")


def _calibrated(model: Any, table: Table) -> Answer:
    members = [_calibrated_member(model, member, table) for member in model.calibrated_classifiers_]
    return most_probable(table, model.classes_, weighted_mean(members))


def _thresholded(model: Any, table: Table) -> Answer:
    answer = table.answer(member := getattr(model, "estimator_", model.estimator))
    method = model.response_method
    by_share = method == "predict_proba" or (method == "auto" and answer.probabilities is not None)
    if hasattr(model, "best_threshold_"):
        threshold, chosen = model.best_threshold_, private.positive_label_function(model)()
    else:
        threshold = model.threshold if model.threshold != "auto" else 0.5 * by_share
        chosen = model.pos_label
    positive = 1 if chosen is None else list(member.classes_).index(chosen)
    if by_share:
        score = _shares(model, answer).take([positive])
    else:
        score = _confidence(model, answer) * (2 * positive - 1)
    classes = member.classes_[[1 - positive, positive]]
    label = table.labels(classes, (score >= threshold).cast(np.int64).reshape(-1))
    return replace(answer, prediction=label)


def _constant(model: Any, table: Table) -> Answer:
    if getattr(model, "strategy", None) in ("stratified", "uniform"):
        raise refuse(model, "random answers")
    numeric = [column for column in table.columns if column.matrix.dtype != STRING]
    first = replace(table, columns=tuple(numeric[:1] or table.columns[:1])).floats()
    # Two rows, since OpenVINO drops a Gather from a table of one.
    rows, row = (first > np.inf).cast(np.int64).reshape(-1), np.zeros((2, len(table)))
    if not hasattr(model, "predict_proba"):
        return Answer(rows.look_up(model.predict(row), np.float64))
    return Answer(
        table.labels(model.predict(row), rows), rows.look_up(model.predict_proba(row), float)
    )


PREDICTORS: dict[str, Rule] = {
    **dict.fromkeys(("DummyClassifier", "DummyRegressor"), _constant),
    private.CHAIN: _chain,
    private.STACKING: _stacking,
    private.VOTING: _voting,
    private.MULTI_OUTPUT: _multi_output,
    "BaseThresholdClassifier": _thresholded,
    "CalibratedClassifierCV": _calibrated,
    "IsotonicRegression": lambda model, table: Answer(_isotonic(model, table.floats())),
    "OneVsOneClassifier": _one_vs_one,
    "OneVsRestClassifier": _one_vs_rest,
}
