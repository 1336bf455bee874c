from sklearn.base import BaseEstimator, TransformerMixin

from . import features


class FeatureBuilder(BaseEstimator, TransformerMixin):
    def fit(self, X, y=None):
        return self

    def transform(self, X, y=None):
        return features.build_features(X)
