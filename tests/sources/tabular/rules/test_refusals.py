import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.kernel_approximation import SkewedChi2Sampler
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import Isomap
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.semi_supervised import LabelPropagation, LabelSpreading

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.causes import append_line, causes_of
from tests.support import followed
from tests.support.classical import converted

pytestmark = pytest.mark.slow

NUMBERS = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (30, 3)), columns=list("abc"))
MIXED = NUMBERS.assign(plan=["free", "paid"] * 15)
TRUTH = np.arange(30) % 2


def hashed(rows):
    return np.array([[hash(float(value)) % 7 for value in row] for row in np.asarray(rows)], float)


def both():
    return [("one", LabelPropagation()), ("two", LabelSpreading())]


CASES = {
    "in a row": (
        lambda: make_pipeline(Isomap(), StandardScaler(), LabelSpreading()),
        ["Isomap", "LabelSpreading"],
    ),
    "only the first": (
        lambda: make_pipeline(
            Isomap(), FunctionTransformer(lambda x: x[:, :1] * 2), LogisticRegression()
        ),
        ["Isomap"],
    ),
    "side by side": (
        lambda: make_pipeline(
            make_column_transformer(
                (Isomap(), ["a", "b"]), (OneHotEncoder(), ["plan"]), (SkewedChi2Sampler(), ["c"])
            ),
            LogisticRegression(),
        ),
        ["Isomap", "SkewedChi2Sampler"],
    ),
    "voters": (lambda: VotingClassifier(both(), voting="soft"), ["Propagation", "Spreading"]),
    "stacked": (lambda: StackingClassifier(both(), cv=2), ["Propagation", "Spreading"]),
    "code last": (
        lambda: make_pipeline(Isomap(), FunctionTransformer(hashed), LogisticRegression()),
        ["Isomap", "hash depends"],
    ),
    "code first": (
        lambda: make_pipeline(
            FunctionTransformer(hashed), Isomap(), StandardScaler(), LabelSpreading()
        ),
        ["Isomap", "LabelSpreading", "hash depends"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_refusal_names_every_step_at_fault_and_no_other(name, tmp_path):
    make, expected = CASES[name]
    rows = MIXED if name == "side by side" else NUMBERS
    with pytest.raises(UnsupportedError) as raised:
        converted(make().fit(rows, TRUTH), rows, tmp_path)
    found = [cause.what for cause in causes_of(raised.value)]
    assert len(found) == len(expected), found
    for word, what in zip(expected, found, strict=True):
        assert word in what and what in str(raised.value)


def test_pipeline_inside_python_code_is_refused_for_every_step():
    inner = make_pipeline(Isomap(), LabelSpreading()).fit(NUMBERS, TRUTH)
    with pytest.raises(UnsupportedError) as raised:
        followed.converted(lambda frame: inner.predict_proba(frame), NUMBERS)
    append_line(raised.value, "It was logged with another release.")
    assert str(raised.value).endswith("\nIt was logged with another release.")
    assert [cause.what for cause in causes_of(raised.value)] == [
        f"There is no converter for the estimator {name}" for name in ("Isomap", "LabelSpreading")
    ]
