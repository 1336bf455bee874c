"""The report's snippets, and the golden rows as JSON that they run on."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import mlflow
import numpy as np
import onnx
import pandas as pd
import pytest
import requests
from onnx import helper

import mlflow_export
from mlflow_export.records.manifest import Limit, Manifest
from mlflow_export.report.snippets import snippets_for
from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain
from tests.support import tiny
from tests.support.commands import run
from tests.support.inline import inline_workers
from tests.support.snippets import AS_EXPECTED, run_snippet, section_of, snippets_of
from tests.support.stores import free_port, serving
from tests.targets.tvm.exports import NATIVE_ABI

pytestmark = pytest.mark.slow

NAMES = ('a "b" \\ */ ??/ </script>\n#error \\u000a é 🐈', "constructor", "`${x}` {{ 7*7 }} %s'")
ANDROID_JSON = "/usr/share/java/json-android.jar"


@pytest.fixture(scope="module")
def export(module_store, tmp_path_factory):
    def exported(uri, to, **keywords):
        folder = tmp_path_factory.mktemp("exports")
        with inline_workers():
            result = mlflow_export.export(uri, to, output_dir=folder, **keywords)
        result.raise_for_status()
        return result, folder

    return exported


@pytest.fixture(scope="module")
def network(export):
    return export(tiny.log(tiny.network(names=NAMES)).model_uri, "onnx,openvino")


def customers(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "plan": rng.choice(["gold", "free", "très bien"], count),
            "since": pd.to_datetime(rng.integers(10**9, 17 * 10**8, count), unit="s"),
            "bill": rng.normal(50, 20, count),
            "note": [f"private-{seed}-{row}" for row in range(count)],
        }
    )


@pytest.fixture(scope="module")
def table(export):
    """Its source, and then as `export` returns."""

    def predict(model_input):
        price = model_input["plan"].map({"gold": 2.0, "free": 0.5}).fillna(1.0)
        worth = model_input["bill"] * price + model_input["since"].dt.month
        return pd.DataFrame({"worth": worth, "tier": np.where(worth > 60, "high", "low")})

    signature = mlflow.models.infer_signature(customers(3, 0))
    with mlflow.start_run():
        uri = mlflow.pyfunc.log_model(
            name="worth", python_model=predict, signature=signature, pip_requirements=[]
        ).model_uri
    options = {"android.abis": NATIVE_ABI}
    to = "onnx,openvino,tvm,android"
    return uri, *export(uri, to, samples=customers(40, 1), options=options)


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("label", "name"),
    [("onnx", "onnx.mjs"), ("onnx", "onnx.py"), ("openvino", "openvino.c")],
)
def test_a_snippet_tells_right_from_wrong_whatever_the_names(network, tmp_path, label, name):
    result, folder = network
    shutil.copytree(folder / label, tmp_path / label)
    source = snippets_of(result, label)[name]
    assert run_snippet(source, tmp_path) == AS_EXPECTED

    rows = strict_json(path := tmp_path / label / "golden/rows.json")
    rows["calls"][-1]["outputs"][-1]["data"][-1] += 0.02
    path.write_text(json.dumps(rows))
    assert "DIFFER" in run_snippet(source, tmp_path, status=1)


def test_golden_rows_hold_the_sources_answers_and_are_hashed(network):
    folder = network[1] / "onnx"
    rows = strict_json(folder / "golden/rows.json")
    ((given,), (left, _)) = rows["calls"][0].values()
    assert (rows["answers_of"], given["name"], given["dtype"]) == ("source", NAMES[0], "float32")
    want = tiny.answers(np.float32(given["data"]).reshape(given["shape"]))["left"]
    np.testing.assert_allclose(np.reshape(left["data"], left["shape"]), want, atol=1e-5)
    assert left["rtol"] == 1e-3 and 0 < left["atol"] < 1e-3
    hashed = json.loads((folder / "export.json").read_text())["files"]
    assert {f"golden/{name}.json" for name in ("rows", "request", "response")} <= hashed.keys()


@pytest.mark.parametrize(("label", "name"), [("onnx", "onnx.mjs"), ("tvm", "library.c")])
def test_a_snippet_passes_strings_and_dates(table, label, name):
    _, result, folder = table
    source = snippets_of(result, label)[name]
    assert run_snippet(source, folder) == AS_EXPECTED
    assert "A date is a count" in source and "A date is a count" in section_of(result, label)


def test_the_java_snippet_runs_the_aar_with_androids_json(table, tmp_path):
    _, result, folder = table
    zipfile.ZipFile(next((folder / "android").glob("*.aar"))).extractall(tmp_path)
    (tmp_path / "Golden.java").write_text(snippets_of(result, "android")["android.java"])
    shutil.copy(Path(__file__).with_name("Assets.java"), tmp_path)
    write_aliases(Toolchain(host_platform(), tmp_path / "objects"), tmp_path)
    classes = ("-cp", f".:classes.jar:{ANDROID_JSON}")
    run("javac", "--release", "8", *classes, "Golden.java", "Assets.java", cwd=tmp_path)
    libraries = {"LD_LIBRARY_PATH": f"{tmp_path}:{tmp_path / 'jni' / NATIVE_ABI}"}
    done = run("java", *classes, "Assets", folder / "android", cwd=tmp_path, **libraries)
    assert done.stdout == AS_EXPECTED


def test_a_graph_that_needs_the_loaders_recipes_gets_no_snippet_without_it(table):
    _, result, folder = table
    assert list(snippets_of(result, "openvino")) == ["serve.sh"]
    assert "values that the loader computes" in section_of(result, "openvino")
    taken = json.loads((folder / "openvino/export.json").read_text())["graph_inputs"]
    given = strict_json(folder / "openvino/golden/rows.json")["calls"][0]["inputs"]
    assert [(t["name"], t["dtype"]) for t in given] == [(t["name"], t["dtype"]) for t in taken]


def test_a_snippet_says_what_the_loader_would_have_done(network):
    manifest = Manifest.read(folder := network[1] / "onnx")
    assert snippets_for(folder, manifest, "uri").cautions == ()
    calling = manifest.calling.model_copy(update={"settings": {"light": True, "text": {}}})
    limits = (Limit(input=NAMES[0], reason="It overflows.", high=10),)
    changed = manifest.model_copy(update={"calling": calling, "limits": limits})
    *programs, served = snippets_for(folder, changed, "uri").items
    assert [own.name for own in programs] == ["onnx.mjs", "onnx.c", "onnx.py"]
    assert all("tokens, not text" in own.source and "`limits`" in own.source for own in programs)
    assert "`limits`" not in served.source


def test_no_sample_is_in_the_json_or_the_report(table):
    _, result, folder = table
    texts = [path.read_text() for path in folder.glob("*/golden/*.json")]
    assert len(texts) == 10
    stored = "".join(texts) + mlflow.artifacts.load_text(f"runs:/{result.run_id}/report.html")
    assert "private-" not in stored
    assert not any(repr(bill)[:9] in stored for bill in customers(40, 1)["bill"].tolist())


def test_values_that_json_has_no_number_for_reach_node(export):
    graph = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18]>
        g (int64[n, 1] id, float16[n, 2] half, float[n, 2] x)
            => (int64[n, 1] same, float16[n, 2] negated, float[n, 2] copy) {
            same = Identity(id)
            negated = Neg(half)
            copy = Identity(x)
        }"""
    )
    samples = {
        "id": np.array([[2**63 - 1], [2**53 + 1], [-(2**63)], [3]] * 4),
        "half": np.float16([[6e-8, -0.0], [65504, 0.1], [np.inf, 1], [2, np.nan]] * 4),
        "x": np.float32([[1, 2], [np.inf, np.nan], [-np.inf, 0.1], [3, 4]] * 4),
    }
    options = {"check.golden": "samples"}
    result, folder = export(tiny.log(graph).model_uri, "onnx", samples=samples, options=options)
    inputs = strict_json(folder / "onnx/golden/rows.json")["calls"][0]["inputs"]
    assert {str(2**53 + 1), str(-(2**63))} <= set(inputs[0]["data"])
    assert {"Infinity", "-Infinity", "NaN", 0.1} <= set(inputs[2]["data"])
    assert run_snippet(snippets_of(result, "onnx")["onnx.mjs"], folder) == AS_EXPECTED


def test_the_curl_snippet_judges_each_output_by_its_own_tolerance(export):
    graph = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 18]>
        g (float[n, 1] x) => (float[n, 1] price, float[n, 1] share, int64[n, 1] code) {
            million = Constant<value_float = 1e6>()
            price = Mul(x, million)
            share = Sigmoid(x)
            code = Cast<to = 7>(price)
        }"""
    )
    result, folder = export(tiny.log(graph).model_uri, "onnx")
    jq = snippets_of(result, "onnx")["serve.sh"].partition("answer.json &&")[2]
    for name, change, status in [("price", 1, 0), ("share", 0.1, 1), ("code", 1, 1)]:
        predictions = strict_json(folder / "onnx/golden/response.json")["predictions"]
        predictions[name][0][0] += change
        (folder / "answer.json").write_text(json.dumps({"predictions": predictions}))
        assert subprocess.run(["sh", "-c", jq], cwd=folder, check=False).returncode == status


def test_a_large_image_is_kept_out_of_the_json(export):
    nodes = [helper.make_node("GlobalAveragePool", ["image"], ["mean"])]
    graph = tiny.model_of(nodes, {"image": [1, 3, 260, 260]}, {"mean": [1, 3, 1, 1]})
    result, folder = export(tiny.log(graph).model_uri, "onnx")
    assert (folder / "onnx/golden/rows.json").stat().st_size < 1000
    assert run_snippet(snippets_of(result, "onnx")["onnx.mjs"], folder) == AS_EXPECTED


def test_a_small_environment_from_the_requirements_serves_the_export(table, tmp_path):
    source, result, folder = table
    run("uv", "venv", "--seed", "--python", sys.executable, small := tmp_path / "small", cwd=folder)
    run("uv", "pip", "install", "--python", small, "-r", "onnx/requirements.txt", cwd=folder)
    files = [path for path in small.rglob("*") if not path.is_symlink() and path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 300e6

    port, log = str(free_port()), tmp_path / "serve.log"
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"PATH": f"{small / 'bin'}:{os.defpath}", "PYTHONDONTWRITEBYTECODE": ""}
    del variables["MLFLOW_TRACKING_URI"], variables["MLFLOW_EXPERIMENT_ID"]
    serve = [small / "bin/mlflow", "models", "serve", "-m", folder / "onnx", "-p", port]
    url, fresh = f"http://127.0.0.1:{port}", customers(30, 2)
    with serving([*serve, "--env-manager", "local"], f"{url}/ping", log, variables):
        curl = snippets_of(result, "onnx")["serve.sh"].partition("&\n\n")[2].replace("$port", port)
        assert run("sh", "-ec", curl, cwd=folder).stdout == AS_EXPECTED
        body = json.loads(fresh.to_json(orient="split", date_format="iso", double_precision=15))
        got = requests.post(f"{url}/invocations", json={"dataframe_split": body}, timeout=60).json()
    want = mlflow.pyfunc.load_model(source).predict(fresh)
    pd.testing.assert_frame_equal(pd.DataFrame(got["predictions"]), want, check_dtype=False)
    assert "mismatches" not in log.read_text()
