"""CatBoost's graphs against CatBoost itself, on the check's rows and on fresh ones."""

# ruff: noqa: E501 - the tables have one model a line

import catboost
import numpy as np
import pandas as pd
import pytest
from sklearn import calibration, ensemble, linear_model, multioutput
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.zoo import data
from benchmarks.zoo.tabular import own_answer
from mlflow_export.errors import UnsupportedError
from tests.support.classical import converted, disagreements

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SMALL = {
    "iterations": 12,
    "depth": 4,
    "thread_count": 1,
    "verbose": 0,
    "allow_writing_files": False,
}


def classifier(**settings):
    return catboost.CatBoostClassifier(**SMALL | settings)


def regressor(**settings):
    return catboost.CatBoostRegressor(**SMALL | settings)


# fmt: off
NUMERIC = {
    "boolean labels": (classifier(), "gaps", "bool"),
    "named classes, Depthwise": (classifier(grow_policy="Depthwise", nan_mode="Max"), "gaps", "names"),
    "a class that no row had": (classifier(class_names=["mid", "none", "très haut", "low"], loss_function="MultiClass"), "float32", "names"),
    "one against all": (classifier(loss_function="MultiClassOneVsAll"), "counts", "classes"),
    "shares as targets": (classifier(loss_function="CrossEntropy"), "frame", "share"),
    "several labels": (classifier(loss_function="MultiLogloss"), "rounded", "tags"),
    "Poisson, named as the objective": (regressor(objective="Poisson", nan_mode="Max"), "gaps", "positive"),
    "Tweedie, Lossguide": (regressor(loss_function="Tweedie:variance_power=1.5", grow_policy="Lossguide"), "gaps", "positive"),
    "a mean and a variance": (regressor(loss_function="RMSEWithUncertainty"), "offset", "value"),
    "several targets": (regressor(loss_function="MultiRMSE", border_count=1000), "float64", "values"),
    "plain, with raw scores": (catboost.CatBoost(SMALL | {"loss_function": "MultiClass"}), "float32", "classes"),
    "after a scaler": (make_pipeline(StandardScaler(), regressor(loss_function="Quantile:alpha=0.9", nan_mode="Max")), "gaps", "value"),
    "stacked": (ensemble.StackingClassifier([("a", classifier()), ("b", linear_model.LogisticRegression())], cv=2), "float64", "names"),
    "calibrated": (calibration.CalibratedClassifierCV(classifier(), cv=2), "rounded", "binary"),
    "one for each target": (multioutput.MultiOutputRegressor(regressor()), "float32", "values"),
}
# fmt: on


def differences(model, x, fresh, folder, runtimes=("onnx", "openvino")):
    return disagreements(
        model, x[:5], fresh, lambda rows: own_answer(model, rows), folder, runtimes
    )


@pytest.mark.parametrize("name", NUMERIC)
def test_numeric_model_answers_as_catboost_does(name, tmp_path):
    model, kind, target = NUMERIC[name]
    x, score = data.table(kind, 300, seed=0)
    model.fit(x, data.target(target, score))
    assert not differences(model, x, data.table(kind, 500, seed=1)[0], tmp_path)


@pytest.mark.parametrize("loss, target", [("Logloss", "binary"), ("MultiLogloss", "tags")])
def test_threshold_scale_and_bias_that_were_set_after_training_are_kept(loss, target, tmp_path):
    x, score = data.table("float32", 300, seed=0)
    model = classifier(loss_function=loss).fit(x, data.target(target, score))
    model.set_scale_and_bias(-1.5, [0.25] if loss == "Logloss" else [0.25, -1])
    usual = model.predict(x)
    model.set_probability_threshold(0.6)
    assert (model.predict(x) != usual).any()
    assert not differences(model, x, x, tmp_path, ["onnx"])


def test_ranker_finds_its_columns_by_name(tmp_path):
    x, score = data.table("frame", 300, seed=0)
    model = catboost.CatBoostRanker(**SMALL).fit(x, score > 0, group_id=np.arange(300) // 10)
    backwards = x.assign(unused=1.0).iloc[:, ::-1]
    assert not differences(model, backwards, backwards, tmp_path, ["onnx"])


@pytest.mark.parametrize("kind", ["text", "embedding"])
def test_text_and_embedding_features_are_refused_by_name(kind, tmp_path):
    x, score = data.table("text" if kind == "text" else "float32", 100, seed=0)
    frame = pd.DataFrame({"size": score, "review": list(x)})
    model = classifier(iterations=2, **{f"{kind}_features": ["review"]}).fit(frame, score > 0)
    with pytest.raises(UnsupportedError, match=rf"the {kind} features \['review'\]"):
        converted(model, frame[:5].assign(review="good"), tmp_path)
