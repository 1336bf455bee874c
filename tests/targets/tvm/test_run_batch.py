"""`run_batch` of a real pipeline with strings, guards and trees, and its place in the check."""

import ctypes
import json
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import mlflow_export
from mlflow_export.compiler import forests
from mlflow_export.records.manifest import Limit
from mlflow_export.runtime.batching import take_rows
from mlflow_export.runtime.session import Session
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.convert import convert_host
from tests.compiler.nets import fenced, pointers
from tests.support.inline import inline_workers
from tests.targets.tvm.exports import Export, export, graph

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

OPTIONS = {"android": {"abis": ["armeabi-v7a"], "inputs": "packed", "batch": 3}}


def table(rows, seed):
    random = np.random.default_rng(seed)
    bill = np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows))
    plan = random.choice(["free", "gold", "猫", "trial"], rows).astype(object)
    return pd.DataFrame({"bill": bill, "plan": plan, "months": random.normal(size=rows)})


@pytest.fixture(scope="module")
def source(module_store, tmp_path_factory):
    rows, path = table(600, 0), tmp_path_factory.mktemp("trees") / "source"
    score = rows.bill.fillna(1) + rows.months * rows.plan.isin(["free", "猫"])
    model = make_pipeline(
        make_column_transformer((OrdinalEncoder(), ["plan"]), remainder="passthrough"),
        HistGradientBoostingClassifier(max_iter=8, categorical_features=[0]),
    ).fit(rows, np.digitize(score, [-0.5, 0.5]))
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, path, input_example=rows[:20], **settings)
    return model, path


@pytest.fixture(scope="module")
def exported(source):
    folder = source[1].parent
    with inline_workers():
        result = mlflow_export.export(
            source[1], ["tvm", "android"], options=OPTIONS, output_dir=folder
        )
    result.raise_for_status()
    return folder


def opened(folder, target):
    manifest = json.loads((folder / target / "export.json").read_text())
    assert manifest["details"]["run_batch"]["block"] == 256
    if target == "tvm":
        return TvmRunner(folder / target, manifest, threads=2), manifest
    (runner,) = android_runners(folder / target, manifest, None, None)
    return runner, manifest


def by_column(rows):
    return {name: rows[[name]].to_numpy() for name in rows}


@pytest.mark.parametrize("target", ["tvm", "android"])
def test_any_number_of_rows_gets_the_answers_of_run(source, exported, target):
    runner, manifest = opened(exported, target)
    if target == "tvm":
        run, run_batch = runner.other_entry_points()[0], runner
    else:
        run, (run_batch,) = runner, runner.other_entry_points()
    rows = table(600, 1)
    alone = Session(run, manifest).run(by_column(rows))
    _, shares = alone.values()
    np.testing.assert_allclose(shares, source[0].predict_proba(rows), atol=1e-6)
    for count in (1, 2, 63, 64, 255, 256, 257, 600):
        together = Session(run_batch, manifest).run(by_column(rows[:count]))
        np.testing.assert_equal(together, take_rows(alone, slice(count)))


@pytest.mark.parametrize("row", [0, 255, 300, 519])
def test_a_refused_row_is_named_by_its_place_in_the_whole_batch(exported, row):
    model, rows = mlflow.pyfunc.load_model(str(exported / "tvm")), table(520, 2)
    rows.loc[row, "plan"] = "platinum"
    with pytest.raises(ValueError, match=f"Row {row} cannot be answered"):
        model.predict(rows)


@pytest.mark.parametrize(
    ("target", "message"),
    [("tvm", "differs from the source"), ("android", "library's `run_batch`")],
)
def test_a_fault_that_only_run_batch_has_is_refused(source, monkeypatch, target, message):
    right = forests._scan_tables

    def shifted(*arguments):
        nodes, binned, limits = right(*arguments)
        return nodes, binned, limits + 0.25

    monkeypatch.setattr(forests, "_scan_tables", shifted)
    # Without the host twin, the fault must show under qemu.
    monkeypatch.setattr("mlflow_export.targets.tvm.convert._twin_abis", lambda _: [])
    with inline_workers():
        result = mlflow_export.export(source[1], target, force=True)
    with pytest.raises(mlflow_export.ExportError, match=message):
        result.raise_for_status()


@pytest.mark.parametrize("rows", [0, 1, 2, 5])
def test_run_batch_stays_inside_the_callers_buffers(host_mixed, tmp_path, rows):
    code = ctypes.CDLL(shutil.copy(host_mixed.folder / "libnet.so", tmp_path))
    code.net_create.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(code.net_create(1))
    inputs, outputs = (
        [fenced((rows, *spec.shape[1:]), spec.dtype, at_end=True) for spec in specs]
        for specs in (host_mixed.converted.inputs, host_mixed.converted.outputs)
    )
    inputs[1][:] = np.arange(rows)
    assert code.net_run_batch(handle, rows, pointers(inputs), pointers(outputs)) == 0
    assert outputs[1].tolist() == [n * n for n in range(rows)]
    assert code.net_run_batch(handle, -1, pointers(inputs), pointers(outputs)) == 1
    assert code.net_run_batch(handle, 1, (ctypes.c_void_p * 4)(), pointers(outputs)) == 1
    assert code.net_run_batch(None, rows, pointers(inputs), pointers(outputs)) == 1
    code.net_destroy(handle)


def test_a_rejected_value_is_looked_for_in_the_given_rows_only(tmp_path):
    done = export(graph("(float[4] x) => (float[4] y) { y = Neg(x) }"), "tvm", tmp_path)
    job = done.job.model_copy(update={"rejected": (Limit(input="x", high=9, reason="Too high."),)})
    done = Export(job, convert_host(job))
    runner, x = TvmRunner(done.folder, done.manifest), np.arange(12, dtype=np.float32)
    np.testing.assert_array_equal(runner.run({"x": x[:10]})["y"], -x[:10])
    with pytest.raises(ValueError, match=r"Row 10 .* Too high"):
        runner.run({"x": x[:11]})


def test_a_model_without_rows_has_no_run_batch(tmp_path):
    model = graph("(float[2, 3] x) => (float[3, 2] y) { y = Transpose(x) }")
    done = export(model, "tvm", tmp_path, name="net")
    assert not hasattr(ctypes.CDLL(done.folder / "libnet.so"), "net_run_batch")
    assert "run_batch" not in (done.folder / "include/net.h").read_text()
    assert TvmRunner(done.folder, done.manifest).other_entry_points() == []
