"""Outputs whose sizes depend on values: a bound and a count in C and Java, trimmed in Python."""

import json
import os
import subprocess
import zipfile

import mlflow
import numpy as np
import onnx
import pytest

import mlflow_export
from mlflow_export.runtime.recipes import Unanswerable
from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain
from tests.targets.tvm.android.test_aar import QUICK_JVM, QUICK_TOOL
from tests.targets.tvm.exports import FIXTURES, NATIVE_ABI, export, graph

pytestmark = pytest.mark.slow


def selector():
    return graph(
        """(float[1, 12, 2] x) => (float[N, 2] kept, float[1] kept_count, int64[3, M] places) {
            zero = Constant<value_float = 0.0>()
            axes = Constant<value_ints = [1, 2]>()
            last = Constant<value_int = 1>()
            second = Gather<axis = 2>(x, last)
            above = Greater(second, zero)
            found = NonZero(above)
            rows = Transpose(found)
            kept = GatherND(x, rows)
            kept_count = ReduceMax<keepdims = 0>(x, axes)
            low = Constant<value_float = -1.0>()
            below = Less(x, low)
            places = NonZero(below)
        }"""
    )


def test_the_pyfunc_trims_what_the_check_has_passed(store, inline, tmp_path):
    onnx.save(selector(), source := tmp_path / "selector.onnx")
    (entry,) = mlflow_export.export(source, to="tvm", output_dir=tmp_path / "out").exports
    assert entry.ok, entry.error
    kept = json.loads((tmp_path / "out/tvm/export.json").read_text())["outputs"][0]
    assert (kept["shape"], kept["bound"], kept["count"]) == ([-1, 2], [12, 2], "kept_count_")
    assert "_OUTPUT_0_COUNTED_BY 3" in (tmp_path / "out/tvm/include/selector.h").read_text()
    model = mlflow.pyfunc.load_model(str(tmp_path / "out/tvm"))
    for shift in (-9, 0, 9):
        x = np.float32(np.random.default_rng(0).normal(shift, size=(1, 12, 2)))
        answer = model.predict(x)
        assert list(answer) == ["kept", "kept_count", "places"]
        np.testing.assert_array_equal(answer["kept"], x[x[..., 1] > 0], strict=True)
        np.testing.assert_array_equal(answer["places"], np.argwhere(x < -1).T, strict=True)


@pytest.mark.parametrize("runtime", ["standalone", "relax"])
def test_passing_the_bound_is_an_error_and_reaching_it_is_not(runtime, tmp_path):
    made = export(selector(), "android", tmp_path, bound=9, runtime=runtime)
    assert made.converted.outputs[0].bound == (9, 2)
    for runner in android_runners(made.folder, made.manifest, made.job.scratch, None):
        made.assert_agrees(runner)
        x = np.zeros((1, 12, 2), np.float32)
        x[0, :9] = 1
        assert runner.run({"x": x})["kept"].shape == (9, 2)
        x[0, 9] = 1
        on_tvm = "TVM's runtime" in runner.title
        with pytest.raises(RuntimeError if on_tvm else Unanswerable, match=r"bound|out of range"):
            runner.run({"x": x})


def test_java_gets_the_counts_and_the_error(tmp_path):
    made = export(selector(), "android", tmp_path, name="selector", bound=9, abis=[NATIVE_ABI])
    with zipfile.ZipFile(made.folder / "selector.aar") as aar:
        aar.extract("classes.jar", tmp_path)
    write_aliases(Toolchain(host_platform(), tmp_path / "objects"), tmp_path)
    compile_app = ["javac", *QUICK_TOOL, "-cp", "classes.jar", "-d", ".", FIXTURES / "Counts.java"]
    subprocess.run(compile_app, cwd=tmp_path, check=True)
    printed = subprocess.check_output(
        ["java", *QUICK_JVM, "-cp", ".:classes.jar", "Counts"],
        env=os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{made.folder / 'jni' / NATIVE_ABI}"},
        cwd=tmp_path,
        text=True,
        timeout=300,
    )
    counted, refused = printed.splitlines()
    assert counted == "kept_count_ 2 [1.0, 1.0, 1.0, 1.0, 0.0]" and "`bound`" in refused
