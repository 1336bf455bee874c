"""The signature that a copy gets for Unity Catalog. The exports are stored ones, with less."""

import json

import mlflow
import pandas as pd
import pytest
import yaml

from mlflow_export.errors import UnsupportedError
from mlflow_export.tracking.signatures import complete_signature
from tests.stored.test_format_1 import STORED, unpacked


def without(folder, *parts):
    description = yaml.safe_load((folder / "MLmodel").read_text())
    description["signature"] |= dict.fromkeys(parts)
    (folder / "MLmodel").write_text(yaml.safe_dump(description))
    return folder


@pytest.mark.parametrize("parts", [("outputs",), ("inputs", "outputs")])
def test_a_table_model_answers_as_before_with_the_signature_it_is_given(parts, tmp_path):
    known = json.loads((STORED / "churn.json").read_text())
    rows, folder = pd.DataFrame(known["rows"]), without(unpacked("churn-onnx", tmp_path), *parts)
    complete_signature(folder, "models:/m-1", "Unity Catalog")
    model = mlflow.pyfunc.load_model(folder)
    answers, signature = model.predict(rows), model.metadata.signature
    assert answers.tolist() == known["answers"]
    assert set(signature.inputs.input_names()) == set(rows)
    assert signature.outputs == mlflow.models.infer_signature(answers).inputs


def test_a_model_whose_inputs_are_unknown_is_refused(tmp_path):
    (tmp_path / "MLmodel").write_text("flavors: {sklearn: {}}")
    with pytest.raises(UnsupportedError, match=r"(?s)takes only models with a signature.*example"):
        complete_signature(tmp_path, "models:/m-1", "Unity Catalog")
