import runpy

import keras
import mlflow
import numpy as np
import pytest

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.tools.inspect import inspect_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]

ROWS = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
LAYERS = """
import keras

class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def bent(x):
    return x * x
"""


def network(*layers):
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), *layers])


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_keras_file_with_custom_layers_converts_given_their_code(store, tmp_path, name):
    (code := tmp_path / "layers.py").write_text(LAYERS)
    own = runpy.run_path(str(code), run_name="__main__")
    model = network(own["Doubled"](), keras.layers.Dense(2, own["bent"]))
    model.save(path := tmp_path / name)
    with pytest.raises(UsageError, match=r"needs 'Doubled'.*\n.*source.code_paths"):
        mlflow_export.export(path)
    result = mlflow_export.export(path, options={"source.code_paths": code})
    result.raise_for_status()
    for uri in (result.source.uri, result["onnx"].model_uri):
        np.testing.assert_allclose(
            mlflow.pyfunc.load_model(uri).predict(ROWS), model(ROWS), 1e-4, 1e-5
        )


def test_a_keras_file_loads_where_code_may_not_run_and_its_code_never_does(tmp_path, monkeypatch):
    network(keras.layers.Lambda(lambda x: x + 1)).save(path := tmp_path / "lambda.keras")
    with pytest.raises(UsageError, match="safe mode"):
        inspect_model(path)
    network().save_weights(path := tmp_path / "model.weights.h5")
    with pytest.raises(UsageError, match="holds weights"):
        inspect_model(path)
    monkeypatch.setenv("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "false")
    network().save(path := tmp_path / "plain.keras")
    assert inspect_model(path).outputs[0].shape == (-1, 2)
