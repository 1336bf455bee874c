import mlflow
import numpy as np
import pytest

import mlflow_export
from mlflow_export.report.terminal import print_exports
from mlflow_export.report.units import size
from tests.support.graphs import save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store", "inline")]


def test_the_table_and_the_report_show_a_librarys_size_and_winograds_part(tmp_path, capsys):
    text = "g (float[1,96,16,16] x) => (float[1,96,16,16] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    filters = np.random.default_rng(0).normal(0, 0.05, (96, 96, 3, 3))
    source = save_graph(tmp_path / "net.onnx", text, w=filters)

    def export(variant, winograd):
        options = {"android": {"abis": "x86_64", "variant": variant, "winograd": winograd}}
        options["check.skip"] = "large"  # Winograd spreads the rounding of one huge value
        result = mlflow_export.export(source, "android", options=options, output_dir=tmp_path)
        result.raise_for_status()
        (library,) = (tmp_path / f"android_{variant}").glob("jni/x86_64/*.so")
        return result, library.stat().st_size

    (fast, large), (direct, small) = export("fast", True), export("direct", False)
    reused = export("fast", True)[0]["android"]

    capsys.readouterr()
    print_exports([reused, direct["android"]])
    table = capsys.readouterr().out
    (library,) = reused.libraries
    assert reused.reused
    assert library.growth == pytest.approx(large / small, rel=0.05)
    assert f"x86_64 {size(large)} ({library.growth:.1f}x by Winograd)" in table
    assert f"x86_64 {size(small)}  " in table
    assert direct["android"].notes == ()
    report = mlflow.artifacts.load_text(f"runs:/{fast.run_id}/report.html")
    assert f"x86_64 {size(large)}" in report
    assert "android.winograd=false" in report


@pytest.mark.parametrize("target", ["tvm", "android"])
def test_winograd_gives_way_where_it_would_fail_on_large_values(target, tmp_path):
    text = "g (float[1,96,16,16] x) => (float[1,96,16,16] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    filters = np.random.default_rng(0).normal(0, 0.05, (96, 96, 3, 3))
    options = {"android.abis": "x86_64"} if target == "android" else {}
    source = save_graph(tmp_path / "net.onnx", text, w=filters)
    export = mlflow_export.export(source, target, options=options)[target]
    assert export.status == "verified", export.error
    assert any("direct ones" in warning for warning in export.warnings)
