import json

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from mlflow.models import infer_signature
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder

import mlflow_export
from mlflow_export.sources.transformers.sentence_parts import modules
from tests.support import text_models
from tests.support.text_models import FRESH, OVERLONG, around_torch, bert, fixed, tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

PROMPTS = {"query": "Query: ", "document": "a film "}
TEXTS = [*FRESH, OVERLONG]


def saved(folder, kind=transformers.BertModel, **arguments):
    bert(kind, **arguments).save_pretrained(folder)
    tokenizer(do_lower_case=False).save_pretrained(folder)
    return str(folder)


def encoder(folder, *later, **arguments):
    first = modules.Transformer(saved(folder), max_seq_length=32)
    return SentenceTransformer(modules=[first, *later], device="cpu", prompts=PROMPTS, **arguments)


def log(model, **arguments):
    return text_models.log(model, "sentence_transformers", **arguments)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, 1e-4, 1e-4, strict=True)


def test_every_pooling_and_layer_is_in_the_graph_and_a_fixed_length_cuts_nothing(tmp_path):
    pooling = modules.Pooling(16, modules.Pooling.POOLING_MODES, include_prompt=False)
    layers = modules.Dense(pooling.pooling_output_dimension, 12), modules.LayerNorm(12)
    model = encoder(
        tmp_path / "bert", pooling, *layers, modules.Normalize(), default_prompt_name="query"
    )
    params = {"truncate_dim": 8, "normalize_embeddings": True, "prompt_name": "query"}
    uri = log(model, signature=infer_signature(["a"], params=params))
    options = {"tvm": {"shapes": fixed(28)}}

    result = mlflow_export.export(uri, ["onnx", "tvm"], options=options, output_dir=tmp_path)

    result.raise_for_status()
    source = mlflow.pyfunc.load_model(uri)
    dynamic, short = (mlflow.pyfunc.load_model(result[to].model_uri) for to in ("onnx", "tvm"))
    for changed in (None, {"truncate_dim": 10, "normalize_embeddings": False}):
        assert_close(dynamic.predict(TEXTS, changed), source.predict(TEXTS, changed))
        assert_close(short.predict(FRESH, changed), source.predict(FRESH, changed))
    with pytest.raises(Exception, match="pooling leaves out the prompt"):
        dynamic.predict(TEXTS, {"prompt_name": "document"})
    with pytest.raises(Exception, match="has 32 tokens; this export was made for 28"):
        short.predict(OVERLONG)
    assert "takes 28 tokens, and the source reads 32" in " ".join(result["tvm"].check.warnings)
    manifest = json.loads((tmp_path / "onnx" / "export.json").read_text())
    assert manifest["outputs"][0]["name"] == "sentence_embedding"
    assert manifest["outputs"][0]["shape"] == [-1, 8]
    text = manifest["calling"]["settings"]["text"]
    assert (text["prefix"], text["cut_at"], text["pairs"]) == ("Query: ", 32, "never")
    requirements = (tmp_path / "onnx" / "requirements.txt").read_text()
    assert "transformers" not in requirements and "torch" not in requirements


def test_a_call_may_choose_the_prompt_and_a_bare_string_gets_one_vector(tmp_path):
    uri = tmp_path / "saved"
    model = encoder(tmp_path, modules.Pooling(16), truncate_dim=6)
    mlflow.sentence_transformers.save_model(model, uri, signature=False, pip_requirements=[])
    config = uri / "model.sentence_transformer" / "sentence_bert_config.json"
    config.write_text(json.dumps({"max_seq_length": 20, "do_lower_case": True}))  # an older file
    model, ours = mlflow.sentence_transformers.load_model(uri), around_torch(str(uri), tmp_path)
    assert_close(ours(["GOOD"]), ours(["good"]))
    for params in ({}, {"prompt_name": "document"}, {"prompt": "good "}):
        assert_close(ours(TEXTS, **params), model.encode(TEXTS, **params))
    assert_close(ours("good"), model.encode("good"))
    with pytest.raises(ValueError, match="no prompt 'other'"):
        ours(TEXTS, prompt_name="other")


def test_embeddings_in_the_openai_style_are_the_sources(tmp_path):
    model, uri = encoder(tmp_path, modules.Pooling(16, "cls")), str(tmp_path / "saved")
    mlflow.sentence_transformers.save_model(model, uri, "llm/v1/embeddings", pip_requirements=[])
    want = mlflow.pyfunc.load_model(uri).predict({"input": TEXTS})
    got = around_torch(uri, tmp_path)(pd.DataFrame([{"input": TEXTS}]))
    assert got["usage"] == want["usage"]
    for ours, theirs in zip(got["data"], want["data"], strict=True):
        assert_close(ours["embedding"], theirs["embedding"])


def test_a_cross_encoder_scores_pairs_as_its_predict_does(tmp_path):
    folder = saved(tmp_path / "bert", transformers.BertForSequenceClassification, num_labels=1)
    model = CrossEncoder(folder, max_length=24, activation_fn=torch.nn.Tanh(), device="cpu")
    samples = pd.DataFrame({"sentence1": ["a", "b"], "sentence2": ["good film", "c"]})

    ours = text_models.exported(log(model), samples=samples)

    pairs = [[query, text] for query in ("good film", OVERLONG, "") for text in TEXTS]
    records = [{"text_pair": text, "text": query} for query, text in pairs]
    frame = pd.DataFrame(pairs, columns=["query", "passage"])
    for data in (pairs, records, frame, frame.to_dict("list")):
        assert_close(ours.predict(data), model.predict(pairs))


def static(folder):
    first = modules.StaticEmbedding(tokenizer().backend_tokenizer, embedding_dim=4)
    return log(SentenceTransformer(modules=[first], device="cpu"))


def sparse(folder):
    return log(SparseEncoder(saved(folder, transformers.BertForMaskedLM), device="cpu"))


def binary(folder):
    signature = infer_signature(["a"], params={"precision": "binary"})
    return log(encoder(folder, modules.Pooling(16)), signature=signature)


@pytest.mark.parametrize(
    ("logged", "reason"),
    [(static, "module StaticEmbedding"), (sparse, "SparseEncoder"), (binary, "precision='binary'")],
)
def test_what_cannot_be_followed_is_refused_by_name(logged, reason, tmp_path):
    result = mlflow_export.export(logged(tmp_path))["onnx"]
    assert result.status == "unsupported"
    assert reason in result.error


@pytest.mark.parametrize("lowers", [False, True])
def test_lower_casing_that_is_lost_on_loading_is_warned_of(tmp_path, lowers):
    first = modules.Transformer(saved(tmp_path), do_lower_case=lowers)
    model = SentenceTransformer(modules=[first, modules.Pooling(16)], device="cpu")
    adapter = text_models.adapter_of(log(model), tmp_path)
    is_lost = not np.allclose(adapter.model.encode("Good"), model.encode("Good"), atol=1e-4)
    assert any("tokenizer.json" in warning for warning in adapter.warnings) == is_lost == lowers


@pytest.mark.parametrize("cut", ["only_first", "only_second"])
def test_a_reranker_may_cut_one_of_its_texts_only(tmp_path, cut):
    model = bert(transformers.BertForSequenceClassification, num_labels=1)
    uri = text_models.log(
        transformers.pipeline("text-classification", model=model, tokenizer=tokenizer()),
        signature=infer_signature({"text": "a", "text_pair": "b"}),
        model_config={"truncation": cut, "max_length": 12},
    )
    texts = ["good film", OVERLONG] if cut == "only_second" else [OVERLONG, "good film"]
    pair = pd.DataFrame([texts], columns=["text", "text_pair"])
    want = mlflow.pyfunc.load_model(uri).predict(pair)
    assert_close(around_torch(uri, tmp_path)(pair)["score"], want["score"])
