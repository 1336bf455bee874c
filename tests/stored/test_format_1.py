"""What the first release stored still opens. `make.py` wrote these files, from commit 763aa63."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest

import mlflow_export
from mlflow_export.hooks.plan import plan
from mlflow_export.hooks.rules import read_rules
from mlflow_export.tracking.lookup import Published
from tests.support import tiny

STORED = Path(__file__).with_name("format_1")
EXPORTS = sorted(path.stem for path in STORED.glob("*.zip"))
TAGS = json.loads((STORED / "tags.json").read_text())


def unpacked(name, folder):
    shutil.unpack_archive(STORED / f"{name}.zip", folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPORTS)
def test_export_verifies(name, tmp_path, inline):
    entry = mlflow_export.verify(unpacked(name, tmp_path))
    assert (entry.status, entry.label) == ("verified", name.partition("-")[2]), entry.error


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in EXPORTS if n[:4] != "tiny" and "android" not in n])
def test_export_loads_and_gives_the_sources_answers(name, tmp_path):
    known = json.loads((STORED / f"{name.partition('-')[0]}.json").read_text())
    model = mlflow.pyfunc.load_model(unpacked(name, tmp_path))
    if name.startswith("churn"):
        assert model.predict(pd.DataFrame(known["rows"])).tolist() == known["answers"]
    else:
        allowed = {"fp16": 1e-2, "int8": 1e-1}.get(name[-4:], 1e-5)
        got = model.predict(np.array(known["rows"], np.float32))
        np.testing.assert_allclose(got, known["answers"], atol=allowed)


def test_export_of_an_onnx_source_loads(tmp_path):
    tiny.assert_answers(unpacked("tiny-onnx", tmp_path))


def test_rules_find_the_versions_that_they_tagged_up_to_date():
    rules, wanted = read_rules(STORED / "rules.yaml"), {}
    for stored in TAGS["versions"]:
        version = SimpleNamespace(**stored)
        covering = [rule for rule in rules if rule.covers(version.name)]
        for want in plan(version, version.aliases, covering, {}).wants:
            wanted[version.name, want.label] = want.state and want.state.status
            assert want.state.status != "verified" or not want.due, want.why
    assert wanted == {
        ("network", "onnx"): "verified",
        ("network", "openvino_fp16"): "verified",
        ("network", "onnx_plain"): "verified",
        ("churn", "onnx"): "verified",
        ("churn", "openvino"): "unsupported",
    }


def test_tags_of_exports_are_read_whole():
    for stored in TAGS["exports"]:
        entry = Published(SimpleNamespace(**stored)).entry()
        check = json.loads(stored["tags"]["mlflow_export_check"])
        assert entry.ok and entry.label == stored["tags"]["mlflow_export_label"]
        assert (entry.check.rows, len(entry.check.outputs)) == (
            check["rows"],
            len(check["outputs"]),
        )
