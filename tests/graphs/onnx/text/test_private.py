"""Fails, naming it, when a release of Python changes its parser of regular expressions."""

import re

from mlflow_export.graphs.onnx.text import private


def test_a_pattern_is_parsed_into_named_operators():
    ((operator, (least, most, items)),), flags = private.parse(r"(?i)\d+", 0)
    assert (str(operator), least, most) == ("MAX_REPEAT", 1, private.UNBOUNDED)
    assert str(items) == "[(IN, [(CATEGORY, CATEGORY_DIGIT)])]"
    assert flags & re.IGNORECASE
