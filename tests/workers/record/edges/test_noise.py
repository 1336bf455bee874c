"""Rows on which the source disagrees with itself prove nothing, and refuse nothing."""

import mlflow
import numpy as np
import pytest

import mlflow_export

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store", "inline")]


def test_network_that_is_chaotic_on_noise_is_judged_on_its_samples():
    """Like a deep network with batch norm, it blows up whatever is unlike its training rows."""
    import torch

    class Touchy(torch.nn.Module):
        def forward(self, x):
            roughness = (x[:, 1:] - x[:, :-1]).square().mean(1, keepdim=True)
            return x[:, :3] + torch.sin(1e9 * roughness.square())

    levels = np.random.default_rng(0).normal(0, 0.5, (20, 1)).round(1).astype(np.float32)
    samples, fresh = np.repeat(levels, 40, axis=1), np.full((1, 40), 0.75, np.float32)
    info = mlflow.pytorch.log_model(
        Touchy(), name="m", serialization_format="pickle", pip_requirements=[]
    )
    entry = mlflow_export.export(info.model_uri, samples=samples)["onnx"]
    assert entry.ok, entry.error
    assert {edge.kind: edge.left_out for edge in entry.check.edges}["generated"] > 32
    got = mlflow.pyfunc.load_model(entry.model_uri).predict(fresh)
    np.testing.assert_allclose(got, fresh[:, :3], atol=1e-5)


def test_without_samples_it_is_judged_on_smooth_rows():
    import torch

    class Touchy(torch.nn.Module):
        def forward(self, x):
            roughness = ((x[:, 1:] - x[:, :-1]).square().mean(1, keepdim=True) - 0.05).relu()
            return x[:, :3] + torch.sin(1e9 * roughness.square())

    noise = np.random.default_rng(0).normal(size=(2, 400)).astype(np.float32)
    info = mlflow.pytorch.log_model(Touchy(), name="m", input_example=noise, pip_requirements=[])
    entry = mlflow_export.export(info.model_uri)["onnx"]
    assert entry.ok, entry.error
    assert entry.check.rows > 32


def test_ids_in_a_table_of_floats_are_not_nudged_into_other_ids():
    import torch

    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.plans = torch.nn.Embedding(7, 1)

        def forward(self, x):
            return self.plans(x[:, 0].long()) + x[:, 1:]

    rng = np.random.default_rng(0)
    example = np.column_stack([np.arange(7), rng.normal(size=7)]).astype(np.float32)
    info = mlflow.pytorch.log_model(Mixed(), name="m", input_example=example, pip_requirements=[])
    entry = mlflow_export.export(info.model_uri)["onnx"]
    assert entry.ok and not entry.warnings, entry.error
    assert "generated" not in {edge.kind for edge in entry.check.edges}
