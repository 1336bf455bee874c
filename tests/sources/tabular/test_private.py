"""Fails, naming it, when a release of scikit-learn drops a private name that the rules read."""

import numpy as np
import pytest

from mlflow_export.sources.tabular import private

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X = np.random.default_rng(0).integers(0, 4, (30, 2)).astype(float)
Y = np.arange(30) % 2
OWNERS = {
    "ColumnTransformer": "columns_by_transformer",
    "GaussianMixture": "log_density_function",
    "GradientBoostingClassifier": "boosting_loss initial_score_function",
    "HistGradientBoostingClassifier": "histogram_trees histogram_baseline category_encoder",
    "IterativeImputer": "imputed_range",
    "KNNImputer": "training_rows missing_in_training",
    "KNeighborsClassifier": "training_rows training_targets",
    "LocalOutlierFactor": "training_distances reachability_densities",
    "Nystroem": "kernel_settings",
    "OneHotEncoder": "one_hot_widths",
    "PoissonRegressor": "linear_link",
    "PowerTransformer": "power_scaler",
    "QuantileTransformer": "quantile_function",
    "SVC": "kernel_gamma dual_coefficients dual_intercepts support_counts platt_coefficients",
    "SimpleImputer": "filling_type",
    "TfidfVectorizer": "tfidf_transformer",
    "TunedThresholdClassifierCV": "positive_label_function",
    "VotingClassifier": "voting_weights",
}


@pytest.fixture(scope="module")
def kinds():
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.utils import all_estimators

    return dict(all_estimators())


@pytest.mark.parametrize("owner", OWNERS)
def test_the_fitted_state_is_there(owner, kinds):
    member = kinds["GaussianNB"]()
    settings = {
        "ColumnTransformer": {"transformers": [("kept", "passthrough", [0])]},
        "HistGradientBoostingClassifier": {"categorical_features": [0], "max_iter": 1},
        "TunedThresholdClassifierCV": {"estimator": member},
        "VotingClassifier": {"estimators": [("only", member)], "weights": [2]},
    }
    rows = ["some words"] * len(Y) if owner == "TfidfVectorizer" else X
    model = kinds[owner](**settings.get(owner, {})).fit(rows, Y)
    for name in OWNERS[owner].split():
        assert getattr(private, name)(model) is not None, name


def test_every_reader_is_tried():
    readers = {name for name, value in vars(private).items() if type(value) is private.attrgetter}
    assert readers <= set(" ".join(OWNERS.values()).split())


def test_the_base_classes_are_there(kinds):
    bases = {base.__name__ for kind in kinds.values() for base in kind.__mro__}
    assert {value for name, value in vars(private).items() if name.isupper()} - bases == set()


def test_what_has_a_default_is_still_found(kinds):
    scaler = kinds["StandardScaler"]().set_output(transform="pandas")
    assert private.output_container(scaler) == "pandas"
    assert private.average_path_length([2])[0] == 1
    forest = kinds["DecisionTreeClassifier"]()
    stack = kinds["StackingClassifier"]([("only", forest)], forest, cv=2)
    for model in (kinds["RidgeClassifier"](), kinds["MLPClassifier"](max_iter=1), stack):
        assert private.has_several_labels(model.fit(X, np.c_[Y, 1 - Y]))
        assert not private.has_several_labels(model.fit(X, Y))


def test_a_catboost_regressor_still_tells_what_it_predicts():
    from catboost import CatBoostRegressor

    assert private.default_prediction_type(CatBoostRegressor(objective="Poisson")) == "Exponent"
