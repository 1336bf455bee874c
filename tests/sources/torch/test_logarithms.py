"""Buckets by `floor(log2(n))` and `floor(log10(n))`, on and beside the powers."""

import mlflow
import numpy as np
import pytest
import torch

import mlflow_export

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


class Buckets(torch.nn.Module):
    def forward(self, x):
        logs = torch.cat([x.abs().clamp(min=1).log2(), x.abs().clamp(min=1).log10()], 1)
        return torch.cat([logs, logs.floor(), logs.ceil()], 1)


def test_an_exact_power_is_in_its_own_bucket(tmp_path):
    example = np.array([[3], [700], [51_000]], np.float32)
    source, targets = tmp_path / "source", ["onnx", "openvino", "tvm"]
    settings = {"serialization_format": "pickle", "pip_requirements": []}
    mlflow.pytorch.save_model(
        torch.jit.script(Buckets()), source, input_example=example, **settings
    )
    result = mlflow_export.export(source, targets)
    result.raise_for_status()

    powers = np.concatenate([2.0 ** np.arange(40), 10.0 ** np.arange(12)])
    rows = np.concatenate([powers - 1, powers, powers + 1]).astype(np.float32)[:, None]
    for target in targets:
        got = mlflow.pyfunc.load_model(result[target].model_uri).predict(rows)
        np.testing.assert_allclose(got, Buckets()(torch.from_numpy(rows)), rtol=1e-6, atol=1e-6)
