"""What users with few rights can do on a real server with basic auth's default settings."""

import uuid

import pytest

import mlflow_export
from mlflow_export.tracking.claims import ClaimedError, claimed, is_claimed
from mlflow_export.tracking.registry import VersionId, write_tags
from mlflow_export.tracking.store import Store
from tests.hooks.support.registry import (
    CHAMPION,
    add_version,
    factor_of,
    link_of,
    status_of,
    tags_of,
    write_rules,
)
from tests.support.basic_auth import with_basic_auth

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.fixture(scope="module")
def users(empty_database, tmp_path_factory):
    """`first` has made our experiments, so `reader` and `editor` may only read those too."""
    with with_basic_auth(tmp_path_factory.mktemp("auth"), empty_database) as users:
        for user in ("owner", "first", "reader", "editor"):
            users.add(user)
        users.grant("editor", "EDIT", "registered_model", "*")
        with users.acting("first") as client, claimed(Store(), "m-0", lambda: None):
            Store().create_in(None, client.create_run)
        yield users


@pytest.fixture
def version(users):
    with users.acting("owner") as client:
        return add_version(client, f"m{uuid.uuid4().hex[:8]}", 3.0, alias="champion")


def experiment_of(client, uri):
    model = client.get_logged_model(uri.removeprefix("models:/"))
    return client.get_experiment(model.experiment_id).name


@pytest.mark.parametrize(
    ("user", "experiment"), [("first", "mlflow-export"), ("reader", "mlflow-export-reader")]
)
def test_a_reader_converts_and_finds_the_export_again(users, version, user, experiment, tmp_path):
    model = f"models:/{version.name}@champion"
    with users.acting(user) as client:
        result = mlflow_export.export(model)
        uri = result["onnx"].model_uri
        assert result.ok and factor_of(client, uri) == 3.0, result["onnx"].error
        assert experiment_of(client, uri) == experiment
        assert client.get_run(result.run_id).info.status == "FINISHED"
        assert "could not be set" in result["onnx"].warnings[-1] and not tags_of(client, version)
        again = mlflow_export.export(model)["onnx"]
        assert (again.reused, again.model_uri) == (True, uri)
        assert [entry.model_uri for entry in mlflow_export.list_exports(model)] == [uri]
        assert mlflow_export.verify(mlflow_export.download(model, "onnx", tmp_path)).ok


def test_a_reader_benches_what_another_exported(users, version):
    with users.acting("owner"):
        mlflow_export.export(version.source)
    with users.acting("reader") as client:
        rows = mlflow_export.bench(version.source)
        assert [row.label for row in rows] == ["source", "onnx"]
        for row in rows:
            run = client.get_run(row.run_id)
            assert (run.info.status, run.data.metrics["size_bytes"]) == ("FINISHED", row.size_bytes)


def test_a_readers_watcher_keeps_an_address_though_it_cannot_link(users, version, tmp_path):
    rule = {"model": version.name, "when": CHAMPION, "register": "{name}-{label}"}
    rules = write_rules(tmp_path, rule)
    with users.acting("reader") as client:
        first, second = (mlflow_export.reconcile(rules)[0]["onnx"] for _ in range(2))
        assert (second.reused, second.model_uri) == (True, first.model_uri)
        served = client.get_model_version_by_alias(f"{version.name}-onnx", "champion")
        assert (served.version, served.source) == ("1", first.model_uri)
        assert not tags_of(client, version)


def test_a_watcher_that_may_edit_the_model_links_and_unlinks(users, version, tmp_path):
    rules = write_rules(tmp_path, {"model": version.name, "when": CHAMPION})
    with users.acting("editor") as client:
        for _ in range(2):
            (result,) = mlflow_export.reconcile(rules)
            assert link_of(client, version) == result["onnx"].model_uri
            assert status_of(client, version).startswith("verified")
            write_tags(Store(), VersionId.of(version), dict.fromkeys(tags_of(client, version)))
            assert not any(tags_of(client, version).values())
        assert result["onnx"].reused


@pytest.mark.parametrize(("holder", "other"), [("first", "reader"), ("reader", "first")])
def test_watchers_of_two_users_keep_each_other_out(users, holder, other):
    with users.acting(holder), claimed(Store(), holder, lambda: None) as held, users.acting(other):
        assert is_claimed(Store(), held.subject)
        with pytest.raises(ClaimedError), claimed(Store(), holder, lambda: None):
            pass
    with users.acting(other), claimed(Store(), holder, lambda: None):
        pass
