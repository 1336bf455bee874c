"""scikit-learn, XGBoost and LightGBM models: an estimator, a kind of table and a kind of target."""

# ruff: noqa: E501 - the table has one model a line

from __future__ import annotations

import functools
import warnings
from typing import Any

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from sklearn import (
    calibration,
    cluster,
    compose,
    cross_decomposition,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    model_selection,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline as pipe

from benchmarks.zoo import data
from benchmarks.zoo.entry import Trained

FRESH_ROWS = 1000
NUMBERS = ["tenure", "âge (ans)", "pressure hPa", "bill €", "visits"]
WORDS = ["plan", "city [zone]"]

Logistic = functools.partial(linear_model.LogisticRegression, max_iter=300)
Forest = functools.partial(ensemble.RandomForestClassifier, 20, random_state=0)
Regression = functools.partial(ensemble.RandomForestRegressor, 10, random_state=0)
Histogram = functools.partial(ensemble.HistGradientBoostingClassifier, max_iter=15)
_XGB = {"n_estimators": 20, "max_depth": 4, "n_jobs": 1}
XgbClassifier = functools.partial(xgb.XGBClassifier, **_XGB)
XgbRegressor = functools.partial(xgb.XGBRegressor, **_XGB)
_LGB = {"n_estimators": 20, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
LgbClassifier = functools.partial(lgb.LGBMClassifier, **_LGB)
LgbRegressor = functools.partial(lgb.LGBMRegressor, **_LGB)


def scaled(*steps: Any) -> Any:
    return pipe(pre.StandardScaler(), *steps)


def encoded(encoder: Any, last: Any, **settings: Any) -> Any:
    numbers = pipe(impute.SimpleImputer(strategy="median"), pre.StandardScaler())
    parts = ((numbers, NUMBERS), (encoder, WORDS))
    return pipe(compose.make_column_transformer(*parts, **settings), last)


def one_hot(**settings: Any) -> Any:
    return pre.OneHotEncoder(**({"handle_unknown": "ignore"} | settings))


# fmt: off
ESTIMATORS: dict[str, tuple[Any, str, str]] = {
    "linear regression": (linear_model.LinearRegression(), "frame", "value"),
    "ridge, 3 outputs": (linear_model.Ridge(), "float64", "values"),
    "logistic, float32": (Logistic(), "float32", "bool"),
    "scaler + logistic, named classes": (scaled(Logistic()), "frame", "names"),
    "SGD, log loss": (scaled(linear_model.SGDClassifier("log_loss", random_state=0)), "offset", "classes"),
    "Poisson regression": (linear_model.PoissonRegressor(), "float64", "positive"),
    "linear SVM": (scaled(svm.LinearSVC()), "rounded", "names"),
    "SVC, RBF": (scaled(svm.SVC()), "rounded", "classes"),
    "SVC with probabilities": (scaled(svm.SVC(probability=True, random_state=0)), "offset", "names"),
    "SVC, polynomial": (svm.SVC(kernel="poly"), "float32", "binary"),
    "SVR": (pipe(pre.MinMaxScaler(), svm.SVR()), "offset", "value"),
    "one-class SVM": (svm.OneClassSVM(nu=0.2), "float64", "none"),
    "k-NN classifier": (scaled(neighbors.KNeighborsClassifier()), "float64", "names"),
    "k-NN, features far from zero": (scaled(neighbors.KNeighborsClassifier()), "rounded", "names"),
    "k-NN regressor, weighted": (neighbors.KNeighborsRegressor(weights="distance", p=1), "float64", "values"),
    "Gaussian naive Bayes": (naive_bayes.GaussianNB(), "rounded", "classes"),
    "multinomial naive Bayes": (naive_bayes.MultinomialNB(), "counts", "binary"),
    "LDA": (discriminant_analysis.LinearDiscriminantAnalysis(), "float64", "names"),
    "QDA": (discriminant_analysis.QuadraticDiscriminantAnalysis(), "offset", "classes"),
    "MLP classifier": (scaled(neural_network.MLPClassifier((16, 8), max_iter=40, random_state=0)), "frame", "names"),
    "PLS": (cross_decomposition.PLSRegression(), "float64", "values"),
    "decision tree": (tree.DecisionTreeClassifier(random_state=0), "rounded", "names"),
    "scaler + random forest": (scaled(Forest()), "rounded", "classes"),
    "random forest, NaN": (Forest(), "gaps", "binary"),
    "random forest, 3 outputs": (Regression(), "float32", "values"),
    "random forest, 2 labels": (Forest(), "frame", "tags"),
    "imputer + extra trees": (pipe(impute.SimpleImputer(add_indicator=True), pre.RobustScaler(), ensemble.ExtraTreesRegressor(10, random_state=0)), "gaps", "value"),
    "gradient boosting": (pipe(pre.MinMaxScaler(), ensemble.GradientBoostingClassifier(n_estimators=15)), "rounded", "names"),
    "histogram boosting, NaN": (scaled(Histogram()), "gaps", "binary"),
    "histogram boosting, categories": (Histogram(categorical_features=["visits"]), "frame", "classes"),
    "histogram boosting, gamma": (ensemble.HistGradientBoostingRegressor("gamma", max_iter=15), "offset", "positive"),
    "AdaBoost": (ensemble.AdaBoostClassifier(n_estimators=20, random_state=0), "rounded", "names"),
    "bagging": (ensemble.BaggingRegressor(max_features=4, random_state=0), "float64", "value"),
    "isolation forest": (ensemble.IsolationForest(n_estimators=20, random_state=0), "rounded", "none"),
    "soft voting": (ensemble.VotingClassifier([("a", scaled(Logistic())), ("b", Forest())], voting="soft"), "rounded", "names"),
    "stacking": (ensemble.StackingRegressor([("a", svm.SVR()), ("b", Regression())], cv=2), "float64", "value"),
    "calibrated SVM": (calibration.CalibratedClassifierCV(svm.LinearSVC(), method="isotonic", cv=2), "float64", "classes"),
    "one-vs-rest": (multiclass.OneVsRestClassifier(Logistic()), "float64", "names"),
    "multi-output boosting": (multioutput.MultiOutputRegressor(ensemble.GradientBoostingRegressor(n_estimators=10)), "rounded", "values"),
    "grid search, PCA": (model_selection.GridSearchCV(scaled(decomposition.PCA(4), Logistic()), {"pca__whiten": [True, False]}, cv=2), "offset", "binary"),
    "polynomial + selection + lasso": (scaled(pre.PolynomialFeatures(), feature_selection.SelectKBest(feature_selection.f_regression), linear_model.Lasso(0.1)), "offset", "value"),
    "quantile transform + ridge": (pipe(pre.QuantileTransformer(n_quantiles=50, output_distribution="normal"), linear_model.Ridge()), "float64", "value"),
    "bins + logistic": (pipe(pre.KBinsDiscretizer(), Logistic()), "rounded", "binary"),
    "splines + ridge": (pipe(pre.SplineTransformer(), linear_model.Ridge()), "offset", "value"),
    "log target": (compose.TransformedTargetRegressor(pipe(pre.PowerTransformer(), linear_model.Ridge()), func=np.log1p, inverse_func=np.expm1), "float64", "positive"),
    "k-means": (scaled(cluster.KMeans(4, random_state=0)), "offset", "none"),
    "Gaussian mixture": (mixture.GaussianMixture(3, random_state=0), "float64", "none"),
    "scaler + PCA transformer": (scaled(decomposition.PCA(3)), "frame", "none"),
    "one-hot of integers + logistic": (pipe(compose.make_column_transformer((one_hot(), ["visits", "is member"]), remainder=pre.StandardScaler()), Logistic()), "frame", "binary"),
    "string imputer + one-hot + forest": (encoded(pipe(impute.SimpleImputer(strategy="most_frequent"), one_hot()), Forest()), "mixed", "names"),
    "rare categories + logistic": (encoded(one_hot(handle_unknown="infrequent_if_exist", min_frequency=30, drop="first"), Logistic()), "mixed", "bool"),
    "target encoding + boosting": (encoded(pre.TargetEncoder(), Histogram()), "mixed", "binary"),
    "TF-IDF + logistic": (pipe(text.TfidfVectorizer(ngram_range=(1, 2), stop_words="english", sublinear_tf=True), Logistic()), "text", "names"),
    "TF-IDF without accents + SVM": (pipe(text.TfidfVectorizer(strip_accents="unicode"), svm.LinearSVC()), "text", "binary"),
    "character n-grams + logistic": (pipe(text.TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), Logistic()), "text", "names"),
    "word counts + naive Bayes": (pipe(text.CountVectorizer(), naive_bayes.MultinomialNB()), "text", "binary"),
    "XGBoost, binary, NaN": (XgbClassifier(), "gaps", "binary"),
    "XGBoost, multiclass": (XgbClassifier(), "frame", "classes"),
    "XGBoost, Tweedie": (XgbRegressor(objective="reg:tweedie"), "float32", "positive"),
    "XGBoost, 3 outputs": (XgbRegressor(), "rounded", "values"),
    "XGBoost, categories": (XgbClassifier(enable_categorical=True, max_cat_to_onehot=1), "ascii categories", "binary"),
    "scaler + XGBoost": (scaled(XgbRegressor()), "offset", "value"),
    "sparse one-hot + XGBoost": (encoded(one_hot(), XgbClassifier(), sparse_threshold=1), "mixed", "binary"),
    "LightGBM, named classes": (LgbClassifier(), "frame", "names"),
    "LightGBM, Poisson, NaN": (LgbRegressor(objective="poisson"), "gaps", "positive"),
    "LightGBM, linear leaves": (LgbRegressor(linear_tree=True), "gaps", "value"),
    "LightGBM, categories": (LgbClassifier(), "categories", "binary"),
    "scaler + LightGBM": (scaled(LgbClassifier()), "rounded", "binary"),
    "ordinal + LightGBM": (encoded(pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), LgbRegressor()), "mixed", "value"),
}
BOOSTERS: dict[str, tuple[str, dict[str, Any], str, str]] = {
    "XGBoost Booster, softprob": ("xgboost", {"objective": "multi:softprob", "num_class": 3}, "gaps", "classes"),
    "XGBoost Booster, dart": ("xgboost", {"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.3}, "frame", "binary"),
    "LightGBM Booster, categorical": ("lightgbm", {"objective": "binary", "categorical_column": [4], "min_data_per_group": 5}, "frame", "binary"),
}
# fmt: on


def fit_booster(library: str, settings: dict[str, Any], x: Any, y: Any) -> Any:
    if library == "xgboost":
        return xgb.train({"nthread": 1, "max_depth": 4} | settings, xgb.DMatrix(x, y), 15)
    return lgb.train({"num_threads": 1, "verbose": -1} | settings, lgb.Dataset(x, y), 15)


def own_answer(model: Any, rows: Any) -> list[Any]:
    if isinstance(model, xgb.Booster):
        return [model.predict(xgb.DMatrix(rows))]
    if not hasattr(model, "predict"):
        return [model.transform(rows)]
    if hasattr(model, "predict_proba"):
        shares = model.predict_proba(rows)
        return [model.predict(rows), *(shares if isinstance(shares, list) else [shares])]
    scores = [model.decision_function(rows)] if hasattr(model, "decision_function") else []
    return [model.predict(rows), *scores]


def train(name: str) -> Trained:
    *recipe, rows, target = ESTIMATORS.get(name) or BOOSTERS[name]
    x, score = data.table(rows, 400, seed=0)
    y = data.target(target, score)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = clone(recipe[0]).fit(x, y) if name in ESTIMATORS else fit_booster(*recipe, x, y)
    fresh, _ = data.table(rows, FRESH_ROWS, seed=1)
    if rows == "mixed":
        fresh.loc[::17, "plan"] = "never trained on"
    flavor = type(model).__module__.partition(".")[0]
    pickled = {} if flavor == "xgboost" else {"serialization_format": "cloudpickle"}
    example = x[:5].astype({"plan": str}) if rows.endswith("categories") else x[:5]
    return Trained(
        flavor,
        model,
        example.astype(str) if rows == "text" else example,
        fresh,
        functools.partial(own_answer, model),
        logging=pickled,
        has_strings=rows == "text",
    )


MODELS = {name: functools.partial(train, name) for name in (*ESTIMATORS, *BOOSTERS)}
