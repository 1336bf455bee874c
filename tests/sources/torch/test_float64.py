from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from torch import nn

from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.sources.torch import TorchAdapter, float64
from tests.sources.torch.models import Net, log, rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store")]

ROWS = {"input": rows(3, 4)}


def adapter_for(model, form="pickle"):
    folder = mlflow.artifacts.download_artifacts(log(model, form, input_example=rows(2, 4)))
    adapter = TorchAdapter(Path(folder), mlflow.models.Model.load(folder), SourceOptions())
    adapter.inputs = adapter.bind((TensorSpec(name="input", dtype="float32", shape=(-1, 4)),))
    return adapter


@pytest.mark.parametrize("form", ["pickle", "pt2"])
def test_the_copy_keeps_what_float32_loses_and_leaves_the_model_alone(form):
    def lossy(self, x):
        return (self.same(x @ self.eye + torch.zeros(4)).to(x.dtype) + 1e8) - 1e8

    adapter = adapter_for(Net(lossy, same=nn.PReLU(init=1), eye=torch.eye(4)), form)
    wide = adapter.predict_in_float64(ROWS)
    np.testing.assert_allclose(wide["output"], ROWS["input"], atol=1e-7)
    narrow = adapter.predict(ROWS)["output"]
    assert narrow.dtype == np.float32
    assert not narrow.any()
    assert torch.get_default_dtype() == torch.float32


def test_code_that_insists_on_float32_has_no_float64_answer():
    adapter = adapter_for(Net(lambda self, x: self.a(x.float()), a=nn.Linear(4, 2)))
    assert adapter.predict_in_float64(ROWS) is None


def test_a_large_model_is_not_copied(monkeypatch):
    monkeypatch.setattr(float64, "_MAX_WEIGHT_BYTES", 39)
    assert adapter_for(nn.Linear(4, 2)).predict_in_float64(ROWS) is None
