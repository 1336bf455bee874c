"""Every private name of a framework that `capture` uses. Any release may drop one.

It imports no framework, since a script has only some of them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def sklearn_boosters(estimator: Any) -> list[Any]:
    """The native model inside an estimator of XGBoost's or LightGBM's."""
    return [vars(estimator)["_Booster"]] if "_Booster" in vars(estimator) else []


def sklearn_default_output(transformer: Any, container: str) -> None:
    """Like `set_output`, but it keeps an earlier choice and leaves the inner steps alone."""
    if not getattr(transformer, "_sklearn_output_config", None):
        transformer._sklearn_output_config = {"transform": container}


def sklearn_requires_fit(estimator: Any) -> bool:
    from sklearn.base import BaseEstimator

    if hasattr(BaseEstimator, "__sklearn_tags__"):
        return bool(estimator.__sklearn_tags__().requires_fit)
    tags = estimator._get_tags()  # before scikit-learn 1.6
    return bool(tags["requires_fit"] and not tags["stateless"])


def torch_uncompiled(module: Any) -> Any:
    return module._orig_mod


def torch_is_loss(module: Any) -> bool:
    from torch.nn.modules.loss import _Loss

    return isinstance(module, _Loss)


def keras_inner_layers(model: Any) -> Iterable[Any]:
    return model._flatten_layers(include_self=False)


def keras_takes_training(model: Any) -> bool:
    return bool(model._call_has_training_arg)


def keras_graph(model: Any) -> Any:
    """The functional model that a built `Sequential` runs; any other model is its own."""
    return getattr(model, "_functional", None) or model


def keras_layer_name(tensor: Any) -> str:
    return str(tensor._keras_history.operation.name)
