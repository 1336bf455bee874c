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
