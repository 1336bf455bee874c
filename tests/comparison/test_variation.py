import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.comparison.variation import blur, blur_warnings, typical_row_warnings
from mlflow_export.samples.cases import Case
from tests.support.graphs import export_to, read_json, save_graph


def rows(want, got, origin="samples"):
    return [Case(origin, 0, {"x": want}, {"y": want})], [{"y": got}]


@given(st.lists(st.integers(1, 20), max_size=2), st.integers(0, 1000))
def test_the_mean_answer_blurs_all_of_the_variation(shape, seed):
    rng = np.random.default_rng(seed)
    want = rng.uniform(50, 1000, shape) + rng.normal(size=(30, *shape))
    mean = np.broadcast_to(want.mean(axis=0), want.shape)

    assert blur("y", *rows(want, mean)).share == pytest.approx(1)
    assert blur("y", *rows(want, want)).share == 0


def test_synthetic_rows_do_not_show_how_an_output_varies():
    want = np.random.default_rng(0).normal(1013, 0.5, (30, 1))

    assert blur_warnings(*rows(want, want + 0.3))
    assert not blur_warnings(*rows(want, want + 0.3, "generated"))


def test_rows_near_zero_among_others_are_not_typical():
    want = np.random.default_rng(0).normal(size=(200, 1))

    assert not typical_row_warnings(*rows(want, want + 0.04))


@pytest.mark.slow
@pytest.mark.usefixtures("store", "inline")
def test_int8_warns_where_a_few_loud_rows_drown_the_others(tmp_path):
    rng = np.random.default_rng(0)
    text = "g (float[N,8,32] x) => (float[N,8,30] y) { y = Conv(x, w) }"
    source = save_graph(tmp_path / "m.onnx", text, w=rng.normal(size=(8, 8, 3)))
    loudness = np.where(np.arange(400) % 20, 0.002, 1)[:, None, None]
    samples = (rng.uniform(-1, 1, (400, 8, 32)) * loudness).astype(np.float32)

    out = export_to(tmp_path, source, "onnx", samples=samples, options={"onnx.precision": "int8"})

    warnings = read_json(out / "onnx_int8/export.json")["check"]["warnings"]
    assert any("On a typical held-out row, output 'y' is 100% off" in own for own in warnings)
