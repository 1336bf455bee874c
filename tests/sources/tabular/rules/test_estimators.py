"""Each estimator's graph against the estimator itself, on the check's rows and on fresh ones."""

# ruff: noqa: E501 - the table has one model a line

import functools
import warnings

import numpy as np
import pytest
from sklearn import (
    calibration,
    compose,
    covariance,
    decomposition,
    discriminant_analysis,
    dummy,
    ensemble,
    feature_selection,
    gaussian_process,
    impute,
    kernel_approximation,
    kernel_ridge,
    linear_model,
    model_selection,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    svm,
)
from sklearn import preprocessing as pre
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_extraction import text

from benchmarks.zoo import data, tabular
from benchmarks.zoo.tabular import (
    Forest,
    Histogram,
    LgbClassifier,
    LgbRegressor,
    Logistic,
    XgbClassifier,
    XgbRegressor,
    encoded,
    one_hot,
    pipe,
)
from tests.support.classical import disagreements

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

Ridge = linear_model.Ridge
MEMBERS = [("a", Logistic()), ("b", naive_bayes.GaussianNB())]
# fmt: off
MORE = {
    "XGBoost gamma": (XgbRegressor(objective="reg:gamma"), "float32", "positive"),
    "XGBoost logistic regression": (XgbRegressor(objective="reg:logistic"), "float32", "share"),
    "XGBoost raw logits": (XgbRegressor(objective="binary:logitraw"), "float32", "binary"),
    "XGBoost hinge": (XgbClassifier(objective="binary:hinge"), "float32", "binary"),
    "XGBoost softmax": (XgbClassifier(objective="multi:softmax"), "float32", "classes"),
    "XGBoost tags": (XgbClassifier(), "float32", "tags"),
    "XGBoost vector leaves": (XgbRegressor(multi_strategy="multi_output_tree"), "float32", "values"),
    "XGBoost linear": (XgbRegressor(booster="gblinear", max_depth=None), "float32", "value"),
    "XGBoost zero is missing": (XgbRegressor(missing=0, num_parallel_tree=2), "counts", "value"),
    "LightGBM one-vs-all": (LgbClassifier(objective="multiclassova", sigmoid=0.7), "float32", "names"),
    "LightGBM square root": (LgbRegressor(reg_sqrt=True), "float64", "value"),
    "LightGBM cross entropy": (LgbRegressor(objective="cross_entropy_lambda"), "float32", "share"),
    "LightGBM forest": (LgbClassifier(boosting_type="rf", subsample=0.7, subsample_freq=1), "gaps", "bool"),
    "LightGBM zero is missing": (LgbRegressor(zero_as_missing=True), "counts", "value"),
    "exponential loss": (ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=9), "float32", "binary"),
    "histogram boosting, string categories": (Histogram(), "categories", "binary"),
    "AdaBoost regressor": (ensemble.AdaBoostRegressor(n_estimators=9, random_state=0), "float64", "value"),
    "bagged logistic": (ensemble.BaggingClassifier(Logistic(), 3, max_features=3, random_state=0), "float64", "names"),
    "log before trees": (pipe(pre.FunctionTransformer(np.log1p), pre.StandardScaler(), XgbRegressor()), "counts", "value"),
    "quantiles before trees": (pipe(pre.QuantileTransformer(n_quantiles=40), Forest()), "rounded", "binary"),
    "power before trees": (pipe(pre.PowerTransformer(), XgbRegressor()), "counts", "value"),
    "clipped scaler": (pipe(pre.MinMaxScaler(clip=True), XgbClassifier()), "gaps", "binary"),
    "modified Huber": (linear_model.SGDClassifier("modified_huber", random_state=0), "float64", "classes"),
    "ridge classifier": (linear_model.RidgeClassifierCV(), "float32", "bool"),
    "binary SVC with probabilities": (svm.NuSVC(probability=True, kernel="sigmoid", random_state=0), "float64", "binary"),
    "cosine k-NN": (neighbors.KNeighborsClassifier(metric="cosine", weights="distance"), "float64", "tags"),
    "local outlier factor": (neighbors.LocalOutlierFactor(novelty=True), "float64", "none"),
    "Bernoulli naive Bayes": (pipe(pre.Binarizer(threshold=0.3), naive_bayes.BernoulliNB()), "float64", "names"),
    "kernel ridge": (kernel_ridge.KernelRidge(kernel="rbf"), "float64", "value"),
    "MLP regressor": (neural_network.MLPRegressor(activation="tanh", max_iter=5, random_state=0), "float32", "values"),
    "hard voting": (ensemble.VotingClassifier(MEMBERS, weights=[1, 2]), "float64", "names"),
    "stacked classifiers": (ensemble.StackingClassifier([*MEMBERS, ("c", svm.LinearSVC())], cv=2, passthrough=True), "float64", "names"),
    "one-vs-one": (multiclass.OneVsOneClassifier(svm.LinearSVC()), "float64", "names"),
    "one-vs-rest tags": (multiclass.OneVsRestClassifier(Logistic()), "float64", "tags"),
    "classifier chain": (multioutput.ClassifierChain(Logistic(), order=[1, 0]), "float64", "tags"),
    "sigmoid calibration": (calibration.CalibratedClassifierCV(naive_bayes.GaussianNB(), cv=2), "float64", "bool"),
    "temperature": (calibration.CalibratedClassifierCV(Logistic(), method="temperature", cv=2), "float64", "names"),
    "tuned threshold": (model_selection.TunedThresholdClassifierCV(Logistic(), cv=2), "float64", "binary"),
    "scaled target": (compose.TransformedTargetRegressor(Ridge(), transformer=pre.StandardScaler()), "float64", "values"),
    "recursive elimination": (feature_selection.RFE(Logistic()), "float64", "binary"),
    "dummy": (dummy.DummyClassifier(), "float64", "names"),
    "union": (pipeline.make_union(decomposition.TruncatedSVD(2), pre.Normalizer("max"), discriminant_analysis.LinearDiscriminantAnalysis(), pre.MaxAbsScaler()), "float64", "classes"),
    "pandas output": (pipe(impute.SimpleImputer().set_output(transform="pandas"), compose.make_column_transformer((pre.StandardScaler(), ["bill €"]), remainder="passthrough"), Ridge()), "frame", "value"),
    "ignored strings": (pipe(compose.make_column_transformer(("passthrough", ["visits", "bill €"])), Ridge()), "mixed", "value"),
    "constant imputer": (encoded(pipe(impute.SimpleImputer(strategy="constant", add_indicator=False), one_hot()), Ridge()), "mixed", "value"),
    "multiclass target encoding": (encoded(pre.TargetEncoder(), Logistic()), "mixed", "names"),
    "own token pattern": (pipe(text.CountVectorizer(token_pattern=r"[^\s,.]+", binary=True, ngram_range=(2, 3)), text.TfidfTransformer(), svm.LinearSVC()), "text", "binary"),
    "skl2onnx: kernel PCA": (pipe(decomposition.KernelPCA(3, kernel="rbf"), Ridge()), "float64", "value"),
    "skl2onnx: Gaussian process": (gaussian_process.GaussianProcessRegressor(alpha=0.5), "float64", "value"),
    "k-NN imputer": (pipe(impute.KNNImputer(), Ridge()), "float64", "value"),
    "weighted k-NN imputer": (impute.KNNImputer(weights="distance", add_indicator=True), "float64", "none"),
    "iterative imputer": (pipe(impute.IterativeImputer(max_iter=3, add_indicator=True), Ridge()), "gaps", "value"),
    "LightGBM linear leaves, classes": (LgbClassifier(linear_tree=True), "gaps", "names"),
    "splines": (pre.SplineTransformer(), "float64", "none"),
    "splines, linear beyond": (pre.SplineTransformer(degree=2, extrapolation="linear", knots="quantile", include_bias=False), "float32", "none"),
    "splines, continued": (pre.SplineTransformer(degree=1, extrapolation="continue"), "float64", "none"),
    "splines, periodic": (pre.SplineTransformer(extrapolation="periodic"), "float64", "none"),
    "kernel maps": (pipeline.make_union(kernel_approximation.Nystroem(n_components=20, random_state=0), kernel_approximation.RBFSampler(random_state=0)), "float64", "none"),
    "nearest centroid": (neighbors.NearestCentroid(), "float64", "names"),
    "nearest centroid, priors": (neighbors.NearestCentroid("manhattan", priors="empirical"), "float32", "binary"),
    "neighbours in a radius": (neighbors.RadiusNeighborsRegressor(2.0, weights="distance"), "float64", "value"),
    "power before an imputer": (pipe(pre.PowerTransformer(), impute.SimpleImputer()), "float64", "none"),
    "indicator of no column": (pipeline.make_union(impute.MissingIndicator(), decomposition.PCA(2)), "float64", "none"),
    "elliptic envelope": (covariance.EllipticEnvelope(random_state=0), "float64", "none"),
    "linear one-class": (linear_model.SGDOneClassSVM(random_state=0), "float64", "none"),
    "powered target": (compose.TransformedTargetRegressor(Ridge(), transformer=pre.PowerTransformer()), "float64", "value"),
    "ranked target": (compose.TransformedTargetRegressor(Ridge(), transformer=pre.QuantileTransformer(n_quantiles=20, output_distribution="normal")), "float64", "positive"),
}
# fmt: on
REFUSED_BY_OPENVINO = ("k-NN, features far from zero",)


@pytest.mark.parametrize("name", tabular.MODELS)
def test_the_zoo_answers_as_its_sources(name, tmp_path):
    zoo = tabular.MODELS[name]()
    tensor_runtime = "lowered" if name in REFUSED_BY_OPENVINO else "openvino"
    runtimes = ["onnx"] if "Vectorizer" in repr(zoo.model) else ["onnx", tensor_runtime]
    assert not disagreements(zoo.model, zoo.example, zoo.fresh, zoo.answer, tmp_path, runtimes)


@pytest.mark.parametrize("name", MORE)
def test_other_estimators_and_links_answer_as_their_sources(name, tmp_path):
    model, rows, target = MORE[name]
    x, score = data.table(rows, 200, seed=0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, data.target(target, score))
    fresh, _ = data.table(rows, 300, seed=1)
    runtimes = ["onnx"] if "Vectorizer" in repr(model) else ["onnx", "openvino"]
    answer = functools.partial(tabular.own_answer, model)
    assert not disagreements(model, x[:5], fresh, answer, tmp_path, runtimes)
