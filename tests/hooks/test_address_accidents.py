"""An address when its source is a copy, or when files go missing."""

import pytest

from mlflow_export.hooks import losses
from mlflow_export.hooks.api import reconcile
from mlflow_export.tracking.resolve import local_path
from tests.hooks.support.registry import (
    CHAMPION,
    add_version,
    as_unknown_flavor,
    factor_of,
    link_of,
    status_of,
    write_rules,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


@pytest.fixture
def champions(tmp_path):
    rule = {"model": "fraud", "when": CHAMPION, "register": "{name}-{label}"}
    return write_rules(tmp_path, rule)


def champion(client):
    return client.get_model_version_by_alias("fraud-onnx", "champion")


def served(client):
    return factor_of(client, champion(client).source)


def notice(client):
    return client.get_registered_model("fraud-onnx").tags["export_behind_onnx_champion"]


def folder_of(client, uri):
    return local_path(client.get_logged_model(uri.removeprefix("models:/")).artifact_location)


def test_copy_is_not_taken_for_the_model_that_now_has_its_originals_name(store, champions):
    add_version(store, "dev", 2)
    add_version(store, "trial", 3)
    store.copy_model_version("models:/dev/1", "fraud")
    store.set_registered_model_alias("fraud", "champion", "1")
    store.rename_registered_model("dev", "retired")
    store.rename_registered_model("trial", "dev")
    assert reconcile(champions)[0].ok
    assert served(store) == 2


def test_rollback_to_a_lost_export_makes_it_again_in_the_same_pass(store, champions, monkeypatch):
    monkeypatch.setattr(losses.Losses, "search", lambda *_: False)  # as among many exports
    first = add_version(store, "fraud", 2, alias="champion")
    reconcile(champions)
    add_version(store, "fraud", 3, alias="champion")
    reconcile(champions)
    (folder_of(store, link_of(store, first)) / "model.onnx").unlink()
    store.set_registered_model_alias("fraud", "champion", "1")
    (result,) = reconcile(champions)
    assert (result.ok, result["onnx"].registered_as) == (True, "models:/fraud-onnx/3")
    assert served(store) == 2


def test_alias_outlasts_an_absent_volume_and_a_replaced_source(store, champions, tmp_path):
    version = add_version(store, "fraud", 2, alias="champion")
    reconcile(champions)
    volume = folder_of(store, version.source).parents[1]
    volume.rename(tmp_path / "away")
    assert not reconcile(champions)[0].ok
    assert status_of(store, version).startswith("failed")
    assert "which has lost files" in notice(store)
    (tmp_path / "away").rename(volume)
    assert served(store) == 2

    store.delete_registered_model("fraud")
    add_version(store, "fraud", alias="champion", damage=as_unknown_flavor)
    reconcile(champions)
    assert "the export of an earlier models:/fraud/1, because models:/fraud/1 has" in notice(store)
