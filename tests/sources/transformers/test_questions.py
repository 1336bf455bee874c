"""transformers 5.3 and later have no question-answering pipeline to compare with.

`answers.json` has what MLflow's pyfunc answered under transformers 5.2.0. To write it again,
install that release and run `python -m tests.sources.transformers.test_questions`.
"""

import json
import random
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from mlflow.models import infer_signature

from tests.support.text_models import FRESH, OVERLONG, around_torch, bert, exported, log, tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

ANSWERS = Path(__file__).with_name("answers.json")
CHOICES = {
    "top_k": [1, 1, 3],
    "doc_stride": [8, 0, 20],
    "max_seq_len": [64, 40],
    "max_answer_len": [15, 3],
    "align_to_words": [True, True, False],
    "handle_impossible_answer": [False, True],
}
SIGNATURE = infer_signature(
    {"question": "a", "context": "b"}, params={name: own[0] for name, own in CHOICES.items()}
)


def reader():
    model, rng = bert(transformers.BertForQuestionAnswering), np.random.RandomState(0)
    for _, weight in sorted(model.named_parameters()):
        weight.data = torch.from_numpy(rng.normal(0, 0.7, weight.shape).astype(np.float32))
    parts = {"model": model, "tokenizer": tokenizer(do_lower_case=False)}
    if hasattr(transformers, "QuestionAnsweringPipeline"):
        return transformers.pipeline("question-answering", **parts)
    return transformers.FeatureExtractionPipeline(**parts, task="question-answering")


def calls():
    rng = random.Random(0)
    for _ in range(60):
        words = " ".join([*FRESH, OVERLONG[:40]]).split()
        contexts = [" ".join(rng.choices(words, k=rng.choice([5, 12, 50]))) for _ in range(2)]
        rows = {"question": rng.choices(["good film", "é", "a b c d"], k=2), "context": contexts}
        yield pd.DataFrame(rows), {name: rng.choice(own) for name, own in CHOICES.items()}


@pytest.fixture(scope="module")
def uri(module_store):
    return log(reader(), signature=SIGNATURE)


def test_answers_are_the_pipelines_in_short_and_long_contexts(uri):
    ours = exported(uri, samples=next(calls())[0])
    assert [ours.predict(*call) for call in calls()] == json.loads(ANSWERS.read_text())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "a", "context": ""}, "may be empty"),
        ({"question": OVERLONG, "context": OVERLONG}, "Shorten the question"),
        ({"text": "a"}, "takes a 'question' and a 'context'"),
    ],
)
def test_a_row_without_an_answer_raises(uri, row, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        around_torch(uri, tmp_path)(row)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mlflow.transformers.save_model(reader(), folder, signature=SIGNATURE, pip_requirements=[])
        source = mlflow.pyfunc.load_model(folder)
        lines = (json.dumps(source.predict(*call)) for call in calls())
        ANSWERS.write_text("[\n" + ",\n".join(lines) + "\n]\n")
