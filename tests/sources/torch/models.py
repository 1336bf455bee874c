"""Logs small real torch models, exports them, and compares the export's pyfunc with torch."""

import mlflow
import numpy as np
import torch
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec
from torch import nn

import mlflow_export
from mlflow_export.system.versions import if_taken


class Net(nn.Module):
    """`Net(lambda self, x: self.a(x), a=nn.Linear(2, 3))`"""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, second=None):
        return self.function(self, x) if second is None else self.function(self, x, second)


def rows(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def schema(**tensors):
    """Each is a shape, or a type and a shape. `_` is a tensor without a name."""
    typed = {n: t if isinstance(t[0], str) else ("float32", t) for n, t in tensors.items()}
    return Schema(
        [TensorSpec(np.dtype(t), shape, n.strip("_") or None) for n, (t, shape) in typed.items()]
    )


def signature(**tensors):
    return ModelSignature(schema(**tensors))


def log(model, form="pickle", **arguments):
    chosen = if_taken(mlflow.pytorch.log_model, serialization_format=form)
    assert chosen or form == "pickle", f"this MLflow cannot log a model as {form}"
    with mlflow.start_run():
        return mlflow.pytorch.log_model(
            model, name="net", pip_requirements=[], **chosen, **arguments
        ).model_uri


def export(uri, to="onnx", **arguments):
    return mlflow_export.export(uri, to=to, **arguments)[to]


def pyfunc(exported):
    assert exported.ok, exported.error
    return mlflow.pyfunc.load_model(exported.model_uri)


def answer(model, *inputs, **named):
    with torch.no_grad():
        return model(
            *map(torch.from_numpy, inputs), **{n: torch.from_numpy(a) for n, a in named.items()}
        )


def assert_close(got, want):
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5)


def assert_same_answers(exported, model, *inputs):
    loaded = pyfunc(exported)
    for array in inputs:
        assert_close(loaded.predict(array), answer(model, array))
