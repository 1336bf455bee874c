"""A new target is a converter, a runner and a row. A new source is an adapter and a row.

A copy of the package gets the three files in `toys/` and the two rows below, and nothing else.
"""

import json
import os
import re
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest

import mlflow_export
from tests.support.commands import cli

pytestmark = pytest.mark.slow

TOYS = Path(__file__).with_name("toys")
FILES = {
    "adapter.py": "sources/toy.py",
    "converter.py": "targets/toy.py",
    "toy_runner.py": "runtime/toy_runner.py",
}
ROWS = """
SOURCES["toy"] = SourceRoute(
    "toy", "mlflow_export.sources.toy:ToyAdapter", Needs(), packages=("numpy",)
)
TARGETS["steps"] = TargetRoute(
    "steps", "mlflow_export.targets.toy:convert", "toy_runner:ToyRunner", packages=("numpy",)
)
"""
WEIGHTS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(Path(mlflow_export.__file__).parent, root / "mlflow_export")
    for name, place in FILES.items():
        shutil.copyfile(TOYS / name, package / place)
    with (package / "routes.py").open("a") as routes:
        routes.write(ROWS)
    # This hides the real TVM, and leaves a trace if any process imports it.
    (root / "tvm.py").write_text(f"open({str(root / 'tvm_was_imported')!r}, 'w').close()\n")
    return root


@pytest.fixture(scope="module")
def extended(root, module_store):
    """Runs the copy's command line, and returns what it prints."""

    def run(*arguments, status=0):
        variables = os.environ | {"PYTHONPATH": str(root)}
        return cli(*arguments, status=status, cwd=root, env=variables).stdout

    return run


def save_toy(folder, slope):
    folder.mkdir()
    np.save(folder / "weights.npy", WEIGHTS)
    mlflow.models.Model().add_flavor("toy", slope=slope).save(folder / "MLmodel")
    return folder


def by_label(result):
    return {entry["label"]: entry for entry in result["exports"]}


def report_of(result):
    return mlflow.artifacts.load_text(f"runs:/{result['run_id']}/report.html")


@pytest.fixture(scope="module")
def converted(root, extended):
    model = save_toy(root / "usual", slope=0.01)
    return json.loads(extended("convert", model, "--to", "steps", "--json"))


def test_the_export_loads_where_the_toys_are_not_installed(converted):
    assert converted["source"]["flavor"] == "toy"
    model = mlflow.pyfunc.load_model(by_label(converted)["steps"]["model_uri"])
    rows = np.random.default_rng(1).normal(size=(50, 4)).astype(np.float32)
    wanted = np.maximum(rows @ WEIGHTS, 0.01 * (rows @ WEIGHTS))
    np.testing.assert_allclose(model.predict(rows), wanted, rtol=1e-5, atol=1e-6)


def test_the_report_shows_both_toys(converted):
    page, uri = report_of(converted), by_label(converted)["steps"]["model_uri"]
    assert "(toy)" in page and "2 steps." in page
    assert re.search(r'<h2>steps <span class="status verified">', page)
    assert re.search(rf"load_model\(\S*{uri}", page)


def test_a_mismatch_is_blamed_on_the_new_target_without_asking_tvm(root, extended):
    model = save_toy(root / "steep", slope=0.3)
    result = json.loads(extended("convert", model, "--to", "steps,onnx", "--json", status=1))
    steps, onnx = (by_label(result)[label] for label in ("steps", "onnx"))
    assert (steps["status"], steps["model_uri"], onnx["status"]) == ("mismatch", None, "verified")
    assert "the fault is in what this target made of it" in steps["error"]
    assert "the fault is in what this target made of it" in report_of(result)
    assert not (root / "tvm_was_imported").exists()


def test_verify_reruns_the_export(converted, extended):
    entry = json.loads(extended("verify", by_label(converted)["steps"]["model_uri"], "--json"))
    assert (entry["target"], entry["status"]) == ("steps", "verified")
    assert entry["check"]["rows"] > 0


def test_bench_times_the_source_and_the_export(converted, extended):
    rows = json.loads(extended("bench", converted["source"]["uri"], "--json"))
    assert [(row["label"], row["note"]) for row in rows] == [("source", None), ("steps", None)]
    assert all(row["latency_median_ms"] > 0 and row["size_bytes"] > 0 for row in rows)


def test_doctor_lists_both_and_pairs_them_with_the_others(extended):
    printed = extended("doctor")
    assert re.search(r"(?m)^toy +ready +numpy \S+ +onnx, .*steps", printed)
    assert re.search(r"(?m)^sklearn +ready .*steps", printed)
    assert re.search(r"(?m)^steps +ready +numpy", printed)
