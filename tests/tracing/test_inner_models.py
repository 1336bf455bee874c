"""scikit-learn and the boosters, as followed code calls them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import ensemble, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import pairwise
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM

from tests.support.followed import assert_follows, blockers

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
N = list("abc")


def table(seed, rows):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=N)
    return frame.assign(w=rng.choice(["red", "green", "blue"], rows), k=rng.integers(1, 4, rows))


TRAIN, ROWS = table(0, 90), table(1, 12)
X, VALUE = TRAIN[N], TRAIN.a * 2 + TRAIN.b + (TRAIN.w == "red") + (TRAIN.k == 2)
FLAG, TIER = (VALUE > 0.5).astype(int), np.array(["lo", "mid", "hi"])[np.digitize(VALUE, [0, 2])]
GAPS = ROWS.assign(a=ROWS.a.mask(ROWS.index == 1), w=[None, "pink", *ROWS.w[2:]])


class Doubled(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return np.asarray(X) * 2

    def get_feature_names_out(self, input_features=None):
        return np.array([f"twice{n}" for n in range(self.n_features_in_)], object)


class Clipped(preprocessing.StandardScaler):
    def transform(self, X):
        return np.clip(super().transform(X), -1, 1)


class Cautious(LogisticRegression):
    def predict(self, X):
        return np.where(super().predict_proba(X)[:, 1] > 0.8, super().predict(X), 0)


class ByHand(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        share = 1 / (1 + np.exp(-np.asarray(X)[:, 0]))
        return np.column_stack([1 - share, share])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def doubled(model):
    return make_pipeline(Doubled(), model)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.IsolationForest(n_estimators=4),
        make_pipeline(preprocessing.StandardScaler(), OneClassSVM()),
        *(GaussianMixture(2, covariance_type=own) for own in ("full", "tied", "diag", "spherical")),
    ],
    ids=str,
)
def test_score_samples(model):
    model.fit(X)
    assert_follows(lambda rows: model.score_samples(rows[N]), GAPS, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        preprocessing.MinMaxScaler(),
        preprocessing.PowerTransformer(),
        make_pipeline(preprocessing.StandardScaler(), PCA(2, whiten=True)),
    ],
    ids=str,
)
def test_inverse_transform(model):
    model.fit(X)
    assert_follows(lambda r: model.inverse_transform(model.transform(r[N]) / 2), GAPS, rtol=1e-6)


def test_encoders_in_both_directions():
    labels = preprocessing.LabelEncoder().fit(TRAIN.w)
    codes = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    codes.fit(TRAIN[["w"]])
    good = assert_follows(lambda r: labels.inverse_transform(labels.transform(r.w) - 1), GAPS)
    assert 0 < len(good) < len(GAPS)
    assert_follows(lambda r: codes.inverse_transform(codes.transform(r[["w"]]))[:, 0], GAPS)


def test_string_methods_after_an_imputer():
    imputer = SimpleImputer(strategy="constant", fill_value="None Given").fit(TRAIN[["w"]])

    def predict(rows):
        rows[["w"]] = imputer.transform(rows[["w"]])
        return rows.w.str.lower().str.startswith(("none", "r"))

    assert_follows(predict, GAPS)


def test_set_output_names_the_columns():
    own = Doubled().set_output(transform="pandas").fit(X)
    both = ColumnTransformer([("x", Doubled(), ["a"]), ("y", Clipped(), ["b"])])
    both.set_output(transform="pandas").fit(X)
    assert_follows(lambda r: pd.concat([own.transform(r[N]), both.transform(r[N])], axis=1), GAPS)


def test_distances():
    means = KMeans(3, random_state=0).fit(X)

    def predict(rows):
        found = [
            means.transform(rows[N]),
            pairwise.cosine_similarity(rows[N], means.cluster_centers_),
            pairwise.euclidean_distances(rows[N], means.cluster_centers_),
            preprocessing.normalize(rows[N], "l1"),
        ]
        return np.hstack(found)

    assert_follows(predict, GAPS, rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        Cautious(),
        ensemble.VotingClassifier([("a", ByHand()), ("b", doubled(Cautious()))], voting="soft"),
        ensemble.VotingClassifier([("a", ByHand()), ("b", Cautious()), ("c", ByHand())]),
        ensemble.StackingClassifier([("a", ByHand()), ("b", doubled(LogisticRegression()))], cv=2),
        CalibratedClassifierCV(doubled(ByHand()), cv=2),
        GridSearchCV(make_pipeline(Clipped(), Cautious()), {"cautious__C": [1]}, cv=2),
        TransformedTargetRegressor(
            doubled(Ridge()), func=lambda y: y * 3, inverse_func=lambda y: y / 3
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_custom_steps_inside_other_estimators(model):
    model.fit(X, FLAG)
    methods = [getattr(model, n) for n in ("predict", "predict_proba") if hasattr(model, n)]
    assert_follows(lambda rows: [method(rows[N]) for method in methods], GAPS, rtol=1e-6)


def test_a_model_on_some_rows_raises_only_for_those():
    model = Ridge().fit(X, VALUE)

    def predict(rows):
        result, known = np.zeros(len(rows)), rows.a.notna()
        if known.any():
            result[known] = model.predict(rows.loc[known, N])
        return result

    assert len(assert_follows(predict, GAPS)) == len(GAPS)


@pytest.mark.parametrize(
    "one",
    [
        lambda row: [[row.a, row.b, row.c]],
        lambda row: row[N].values.reshape(1, -1),
        lambda row: pd.DataFrame([row[N]]),
        lambda row: pd.DataFrame([{"a": row.a, "b": row.b, "c": row.c}]),
        lambda row: row[N].to_frame().T,
    ],
)
def test_a_model_called_for_each_row(one):
    model = make_pipeline(preprocessing.StandardScaler(), LogisticRegression()).fit(X, TIER)

    def predict(rows):
        found = []
        for _, row in rows.iterrows():
            label, shares = model.predict(one(row))[0], model.predict_proba(one(row))[0]
            found.append({"label": label, "share": float(shares.max())})
        return found

    assert_follows(predict, GAPS, rtol=1e-6)


def test_tfidf_of_cleaned_text_beside_numbers():
    words = TfidfVectorizer().fit(TRAIN.w + " car")

    def features(rows):
        text = rows.w.fillna("").str.lower().str.strip()
        return scipy.sparse.hstack([words.transform(text), rows[["b", "c"]].values]).tocsr()

    model = LogisticRegression().fit(features(TRAIN), FLAG)
    rows = GAPS.assign(w=[" RED car", "blue blue Car", *GAPS.w[:-2]])
    assert_follows(lambda rows: model.predict_proba(features(rows)), rows, rtol=1e-5)


def with_categories(rows):
    return rows.astype({"w": "category", "k": "category"})


def test_lightgbm():
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=6, min_child_samples=3, n_jobs=1, verbose=-1)
    model.set_params(min_data_per_group=2).fit(with_categories(TRAIN), TIER)
    booster = model.booster_

    def predict(rows):
        x = with_categories(rows)
        return [
            model.predict(x),
            model.predict(x, raw_score=True),
            model.predict_proba(x, num_iteration=2),
            booster.predict(x, start_iteration=2, num_iteration=3),
            booster.predict(x, num_iteration=booster.best_iteration),
        ]

    assert_follows(predict, GAPS, rtol=1e-5)
    assert "pred_leaf" in blockers(lambda r: booster.predict(r, pred_leaf=True), GAPS)[0].what


def test_xgboost():
    import xgboost

    model = xgboost.XGBClassifier(n_estimators=4, n_jobs=1, enable_categorical=True)
    model.fit(with_categories(TRAIN), FLAG)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, VALUE), 5)

    def predict(rows):
        matrix = xgboost.DMatrix(rows[N].fillna(-9).values, missing=-9, feature_names=N)
        return [
            model.predict_proba(with_categories(rows)),
            model.predict(with_categories(rows), output_margin=True),
            booster.predict(matrix, iteration_range=(0, 2)),
            booster.inplace_predict(rows[N]),
        ]

    assert_follows(predict, GAPS.replace("pink", "red"), rtol=1e-5)


@pytest.mark.parametrize("labels", [FLAG, TIER], ids=["two", "three"])
def test_catboost(labels):
    import catboost

    settings = {"depth": 3, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(4, **settings).fit(TRAIN, labels, cat_features=["w"])

    def predict(rows):
        pool = catboost.Pool(rows.fillna({"w": "none"}), cat_features=["w"])
        kinds = ("Class", "Probability", "RawFormulaVal")
        return [model.predict(pool), *(model.predict(pool, prediction_type=own) for own in kinds)]

    assert_follows(predict, GAPS, rtol=1e-5)
