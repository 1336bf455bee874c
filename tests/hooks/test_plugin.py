import os
import socket
import subprocess
import sys

import mlflow
import pytest
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore

from mlflow_export.hooks import plugin
from mlflow_export.hooks.receiver import bind, receiving
from tests.hooks.support.registry import promote
from tests.support.stores import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def wrapped(store):
    return mlflow.MlflowClient(store.tracking_uri, f"export+{store.tracking_uri}")


def send_to(listener, monkeypatch):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/webhook"
    monkeypatch.setenv("MLFLOW_EXPORT_WEBHOOK_URL", url)
    monkeypatch.setenv("MLFLOW_EXPORT_WEBHOOK_SECRET", "s3cret")


@pytest.fixture
def woken(monkeypatch):
    send_to(listener := bind("0"), monkeypatch)
    with receiving(listener, "s3cret", (names := []).append, dict):
        yield names


def first_version(client):
    client.create_registered_model("m")
    return client.create_model_version("m", "/nowhere")


def test_each_change_that_a_rule_can_depend_on_wakes_the_watcher(store, wrapped, woken):
    version = first_version(store)
    promote(store, version, "Staging")  # the plain store stays plain
    for count, change in enumerate(
        (
            lambda: promote(wrapped, version),
            lambda: wrapped.set_registered_model_alias("m", "champion", "1"),
            lambda: wrapped.delete_registered_model_alias("m", "champion"),
            lambda: wrapped.create_model_version("m", "/nowhere"),
            lambda: wrapped.copy_model_version("models:/m/1", "copy"),
            lambda: wrapped.rename_registered_model("m", "renamed"),
        )
    ):
        change()
        wait_for(lambda: len(woken) > count, "the hint")  # noqa: B023
    assert woken == ["m", "m", "m", "m", "copy", "renamed"]
    assert store.get_model_version("renamed", "1").current_stage == "Production"


def test_the_store_keeps_its_class_and_its_errors(store, wrapped):
    assert isinstance(plugin.open_store(f"export+{store.tracking_uri}"), SqlAlchemyStore)
    with pytest.raises(mlflow.MlflowException, match="not found"):
        wrapped.set_registered_model_alias("missing", "champion", "1")


def test_a_transition_does_not_wait_for_a_watcher_that_never_answers(store, wrapped, monkeypatch):
    monkeypatch.setattr(plugin, "_TIMEOUT_SECONDS", 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        send_to(silent, monkeypatch)
        promote(wrapped, first_version(store))
        silent.settimeout(120)
        with silent.accept()[0] as unanswered:
            assert unanswered.recv(13) == b"POST /webhook"
    assert store.get_model_version("m", "1").current_stage == "Production"


@pytest.mark.parametrize("is_set_up", [True, False])
def test_a_watcher_that_is_down_or_unnamed_costs_one_warning(
    store, wrapped, monkeypatch, caplog, is_set_up
):
    caplog.set_level("WARNING")  # libraries that other tests use change the root logger's level
    monkeypatch.setattr(plugin, "_messenger", messenger := plugin._Messenger())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if is_set_up:
            send_to(closed, monkeypatch)
        version = first_version(store)
        for stage in ("Staging", "Production"):
            promote(wrapped, version, stage)
            wait_for(lambda: not any(t.is_alive() for t in messenger._threads), "the attempt")
    assert caplog.text.count("could not wake the watcher") == 1
    assert store.get_model_version("m", "1").current_stage == "Production"


def test_the_plugin_imports_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import mlflow_export.hooks.plugin; "
        "print(*{n.split('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ)
    assert imported.split() == ["mlflow_export"]
