"""The main job against a real `mlflow server` with proxied artifacts, and its page in a browser."""

import json
import os
import shutil
import sys
import traceback
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import mlflow_export
from tests.hooks.support.servers import Proxy
from tests.support import planted, tiny
from tests.support.commands import cli
from tests.support.stores import free_port, mlflow_server, serving, using_store

pytestmark = pytest.mark.slow

HOSTILE = (
    "<img src=x onerror=\"document.title='run'\"><script>document.title='run'<\\script>{{7*7}}"
)


@pytest.fixture(scope="module")
def server(empty_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    shutil.copyfile(empty_database, folder / "mlflow.db")
    with mlflow_server(folder) as uri, using_store(uri) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "install chromium"
    local_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[local_only])


def test_export_through_a_server_is_served_without_this_package(server, tmp_path):
    info = tiny.log(register="served", input_example=tiny.ROWS[:2])
    assert server.get_logged_model(info.model_id).artifact_location.startswith("mlflow-artifacts:")
    done = cli("convert", "models:/served/1", "--to", "onnx,openvino", "--json")
    exports = {entry["label"]: entry["model_uri"] for entry in json.loads(done.stdout)["exports"]}
    tags = server.get_model_version("served", 1).tags
    assert tags == {f"mlflow_export_{label}": uri for label, uri in exports.items()}
    assert all(line.startswith("[") for line in done.stderr.splitlines()), done.stderr
    location = server.get_logged_model(info.model_id).artifact_location
    assert mlflow_export.export(location)["onnx"].model_uri == exports["onnx"]

    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mlflow_export'] = None")
    url = f"http://127.0.0.1:{(port := free_port())}"
    serve = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local"]
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "PATH": path}
    command = [*serve, "-m", exports["openvino"], "-p", str(port)]
    with serving(command, f"{url}/ping", tmp_path / "serve.log", variables):
        body = json.dumps({"inputs": tiny.ROWS.tolist()}).encode()
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{url}/invocations", body, headers)
        ) as r:
            predictions = json.load(r)["predictions"]
    np.testing.assert_allclose(predictions["left"], tiny.answers(tiny.ROWS)["left"], atol=1e-5)


def test_a_password_in_the_uri_is_neither_stored_nor_shown_when_uploads_fail(
    server, inline, monkeypatch, tmp_path, capsys, caplog
):
    def refuse_exports(method, path, body, forward):
        if "missing" in path:
            raise ConnectionResetError
        return 503 if method == "PUT" and "/models/" in path else forward()

    tiny.log(register="guarded")
    server.set_registered_model_alias("guarded", "champion", "1")
    rules = tmp_path / "rules.yaml"
    rules.write_text("version: 1\nrules: [{model: guarded, when: {alias: champion}}]")
    password = "hun%2Fter" + "Two9"
    with Proxy(server.tracking_uri, refuse_exports) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.uri.replace("//", f"//ann:{password}@"))
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        (result,) = mlflow_export.reconcile(rules)
        with pytest.raises(mlflow_export.StoreError) as raised:
            mlflow_export.export("models:/missing@champion")
        done = cli("list", "models:/missing@champion", status=2)

    place = server.get_run(result.run_id).info.artifact_uri
    files = Path(
        mlflow.artifacts.download_artifacts(
            place, dst_path=tmp_path / "run", tracking_uri=server.tracking_uri
        )
    )
    told = [
        *(result["onnx"].error, str(server.get_model_version("guarded", "1").tags), done.stderr),
        *((files / name).read_text() for name in ("report.html", "result.json")),
        "".join(traceback.format_exception(raised.value)),
    ]
    assert "503" in told[0] and not [text for text in told if "http://***@127.0.0.1" not in text]
    (database,) = tmp_path.parent.glob("server[0-9]*/mlflow.db")
    stored = [path for path in database.parent.rglob("*") if path.is_file()]
    everything = [
        *told,
        *capsys.readouterr(),
        caplog.text,
        *(p.read_text("latin-1") for p in stored),
    ]
    assert not [text for text in everything if "terTwo9" in text]


def test_report_shows_hostile_names_as_text_alone_and_in_mlflows_viewer(
    server, inline, browser, monkeypatch, tmp_path
):
    planted.plant(monkeypatch, "openvino", planted.openvino_with_changed_weight)
    names = (f"in</code>{HOSTILE}", f"out</svg>{HOSTILE}", "right")
    tiny.log(tiny.network(names=names), register=HOSTILE)
    result = mlflow_export.export(f"models:/{HOSTILE}/1", "onnx,openvino,tflite")
    assert [entry.status for entry in result.exports] == ["verified", "mismatch", "unsupported"]

    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    path = mlflow.artifacts.download_artifacts(
        f"runs:/{result.run_id}/report.html", dst_path=tmp_path
    )
    page.goto(f"file://{path}")
    assert page.title() == f"Exports of {HOSTILE}"
    assert (len(requests), page.locator("img, script").count()) == (1, 0)
    verdicts = page.locator("#verdicts .status").all_inner_texts()
    assert verdicts == ["verified", "mismatch", "unsupported"]
    assert names[0] in page.locator("#onnx").inner_text()
    assert f'load_model("{result["onnx"].model_uri}")' in page.locator("#onnx pre").inner_text()
    refusal = page.locator("#openvino").inner_text()
    assert "diverges from it is MatMul" in refusal
    assert result["openvino"].check.outputs[0].worst_rows[0] in refusal
    worst, limit = (
        page.locator(f"#openvino {s}").first for s in ("polyline", "[stroke-dasharray]")
    )
    assert worst.bounding_box()["y"] < limit.bounding_box()["y"]

    experiment = server.get_run(result.run_id).info.experiment_id
    page.goto(
        f"{server.tracking_uri}/#/experiments/{experiment}/runs/{result.run_id}/artifacts/report.html",
        timeout=180_000,
    )
    heading = page.frame_locator("main iframe").locator("h1")
    expect(heading).to_have_text(f"Exports of {HOSTILE}", timeout=180_000)
    assert page.title() != "run"


def test_one_click_leads_from_a_versions_page_to_the_export_and_its_report(server, inline, browser):
    name = "a_b_ (*eu*) [x] <b>"
    tiny.log(register=name)
    result = mlflow_export.export(f"models:/{name}/1", register="linked")
    tiny.assert_answers(result["onnx"].registered_as)
    context = browser.new_context()
    context.set_default_timeout(180_000)

    def link(page, text):
        return page.get_by_role("link", name=text, exact=True)

    def click(page, text):
        with page.expect_popup() as tab:  # MLflow opens a description's links in a new one
            link(page, text).click()
        return tab.value

    (address := context.new_page()).goto(f"{server.tracking_uri}/#/models/linked/versions/1")
    source = click(address, f"models:/{name}/1")
    expect(source.get_by_text("Verified exports, listed by")).to_be_visible(timeout=180_000)
    for text in ("export", "report"):
        assert link(source, text).get_attribute("href") == link(address, text).get_attribute("href")
    model_id = result["onnx"].model_uri.removeprefix("models:/")
    click(source, "export").get_by_text(model_id, exact=True).wait_for()
    heading = click(address, "report").frame_locator("main iframe").locator("h1")
    expect(heading).to_have_text(f"Exports of {name}", timeout=180_000)
    context.close()
