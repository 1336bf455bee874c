"""`verify --samples` compares an export with its source, on rows that it has not seen."""

import contextlib
import json
from pathlib import Path

import mlflow
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from onnx import helper, numpy_helper

import mlflow_export
from mlflow_export import UsageError
from mlflow_export.cli import project, verify
from mlflow_export.system.hashes import file_hash
from tests.support import tiny
from tests.support.older import logged, make_older

pytestmark = pytest.mark.usefixtures("inline")

PROJECT = Path(__file__).parents[2] / "MLproject"
RNG = np.random.default_rng(3)
NEW_ROWS = RNG.normal(size=(300, 4)).astype(np.float32)
RARE = np.float32(0.731337)


def convert(model, to="onnx", **keywords):
    result = mlflow_export.export(model, to, **keywords)
    result.raise_for_status()
    return result.exports[0].model_uri


def wrong_on_one_value(graph):
    graph.initializer.append(numpy_helper.from_array(np.array(RARE), "rare"))
    graph.initializer.append(numpy_helper.from_array(np.array(5, np.float32), "five"))
    next(node for node in graph.node if node.input[0] == "x").input[0] = "changed"
    graph.node.insert(0, helper.make_node("Equal", ["x", "rare"], ["found"]))
    graph.node.insert(1, helper.make_node("Where", ["found", "five", "x"], ["changed"]))


def in_a_run(folder, seed=0, run_id=None):
    """As MLflow 2 logged models: files under a name that other files can take."""
    mlflow.onnx.save_model(tiny.network(seed), folder / f"m{seed}", pip_requirements=[])
    with mlflow.start_run(run_id) as active:
        mlflow.log_artifacts(folder / f"m{seed}", "model")
    return active.info.run_id


def test_new_rows_show_what_the_golden_data_cannot_and_nothing_is_written(store, tmp_path):
    uri = make_older(store, convert(tiny.log().model_uri), wrong_on_one_value)
    rows = NEW_ROWS.copy()
    rows[217, 2] = RARE
    np.save(tmp_path / "rare.npy", rows)
    np.save(tmp_path / "usual.npy", NEW_ROWS)
    files = {path: file_hash(path) for path in tmp_path.rglob("*") if path.is_file()}

    def run(*arguments):
        done = CliRunner().invoke(verify.command, [uri, "--json", *map(str, arguments)])
        return done.exit_code, json.loads(done.stdout)

    assert run()[0] == 0
    status, entry = run("--samples", tmp_path / "usual.npy")
    assert status == 0 and entry["check"]["rows"] > len(NEW_ROWS)
    status, entry = run("--samples", tmp_path / "rare.npy")
    assert (status, entry["status"]) == (1, "mismatch") and "samples[217]" in entry["error"]
    assert {path: file_hash(path) for path in tmp_path.rglob("*") if path.is_file()} == files


def test_mlflow_run_passes_the_samples(store, tmp_path, monkeypatch):
    uri = make_older(store, convert(tiny.log().model_uri), wrong_on_one_value)
    np.save(rare := tmp_path / "rare.npy", np.full((2, 4), RARE))
    entry = yaml.safe_load(PROJECT.read_text())["entry_points"]["verify"]
    name, *arguments = entry["command"].format(export=uri, samples=rare).split()[3:]
    # These two change the whole process.
    monkeypatch.setattr(project, "_return_to_callers_folder", lambda: None)
    monkeypatch.setattr(project, "as_a_program", contextlib.nullcontext)
    monkeypatch.setattr(project, "main", lambda words: verify.command(words[1:]))
    with pytest.raises(SystemExit, match="1"):
        project.run(name, arguments)


def test_folder_finds_its_source_by_id_and_not_by_name(store, tmp_path):
    info = tiny.log(register="tiny")
    convert("models:/tiny/1", output_dir=tmp_path / "out")
    store.delete_registered_model("tiny")
    tiny.log(tiny.network(seed=1), register="tiny")
    assert mlflow_export.verify(tmp_path / "out" / "onnx", samples=NEW_ROWS).ok
    store.delete_logged_model(info.model_id)
    with pytest.raises(UsageError, match="deleted or not in this store"):
        mlflow_export.verify(tmp_path / "out" / "onnx", samples=NEW_ROWS)


@pytest.mark.parametrize("older", [False, True])
def test_source_whose_files_were_replaced_is_refused(store, tmp_path, older):
    run_id = in_a_run(tmp_path)
    uri = convert(f"runs:/{run_id}/model")
    if older:
        make_older(store, uri)
    folder = mlflow.artifacts.download_artifacts(uri, dst_path=tmp_path / "copy")
    if not older:
        store.delete_logged_model(logged(store, uri).model_id)
    assert mlflow_export.verify(folder, samples=NEW_ROWS).ok
    in_a_run(tmp_path, seed=1, run_id=run_id)
    with pytest.raises(UsageError, match="no longer the model"):
        mlflow_export.verify(folder, samples=NEW_ROWS)


def test_rows_that_the_source_cannot_take_are_a_wrong_call(store):
    uri = convert(tiny.log().model_uri)
    with pytest.raises(UsageError, match="samples"):
        mlflow_export.verify(uri, samples=NEW_ROWS[:, :3])


def test_the_exports_own_tolerance_holds(store):
    uri = convert(tiny.log().model_uri, options={"onnx.precision": "fp16", "check.rtol": 0.02})
    entry = mlflow_export.verify(uri, samples=NEW_ROWS)
    assert entry.ok and (entry.check.tolerance.rtol, entry.check.tolerance.atol) == (0.02, 0.01)


@pytest.mark.slow
def test_every_new_row_judges_int8(store):
    rows = RNG.normal(size=(400, 4)).astype(np.float32)
    uri = convert(tiny.log().model_uri, samples=rows, options={"onnx.precision": "int8"})
    entry = mlflow_export.verify(uri, samples=NEW_ROWS)
    assert entry.ok and entry.check.rows >= len(NEW_ROWS)


def test_statistics_that_are_built_in_are_not_computed_again(store):
    nodes = [
        helper.make_node("Sigmoid", ["image"], ["unit"]),
        helper.make_node("ReduceMean", ["unit", "axes"], ["anomaly_map"]),
    ]
    shapes = {"image": ["n", 3, 8, 8]}, {"anomaly_map": ["n", 1, 8, 8]}
    model = tiny.model_of(nodes, *shapes, {"axes": np.array([1])})
    dark, bright = (RNG.integers(low, low + 100, (12, 8, 8, 3), np.uint8) for low in (0, 150))
    uri = convert(
        tiny.log(model).model_uri,
        samples=dark,
        normalization={"image_threshold": 0.53, "preprocess": {"scale": 255, "mean": 0.2}},
        options={"onnx.embed": "preprocess,postprocess", "normalization.calibrate": True},
    )
    entry = mlflow_export.verify(uri, samples=bright)
    assert entry.ok, entry.error
    assert "pred_label" in [output.name for output in entry.check.outputs]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tvm", "android"])
def test_export_with_fixed_shapes_is_compared_on_rows_of_its_shape(store, target):
    node = helper.make_node("Tanh", ["x"], ["y"])
    model = tiny.model_of([node], {"x": ["n", "length"]}, {"y": ["n", "length"]})
    uri = convert(tiny.log(model).model_uri, target, options={f"{target}.shapes": "x:2x4"})
    entry = mlflow_export.verify(uri, samples=NEW_ROWS)
    assert entry.ok and entry.check.rows > len(NEW_ROWS), entry.error
    with pytest.raises(UsageError, match="No sample has the shape"):
        mlflow_export.verify(uri, samples=NEW_ROWS[:, :3])
