"""What `convert` does with an export that passed an earlier revision of the check."""

import json
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from mlflow import MlflowClient, MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED
from onnx import helper, numpy_helper

import mlflow_export
from mlflow_export.cli import listing
from mlflow_export.errors import UnsupportedError
from mlflow_export.jobs import steps
from mlflow_export.pipeline import publish, run
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import CHECK_REVISION
from mlflow_export.sources.onnx import OnnxAdapter
from tests.support import planted, tiny
from tests.support.older import folder_of, hashes_of, logged, make_older, with_other_weights

pytestmark = pytest.mark.usefixtures("inline")

MODEL, POINTER = "models:/tiny/1", "mlflow_export_onnx"


@pytest.fixture
def source(store):
    return tiny.log(register="tiny")


@pytest.fixture
def right(store, source):
    return make_older(store, convert().model_uri)


@pytest.fixture
def wrong(store, source):
    return make_older(store, convert().model_uri, with_other_weights)


@pytest.fixture
def started(inline, monkeypatch):
    """The steps of the workers that are started from now on."""
    found, start = [], Crew.start
    monkeypatch.setattr(Crew, "start", lambda c, step, *a: found.append(step) or start(c, step, *a))
    return found


def convert(model=MODEL, **keywords):
    return mlflow_export.export(model, **keywords).exports[0]


def listed(model=MODEL):
    return {entry.model_uri: entry.check.revision for entry in mlflow_export.list_exports(model)}


def pointers(store, source):
    holders = store.get_logged_model(source.model_id), *store.search_model_versions()
    return [holder.tags.get(POINTER) for holder in holders]


def refuse_rebuilds(monkeypatch):
    planted.plant(monkeypatch, "onnx", planted.onnx_with_changed_weight)


def deny(monkeypatch, *methods):
    def denied(*_, **__):
        raise MlflowException("Permission denied", PERMISSION_DENIED)

    for method in methods:
        monkeypatch.setattr(MlflowClient, method, denied)


def test_new_export_has_the_revision_in_its_manifest_and_tags(store, source):
    uri = convert().model_uri
    manifest = json.loads((folder_of(store, uri) / "export.json").read_text())
    assert manifest["check"]["revision"] == CHECK_REVISION
    assert logged(store, uri).tags["export_check_revision"] == str(CHECK_REVISION)


def test_list_shows_the_revision(store, right):
    new = convert(options={"onnx": {"variant": "new"}}).model_uri
    table = CliRunner().invoke(listing.command, [MODEL])
    rows = [line.split()[-2:] for line in table.stdout.splitlines()[2:]]
    assert rows == [[str(CHECK_REVISION), new], ["1", right]] and "recheck" in table.stderr
    printed = json.loads(CliRunner().invoke(listing.command, [MODEL, "--json"]).stdout)
    assert [entry["check"]["revision"] for entry in printed] == [CHECK_REVISION, 1]


def test_right_export_is_rechecked_once_and_keeps_its_files(store, right, started, tmp_path):
    files = hashes_of(store, right)
    result = mlflow_export.export(MODEL, output_dir=tmp_path / "out")
    entry = result["onnx"]
    assert (entry.model_uri, entry.reused, result.run_id) == (right, True, None)
    assert started == [steps.RECORD, steps.CHECK]
    assert listed() == {right: CHECK_REVISION} and hashes_of(store, right) == files
    tiny.assert_answers(tmp_path / "out" / "onnx")
    assert convert().to_dict() == entry.to_dict() and len(started) == 2


def test_wrong_export_is_rebuilt_from_one_loading_of_the_source(store, source, wrong, started):
    store.copy_model_version(MODEL, "copy")
    files = hashes_of(store, wrong)
    entry = convert()
    assert entry.ok and not entry.reused and f"{wrong} failed its recheck" in entry.warnings[-1]
    assert started.count(steps.RECORD) == 1
    tiny.assert_answers(entry.model_uri)
    assert pointers(store, source) == [entry.model_uri] * 3
    assert listed() == {entry.model_uri: CHECK_REVISION}
    old, new = logged(store, wrong), logged(store, entry.model_uri)
    assert old.status == "FAILED" and hashes_of(store, wrong) == files
    assert old.tags["mlflow_export_key"] == new.tags["mlflow_export_key"]
    started.clear()
    assert convert().model_uri == entry.model_uri and not started


def test_wrong_export_whose_rebuild_is_refused_is_withdrawn(
    store, source, wrong, monkeypatch, tmp_path
):
    store.set_model_version_tag("tiny", 1, "export_status_onnx", f"verified: {wrong} [stamp=ab]")
    store.copy_model_version(MODEL, "copy")
    files = hashes_of(store, wrong)
    refuse_rebuilds(monkeypatch)
    assert convert().status == "mismatch"
    assert pointers(store, source) == [None] * 3 and listed() == {}
    for version in store.search_model_versions():
        assert version.tags["export_status_onnx"].startswith("mismatch: ")
    old = logged(store, wrong)
    assert old.status == "FAILED" and "'left'" in old.tags["export_check_failed"]
    assert hashes_of(store, wrong) == files
    with pytest.raises(mlflow_export.UsageError, match="no export"):
        mlflow_export.download(MODEL, "onnx", tmp_path)
    assert "failed a recheck" in mlflow_export.verify(wrong).warnings[0]


def test_pointer_on_a_run_is_removed(store, tmp_path, monkeypatch):
    mlflow.onnx.save_model(tiny.network(), tmp_path / "m", pip_requirements=[])
    with mlflow.start_run() as active:
        mlflow.log_artifacts(tmp_path / "m", "model")
    uri = f"runs:/{active.info.run_id}/model"
    make_older(store, convert(uri).model_uri, with_other_weights)
    refuse_rebuilds(monkeypatch)
    assert convert(uri).status == "mismatch"
    assert POINTER not in store.get_run(active.info.run_id).data.tags


def test_every_older_export_with_the_key_is_tried_in_turn(store, source):
    first, second = convert().model_uri, convert(force=True).model_uri
    make_older(store, first)
    make_older(store, second, with_other_weights)
    assert convert().model_uri == first
    assert pointers(store, source) == [first] * 2 and listed() == {first: CHECK_REVISION}


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda m: m["inputs"][0].update(name="old"), "takes the input 'old'"),
        (lambda m: m["inputs"][0].update(shape=[-1, 4, 1]), "(-1, 4, 1)"),
        (lambda m: m["inputs"][0].update(columns=list("dcba")), "columns"),
        (lambda m: m["outputs"].pop(), "the source has 'left', 'right'"),
        (lambda m: m["calling"].update(returned=["left"]), "calling.returned"),
        (lambda m: m["files"].update({"model.onnx": "0"}), "model.onnx has changed"),
    ],
)
def test_export_that_is_called_otherwise_than_its_source_is_rebuilt(store, source, edit, reason):
    old = make_older(store, convert().model_uri, edit=edit)
    entry = convert()
    assert entry.ok and entry.model_uri != old and reason in entry.warnings[-1]


def off_at_zero(graph):
    """Right on every row but those with a zero, which the first release never tried."""
    for name, value in (("zero", 0), ("five", 5)):
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), name))
    next(node for node in graph.node if node.input[0] == "x").input[0] = "changed"
    graph.node.insert(0, helper.make_node("Equal", ["x", "zero"], ["found"]))
    graph.node.insert(1, helper.make_node("Where", ["found", "five", "x"], ["changed"]))


def test_fault_on_edge_rows_alone_fails_the_recheck(store, source):
    old = make_older(store, convert().model_uri, off_at_zero)
    assert mlflow_export.verify(old).ok
    assert mlflow_export.verify(old, samples=tiny.ROWS).status == "mismatch"
    assert list(listed()) == [old] and convert().model_uri != old


@pytest.mark.parametrize("fault", [None, off_at_zero])
def test_export_is_judged_even_where_its_source_no_longer_converts(
    store, source, monkeypatch, fault
):
    def refuse(*_):
        raise UnsupportedError("There is no translation.")

    old = make_older(store, convert().model_uri, fault)
    monkeypatch.setattr(OnnxAdapter, "to_onnx", refuse)
    entry = convert()
    if fault is None:
        assert entry.model_uri == old and "could not be made again" in entry.warnings[-1]
    else:
        assert entry.status == "unsupported" and logged(store, old).status == "FAILED"


@pytest.mark.slow
@pytest.mark.parametrize(("plans", "is_right"), [(["a", "b"], True), (["a", "", np.nan], False)])
def test_loader_that_merges_blank_strings_fails_only_where_that_changes_an_answer(
    store, plans, is_right
):
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    rows = pd.DataFrame({"plan": pd.Series(plans, dtype=object)})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression())
    uri = mlflow.sklearn.log_model(
        model.fit(rows, np.arange(len(rows))),
        name="plans",
        input_example=rows[:1],
        pip_requirements=[],
        serialization_format="cloudpickle",
    ).model_uri
    old = make_older(store, convert(uri).model_uri, edit=lambda m: m["inputs"][0].pop("blanks"))
    entry = convert(uri)
    assert entry.ok and (entry.model_uri == old) == is_right


def test_source_that_does_not_load_is_no_verdict(store, source, wrong):
    (folder_of(store, source.model_uri) / "model.onnx").write_bytes(b"not a model")
    before = logged(store, wrong).tags
    entry = convert()
    assert entry.status == "failed" and "could not be rechecked" in entry.warnings[-1]
    assert logged(store, wrong).tags == before and listed() == {wrong: 1}
    assert pointers(store, source) == [wrong] * 2


def test_missing_extra_is_no_verdict(store, source, monkeypatch):
    old = make_older(store, convert(to="openvino").model_uri)
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert convert(to="openvino").status == "failed" and listed() == {old: 1}


def test_export_that_cannot_run_here_is_rebuilt_and_not_marked(store, source):
    old = make_older(store, convert().model_uri, edit=lambda m: m.update(runner="absent:Runner"))
    entry = convert()
    assert "could not be rechecked" in entry.warnings[-1]
    assert listed() == {entry.model_uri: CHECK_REVISION, old: 1}


def test_store_that_does_not_answer_is_no_verdict(store, wrong, monkeypatch):
    download = mlflow.artifacts.download_artifacts

    def down(uri, **keywords):
        if uri == wrong:
            raise ConnectionError("no answer")
        return download(uri, **keywords)

    monkeypatch.setattr(mlflow.artifacts, "download_artifacts", down)
    with pytest.raises(mlflow_export.StoreError):
        convert()
    assert listed() == {wrong: 1}


@pytest.mark.parametrize("refused", [False, True])
@pytest.mark.parametrize("place", [(run, "convert_and_check"), (publish, "withdraw")])
def test_call_that_is_killed_is_completed_by_the_next(
    store, source, wrong, monkeypatch, place, refused
):
    def die(*_):
        raise KeyboardInterrupt

    store.copy_model_version(MODEL, "copy")
    if refused:
        refuse_rebuilds(monkeypatch)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*place, die)
        convert()
    assert wrong not in listed()
    entry = convert()
    assert entry.ok != refused and pointers(store, source) == [entry.model_uri] * 3
    assert logged(store, wrong).status == "FAILED"


def test_refusal_leaves_the_pointer_that_another_caller_has_moved(
    store, source, wrong, monkeypatch
):
    others, convert_and_check = [], run.convert_and_check

    def after_the_other(*arguments):
        monkeypatch.setattr(run, "convert_and_check", convert_and_check)
        others.append(convert().model_uri)
        build, *_ = arguments[0]
        build.error = mlflow_export.ExportError("The worker crashed.")
        return convert_and_check(*arguments)

    monkeypatch.setattr(run, "convert_and_check", after_the_other)
    assert convert().status == "failed"
    assert pointers(store, source) == others * 2 and list(listed()) == others


def test_another_callers_failure_outweighs_a_pass(store, right, monkeypatch):
    record_source = run.record_source

    def meanwhile(*arguments):
        store.set_logged_model_tags(logged(store, right).model_id, {"export_check_failed": "Off."})
        return record_source(*arguments)

    monkeypatch.setattr(run, "record_source", meanwhile)
    entry = convert()
    assert entry.ok and list(listed()) == [entry.model_uri] != [right]


def test_pass_that_may_not_be_recorded_is_a_warning(store, right, monkeypatch):
    deny(monkeypatch, "set_logged_model_tags")
    entry = convert()
    assert (entry.model_uri, entry.check.revision) == (right, CHECK_REVISION)
    assert "could not be recorded" in entry.warnings[-1] and listed() == {right: 1}


def test_pointer_that_may_not_be_deleted_is_emptied(store, source, wrong, monkeypatch):
    deny(monkeypatch, "delete_logged_model_tag", "delete_model_version_tag")
    refuse_rebuilds(monkeypatch)
    assert convert().status == "mismatch" and pointers(store, source) == ["", ""]


def test_reader_gets_the_rebuilt_export_and_an_editor_withdraws_the_old(
    store, source, wrong, monkeypatch, tmp_path
):
    with monkeypatch.context() as patch:
        deny(patch, "set_logged_model_tags", "set_model_version_tag", "log_inputs")
        entry = convert()
        assert any("could not be marked as failed" in text for text in entry.warnings)
        assert pointers(store, source) == [wrong] * 2 and list(listed()) == [entry.model_uri]
        tiny.assert_answers(mlflow_export.download(MODEL, "onnx", tmp_path))
        assert convert().model_uri == entry.model_uri
    assert convert().reused and pointers(store, source) == [entry.model_uri] * 2
    assert logged(store, wrong).status == "FAILED"
