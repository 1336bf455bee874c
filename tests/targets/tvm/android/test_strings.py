"""Strings and dates in an Android export: from Java, from C, and on each ABI."""

import base64
import os
import subprocess
import zipfile

import mlflow
import numpy as np
import onnx_ir as ir
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mlflow_export
from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.builder import PRODUCER, Builder, concat
from mlflow_export.graphs.onnx.recipes import derived
from mlflow_export.runtime.session import Session
from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain
from tests.support.inline import inline_workers
from tests.targets.tvm.android.test_aar import QUICK_JVM, QUICK_TOOL
from tests.targets.tvm.exports import ABIS, FIXTURES, NATIVE_ABI, export

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PLANS = ["free", "gold", "", np.nan]
CITIES = ["Köln", "猫", "🐈", "a\0b", "a", '*/ "??/', "", np.nan]
UNSEEN = ["Koln", "🐕", "a\0", "a\0c", "köln", " ", "猫" * 20_000]


def frame(rows):
    table = pd.DataFrame(rows, columns=["bill", "plan", "city"], dtype=object)
    return table.astype({"bill": float})


@pytest.fixture(scope="module")
def exported(module_store, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    drawn = [
        (rng.normal(), rng.integers(len(PLANS)), rng.integers(len(CITIES))) for _ in range(400)
    ]
    rows = frame([(bill, PLANS[plan], CITIES[city]) for bill, plan, city in drawn])
    outcome = ["bleibt ✓" if bill + plan + city / 2 < 3 else "geht" for bill, plan, city in drawn]
    features = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder()), ["plan"]),
        (OneHotEncoder(handle_unknown="ignore"), ["city"]),
        remainder="passthrough",
    )
    model = make_pipeline(features, LogisticRegression()).fit(rows, outcome)
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, folder / "table", input_example=rows[:20], **settings)
    options = {"android": {"inputs": "packed", "abis": [NATIVE_ABI], "name": "table"}}
    with inline_workers():
        result = mlflow_export.export(
            folder / "table", "android", options=options, output_dir=folder
        )
    result.raise_for_status()
    archive = zipfile.ZipFile(folder / "android" / "table.aar")
    (folder / "classes.jar").write_bytes(archive.read("classes.jar"))
    (folder / "libtable.so").write_bytes(archive.read(f"jni/{NATIVE_ABI}/libtable.so"))
    write_aliases(Toolchain(host_platform(), folder / "objects"), folder)
    return model, folder


def field(text):
    if not isinstance(text, str):
        return "-"
    return base64.b64encode(text.encode("utf-16-be", "surrogatepass")).decode()


def test_java_gets_the_sources_answers_and_its_reasons(exported):
    model, folder = exported
    rows = [(n / 9 - 2, plan, c) for n, c in enumerate(CITIES + UNSEEN) for plan in PLANS]
    refused = [(1.0, "Gold", "a"), (np.nan, "gold", "a"), (1.0, "gold", "\ud83d")]
    lines = (f"{b},{field(p)},{field(c)}\n".replace("nan,", "NaN,") for b, p, c in rows + refused)
    compile_app = ["javac", *QUICK_TOOL, "-cp", "classes.jar", "-d", ".", FIXTURES / "Table.java"]
    subprocess.run(compile_app, cwd=folder, check=True)

    printed = subprocess.check_output(
        ["java", *QUICK_JVM, "-Xcheck:jni", "-cp", ".:classes.jar", "Table"],
        input="".join(lines),
        env=os.environ | {"LD_LIBRARY_PATH": str(folder)},
        cwd=folder,
        text=True,
        timeout=300,
    )

    said = [base64.b64decode(line, validate=True).decode() for line in printed.splitlines()]
    labels, shares = zip(*(line.split("|") for line in said[: len(rows)]), strict=True)
    assert list(labels) == list(model.predict(frame(rows)))
    np.testing.assert_allclose(np.float64(shares), model.predict_proba(frame(rows))[:, 1], 1e-6)
    unknown, missing, broken, *misuses = said[len(rows) :]
    assert unknown.startswith("Row 0 cannot be answered.") and "categor" in unknown
    assert "'bill'" in missing and "NaN" in missing
    assert "'city'" in broken and "not valid Unicode" in broken
    wanted = ["has 1 elements, and needs 2", "takes a String[], not", "takes a double[] or"]
    assert [text in line for text, line in zip(wanted, misuses, strict=True)] == [True] * 3


def test_a_c_program_passes_strings_as_the_header_says(exported):
    model, folder = exported
    command = ["gcc", "-Wall", "-Werror", f"-I{folder}/android/include", FIXTURES / "table.c"]
    command += ["libtable.so", "-Wl,--allow-shlib-undefined", "-o", "c"]
    subprocess.run(command, cwd=folder, check=True)
    printed = subprocess.check_output("./c", cwd=folder, env={"LD_LIBRARY_PATH": "."}, text=True)
    answer, refusal, in_batch = printed.splitlines()
    row = frame([(0.5, np.nan, "🐈")])
    assert answer == f"0 city {model.predict(row)[0]} {model.predict_proba(row)[0, 1]:.6f}"
    assert refusal.startswith("3 0 ") and "categor" in refusal
    assert in_batch == refusal.replace("3 0 ", "3 1 ")


def parser():
    """The number in a text, its cleaned length, and the day and second of a date."""
    text = ir.val("text", ir.DataType.STRING, [2, 1])
    when = ir.val("when", ir.DataType.INT64, [2, 1])
    graph = ir.Graph([text, when], [], nodes=[], opset_imports={"": 18}, name="parser")
    text, when = map(Builder(graph).wrap, graph.inputs)
    columns = [
        derived(text, [{"op": "number"}]),
        derived(text, [{"op": "strip"}, {"op": "upper"}, {"op": "length"}]),
        derived(text, [{"op": "date", "part": "days"}]),
        *(derived(when, [{"op": "date", "part": p, "unit": "us"}]) for p in ("days", "second")),
    ]
    output = concat([column.cast(np.float64) for column in columns]).value
    output.name, output.shape = "parts", ir.Shape([2, 5])
    graph.outputs.append(output)
    return ir.to_proto(ir.Model(graph, ir_version=9, producer_name=PRODUCER))


def test_each_abi_reads_numbers_and_dates(tmp_path):
    done = export(parser(), "android", tmp_path, abis=ABIS)
    moments = np.array(["2024-02-29T01:00:01", "1969-12-31T23:59:59.5", "NaT"], "datetime64[us]")
    inputs = {"text": [[" 0.1 "], ["1971-01-02"], [None]], "when": moments.view(np.int64)[:, None]}
    want = [[0.1, 3, 0, 19782, 3601], [np.nan, 10, 366, -1, 86399], [np.nan, 0, 0, 0, 0]]
    runners = android_runners(done.folder, done.manifest, done.job.scratch, None)
    assert len(runners) == len(ABIS) + 1
    for runner in runners:
        session = Session(runner, done.manifest)
        row = 3 if runner.chunks_itself else 1  # of a call, where the session makes the calls
        with pytest.raises(ValueError, match=f"Row {row} .* 'text': It is not valid Unicode"):
            session.run({"text": [["a"], ["b"], ["c"], ["\ud83d"]], "when": [[0]] * 4})
        np.testing.assert_array_equal(session.run(inputs)["parts"], want)


def test_tvms_runtime_is_refused_strings(tmp_path):
    with pytest.raises(UnsupportedError, match="the standalone library takes strings"):
        export(parser(), "android", tmp_path, runtime="relax")
