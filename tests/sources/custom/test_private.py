import inspect

import mlflow

from mlflow_export.sources.custom import private


def test_mlflow_still_has_the_private_names(tmp_path):
    mlflow.pyfunc.save_model(tmp_path / "m", python_model=lambda rows: rows, pip_requirements=[])
    wrapper = private.implementation(mlflow.pyfunc.load_model(tmp_path / "m"))

    assert wrapper.python_model.func(3) == 3 and wrapper.context.artifacts == {}
    assert private.takes_context(inspect.signature(lambda context, rows: 0).parameters)
    assert not private.takes_context(inspect.signature(lambda rows, params: 0).parameters)
