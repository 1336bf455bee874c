"""Only workers import frameworks, so a fault that is reported before one starts costs none."""

import numpy as np
import pytest
from mlflow.models import infer_signature

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.pipeline import builds
from mlflow_export.processes import Crew
from mlflow_export.tools.inspect import inspect_model
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("module_store")

CLEAN = "a,b,c,d\n1.5,2,3,4\n5,6.5,7,8\n9,10,11,12\n"
FAULTS = {
    "short.csv": (CLEAN.replace("6.5,", ""), "line 3 has 3 values"),
    "quote.csv": (CLEAN.replace("6.5", '"6.5'), "line 3: a value starts with a quote"),
    "title.csv": ("Our rows\n" + CLEAN + "1,2,3,4\n" * 2 + "1,2\n", "line 8 has 2 values"),
    "semicolon.csv": (CLEAN.replace("6.5,", "6.5;") + "1,2,3,4\n" * 2, "line 3 has 3 values"),
    "long.csv": ("city,age\nRome,3\nBern, CH,4\nOslo,5\nRiga,6\n", "line 3 has 3 values"),
    "totals.csv": (CLEAN + "Total,1,2,3\n", "row of totals"),
    "a.json": ("[[1, 2, 3, 4],]", "comma after the last item"),
    "a.npy": (CLEAN, "content is not .npy"),
}
COMMANDS = [mlflow_export.export, mlflow_export.bench, inspect_model]


@pytest.fixture(scope="module")
def models(module_store, tmp_path_factory):
    return {
        "signed": tiny.log(signature=infer_signature(tiny.ROWS)).model_uri,
        "unsigned": tiny.log().model_uri,
        "file": tiny.save(tmp_path_factory.mktemp("bare") / "tiny.onnx"),
    }


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(Crew, "start", lambda *_: pytest.fail("A worker was started."))


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("model", ["signed", "unsigned", "file"])
def test_a_fault_in_the_file_is_reported_first(models, tmp_path, command, model):
    for name, (text, cause) in FAULTS.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(UsageError, match=cause):
            command(models[model], samples=tmp_path / name)


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("command", COMMANDS)
def test_so_is_a_value_that_the_signature_rules_out(models, tmp_path, command):
    (tmp_path / "a.csv").write_text(CLEAN.replace("6.5", "6.5o"))
    with pytest.raises(UsageError, match=r"line 3, column 'b': '6\.5o' is not a number"):
        command(models["signed"], samples=tmp_path / "a.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("inline")
def test_an_export_says_that_rows_were_left_and_its_reuse_reads_none(models, monkeypatch):
    rows = np.tile(tiny.ROWS, (501, 1))
    export = mlflow_export.export(models["signed"], samples=rows)["onnx"]
    assert [warning for warning in export.warnings if "Only the first" in warning] == [
        "Only the first 10,000 rows of the samples were read."
    ]
    monkeypatch.setattr(builds, "require_readable", lambda *_: pytest.fail("They were read."))
    assert (
        mlflow_export.export(models["signed"], samples=rows)["onnx"].model_uri == export.model_uri
    )


def test_samples_given_as_data_are_not_named_by_a_temporary_file():
    with pytest.raises(UsageError, match=r"^Cannot read the samples: ") as raised:
        mlflow_export.export(tiny.log().model_uri, samples={})
    assert "samples.npz" not in str(raised.value)
