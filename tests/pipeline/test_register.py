"""`convert --register`, on a real SQLite store."""

import json
import threading

import pytest
from click.testing import CliRunner
from mlflow import MlflowClient, MlflowException

import mlflow_export
from mlflow_export import UsageError
from mlflow_export.cli import convert
from mlflow_export.pipeline import register
from mlflow_export.pipeline import run as pipeline
from mlflow_export.pipeline.address_name import AddressName
from mlflow_export.tools.inspect import inspect_model
from mlflow_export.tracking import claims
from mlflow_export.tracking.store import Store
from tests.hooks.support.registry import add_version, factor_of, registered
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize(
    ("name", "labels", "many", "cause"),
    [
        ("{name}-{target}", ["onnx"], False, "it has {target}, and only {name} and {label}"),
        ("{name", ["onnx"], False, "it has {,"),
        ("{name.__class__}", ["onnx"], False, "only {name} and {label}"),
        ("{name}", ["onnx"], False, "the source's own name"),
        ("{name}-fast", ["onnx", "tvm"], False, "onnx and tvm would share"),
        ("fraud-{label}", ["onnx"], True, "the pattern matches would share"),
        ("models:/fraud-onnx", ["onnx"], False, "a name with ':'"),
        ("fraud@champion", ["onnx"], False, "a name with '@'"),
        ("x" * 257, ["onnx"], False, "at most 256"),
        (" ", ["onnx"], False, "Give a name"),
        (True, ["onnx"], False, "Give a name"),
    ],
)
def test_name_that_cannot_work_is_refused(name, labels, many, cause):
    with pytest.raises(UsageError) as refusal:
        AddressName.parse(name, labels, many)
    assert cause in str(refusal.value)


def test_placeholders_in_a_models_own_name_stay_text():
    assert AddressName("{name}-{label}").of("a{label}\\1", "onnx") == "a{label}\\1-onnx"


@pytest.mark.slow
def test_export_is_registered_once_and_loads_from_its_address(module_store, tmp_path):
    tiny.log(register="tiny")
    made = mlflow_export.export("models:/tiny/1")["onnx"]
    assert "registered_as" not in made.to_dict()
    arguments = ["models:/tiny/1", "--register", "{name}-{label}"]
    done = CliRunner().invoke(convert.command, [*arguments, "--json"])
    (entry,) = json.loads(done.stdout)["exports"]
    assert (entry["reused"], entry["registered_as"]) == (True, "models:/tiny-onnx/1")
    assert "models:/tiny-onnx/1" in CliRunner().invoke(convert.command, arguments).stdout

    (version,) = module_store.search_model_versions("name = 'tiny-onnx'")
    assert version.source == made.model_uri
    assert version.tags["mlflow_export_source"] == "models:/tiny/1"
    assert version.tags["mlflow_export_label"] == "onnx"
    owner = module_store.get_registered_model("tiny-onnx").tags["export_registered_from"]
    assert owner == "models:/tiny"
    assert module_store.get_experiment_by_name("mlflow-export-claims") is None
    tiny.assert_answers("models:/tiny-onnx/1")

    assert mlflow_export.verify("models:/tiny-onnx/1", samples=tiny.ROWS).ok
    assert [e.model_uri for e in mlflow_export.list_exports("models:/tiny-onnx/1")] == [
        made.model_uri
    ]
    source, export = mlflow_export.bench("models:/tiny-onnx/1")
    assert (source.label, export.label, export.model_uri) == ("source", "onnx", made.model_uri)
    folder = mlflow_export.download("models:/tiny-onnx/1", "onnx", tmp_path)
    assert inspect_model("models:/tiny-onnx/1").inputs == inspect_model(folder).inputs


@pytest.mark.slow
def test_name_that_is_taken_is_refused_before_converting(module_store, monkeypatch):
    add_version(module_store, "a")
    add_version(module_store, "b")
    module_store.create_registered_model("theirs")
    mlflow_export.export("models:/a/1", register="ours")
    monkeypatch.setattr(pipeline, "record_source", None)
    for model, to, name, cause in [
        ("b", "onnx", "theirs", "did not create"),
        ("b", "onnx", "b", "own name"),
        ("b", "onnx", "ours", "onnx exports of models:/a, and these are onnx exports of models:/b"),
        ("a", "openvino", "ours", "these are openvino exports"),
    ]:
        with pytest.raises(UsageError, match=cause):
            mlflow_export.export(f"models:/{model}/1", to, register=name)
    with pytest.raises(UsageError, match="--no-publish"):
        mlflow_export.export("models:/a/1", register="ours", publish=False)
    assert module_store.get_registered_model("theirs").tags == {}
    assert registered(module_store, "theirs") == []


@pytest.mark.slow
def test_files_and_runs_share_an_address(module_store, tmp_path):
    path = tiny.save(tmp_path / "net.onnx", tiny.network(1))
    info = tiny.log(tiny.network(2))
    for model, number in [(path, 1), (f"runs:/{info.run_id}/tiny", 2), (path, 1)]:
        entry = mlflow_export.export(model, register="loose")["onnx"]
        assert entry.registered_as == f"models:/loose/{number}"
        tiny.assert_answers(entry.registered_as, seed=number)


@pytest.mark.slow
def test_versions_are_told_apart_by_more_than_number_or_export(module_store):
    def export(number):
        return mlflow_export.export(f"models:/twice/{number}", register="twice-onnx")["onnx"]

    add_version(module_store, "twice", 2)
    module_store.copy_model_version("models:/twice/1", "twice")
    first, copy = export(1), export(2)
    module_store.delete_registered_model("twice")
    add_version(module_store, "twice", 3)
    successor = export(1)
    assert first.model_uri == copy.model_uri
    assert [entry.registered_as[-1] for entry in (first, copy, successor)] == ["1", "2", "3"]
    assert factor_of(module_store, successor.model_uri) == 3


@pytest.mark.slow
def test_refused_export_is_not_registered(module_store):
    add_version(module_store, "odd", damage=lambda folder: (folder / "model.onnx").write_text("?"))
    assert not mlflow_export.export("models:/odd/1", register="odd-onnx").ok
    assert module_store.search_registered_models(filter_string="name = 'odd-onnx'") == []


@pytest.mark.slow
def test_faults_in_registering_fail_the_call_and_leave_one_version(module_store, monkeypatch):
    add_version(module_store, "flaky")
    create = MlflowClient.create_model_version

    def refused(*arguments, **keywords):
        raise MlflowException("The registry is read-only.")

    def repeated(*arguments, **keywords):  # as MLflow's client does when the answer is lost
        create(*arguments, **keywords)
        return create(*arguments, **keywords)

    monkeypatch.setattr(MlflowClient, "create_model_version", refused)
    entry = mlflow_export.export("models:/flaky/1", register="flaky-onnx")["onnx"]
    assert entry.status == "failed"
    assert "but not registered" in entry.error and "read-only" in entry.error
    monkeypatch.setattr(MlflowClient, "create_model_version", repeated)
    entry = mlflow_export.export("models:/flaky/1", register="flaky-onnx")["onnx"]
    assert (entry.reused, entry.registered_as) == (True, "models:/flaky-onnx/1")
    assert registered(module_store, "flaky-onnx") == ["models:/flaky/1"]


@pytest.mark.slow
def test_call_waits_for_a_watcher_that_is_registering(store):
    add_version(store, "busy")
    mlflow_export.export("models:/busy/1")
    caller = threading.Thread(
        target=lambda: mlflow_export.export("models:/busy/1", register="busy-onnx")
    )
    with claims.claimed(Store(), register.claim_subject("models:/busy"), lambda: None):
        caller.start()
        caller.join(1.5)
        assert caller.is_alive() and registered(store, "busy-onnx") == []
    caller.join()
    assert registered(store, "busy-onnx") == ["models:/busy/1"]


@pytest.mark.slow
def test_description_lists_exports_unless_a_person_wrote_it(module_store):
    def described(number):
        return module_store.get_model_version("noted", number).description

    def exported(number, **keywords):
        entry = mlflow_export.export(f"models:/noted/{number}", **keywords).exports[0]
        return entry.model_uri.removeprefix("models:/")

    add_version(module_store, "noted")
    module_store.copy_model_version("models:/noted/1", "noted")
    module_store.update_model_version("noted", 2, "Trained on March's data.")
    first, other = exported(1), exported(1, options={"onnx.variant": "b"})
    assert first in described(1) and other in described(1)
    exported(2)
    assert described(2) == "Trained on March's data."

    module_store.update_model_version("noted", 1, before := f"Mine.\n{described(1)}\n\nAlso mine.")
    second = exported(1, force=True)
    assert described(1).count("\n") == before.count("\n")
    assert described(1).startswith("Mine.\n") and described(1).endswith("\n\nAlso mine.")
    assert second in described(1) and other in described(1) and first not in described(1)
