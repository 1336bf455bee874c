"""Fails when a new transformers drops or changes the private name that we use."""

import pytest
from transformers import TextClassificationPipeline

from mlflow_export.sources.transformers import private

pytestmark = pytest.mark.slow


def test_a_pipeline_still_says_which_options_its_preprocessing_takes():
    pipeline = object.__new__(TextClassificationPipeline)
    found = private.preprocessing_options(pipeline, {"top_k": 2, "truncation": True})
    assert found == {"truncation": True}
