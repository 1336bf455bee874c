from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_export.comparison.compare import compare, differing_rows
from mlflow_export.comparison.quantized import compare_quantized, relative_error
from mlflow_export.comparison.source import unvarying_outputs
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.normalization.detection import Candidates, Found, Selection, View, as_basis
from mlflow_export.samples.cases import Case
from tests.support.candidates import SELECTIONS, scattered

FP32, INT8 = DEFAULT_TOLERANCES["fp32"], DEFAULT_TOLERANCES["int8"]
VIEW = View(height=150, width=200, placed=(12, 0, 75, 100))
RULE = Selection(score=0.25, overlap=0.5, most=10, per="place")
SEEDS = st.integers(0, 2**16)


def in_image(found, most):
    return replace(found, boxes=VIEW.to_image(found.boxes, True)).padded(most)


def answer(candidates, rule=RULE):
    return in_image(rule.apply(candidates), rule.most)


def case_of(candidates, rule=RULE):
    basis = as_basis(candidates, rule, VIEW)
    return Case("samples", 0, {"image": np.zeros(1)}, answer(candidates, rule), basis=basis)


def in_a_row(lefts, scores, width=20):
    boxes = [[left, 20, left + width, 60] for left in lefts]
    return Candidates(np.array([boxes], float), np.array([scores], float))


def problem(case, got):
    return " ".join(compare([case], [got], FP32).problems)


@settings(max_examples=40)
@given(SEEDS, st.sampled_from(SELECTIONS))
def test_rounding_passes_however_many_ties_it_turns(seed, rule):
    rng = np.random.default_rng(seed)
    exact = scattered(rng)
    exact = Candidates(np.round(exact.boxes / 10) * 10, exact.scores.round(1))
    rounded = Candidates(
        *(own + rng.uniform(-2e-5, 2e-5, own.shape) for own in vars(exact).values())
    )

    assert not problem(case_of(exact, rule), answer(rounded, rule))


@settings(max_examples=60)
@given(
    SEEDS, st.sampled_from(SELECTIONS), st.sampled_from(["drop", "twice", "label", "box", "score"])
)
def test_a_fault_in_the_best_box_is_found(seed, rule, fault):
    candidates = scattered(np.random.default_rng(seed))
    case = case_of(candidates, rule)
    found = Found.of(case.outputs, 0)
    rows = np.arange(len(found.scores))
    rows = {"drop": rows[1:], "twice": np.r_[0, rows][: rule.most]}.get(fault, rows)
    boxes, scores, labels = (own[rows] for own in vars(found).values())
    boxes[0, 2] += 0.5 * (fault == "box")
    scores[0] += 0.005 * (fault == "score")
    labels[0] += fault == "label"

    got = Found(boxes, scores, labels).padded(rule.most)

    assert "In samples[0], the export" in problem(case, got)
    assert differing_rows(case, got, FP32, {}).tolist() == [True]


@pytest.mark.parametrize(("score", "passes"), [(0.2501, True), (0.252, False)])
def test_a_box_may_be_missing_only_at_the_least_score(score, passes):
    case = case_of(in_a_row([0, 50], [0.9, score]))

    found = problem(case, answer(in_a_row([0], [0.9])))

    assert found == "" if passes else "lacks (100.00, 16.00, 140.00, 96.00) of label 0" in found


@pytest.mark.parametrize(("shift", "passes"), [(6.666, True), (6.5, False)])
def test_an_overlap_at_the_threshold_may_turn_and_so_suppress_another_box(shift, passes):
    candidates = in_a_row([0, shift, shift + 4], [0.9, 0.8, 0.7])
    case, got = case_of(candidates), answer(candidates, RULE.model_copy(update={"overlap": 0.52}))

    assert case.outputs["scores"][0, 1] == pytest.approx(0.7)
    assert got["scores"][0, 1] == pytest.approx(0.8)
    assert problem(case, got) == "" if passes else "whose IoU is 0.509" in problem(case, got)


def test_only_the_worst_boxes_may_be_dropped_for_most():
    rule = RULE.model_copy(update={"most": 2})
    case = case_of(in_a_row([0, 30, 60], [0.9, 0.8, 0.7]), rule)

    assert not problem(case, case.outputs)
    assert "score 0.8" in problem(case, answer(in_a_row([0, 60], [0.9, 0.7]), rule))


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [("count", 11, "room for 10"), ("labels", 0, "not empty"), ("boxes", np.nan, "not finite")],
)
def test_a_malformed_answer_fails(name, value, text):
    case = case_of(in_a_row([0], [0.9]))
    got = case.outputs | {name: np.full_like(case.outputs[name], value)}

    assert text in problem(case, got)
    assert text in compare_quantized([case], [got], INT8).problems[0]


def test_int8_is_judged_by_the_boxes_that_both_find():
    case = case_of(in_a_row([0, 30, 60], [0.9, 0.8, 0.3]))
    near, lost = in_a_row([0.5, 29], [0.82, 0.83]), in_a_row([0, 60], [0.9, 0.3])
    moved = in_a_row([5, 35, 65], [0.9, 0.8, 0.3])

    def judged(candidates):
        tolerance = INT8.model_copy(update={"rtol": 0.08})
        return " ".join(compare_quantized([case], [answer(candidates)], tolerance).problems)

    assert judged(near) == ""
    assert "both find 66.7%" in judged(lost)
    assert "Output 'boxes' has a relative error" in judged(moved)
    assert 0 < relative_error([case], [answer(near)]) < relative_error([case], [answer(lost)])


def test_int8_needs_a_detection_to_be_judged_by():
    case = case_of(in_a_row([0], [0.1]))

    assert "cannot be judged" in compare_quantized([case], [case.outputs], INT8).problems[0]


def test_an_output_whose_length_varies_is_not_called_constant():
    def cases(*counts):
        return [Case("x", 0, {"x": np.zeros((1, 3))}, {"boxes": np.ones((n, 4))}) for n in counts]

    assert unvarying_outputs(cases(1, 2, 3), batched=False) == []
    assert "does not vary" in unvarying_outputs(cases(2, 2), batched=False)[0]
