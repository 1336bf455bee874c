"""Fails, naming it, when a release of a framework drops a private name that is used."""

import numpy as np
import pytest

from mlflow_export.capturing.inside import private

pytestmark = pytest.mark.slow


def test_scikit_learn_and_the_boosters():
    from lightgbm import LGBMRegressor
    from sklearn.preprocessing import StandardScaler
    from xgboost import XGBRegressor

    x = np.eye(4)
    light = LGBMRegressor(n_estimators=1, n_jobs=1, verbose=-1).fit(x, x[0])
    extreme = XGBRegressor(n_estimators=1, n_jobs=1).fit(x, x[0])
    assert private.sklearn_boosters(light) == [light.booster_]
    assert private.sklearn_boosters(extreme) == [extreme.get_booster()]
    private.sklearn_default_output(scaler := StandardScaler(), "pandas")
    assert hasattr(scaler.fit_transform(x), "columns")


def test_torch():
    import torch

    layer = torch.nn.Linear(1, 1)
    assert private.torch_uncompiled(torch.compile(layer, backend="eager")) is layer
    assert private.torch_is_loss(torch.nn.MSELoss()) and not private.torch_is_loss(layer)


def test_keras():
    import keras

    layer = keras.layers.Dense(1)
    model = keras.Sequential([keras.Input((2,), name="pair"), layer])
    assert layer in private.keras_inner_layers(model)
    assert private.keras_takes_training(model)
    assert isinstance(private.keras_graph(model), keras.Function)
    assert private.keras_layer_name(model.inputs[0]) == "pair"
