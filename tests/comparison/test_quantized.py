import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.comparison import holdout
from mlflow_export.comparison.compare import compare
from mlflow_export.comparison.quantized import between_builds, compare_closely, compare_quantized
from mlflow_export.comparison.scales import output_scales
from mlflow_export.errors import UsageError
from mlflow_export.jobs.check_options import CheckOptions
from mlflow_export.samples.cases import Case

INT8 = CheckOptions().tolerance("int8")
RNG = np.random.default_rng(0)


def problems(want, got, name="y", **arguments):
    case = Case("samples", 0, {"x": want}, {name: want})
    return " ".join(compare_quantized([case], [{name: got}], INT8, **arguments).problems)


@pytest.mark.parametrize("known_by", [{"name": "logits"}, {"classes": 5}, {}])
def test_one_label_in_a_hundred_may_change_and_no_more(known_by):
    want = np.eye(5)[RNG.integers(5, size=200)] + np.eye(5)[[0] * 200] * 0.9 + RNG.random((200, 1))
    others = np.flatnonzero(want.argmax(1) != 0)

    def flipped(count):
        got = want.copy()
        got[others[:count], 0] += 0.2
        return got

    assert not problems(want, flipped(2), **known_by)
    assert "check.agreement=0.985" in problems(want, flipped(3), **known_by)


def test_a_regression_with_several_outputs_is_judged_by_relative_error():
    want = RNG.normal(size=(2000, 3))
    noise = RNG.normal(size=want.shape)

    assert not problems(want, want + 0.015 * noise)
    assert "relative error of 0.1" in problems(want, want * 1.1)


def test_an_embedding_has_no_label_to_keep():
    want = np.random.default_rng(0).normal(size=(200, 384))
    got = want.copy()
    got[np.arange(200), want.argmax(1)] -= 0.5

    assert "label" in problems(want, got)
    assert not problems(want, got, "sentence_embedding")
    assert "relative error" in problems(want, want * 1.1, "sentence_embedding")


def test_fp16_is_offered_only_where_the_export_was_quantized_by_us():
    want = RNG.normal(size=(20, 1))
    case = Case("samples", 0, {"x": want}, {"y": want})

    (problem,) = compare_closely([case], [{"y": 1.1 * want}], INT8).problems

    assert "check.rtol" in problem and "fp16" not in problem
    assert "precision=fp16" in problems(want, 1.1 * want)


def test_a_constant_does_not_pass_for_values_that_vary_about_a_large_mean():
    want = RNG.normal(1000, 1, (100, 1))

    assert "relative error" in problems(want, np.full_like(want, 1000))


@pytest.mark.parametrize(
    ("offsets", "where"),
    [
        ([48.85, 2.35], "column . of output 'y'"),
        ([[1013.0] * 20, [288.0] * 20], "place . on axis 1 of output 'y'"),
        (np.arange(1.0, 100), "but output 'y'"),
    ],
)
def test_a_constant_does_not_pass_for_columns_that_each_vary_about_their_own_mean(offsets, where):
    want = offsets + np.random.default_rng(0).normal(0, 0.01, (100, *np.shape(offsets)))

    assert re.search(f"{where} varies little", problems(want, np.broadcast_to(offsets, want.shape)))
    assert not problems(want, want + 0.002)


def test_waiving_agreement_lets_an_untrained_network_ignore_its_input():
    want = np.arange(1.0, 11) + np.random.default_rng(0).normal(0, 0.01, (100, 10))
    case, waived = Case("samples", 0, {"x": want}, {"y": want}), CheckOptions(agreement=0)

    assert problems(want, want + 0.05)
    assert not compare_quantized([case], [{"y": want + 0.05}], waived.tolerance("int8")).problems


def test_a_saturated_sigmoid_has_no_variation_to_lose():
    want = np.random.default_rng(0).uniform([0, 0.9999], [0.9, 1], (100, 2))

    assert not problems(want, want - 0.0005)


@pytest.mark.parametrize(("name", "width"), [("y", 1), ("logits", 3)])
def test_nan_in_place_of_a_number_fails(name, width):
    want = np.tile([[3.0, 2.0, 1.0]], (10, 1))[:, :width]

    assert problems(want, np.full_like(want, np.nan), name)


def test_agreement_changes_the_rule_for_int8_alone():
    options = CheckOptions(agreement=0.9)

    assert options.tolerance("int8").agreement == 0.9
    assert options.tolerance("fp32").agreement is None


def test_a_mask_may_differ_only_where_its_scores_lie_either_side_of_the_threshold():
    def judge(scores, mask):
        want = {"anomaly_map": np.array([[0.2, 0.499999, 0.9]]), "pred_mask": np.array([[0, 0, 1]])}
        got = {"anomaly_map": np.array([scores]), "pred_mask": np.array([mask])}
        case = Case("samples", 0, {"x": np.zeros(1)}, want)
        return compare([case], [got], CheckOptions().tolerance("fp32")).problems

    assert not judge([0.2, 0.500001, 0.9], [0, 1, 1])
    assert judge([0.2, 0.499999, 0.9], [0, 1, 1])
    assert judge([0.2, 0.500001, 0.9], [1, 1, 1])


@given(st.lists(st.integers(1, 30), min_size=4, max_size=8))
def test_each_sample_either_tunes_or_judges(sizes):
    starts = np.cumsum([0, *sizes]).tolist()
    cases = [
        Case("samples", start, {"x": np.arange(start, start + size)}, {})
        for start, size in zip(starts, sizes, strict=False)
    ]

    parts = holdout.split([*cases, Case("generated", 0, {"x": np.array([-1])}, {})], batched=True)

    rows = [*parts.tuning, *parts.judging]
    assert sorted(row.inputs["x"].item() for row in rows) == list(range(sum(sizes)))
    assert all(row.inputs["x"].item() == row.first_row for row in rows)
    assert len(parts.judging) - len(parts.tuning) in (0, 1)


def test_too_few_samples_to_halve_are_refused():
    with pytest.raises(UsageError, match="at least 4 rows"):
        holdout.split([Case("samples", 0, {"x": np.zeros(3)}, {})], batched=True)


@pytest.mark.parametrize(
    ("own", "apart", "passes"),
    [
        (0.01, 0.04, True),
        (0.01, 0.07, False),
        (0.1, 0.07, True),
        (0.1, 0.13, False),
        (1, 0.2, False),
    ],
)
def test_two_builds_may_differ_by_as_much_as_int8_errs(own, apart, passes):
    want, error, flips = np.random.default_rng(1).normal(size=(3, 2, 500))
    first = want + own * error
    other = first + apart * first.std() * flips
    source, passed = (Case("golden", 0, {"x": want}, {"y": y}) for y in (want, first))
    every_row = np.random.default_rng(2).normal(size=(100, 500))  # which give the check its scales
    scales = output_scales([Case("samples", 0, {"x": every_row}, {"y": every_row})])

    tolerance = between_builds(INT8, [source], [passed.outputs])

    assert (not compare_closely([passed], [{"y": other}], tolerance, scales).problems) == passes
