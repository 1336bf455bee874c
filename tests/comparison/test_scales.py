"""Small outputs beside large ones: a detector's confidences beside its boxes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.comparison.compare import compare
from mlflow_export.comparison.quantized import compare_quantized
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.samples.cases import Case


def problems(want, got, precision="fp32", name="y", inputs=None):
    noise = {name: np.abs(want) * np.float32(3e-7)}
    case = Case("samples", 0, inputs or {"x": np.arange(len(want))}, {name: want}, noise)
    rule = compare_quantized if precision == "int8" else compare
    return " ".join(rule([case], [{name: got}], DEFAULT_TOLERANCES[precision]).problems)


def detections(rng):
    confidences = 1 / (1 + np.exp(-rng.normal(-6, 2.5, (6, 5, 300))))
    return np.concatenate([rng.uniform(0, 650, (6, 4, 300)), confidences], axis=1)


@pytest.mark.parametrize("precision", DEFAULT_TOLERANCES)
@given(seed=st.integers(0, 2**32), channels_last=st.booleans())
def test_zeroed_confidences_are_seen_and_rounded_ones_pass(precision, seed, channels_last):
    rng = np.random.default_rng(seed)
    want = detections(rng)
    step = {"fp32": 1e-6, "fp16": 2e-3, "int8": 3e-2}[precision]
    rounded, zeroed = want * rng.uniform(1 - step, 1 + step, want.shape), want.copy()
    zeroed[:, 4:] = 0
    if channels_last:
        want, rounded, zeroed = (array.swapaxes(1, 2) for array in (want, rounded, zeroed))
    assert not problems(want, rounded, precision)
    assert problems(want, zeroed, precision)


def test_small_shift_of_confidences_is_seen():
    want = detections(np.random.default_rng(0))
    assert problems(want, want + 0.06 * (np.arange(9) >= 4)[:, None])


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-5), ("fp16", 2e-3), ("int8", 5e-2)])
def test_dead_channel_refuses_nothing(precision, error):
    before = np.random.default_rng(0).normal(0, 5, (50, 20))
    before[:, 3] = -np.abs(before[:, 3])
    before[7, 3] = -error / 2
    assert not problems(np.maximum(before, 0), np.maximum(before + error, 0), precision)


@pytest.mark.parametrize("name", ["probabilities", "y"])
def test_no_tolerance_is_advised_for_probabilities_and_the_column_is_named(name):
    plans = np.array(["pro", "", "basic", ""] * 5)
    want = np.tile([0.505, 0.495], (20, 1))
    got = np.where((plans == "")[:, None], want[:, ::-1], want)
    found = problems(want, got, name=name, inputs={"age": np.arange(20), "plan": plans})
    assert "a missing value in 'plan'" in found and "check.atol" not in found
