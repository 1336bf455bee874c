"""Numbers as text."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from tests.support.followed import assert_follows, blockers
from tests.support.words import assert_follows_words, cases, words


@cases(
    lambda d: d.n.astype(str),
    lambda d: d.n.astype(str).isin(["1", "-4", "01"]),
    lambda d: d.n.astype(str).str[:2].isin(["1", "94", "-1", "21"]),
    lambda d: d.n.astype(str).str[0].astype(int),
    lambda d: d.n.astype(str).str[-2:].isin(["10", "01", "-4"]),
    lambda d: d.n.astype(str).str[1:3].isin(["41", "01", ""]),
    lambda d: d.n.astype(str).str.len(),
    lambda d: d.n.astype(str).str.startswith("9"),
    lambda d: d.n.abs().astype(str).str.zfill(5).str[:3].isin(["005", "941"]),
    lambda d: (d.n.astype(str) + "_" + d.t).isin(["1_gold", "0_a", "10_free"]),
    lambda d: (d.n.astype(str) + "_" + d.n.astype(str)).isin(["1_1"]),
    lambda d: d.x.astype(str).isin(["2.5", "1.0", "nan"]),
)
def test_a_number_as_text_gives_what_pandas_gives(function):
    assert_follows_words(function)


@pytest.mark.parametrize("width", [0, 6])
@pytest.mark.parametrize(
    "ends", [(None, 1), (None, 4), (2, 6), (3, None), (-2, None), (-5, -1), (1, -2), (3, 2)]
)
def test_a_slice_is_found_among_keys(width, ends):
    rng = np.random.default_rng(0)
    numbers = rng.integers(0 if width else -(10**18), 10**18, 80) // 10 ** rng.integers(0, 19, 80)
    data = pd.DataFrame({"n": [*numbers, 0, 10, 100_000, 2**63 - 1]})

    def sliced(d):
        texts = d.n.astype(str)
        return (texts.str.zfill(width) if width else texts).str.slice(*ends)

    codes = {text: code for code, text in enumerate(sliced(data)[::2])}
    assert_follows(lambda d: sliced(d).map(codes), data)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda d: d.n.astype(str).str.zfill(5), "more than a category"),
        (lambda d: d.n.astype(str) + d.s, "more than a category"),
        (lambda d: (d.x * 2).astype(str) == "1.0", "A computed float"),
    ],
)
def test_a_text_that_a_graph_cannot_write_is_refused(function, what):
    assert what in " ".join(blocker.what for blocker in blockers(function, words()))


def test_an_imputer_and_an_encoder_take_texts_that_no_graph_can_write():
    def texts(d):
        return pd.DataFrame({"zip": d.n.astype(str).str.zfill(5), "size": d.x.astype(str)})

    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder).fit(texts(words()[:8]))
    assert assert_follows(lambda d: model.transform(texts(d)), words())
