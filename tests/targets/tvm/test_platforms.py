"""`tvm.platform`: libraries for other Linux machines, through the public interface."""

import json
import platform

import mlflow
import numpy as np
import onnx
import pytest
from elftools.elf.elffile import ELFFile
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

import mlflow_export
from mlflow_export.runtime.tvm_runner import cpu_flags
from tests.targets.tvm.exports import classifier
from tests.targets.tvm.test_pipeline import with_open_batch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="names what is foreign to x86-64"),
]


def test_a_library_for_a_board_is_checked_under_qemu_and_loads_only_there(store, inline, tmp_path):
    onnx.save(with_open_batch(classifier()), source := tmp_path / "pets.onnx")
    options = {"tvm": {"platform": "linux-aarch64"}}

    result = mlflow_export.export(source, to="tvm", options=options, output_dir=tmp_path)

    result.raise_for_status()
    export, folder = result["tvm_linux_aarch64"], tmp_path / "tvm_linux_aarch64"
    assert [run.split(" (")[0] for run in export.check.runs] == [
        "host twin of linux-aarch64",
        "linux-aarch64 under qemu",
    ]
    assert mlflow_export.verify(folder).check.executed_on == "qemu"
    with pytest.raises(RuntimeError, match="for Linux on aarch64, and this is Linux on x86_64"):
        mlflow.pyfunc.load_model(export.model_uri)
    measured = mlflow_export.bench(source)[-1]
    assert measured.latency_median_ms is None and "on aarch64 can time it" in measured.note
    with (folder / "libpets.so").open("rb") as file:
        elf = ELFFile(file)
        assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {65536}
        assert not list(elf.iter_sections("SHT_GNU_verneed"))
        needed = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
    assert needed == {"libc.so.6", "libm.so.6", "libpthread.so.0"}


def test_a_library_for_servers_has_each_level_checked_and_demands_none(store, inline, tmp_path):
    rows, classes = load_iris(return_X_y=True)
    model = RandomForestClassifier(5, random_state=0).fit(rows, classes)
    saving = {"serialization_format": "pickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, tmp_path / "iris", input_example=rows, **saving)
    options = {"tvm": {"platform": "linux-x86_64"}}

    result = mlflow_export.export(tmp_path / "iris", "tvm", options=options, output_dir=tmp_path)

    result.raise_for_status()
    export = result["tvm_linux_x86_64"]
    details = json.loads((tmp_path / export.label / "export.json").read_text())["details"]
    levels = ["x86-64", "x86-64-v3", *["x86-64-v4"] * ("avx512vl" in cpu_flags())]
    assert [variant["name"] for variant in details["variants"]["linux-x86_64"]] == levels
    assert all(any(f"({level})" in run for run in export.check.runs) for level in levels)
    assert details["run_batch"]["block"] and "cpu_features" not in details
    many = np.tile(rows, (3, 1))
    assert list(mlflow.pyfunc.load_model(export.model_uri).predict(many)) == list(
        model.predict(many)
    )
