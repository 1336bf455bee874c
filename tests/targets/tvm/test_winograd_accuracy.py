import numpy as np
import pytest
from onnx import numpy_helper

from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.samples.cases import Case, write_cases
from mlflow_export.targets.tvm.android.runners import android_runners
from tests.targets.tvm.exports import export, graph

pytestmark = pytest.mark.slow

IMAGE = np.random.default_rng(0).normal(size=(1, 32, 16, 16)).astype("float32")
FILTERS = np.pad(np.eye(32, dtype="float32")[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])


def export_identity(target, directory, atol):
    """Export a convolution that copies its input: exact when direct, and not with Winograd."""
    model = graph(
        "(float[1, 32, 16, 16] x) => (float[1, 32, 16, 16] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(FILTERS, "w"))
    write_cases(directory / "cases", [Case("generated", 0, {"x": IMAGE}, {"y": IMAGE})])
    return export(model, target, directory, atol=atol)


def test_winograd_is_kept_within_the_tolerance(tmp_path):
    done = export_identity("tvm", tmp_path, atol=1e-4)
    assert done.converted.details["weight_bytes"] > 1.7 * FILTERS.nbytes
    assert done.converted.warnings == ()


@pytest.mark.parametrize("target", ["tvm", "android"])
def test_winograd_gives_way_where_it_would_break_the_tolerance(target, tmp_path):
    done = export_identity(target, tmp_path, atol=1e-10)

    assert f"{target}.winograd=false" in done.converted.warnings[0]
    if target == "tvm":
        runners = [TvmRunner(done.folder, done.manifest)]
    else:
        runners = android_runners(done.folder, done.manifest, done.job.scratch, None)
    for runner in runners:
        np.testing.assert_array_equal(runner.run({"x": IMAGE})["y"], IMAGE)
