"""Custom scikit-learn classifiers and regressors."""

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_array, check_is_fitted
from xgboost import XGBRegressor

from benchmarks.zoo.custom.columns import logistic
from benchmarks.zoo.custom.data import COMPLETE, NUMBERS
from benchmarks.zoo.custom.members import estimator, member


class ThresholdClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, base, threshold=0.5):
        self.base = base
        self.threshold = threshold

    def fit(self, X, y):
        self.base_ = clone(self.base).fit(X, y)
        self.classes_ = self.base_.classes_
        return self

    def predict_proba(self, X):
        return self.base_.predict_proba(X)

    def predict(self, X):
        check_is_fitted(self)
        return (self.predict_proba(X)[:, 1] >= self.threshold).astype(int)


@member("estimator, a tuned threshold")
def threshold():
    return estimator(ThresholdClassifier(logistic(), 0.35), NUMBERS)


class Blend(BaseEstimator, RegressorMixin):
    def __init__(self, models, weights):
        self.models = models
        self.weights = weights

    def fit(self, X, y):
        self.models_ = [clone(model).fit(X, np.log1p(y)) for model in self.models]
        return self

    def predict(self, X):
        predictions = np.array([model.predict(X) for model in self.models_])
        return np.expm1(np.average(predictions, axis=0, weights=self.weights))


@member("estimator, a weighted blend")
def blend():
    models = [
        ExtraTreesRegressor(8, max_depth=5, random_state=0),
        XGBRegressor(n_estimators=15, max_depth=3, n_jobs=1),
        LGBMRegressor(n_estimators=15, n_jobs=1, verbose=-1),
    ]
    return estimator(Blend(models, [0.2, 0.5, 0.3]), COMPLETE, "spend")


class PerSegment(RegressorMixin, BaseEstimator):
    def __init__(self, by):
        self.by = by

    def fit(self, X, y):
        groups = X.groupby(self.by)
        self.models_ = {key: Ridge().fit(rows[COMPLETE], y[rows.index]) for key, rows in groups}
        self.fallback_ = float(y.mean())
        return self

    def predict(self, X):
        out = np.full(len(X), self.fallback_)
        for key, model in self.models_.items():
            mask = (X[self.by] == key).to_numpy()
            if mask.any():
                out[mask] = model.predict(X.loc[mask, COMPLETE])
        return np.maximum(out, 0)


@member("estimator, a model for each segment")
def segments():
    return estimator(PerSegment("plan"), ["plan", *COMPLETE], "spend")


class NearestMean(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.stack([X[y == label].mean(axis=0) for label in self.classes_])
        return self

    def predict_proba(self, X):
        X = check_array(X)
        scores = -((X[:, np.newaxis, :] - self.means_[None]) ** 2).sum(axis=2)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def predict(self, X):
        return self.classes_[np.argmax(self.predict_proba(X), axis=1)]


@member("estimator, distances and softmax in NumPy")
def nearest_mean():
    return estimator(make_pipeline(StandardScaler(), NearestMean()), NUMBERS[2:], "tier")


class GradientDescentLogit(BaseEstimator, ClassifierMixin):
    def _with_intercept(self, X):
        return np.concatenate([np.ones((X.shape[0], 1)), np.asarray(X)], axis=1)

    def fit(self, X, y):
        design = self._with_intercept(X)
        self.classes_, self.w_ = np.array([0, 1]), np.zeros(design.shape[1])
        for _ in range(100):
            self.w_ -= 0.5 * design.T @ (self.predict_proba(X)[:, 1] - y.values) / len(y)
        return self

    def predict_proba(self, X):
        p = 1 / (1 + np.exp(-self._with_intercept(X).dot(self.w_)))
        return np.vstack([1 - p, p]).T

    def predict(self, X):
        return np.array([1 if p > 0.5 else 0 for p in self.predict_proba(X)[:, 1]])


@member("estimator, logistic regression by hand")
def by_hand():
    return estimator(make_pipeline(StandardScaler(), GradientDescentLogit()), COMPLETE)
