"""Vectorizers against scikit-learn's own counts, on text from many scripts."""

import mlflow
import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import mlflow_export
from mlflow_export.errors import UnsupportedError
from tests.support.classical import converted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PIECES = [
    *("cafe", "Café", "cafe\u0301", "CAFÉ", "the", "of", "a", "é", "x_1", "42", "don\u2019t"),
    *("ﬁn", "fin", "½", "Straße", "ΟΔΟΣ", "οδός", "İstanbul", "東京", "한국", "ﷺ", "\U0001f642"),
    *(" ", " ", " ", " ", "  ", "\t", "\n ", "\u00a0", ", ", "-", "\u2014", "\U000e1234"),
]
SETTINGS = [
    {"strip_accents": "unicode"},
    {"strip_accents": "ascii", "ngram_range": (1, 3), "stop_words": "english"},
    {"strip_accents": "unicode", "token_pattern": r"\w{1,}", "lowercase": False, "max_features": 9},
    {"token_pattern": r"\b[a-z]{3,}\b", "ngram_range": (2, 2)},
    {"token_pattern": r"[^\W\d_]+"},
    {"tokenizer": str.split, "strip_accents": "unicode"},
    {"tokenizer": str.split, "ngram_range": (1, 2)},
    {"token_pattern": r"\w+-\w+|\w+|[^\w\s]", "lowercase": False},
    {"analyzer": "char", "ngram_range": (1, 3)},
    {"analyzer": "char_wb", "ngram_range": (1, 4), "strip_accents": "unicode", "min_df": 2},
    {"analyzer": "char_wb", "ngram_range": (5, 6), "binary": True},
]


def texts(seed, count, longest=12):
    rng = np.random.default_rng(seed)
    drawn = ["".join(rng.choice(PIECES, rng.integers(longest))) for _ in range(count)]
    return [text.replace("ΟΔΟΣ", "ΟΔΟΣ!") for text in drawn]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_counts_equal_scikit_learns(settings, tmp_path):
    model = CountVectorizer(**settings).fit(texts(0, 150))
    run = converted(model, np.array(["a cafe"], object), tmp_path)
    for rows in (texts(1, 300), texts(2, 2, longest=5000), [""], ["?"]):
        got = run({"input": np.array(rows)})["output"]
        np.testing.assert_array_equal(got, model.transform(rows).toarray())


def test_an_accented_word_counts_as_the_plain_one(tmp_path):
    model = CountVectorizer(strip_accents="unicode").fit(["cafe creme"])
    run = converted(model, np.array(["cafe"], object), tmp_path)
    assert run({"input": np.array(["CAFÉ, cafe\u0301 crème cafés"])})["output"].tolist() == [[2, 1]]


def test_a_final_sigma_is_told_from_the_other(tmp_path):
    model = CountVectorizer().fit(["οδος cafe"])
    run = converted(model, np.array(["cafe"], object), tmp_path)
    rows = ["οδος", "ΟΔΟΣ. cafe", "οδοσ", "Οδοσ ΟΔΟΣ"]
    assert run({"input": np.array(rows)})["output"].tolist() == [[0, 1], [1, 1], [0, 0], [0, 1]]


def test_a_pattern_that_has_no_form_is_named(tmp_path):
    model = CountVectorizer(token_pattern=r"(?<=#)\w+").fit(["#tag"])
    with pytest.raises(UnsupportedError, match="token_pattern"):
        converted(model, np.array(["#tag"], object), tmp_path)


@pytest.mark.parametrize("pattern", [r"[a-z]+|[a-z]+'[a-z]+", r"\d+|\w+", r"new|new york|\d+"])
def test_alternatives_that_onnx_runtime_takes_in_another_order_are_refused(pattern, tmp_path):
    model = CountVectorizer(token_pattern=pattern).fit(["new 42"])
    with pytest.raises(UnsupportedError, match="longer alternative first"):
        converted(model, np.array(["new"], object), tmp_path)


@pytest.mark.usefixtures("store", "inline")
def test_edge_rows_count_though_stop_words_are_sorted_away(tmp_path):
    rows = np.array(texts(0, 60), object)
    model = make_pipeline(CountVectorizer(stop_words="english", ngram_range=(1, 2)), Ridge())
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    model.fit(rows, np.arange(60))
    mlflow.sklearn.save_model(model, tmp_path / "source", input_example=rows[:5], **settings)
    check = mlflow_export.export(tmp_path / "source", "onnx")["onnx"].check
    assert check.passed
    (strings,) = (own for own in check.edges if own.kind == "strings")
    assert strings.compared > 0 == strings.left_out
