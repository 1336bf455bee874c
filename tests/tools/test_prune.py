import json
import shutil
import sqlite3
import subprocess
import time

import mlflow
import pytest
from click.testing import CliRunner
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

import mlflow_export
from mlflow_export import UsageError, prune
from mlflow_export.cli.prune import command
from mlflow_export.tools.prune import Survey
from mlflow_export.tracking import heartbeat, tags
from mlflow_export.tracking.capture_run import CaptureRun
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.publish import ExportRun, point_to
from mlflow_export.tracking.resolve import resolve
from mlflow_export.tracking.store import Store
from tests.support import tiny
from tests.support.inline import inline_workers
from tests.support.older import folder_of, logged
from tests.support.stores import using_store, wait_for

pytestmark = pytest.mark.slow

SOURCE = "models:/fraud/1"
POINTER = tags.pointer("onnx")
DAY = 86400


def convert(opset, model=SOURCE):
    result = mlflow_export.export(model, options={"onnx": {"opset": opset}})
    return result["onnx"].model_uri


@pytest.fixture(scope="module")
def published(empty_database, tmp_path_factory):
    """A database in which `old` was superseded by `new`."""
    folder = tmp_path_factory.mktemp("published")
    database = shutil.copyfile(empty_database, folder / "mlflow.db")
    with using_store(f"sqlite:///{database}", str(folder / "artifacts")), inline_workers():
        tiny.log(register="fraud")
        return database, convert(18), convert(19)


class Scene:
    def __init__(self, client, database, old, new):
        self.client, self.database, self.old, self.new = client, database, old, new
        self.experiment = logged(client, old).experiment_id

    def sql(self, statement, *values):
        with sqlite3.connect(self.database) as connection:
            return connection.execute(statement, values).fetchall()

    def pass_days(self, days):
        ms = days * DAY * 1000
        for column in ("creation_timestamp_ms", "last_updated_timestamp_ms"):
            self.sql(f"UPDATE logged_models SET {column} = {column} - ?", ms)
        self.sql("UPDATE runs SET start_time = start_time - ?", ms)
        self.sql(
            "UPDATE logged_model_tags SET tag_value = printf('%.3f', tag_value - ?) "
            "WHERE tag_key IN (?, ?)",
            *(days * DAY, tags.LINKED, tags.SUPERSEDED),
        )

    def as_released(self):
        """Without the tags that the first release did not write."""
        self.sql("DELETE FROM logged_model_tags WHERE tag_key LIKE 'export\\_%' ESCAPE '\\'")
        self.sql("DELETE FROM tags WHERE key = ?", tags.HEARTBEAT)

    def register(self, source, name="other", **keywords):
        self.client.create_registered_model(name)
        return self.client.create_model_version(name, source, **keywords)

    def upload(self, run_id):
        values = logged(self.client, self.new).tags
        model = self.client.create_logged_model(self.experiment, "up", run_id, values)
        return model.model_uri


@pytest.fixture
def scene(published, tmp_path):
    database = shutil.copyfile(published[0], tmp_path / "mlflow.db")
    with using_store(f"sqlite:///{database}", str(tmp_path / "artifacts")) as client:
        yield Scene(client, database, *published[1:])


@pytest.fixture(scope="module")
def ended_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


def due(*arguments, **keywords):
    return {item.uri for item in prune(*arguments, **keywords).items if item.action != "keep"}


def reason_for(uri, **keywords):
    (item,) = (item for item in prune(older_than=0, **keywords).items if item.uri == uri)
    assert item.action == "keep"
    return item.reason


def denied(*_, **__):
    raise MlflowException("Permission denied", PERMISSION_DENIED)


def test_it_lists_without_writing_and_deletes_with_yes(scene):
    before = scene.database.read_bytes()
    listed = CliRunner().invoke(command, ["--older-than", "0"])
    assert listed.exit_code == 0 and scene.database.read_bytes() == before
    assert scene.old in listed.stdout and scene.new not in listed.stdout
    assert all(text in listed.stderr for text in ("by its URI", "mlflow gc", "Add --yes"))

    files = [path for path in folder_of(scene.client, scene.old).rglob("*") if path.is_file()]
    done = CliRunner().invoke(command, ["fr*", "--older-than", "0", "--yes", "--json"])
    old, new = json.loads(done.stdout)["items"]
    assert (old["uri"], old["action"], old["done"]) == (scene.old, "delete", True)
    assert old["size_bytes"] == sum(path.stat().st_size for path in files)  # they are still there
    assert (new["action"], new["reason"]) == ("keep", f"{SOURCE} points to it")
    assert [export.model_uri for export in mlflow_export.list_exports(SOURCE)] == [scene.new]
    assert due(older_than=0) == set()


def test_age_counts_from_the_last_move_of_the_pointer(scene):
    scene.pass_days(100)
    assert due() == {scene.old} and due(older_than=101) == set()
    assert convert(18) == scene.old
    assert due() == set() and due(older_than=0) == {scene.new}
    scene.pass_days(31)
    assert due() == {scene.new}
    assert convert(19) == scene.new
    scene.pass_days(29)
    assert due() == set() and due(older_than=28.5) == {scene.old}


def test_export_of_the_first_release_counts_from_its_successor(scene):
    scene.as_released()
    scene.sql(
        "UPDATE logged_models SET creation_timestamp_ms = 1, last_updated_timestamp_ms = 2 "
        "WHERE model_id = ?",
        scene.old.removeprefix("models:/"),
    )
    assert due() == set()
    scene.pass_days(31)
    result = prune()
    assert result.items[0].reason == "superseded 31.0 days ago (estimated)"
    assert any("back and forth" in warning for warning in result.warnings)

    # That release moved the pointer back, and nothing tells when.
    for table, column in (("model_version_tags", "value"), ("logged_model_tags", "tag_value")):
        scene.sql(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", scene.old, scene.new)
    assert "no later export" in reason_for(scene.new)


def test_export_whose_pointer_was_refused_is_never_superseded(scene, inline, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("set_model_version_tag", "set_logged_model_tags"):
            patch.setattr(mlflow.MlflowClient, name, denied)
        unlinked = convert(20)
    assert due(older_than=0) == {scene.old}
    assert convert(18) == scene.old
    assert "was refused" in reason_for(unlinked)


def _copy_whose_original_is_gone(scene):
    scene.register(scene.old)
    scene.client.copy_model_version("models:/other/1", "copy")
    scene.client.delete_registered_model("other")


def _tagged_run(scene, name):
    run = scene.client.create_run(scene.experiment, tags={name: scene.old})
    scene.client.delete_run(run.info.run_id)


def _model_elsewhere(scene, values):
    experiment = scene.client.create_experiment("elsewhere")
    scene.client.create_logged_model(experiment, tags=values)


def _run_uri(scene):
    model = logged(scene.client, scene.old)
    return f"runs:/{model.source_run_id}/{model.name}/"


HOLDERS = {
    "pointer on another model": lambda s: s.register("s3://b/x", tags={POINTER: s.old}),
    "pointer on a logged model": lambda s: _model_elsewhere(s, {POINTER: s.old}),
    "pointer on a deleted run": lambda s: _tagged_run(s, POINTER),
    "registered by id": lambda s: s.register(s.old),
    "registered by run": lambda s: s.register(_run_uri(s)),
    "registered by path": lambda s: s.register(folder_of(s.client, s.old).as_uri()),
    "registered and copied": _copy_whose_original_is_gone,
    "source of an export": lambda s: _model_elsewhere(s, {tags.IDENTITY: s.old[8:]}),
    "source of a run": lambda s: _tagged_run(s, tags.SOURCE),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_export_stays_if_anything_refers_to_it_even_at_the_last_moment(scene, holder):
    survey = Survey("fraud", 0)
    assert next(survey.items(act=False)).action == "delete"
    HOLDERS[holder](scene)
    assert not any(item.done for item in survey.items(act=True))
    assert due("fraud", older_than=0) == set()
    assert logged(scene.client, scene.old).status == "READY"


def test_export_that_is_being_linked_again_is_spared_or_not_linked(scene, tmp_path):
    store, export = Store(), Published(logged(scene.client, scene.old))
    survey = Survey(None, 0)
    scene.client.set_logged_model_tags(export.model.model_id, {tags.LINKED: str(time.time())})
    assert next(survey.items(act=True)).reason == "it has just changed"

    scene.client.delete_logged_model(export.model.model_id)
    with pytest.raises(mlflow_export.StoreError, match="deleted before it was linked"):
        point_to(store, resolve(store, SOURCE, tmp_path), export)
    assert scene.client.get_model_version("fraud", "1").tags[POINTER] == scene.new


def test_export_stays_while_its_call_is_at_work(scene):
    scene.client.update_run(logged(scene.client, scene.old).source_run_id, "RUNNING")
    assert "in progress" in reason_for(scene.old)


def test_export_stays_if_its_successor_has_lost_its_files(scene, tmp_path):
    scene.sql(
        "UPDATE logged_models SET artifact_location = ? WHERE model_id = ?",
        *(str(tmp_path / "nowhere"), scene.new.removeprefix("models:/")),
    )
    assert "no longer whole" in reason_for(scene.old)


def test_pointer_on_a_later_page_is_found(scene, monkeypatch):
    monkeypatch.setattr("mlflow_export.tracking.inventory._EXPERIMENTS_A_SEARCH", 1)
    search = mlflow.MlflowClient.search_logged_models
    monkeypatch.setattr(
        mlflow.MlflowClient,
        "search_logged_models",
        lambda *arguments, **keywords: search(*arguments, **keywords | {"max_results": 1}),
    )
    assert due(older_than=0) == {scene.old}
    _model_elsewhere(scene, {POINTER: scene.old})
    assert "points to it" in reason_for(scene.old)


def test_pattern_takes_the_exports_of_matching_models_only(scene):
    scene.register("s3://bucket/model")
    assert due("other", older_than=0) == set()
    scene.client.rename_registered_model("fraud", "renamed")
    assert due("rena*", older_than=0) == {scene.old}
    with pytest.raises(UsageError, match=r"matches 'renamd'\. Did you mean 'renamed'"):
        prune("renamd")


@pytest.mark.parametrize("days", [-1, float("nan"), float("inf"), "30", None, True])
def test_bad_age_is_refused(days):
    with pytest.raises(UsageError, match="number of days"):
        prune(older_than=days)


def test_missing_rights_are_named(scene, monkeypatch):
    monkeypatch.setattr(mlflow.MlflowClient, "delete_logged_model", denied)
    refused = CliRunner().invoke(command, ["--older-than", "0", "--yes"])
    assert refused.exit_code == 1 and "MANAGE" in refused.stderr
    assert "deleted: 0" in refused.stderr
    monkeypatch.setattr(mlflow.MlflowClient, "get_model_version", denied)
    assert "you may not read" in reason_for(scene.old)


def test_ctrl_c_says_how_far_it_got(scene, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(mlflow.MlflowClient, "delete_logged_model", interrupt)
    stopped = CliRunner().invoke(command, ["--older-than", "0", "--yes"])
    assert stopped.exit_code == 130 and "repeat the call" in stopped.stderr


def _set_beat(scene, run_id, **changes):
    beat = heartbeat.Beat.of(scene.client.get_run(run_id)).model_copy(update=changes)
    scene.client.set_tag(run_id, tags.HEARTBEAT, beat.model_dump_json())


def test_killed_work_is_closed_and_slow_work_is_not(scene, tmp_path, ended_pid):
    store, client = Store(), scene.client
    source = resolve(store, SOURCE, tmp_path)
    own = client.create_run(scene.experiment, run_name="export-mine").info.run_id
    runs = [ExportRun(store, source, time.time(), run_id) for run_id in (None, own)]
    runs.append(CaptureRun(store, "train.py", None))
    uploads = {scene.upload(run.id) for run in runs[:2]}
    uploads.add(client.create_logged_model(scene.experiment, "net", runs[2].id).model_uri)
    others = [
        client.create_logged_model(scene.experiment, "users", own),
        client.create_logged_model(scene.experiment, "file", runs[2].id, {tags.CONTENT: "sha"}),
    ]
    ours = {f"runs:/{run.id}" for run in (runs[0], runs[2])} | uploads
    scene.pass_days(20)
    for changes, expected in [
        ({}, set()),
        ({"place": "another machine", "pid": ended_pid}, set()),
        ({"seen": time.time() - 3700}, ours),
        ({"place": heartbeat.this_place(), "seen": time.time()}, ours),
    ]:
        for run in runs:
            _set_beat(scene, run.id, **changes)
        assert due(older_than=0) == expected | {scene.old}

    assert {item.uri for item in prune(yes=True).items if item.done} == ours
    assert [client.get_run(run.id).info.status for run in runs] == ["KILLED", "RUNNING", "KILLED"]
    assert {logged(client, uri).status for uri in uploads} == {"FAILED"}
    assert {logged(client, model.model_uri).status for model in others} == {"PENDING"}
    assert due() == set()


def test_work_without_a_heartbeat_gets_days(scene):
    def start(name, values):
        run = scene.client.create_run(scene.experiment, run_name=name, tags=values)
        return f"runs:/{run.info.run_id}"

    export = start("export-fraud", {tags.SOURCE: SOURCE})
    short = {export, scene.upload(export[6:]), start("bench-fraud-onnx", {tags.BENCH: "onnx"})}
    capture = start("capture-train", {"mlflow.source.name": "train.py"})
    start("export-adopted", {tags.SOURCE: SOURCE, "mlflow.user": "someone"})
    start("capture-mine", {})
    assert due() == set()
    scene.pass_days(2)
    assert due() == short
    scene.pass_days(6)
    assert due() == short | {capture}


def test_heartbeat_is_renewed_until_the_run_ends(scene, monkeypatch):
    monkeypatch.setattr(heartbeat, "RENEW_SECONDS", 0.02)

    def seen():
        time.sleep(0.5)
        return heartbeat.Beat.of(scene.client.get_run(run.id)).seen

    with CaptureRun(Store(), "train.py", None) as run:
        first = seen()
        wait_for(lambda: seen() > first, "a renewal")
    wait_for(lambda: seen() == seen(), "the last renewal", 30)
