"""Every private name of scikit-learn and CatBoost that the rules read. Any release may drop one."""

from __future__ import annotations

import sys
from operator import attrgetter
from typing import Any

# Base classes, by which rules are looked up.
CHAIN = "_BaseChain"
GENERALIZED_LINEAR = "_GeneralizedLinearRegressor"
K_MEANS = "_BaseKMeans"
MULTI_OUTPUT = "_MultiOutputEstimator"
PARTIAL_LEAST_SQUARES = "_PLS"
PCA = "_BasePCA"
STACKING = "_BaseStacking"
VOTING = "_BaseVoting"

# Transformers.
columns_by_transformer = attrgetter("_transformer_to_input_indices")
one_hot_widths = attrgetter("_n_features_outs")
kernel_settings = attrgetter("_get_kernel_params")
imputed_range = attrgetter("_min_value", "_max_value")
missing_in_training = attrgetter("_mask_fit_X")
power_scaler = attrgetter("_scaler")
quantile_function = attrgetter("_transform_col")
tfidf_transformer = attrgetter("_tfidf")

# Linear models, kernels and mixtures.
linear_link = attrgetter("_base_loss.link")
kernel_gamma = attrgetter("_gamma")
dual_coefficients = attrgetter("_dual_coef_")
dual_intercepts = attrgetter("_intercept_")
support_counts = attrgetter("_n_support")
platt_coefficients = attrgetter("_probA", "_probB")
log_density_function = attrgetter("_estimate_weighted_log_prob")

# Neighbours.
training_rows = attrgetter("_fit_X")
training_targets = attrgetter("_y")
training_distances = attrgetter("_distances_fit_X_")
reachability_densities = attrgetter("_lrd")

# Ensembles.
voting_weights = attrgetter("_weights_not_none")
positive_label_function = attrgetter("_curve_scorer._get_pos_label")
boosting_loss = attrgetter("_loss")
initial_score_function = attrgetter("_raw_predict_init")
histogram_trees = attrgetter("_predictors")
histogram_baseline = attrgetter("_baseline_prediction")


def output_container(transformer: Any) -> str:
    """What `set_output` chose."""
    default = "default"
    if hasattr(transformer, "_sklearn_auto_wrap_output_keys") and hasattr(
        transformer, "set_output"
    ):
        default = sys.modules["sklearn"].get_config()["transform_output"]
    return str(getattr(transformer, "_sklearn_output_config", {}).get("transform", default))


def filling_type(imputer: Any) -> Any:
    """The type that newer releases round the fillings to, or None."""
    return getattr(imputer, "_fill_dtype", None)


def category_encoder(boosting: Any) -> Any:
    """What newer releases put in front of histogram trees that have categories, or None."""
    return getattr(boosting, "_preprocessor", None)


def has_several_labels(classifier: Any) -> bool:
    """For linear models, perceptrons and stacks: whether a row may be of several classes."""
    kind = getattr(getattr(classifier, "_label_binarizer", None), "y_type_", "")
    encoders = getattr(classifier, "_label_encoder", None)
    return kind.startswith("multilabel") or isinstance(encoders, list)


def average_path_length(counts: Any) -> Any:
    from sklearn.ensemble._iforest import _average_path_length

    return _average_path_length(counts)


def default_prediction_type(booster: Any) -> str:
    """What a CatBoost model's `predict` returns. Only a regressor chooses it, by its loss."""
    is_regressor = any(kind.__name__ == "CatBoostRegressor" for kind in type(booster).__mro__)
    return str(booster._get_default_prediction_type()) if is_regressor else "RawFormulaVal"
