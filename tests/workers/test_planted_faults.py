import re

import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper

import mlflow_export
from mlflow_export.jobs.check_options import EDGE_KINDS
from mlflow_export.sources.onnx import OnnxAdapter
from tests.support import planted, tiny

pytestmark = pytest.mark.usefixtures("inline")


def refused(store, target="onnx", model=None, **keywords):
    info = tiny.log(model, register="tiny")
    result = mlflow_export.export("models:/tiny/1", target, **keywords)
    entry = result[target]
    assert (entry.status, entry.model_uri, result.ok) == ("mismatch", None, False), entry.error
    assert store.get_run(result.run_id).outputs.model_outputs == []
    assert store.get_run(result.run_id).info.status == "FAILED"
    assert store.get_model_version("tiny", 1).tags == {}
    assert mlflow_export.list_exports(info.model_uri) == []
    with pytest.raises(mlflow_export.NotVerifiedError, match=target):
        result.raise_for_status()
    return entry


def test_changed_weight_is_refused_with_the_tolerance_that_would_pass(store, monkeypatch, tmp_path):
    planted.plant(monkeypatch, "onnx", planted.onnx_with_changed_weight)
    entry = refused(store, output_dir=tmp_path / "out")
    assert re.search(r"Output 'left' .* worst row is generated\[\d+\]", entry.error)
    assert "Output 'right'" not in entry.error
    assert entry.check.max_abs_error == pytest.approx(0.05, rel=0.02)
    assert not (tmp_path / "out").exists()

    atol = float(re.search(r"check\.atol=([\d.e-]+\d)", entry.error)[1])
    for given, passes in ((atol, True), (0.85 * atol, False)):
        options = {"check.atol": given, "check.skip": list(EDGE_KINDS)}
        assert mlflow_export.export("models:/tiny/1", options=options).ok == passes


@pytest.mark.parametrize(
    "target",
    ["onnx", *(pytest.param(name, marks=pytest.mark.slow) for name in ("openvino", "tvm"))],
)
def test_mismatch_names_the_first_operator_that_diverges(store, monkeypatch, target):
    planted.plant(monkeypatch, target, getattr(planted, f"{target}_with_changed_weight"))
    assert "diverges from it is MatMul (node 2, output 'left')" in refused(store, target).error


def test_fault_in_the_sources_graph_is_laid_to_the_onnx_step(store, monkeypatch):
    monkeypatch.setattr(OnnxAdapter, "to_onnx", lambda *_: ir.from_proto(tiny.network(seed=1)))
    assert "The ONNX step itself is at fault" in refused(store).error


def test_swapped_outputs_are_refused(store, monkeypatch):
    planted.plant(monkeypatch, "onnx", planted.onnx_with_swapped_outputs)
    assert [output.passed for output in refused(store).check.outputs] == [False, False]


def test_frozen_batch_is_refused(store, monkeypatch):
    planted.plant(monkeypatch, "onnx", planted.onnx_with_frozen_batch)
    assert "fails on a batch of 1 that the source answers" in refused(store).error


def test_source_that_is_not_repeatable_is_refused(store):
    nodes = [
        helper.make_node("RandomUniformLike", ["x"], ["noise"]),
        helper.make_node("Add", ["x", "noise"], ["y"]),
    ]
    model = tiny.model_of(nodes, {"x": ["n", 4]}, {"y": ["n", 4]})
    assert "not repeatable" in refused(store, model=model).error


def test_output_that_does_not_vary_is_verified_with_a_warning(store):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    weights = {"w": np.zeros((4, 2), np.float32)}
    info = tiny.log(tiny.model_of(nodes, {"x": ["n", 4]}, {"y": ["n", 2]}, weights))
    for _ in ("converted", "reused"):
        entry = mlflow_export.export(info.model_uri)["onnx"]
        assert entry.ok
        assert "'y' does not vary" in entry.warnings[0]
    assert mlflow_export.export(tiny.log().model_uri)["onnx"].warnings == ()


def test_checked_rows_were_not_traced_and_come_in_several_batch_sizes(store, monkeypatch):
    traced, asked = [], []
    to_onnx, predict = OnnxAdapter.to_onnx, OnnxAdapter.predict

    def spy_on_trace(self, outputs, trace, *rest):
        traced.extend(map(bytes, trace["x"]))
        return to_onnx(self, outputs, trace, *rest)

    def spy_on_rows(self, inputs):
        asked.extend(map(bytes, inputs["x"]))
        return predict(self, inputs)

    monkeypatch.setattr(OnnxAdapter, "to_onnx", spy_on_trace)
    monkeypatch.setattr(OnnxAdapter, "predict", spy_on_rows)
    check = mlflow_export.export(tiny.log().model_uri, samples=tiny.ROWS[:1])["onnx"].check
    assert len(traced) == 2
    assert not set(traced) & set(asked)
    assert len(set(asked)) > check.rows > 32
    assert {1, 7} <= set(check.batch_sizes)
