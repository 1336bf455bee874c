"""Fails when a new release drops or changes a private name that we use."""

import pytest
import torch
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers import TextClassificationPipeline

from mlflow_export.sources.transformers import private

pytestmark = pytest.mark.slow


def test_a_pipeline_still_says_which_options_its_preprocessing_takes():
    pipeline = object.__new__(TextClassificationPipeline)
    found = private.preprocessing_options(pipeline, {"top_k": 2, "truncation": True})
    assert found == {"truncation": True}


def test_pooling_still_leaves_out_the_prompt_by_the_method_that_we_replace():
    pooling = Pooling(1, include_prompt=False)
    private.replace_prompt_masking(pooling, lambda mask, length: torch.tensor([[1, 0]]))
    features = {"token_embeddings": torch.tensor([[[3.0], [5.0]]]), "prompt_length": 1}
    assert pooling(features)["sentence_embedding"].item() == 3
