"""What users with few rights can do on a real server with basic auth's default settings."""

import pytest

import mlflow_export
from mlflow_export.tracking.claims import ClaimedError, claimed, is_claimed
from mlflow_export.tracking.claims_ledger import open_ledger
from mlflow_export.tracking.registry import VersionId, write_tags
from mlflow_export.tracking.store import Store
from tests.hooks.support.registry import CHAMPION, add_version, link_of, tags_of, write_rules
from tests.support.basic_auth import with_basic_auth

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.fixture(scope="module")
def users(empty_database, tmp_path_factory):
    """`admin` has made our experiments, so `reader` and `editor` may only read those too."""
    with with_basic_auth(tmp_path_factory.mktemp("auth"), empty_database) as users:
        users.add("reader")
        users.grant(users.add("editor"), "EDIT", "registered_model", "fraud")
        with users.acting("admin") as client:
            open_ledger(Store())
            Store().create_in(None, client.create_run)
        yield users


@pytest.fixture(scope="module")
def version(users):
    with users.acting("admin") as client:
        return add_version(client, "fraud", alias="champion")


def test_a_reader_converts_lists_benches_and_watches(users, version, tmp_path):
    model = "models:/fraud@champion"
    with users.acting("reader") as client:
        result = mlflow_export.export(model)
        uri, run = result["onnx"].model_uri, client.get_run(result.run_id).info
        assert result.ok and run.status == "FINISHED", result["onnx"].error
        assert client.get_experiment(run.experiment_id).name == "mlflow-export-reader"
        assert "could not be set" in result["onnx"].warnings[-1]
        assert [entry.model_uri for entry in mlflow_export.list_exports(model)] == [uri]

        rows = mlflow_export.bench(model)
        assert [row.label for row in rows] == ["source", "onnx"]
        for row in rows:
            assert client.get_run(row.run_id).data.metrics["size_bytes"] == row.size_bytes

        rules = write_rules(tmp_path, {"model": "fraud", "when": CHAMPION})
        entry = mlflow_export.reconcile(rules)[0]["onnx"]
        assert (entry.reused, entry.model_uri) == (True, uri) and not link_of(client, version)


def test_an_editor_empties_a_tag_that_it_may_not_delete(users, version):
    with users.acting("editor") as client:
        for value in ("running", None):
            write_tags(Store(), VersionId.of(version), {"export_status_tvm": value})
            assert tags_of(client, version) == {"export_status_tvm": value or ""}


def test_watchers_of_two_users_keep_each_other_out(users):
    def claim():
        return claimed(Store(), "m-1", lambda: None)

    for holder, other in (("admin", "reader"), ("reader", "admin")):
        with users.acting(holder), claim() as held, users.acting(other):
            assert is_claimed(Store(), held.subject)
            with pytest.raises(ClaimedError), claim():
                pass


@pytest.mark.parametrize("user", ["admin", "reader"])
def test_prune_warns_all_but_an_administrator_that_pointers_may_be_hidden(users, user):
    with users.acting(user):
        warnings = mlflow_export.prune().warnings
    assert any("may hide" in warning for warning in warnings) == (user != "admin")
