"""feature-engine's transformers that are refused by name. The others are followed."""

from __future__ import annotations

import functools
from typing import Any

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import instead_of
from mlflow_export.tracing.following.values import Frame
from mlflow_export.tracing.library.batch import HISTORY, tainted

_IN_TRAINING = "Apply it to the training data only, and leave it out of the logged pipeline."
_OF_OTHER_ROWS = ("LagFeatures", "WindowFeatures", "ExpandingWindowFeatures")
_REFUSED = {
    **{name: OtherRows(name, HISTORY) for name in _OF_OTHER_ROWS},
    "DropMissingData": Blocked("DropMissingData leaves rows out of the answer", _IN_TRAINING),
    "OutlierTrimmer": Blocked(
        "OutlierTrimmer leaves rows out of the answer", "Use Winsorizer, or trim in training only."
    ),
    "RandomSampleImputer": Blocked(
        "RandomSampleImputer depends on chance at the time of the call",
        "Use MeanMedianImputer or CategoricalImputer.",
    ),
    "StringSimilarityEncoder": Blocked(
        "StringSimilarityEncoder compares strings with difflib, which a graph cannot",
        "Use RareLabelEncoder and OneHotEncoder.",
    ),
}


def _refused(error: Blocked, transformer: Any, X: Any) -> Any:
    """With its result's columns, so that the steps after it are not refused for lacking them."""
    if isinstance(X, Frame):
        X = X.with_pairs((label, X.cells[0]) for label in transformer.get_feature_names_out())
    return tainted(X, error)


for _name, _error in _REFUSED.items():
    instead_of(f"feature_engine.{_name}.transform")(functools.partial(_refused, _error))
