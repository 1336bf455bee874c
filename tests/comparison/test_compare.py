import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.comparison.compare import compare
from mlflow_export.records.manifest import Tolerance
from mlflow_export.samples.cases import Case

FP32 = Tolerance(rtol=1e-3, atol=1e-4)


def judge(got, want, tolerance=FP32):
    rows = len(next(iter(want.values())))
    return compare([Case("samples", 0, {"x": np.zeros(rows)}, want)], [got], tolerance)


@given(st.integers(0, 2**32), st.floats(-6, 6), st.floats(-6, -1))
def test_verdict_follows_the_formula_and_the_advice_passes(seed, magnitude, noise):
    rng = np.random.default_rng(seed)
    want = rng.normal(size=(9, 4)) * 10**magnitude
    got = want + rng.normal(size=want.shape) * 10 ** (magnitude + noise)
    scales = np.maximum(np.abs(want).max(axis=0), 4e-3 * min(np.abs(want).max(), 1))
    usage = np.abs(got - want) / (1e-3 * np.abs(want) + 1e-4 * scales)
    comparison = judge({"y": got}, {"y": want})
    assert comparison.outputs[0].passed == (usage <= 1).all()
    assert comparison.outputs[0].worst_rows[0] == f"samples[{usage.max(axis=1).argmax()}]"
    if comparison.problems and "too much to be rounding" not in comparison.problems[0]:
        atol = float(re.search(r"check\.atol=([\d.e+-]*\d)", comparison.problems[0])[1])
        assert not judge({"y": got}, {"y": want}, Tolerance(rtol=1e-3, atol=atol)).problems


@pytest.mark.parametrize(
    ("got", "want", "passes"),
    [
        ([np.nan, 1.0], [np.nan, 1.0], True),
        ([np.inf, 1.0], [np.inf, 1.0], True),
        ([0.0, 1.0], [np.nan, 1.0], False),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([-np.inf, 1.0], [np.inf, 1.0], False),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([1e-9, 0.0], [0.0, 0.0], False),
    ],
)
def test_values_that_are_not_finite_must_agree_in_place(got, want, passes):
    comparison = judge({"y": np.array(got)}, {"y": np.array(want)})
    assert comparison.outputs[0].passed == passes


@pytest.mark.parametrize(
    ("got", "problem"),
    [
        ({"y": np.ones((3, 1), np.float32)}, "shape (3, 1)"),
        ({"y": np.ones(3, np.float16)}, "is float16"),
        ({"z": np.ones(3, np.float32)}, "is missing"),
    ],
)
def test_shape_type_and_name_must_agree(got, problem):
    assert problem in judge(got, {"y": np.ones(3, np.float32)}).problems[0]


@pytest.mark.parametrize(("labels", "passes"), [(["b", "a"], True), (["a", "b"], False)])
def test_label_may_differ_only_at_a_near_tie(labels, passes):
    scores = np.array([[0.50001, 0.49999], [0.9, 0.1]])
    want = {"label": np.array(["a", "a"]), "probabilities": scores}
    comparison = judge({"label": np.array(labels), "probabilities": scores}, want)
    assert (comparison.outputs[0].passed, comparison.outputs[0].agreement) == (passes, 0.5)


def test_whole_numbers_must_be_equal():
    assert judge({"y": np.array([100_001])}, {"y": np.array([100_000])}).problems
