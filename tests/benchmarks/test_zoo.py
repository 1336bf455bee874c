import inspect

import numpy as np
import pandas as pd
import pytest

from benchmarks.zoo import page
from benchmarks.zoo.answers import Reference, difference
from benchmarks.zoo.entry import Custom

FRAME = pd.DataFrame({"p": [0.25, np.nan, np.inf], "label": ["a", None, "b"], "n": [1, 2, 3]})


def test_an_answer_within_the_tolerance_agrees():
    assert not difference(FRAME.assign(p=np.float32([0.25001, np.nan, np.inf])), FRAME)


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (FRAME.assign(p=[0.26, np.nan, np.inf]), FRAME),
        (FRAME.assign(p=[0.25, 0, np.inf]), FRAME),
        (FRAME.assign(label=["a", "", "b"]), FRAME),
        (FRAME.astype({"n": float}), FRAME),
        (FRAME[["n", "p", "label"]], FRAME),
        (FRAME.set_axis([1, 2, 3]), FRAME),
        (FRAME["n"].rename("m"), FRAME["n"]),
        (np.array([1, 2]), [1, 2]),
        (np.array([[1], [2]]), np.array([1, 2])),
        (np.array([1, 0]), np.array([True, False])),
        ({"a": [1]}, {"b": [1]}),
        ([{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 3}]),
    ],
)
def test_another_form_or_value_differs(got, want):
    assert difference(got, want)
    assert not difference(want, want)


class Scaled:
    def __init__(self, least=0, follows_params=True):
        self.least, self.follows_params = least, follows_params

    def predict(self, rows, params=None):
        if (rows["x"] < self.least).any():
            raise ValueError("too small")
        return rows["x"] * (params["by"] if params and self.follows_params else 1)


@pytest.mark.parametrize(
    ("export", "status"),
    [
        (Scaled(), "verified"),
        (Scaled(least=-5), "wrong"),
        (Scaled(follows_params=False), "wrong"),
        (Scaled(least=2), "raises"),
    ],
)
def test_an_export_must_raise_and_follow_params_as_its_source_does(export, status):
    member = Custom(print, pd.DataFrame({"x": [1.0, -1.0, 2.0, 3.0]}), [{"by": 2}])
    assert Reference(member, Scaled()).judge(export)["status"] == status


def test_rerunning_one_model_keeps_the_other_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "PAGE", tmp_path / "coverage.md")
    page.PAGE.write_text(f"Introduction\n{page.MARK}")
    cells = {"onnx": {"status": "unsupported", "reason": "It calls `shift` (line 3)."}}
    old = {"a, b": {"cells": cells, "defaults": {"onnx": "right"}, "has_strings": True}}
    cells = {"tvm": {"status": "verified", "reason": ""}}
    new = {"c": {"cells": cells, "defaults": {}, "has_strings": False}}
    page.merge(old, ["a, b", "c"])
    page.merge(new, ["a, b", "c"])
    assert page.merge({}, ["a, b", "c"]) == old | new


@pytest.mark.slow
def test_each_blamed_line_of_the_untraceable_models_is_in_their_source_once():
    from tests.support import untraceable

    lines = [line.strip() for line in inspect.getsource(untraceable).splitlines()]
    blamed = [line for case in untraceable.CASES.values() for line in case.blamed]
    assert [line for line in blamed if lines.count(line) != 1] == []
