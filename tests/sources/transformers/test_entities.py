import json

import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.models import infer_signature

import mlflow_export
from mlflow_export.runtime.entities import STRATEGIES, Entities
from tests.support.text_models import (
    FRESH,
    OVERLONG,
    around_torch,
    bert,
    both_pyfuncs,
    log,
    tokenizer,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

LABELS = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "work-of-art"]))


def tagger(own_tokenizer):
    model = bert(transformers.BertForTokenClassification, id2label=LABELS)
    return transformers.pipeline("ner", model=model, tokenizer=own_tokenizer)


def unmarked_tokenizer():
    """Like RoBERTa's or XLM-R's, it does not mark the pieces that continue a word."""
    pieces = ["<pad>", "<unk>", "▁", "▁good", "▁a", "film", *"abdfgilmoé"]
    own = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 1))
    own.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, unk_token="<unk>", pad_token="<pad>", model_max_length=64
    )


def labels(found):
    return [",".join(e.get("entity_group", e.get("entity")) for e in own) for own in found]


@pytest.fixture(scope="module", params=[tokenizer, unmarked_tokenizer])
def pipeline_and_ours(request, module_store, tmp_path_factory):
    pipeline = tagger(request.param())
    return pipeline, around_torch(log(pipeline), tmp_path_factory.mktemp("entities"))


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@settings(max_examples=25)
@given(
    words=st.lists(st.sampled_from([*FRESH[:5], "ab,", "dig", "  "]), min_size=1, max_size=30),
    strategy=st.sampled_from(STRATEGIES),
    stride=st.sampled_from([None, 0, 9]),
    ignored=st.sampled_from([None, [], ["PER", "O"]]),
)
def test_entities_are_the_pipelines(pipeline_and_ours, words, strategy, stride, ignored):
    pipeline, ours = pipeline_and_ours
    params = {"aggregation_strategy": strategy, "ignore_labels": ignored}
    params["stride"] = None if strategy == "none" else stride
    texts = [" ".join(["a", *words]), "good"]
    assert ours(texts, **params) == labels(pipeline(texts, **params))


def test_a_tagger_answers_as_its_pyfunc_does(tmp_path):
    signature = infer_signature(["a"], params={"aggregation_strategy": "first"})
    uri = log(tagger(tokenizer()), signature=signature, model_config={"ignore_labels": []})

    source, ours = both_pyfuncs(uri, "openvino", output_dir=tmp_path)

    texts = [*FRESH[:5], OVERLONG]
    for params in (None, {"aggregation_strategy": "none"}):
        assert ours.predict(texts, params) == source.predict(texts, params)
    assert ours.predict("") == [""]
    metadata = json.loads((tmp_path / "openvino" / "meta_data.json").read_text())
    assert metadata["labels"] == list(LABELS.values())


def test_a_pyfunc_that_would_answer_otherwise_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(Entities, "answer", lambda self, run, data, options: ["O"] * len(data))
    with pytest.raises(mlflow_export.ExportError, match="would not answer as the source's does"):
        around_torch(log(tagger(tokenizer())), tmp_path)


def test_words_that_are_split_already_are_refused():
    uri = log(tagger(tokenizer()), model_config={"is_split_into_words": True})
    result = mlflow_export.export(uri)["onnx"]
    assert (result.status, "is_split_into_words" in result.error) == ("unsupported", True)
