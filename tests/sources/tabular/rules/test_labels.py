import mlflow
import numpy as np
import pytest

import mlflow_export

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store", "inline")]


@pytest.mark.parametrize("dtype", [str, object])
def test_string_labels_come_back_in_the_sources_kind_of_array(dtype):
    from sklearn.linear_model import LogisticRegression

    rows = np.random.default_rng(0).normal(size=(40, 3))
    model = LogisticRegression().fit(rows, np.where(rows[:, 0] > 0, "yes", "no").astype(dtype))
    info = mlflow.sklearn.log_model(model, name="m", input_example=rows, pip_requirements=[])
    for entry in mlflow_export.export(info.model_uri, "onnx,openvino").exports:
        got, want = mlflow.pyfunc.load_model(entry.model_uri).predict(rows), model.predict(rows)
        assert (got.tolist(), got.dtype.kind) == (want.tolist(), want.dtype.kind)
