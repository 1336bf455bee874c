import contextlib
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import tempfile
import types
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pytest
import yaml
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from sklearn.manifold import Isomap
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import LabelSpreading

import mlflow_export
from mlflow_export.cli import audit as audit_command
from mlflow_export.cli import project
from mlflow_export.errors import ExportError
from mlflow_export.hooks.state import State
from mlflow_export.report.audit import audit_page, print_audit
from mlflow_export.tools.audit import run
from mlflow_export.tools.audit.blockers import blockers_of
from mlflow_export.tracking import tags
from tests.support import older, tiny
from tests.support.commands import CLI
from tests.support.inline import inline_workers
from tests.support.snapshots import everything_stored
from tests.support.stores import wait_for

pytestmark = pytest.mark.slow

ODD_NAME = "<img src=x onerror=alert(1)> [bold red]odd"
SECRETS = ("hunter2", "Ada Lovelace")


def register(client, name, source):
    with contextlib.suppress(mlflow.MlflowException):
        client.create_registered_model(name)
    return client.create_model_version(name, source)


def fitted(*steps):
    model = make_pipeline(*steps).fit(tiny.ROWS, np.arange(20) % 2)
    signature = mlflow.models.infer_signature(tiny.ROWS)
    return mlflow.sklearn.log_model(
        model, signature=signature, serialization_format="cloudpickle", pip_requirements=[]
    ).model_uri


def scripted(client, name, folder, body):
    """A model that runs `body` as it loads."""
    model = folder / name
    (model / "code").mkdir(parents=True)
    (model / "code" / f"{name}_loader.py").write_text(f"def _load_pyfunc(path):\n    {body}\n")
    flavor = {"loader_module": f"{name}_loader", "code": "code"}
    signature = mlflow.models.infer_signature(tiny.ROWS)
    description = mlflow.models.Model(flavors={"python_function": flavor}, signature=signature)
    description.save(model / "MLmodel")
    register(client, name, model.as_uri())


def copy_of(client, export, **changes):
    """Another export of the same source, without the cost of converting again."""
    original = older.logged(client, export)
    model = client.create_logged_model(original.experiment_id, tags=original.tags | changes)
    client.log_model_artifacts(model.model_id, older.folder_of(client, export))
    client.finalize_logged_model(model.model_id, "FAILED" if tags.FAILED in changes else "READY")
    return f"models:/{model.model_id}"


@pytest.fixture(scope="module")
def audited(module_store, tmp_path_factory):
    client, folder = module_store, tmp_path_factory.mktemp("models")
    plain = tiny.log().model_uri
    for _ in range(5):
        register(client, "plain", plain)
    client.set_registered_model_alias("plain", "champion", 2)
    with pytest.warns(FutureWarning):
        client.transition_model_version_stage("plain", 3, "Production")
        client.transition_model_version_stage("plain", 4, "Archived")
    register(client, "bare", tiny.save(folder / "bare.onnx").as_uri())
    register(client, "two-steps", fitted(Isomap(), LabelSpreading()))
    register(client, ODD_NAME, fitted(LabelSpreading()))
    shutil.rmtree(older.folder_of(client, tiny.log(register="gone").model_uri))
    register(client, "gone", (folder / "nowhere").as_uri())
    client.set_registered_model_alias("gone", "logged", 1)
    scripted(client, "leaky", folder, "raise ValueError('Ada Lovelace, pg://me:hunter2@db/x')")
    scripted(client, "needy", folder, "import absent_package")
    client.create_registered_model("empty")
    client.create_registered_model("plain-onnx", {tags.REGISTERED_FROM: "plain"})
    register(client, "plain-onnx", plain)

    tiny.log(register="shipped")
    tried = []
    (scratch := folder / "scratch").mkdir()
    with inline_workers(), pytest.MonkeyPatch.context() as patch:
        export = mlflow_export.export("models:/shipped/1")["onnx"].model_uri
        copy_of(client, export, **{tags.LABEL: "old", tags.REVISION: "1"})
        copy_of(client, export, **{tags.LABEL: "wrong", tags.FAILED: "It differs."})
        cut = copy_of(client, export, **{tags.LABEL: "cut"})
        (older.folder_of(client, cut) / "model.onnx").unlink()
        client.delete_logged_model(
            (lost := copy_of(client, export, **{tags.LABEL: "lost"})).removeprefix("models:/")
        )
        refusal = "tvm: cannot convert models:/shipped/1\n  It raised KeyError: 'Ada Lovelace'"
        for name, value in {
            tags.pointer("lost"): lost,
            tags.STATUS_PREFIX + "tvm": State("unsupported", refusal, "abc", attempts=1),
        }.items():
            client.set_model_version_tag("shipped", 1, name, str(value))

        def counting(source, *arguments, real=run.try_targets):
            tried.append((source.name, len(list(scratch.iterdir()))))
            return real(source, *arguments)

        before = everything_stored(client)
        patch.setattr(run, "try_targets", counting)
        patch.setattr(tempfile, "tempdir", str(scratch))
        models = mlflow_export.audit()
    return types.SimpleNamespace(
        models=models,
        by_name={model.name: model for model in models},
        tried=tried,
        left=list(scratch.iterdir()),
        unchanged=everything_stored(client) == before,
    )


def verdict(audited, name):
    return audited.by_name[name].versions[0].targets[0]


def test_audit_writes_nothing_and_keeps_one_models_files_at_a_time(audited):
    assert audited.unchanged and not audited.left
    assert {folders for _, folders in audited.tried} == {1}


def test_versions_in_use_are_audited_and_a_shared_source_is_tried_once(audited):
    versions = audited.by_name["plain"].versions
    assert [(v.version, v.roles) for v in versions] == [
        ("5", ["latest"]),
        ("3", ["Production"]),
        ("2", ["@champion"]),
    ]
    assert {v.targets[0].status for v in versions} == {"would convert"}
    names = [name for name, _ in audited.tried]
    assert names.count("plain") == 1 and "shipped" not in names
    assert "plain-onnx" not in audited.by_name and audited.by_name["empty"].versions == ()


def test_each_export_has_its_state_and_revision(audited):
    (version,) = audited.by_name["shipped"].versions
    assert {e.label: (e.state, e.revision) for e in version.exports} == {
        "onnx": ("verified", 2),
        "old": ("older revision", 1),
        "wrong": ("failed a recheck", 2),
        "cut": ("damaged", 2),
        "lost": ("deleted", None),
        "tvm": ("refused", None),
    }
    assert version.targets[0].status == "exported"


def test_every_blocker_is_listed_and_ranked_by_the_models_it_holds_up(audited):
    assert [(b.kind, b.what, b.models) for b in verdict(audited, "two-steps").blockers] == [
        ("estimator", "There is no converter for the estimator LabelSpreading", 2),
        ("estimator", "There is no converter for the estimator Isomap", 1),
    ]
    assert [verdict(audited, name).blockers[0].what for name in ("gone", "leaky", "needy")] == [
        "The model's files cannot be read",
        "The model does not load: ValueError",
        "The module absent_package is not installed",
    ]


def test_files_that_are_gone_are_one_blocker_however_they_were_registered(audited):
    found = [(b.kind, b.models) for _, _, b in audited.by_name["gone"].blocked()]
    assert found == [("files", 1)] * 2


def test_table_ranks_blockers_and_keeps_names_as_text(audited, capsys):
    print_audit(audited.models)
    text = capsys.readouterr().out
    assert ODD_NAME in text and not any(secret in text for secret in SECRETS)
    first = next(line for line in text.splitlines() if line.startswith("#"))
    assert first.split()[:2] == ["#1", "2"] and "LabelSpreading" in first
    assert "9 models: 1 exported, 2 would convert, 5 held up, 1 without versions." in text


def test_page_shows_the_ranking_in_a_browser_and_loads_nothing(audited, tmp_path):
    (file := tmp_path / "audit.html").write_text(audit_page(audited.models, "<b>*"), "utf-8")
    assert not any(secret in file.read_text() for secret in SECRETS)
    program = shutil.which("chromium")
    assert program, "install chromium"
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        page = playwright.chromium.launch(executable_path=program, args=[offline]).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        cells = page.locator("#blocker-1 td").all_inner_texts()
        assert cells[1] == "2" and "LabelSpreading" in cells[2] and ODD_NAME in cells[4]
        assert page.locator("img, script, b").count() == 0
        page.locator("#models tr", has_text="two-steps").get_by_role("link").first.click()
        assert page.locator("tr:target").get_attribute("id") == "blocker-1"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.screenshot(path=tmp_path / "audit.png", full_page=True)
    assert requests == [file.as_uri()]


def test_command_prints_a_list_and_writes_the_page(audited, tmp_path):
    page = tmp_path / "audit.html"
    done = CliRunner().invoke(audit_command.command, ["[es]*", "--json", "--html", str(page)])
    listed = json.loads(done.stdout)
    assert [(entry["name"], entry["ok"]) for entry in listed] == [
        ("empty", False),
        ("shipped", True),
    ]
    assert done.stderr.strip() == f"Wrote {page}." and "shipped" in page.read_text()
    done = CliRunner().invoke(audit_command.command, ["nothing*", "--json"])
    assert json.loads(done.stdout) == [] and "No registered model" in done.stderr


def test_mlflow_run_audits_and_gates(audited, inline, monkeypatch, capsys):
    entries = yaml.safe_load((Path(__file__).parents[2] / "MLproject").read_text())["entry_points"]
    # These two change the whole process.
    monkeypatch.setattr(project, "_return_to_callers_folder", lambda: None)
    monkeypatch.setattr(project, "as_a_program", contextlib.nullcontext)
    monkeypatch.setattr(project, "main", lambda words: audit_command.command(words[1:]))
    for entry, given, shown in (
        ("audit", {"pattern": "ship*", "options": "worker.timeout=5"}, "1 model: 1 exported"),
        ("main", {"model_uri": "models:/plain/1", "publish": "false"}, "Nothing was written"),
    ):
        values = {n: p["default"] for n, p in entries[entry]["parameters"].items() if p != "string"}
        name, *arguments = entries[entry]["command"].format(**values | given).split()[3:]
        with pytest.raises(SystemExit, match="0"):
            project.run(name, arguments)
        assert shown in "".join(capsys.readouterr())
    assert mlflow_export.list_exports("models:/plain/1") == []


def test_verdicts_agree_with_convert(audited, inline):
    """Last of those that share the store, since it publishes."""
    for name in ("bare", "two-steps", "needy"):
        entry, expected = mlflow_export.export(f"models:/{name}/1")["onnx"], verdict(audited, name)
        assert entry.status == expected.status.replace("would convert", "verified")
    (model,) = mlflow_export.audit("bare")
    assert model.versions[0].targets[0].status == "exported"


def test_crash_does_not_stop_the_audit_and_ctrl_c_leaves_nothing(store, tmp_path):
    marker = tmp_path / "pid"
    (scratch := tmp_path / "scratch").mkdir()
    scripted(store, "crashes", tmp_path, "import os; os.abort()")
    wait = f"import os, time; open({str(marker)!r}, 'w').write(str(os.getpid())); time.sleep(900)"
    scripted(store, "hangs", tmp_path, wait)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def until(condition):
        def look():
            with contextlib.suppress(BlockingIOError):
                shown.extend(os.read(screen, 1 << 20))
            return condition()

        return wait_for(look, "the audit")

    variables = os.environ | {"TMPDIR": str(scratch), "TERM": "xterm"}
    process = subprocess.Popen([*CLI, "audit"], stderr=terminal, env=variables)
    try:
        worker = until(lambda: marker.exists() and marker.read_text())
        process.send_signal(signal.SIGINT)
        until(lambda: process.poll() is not None and b"interrupted" in shown)
    finally:
        process.kill()
        os.close(screen)
        os.close(terminal)
    assert process.returncode == 130 and b"Traceback" not in shown
    assert b"1/2" in shown and b"models:/hangs/1" in shown
    assert not list(scratch.iterdir()) and not psutil.pid_exists(int(worker))


def test_wrong_calls_are_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(mlflow, "get_registry_uri", lambda: f"sqlite:///{tmp_path}/mlflow.db")
    for arguments, message in {
        (): "There is no registry",
        ("models:/fraud/1",): "Give a registered name",
        ("*", "onx"): "Did you mean 'onnx'",
    }.items():
        with pytest.raises(mlflow_export.UsageError, match=message):
            mlflow_export.audit(*arguments)
    done = CliRunner().invoke(audit_command.command, ["--html", f"{tmp_path}/no/page.html"])
    assert "Cannot write" in str(done.exception) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(30))
def test_blocker_is_the_same_whatever_names_numbers_and_values_it_quotes(seed):
    draw = random.Random(seed)
    name, row = ("".join(draw.choices(of, k=seed % 12)) for of in ("aé_ 1./[", "aé 1.'\"()[]:"))
    number = draw.choice([draw.randint(-9999, 9999), draw.gauss(0, 1e-7)])
    kind = draw.choice(["ValueError", "BadRow"])
    message = f"Input '{name}' of models:/a/{abs(number)} fails on {number} rows: {kind}: "
    (blocker,) = blockers_of(ExportError(f"{message}{row}.\nDrop '{name}'."))
    assert (blocker.what, blocker.advice) == (f"Input … of … fails on … rows: {kind}", "Drop ….")
