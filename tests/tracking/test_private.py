"""Fails, naming it, when a release of MLflow drops a private name that is used."""

import inspect

import mlflow
import pytest

from mlflow_export.tracking import private


def test_the_active_experiment_is_read(monkeypatch):
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", "7")
    assert private.active_experiment_id() == "7"


def test_a_client_prints_its_links_through_one_method():
    assert callable(mlflow.MlflowClient("http://unused.invalid")._tracking_client._log_url)


def test_a_version_can_be_made_from_a_local_copy():
    parameters = inspect.signature(mlflow.MlflowClient._create_model_version).parameters
    assert {"local_model_path", "model_id"} <= parameters.keys()


@pytest.mark.slow
def test_the_server_and_the_client_both_have_builders_of_registry_stores():
    from mlflow.server import handlers

    own = handlers._model_registry_store_registry.get_store_builder("sqlite:///unused.db")
    assert private.registry_store_builder("sqlite:///unused.db") == own
    assert callable(private.registry_store_builder("http://unused.invalid"))
