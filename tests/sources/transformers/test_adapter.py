import base64
import io
import json
import string

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from mlflow.models import infer_signature
from PIL import Image

import mlflow_export
from tests.support.text_models import (
    FRESH,
    OVERLONG,
    around_torch,
    bert,
    both_pyfuncs,
    fixed,
    log,
    tokenizer,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TEXTS = ["Élan, crème brûlée!", "a dull film", "good", "Zoë saw a good film"]
MOBILE = {"embedding_size": 8, "intra_bottleneck_size": 8, "num_feedforward_networks": 1}
MOBILE |= {"classifier_activation": False, "normalization_type": "layer_norm"}
LABELS = {"id2label": {0: "très bien", 1: "meh", 2: "bad"}}


def text_pipeline(task, kind):
    return transformers.pipeline(task, model=bert(kind, **LABELS), tokenizer=tokenizer())


def classifier():
    return text_pipeline("text-classification", transformers.BertForSequenceClassification)


def assert_same_ranking(got, want):
    assert got.shape == want.shape
    for ours, theirs in zip(got.to_numpy().ravel(), want.to_numpy().ravel(), strict=True):
        assert ours == {"label": theirs["label"], "score": pytest.approx(theirs["score"], abs=1e-4)}


def test_a_text_classifier_takes_text_and_its_graph_takes_token_ids(tmp_path):
    samples = tmp_path / "reviews.csv"
    pd.DataFrame({"text": TEXTS}).to_csv(samples, index=False)
    source, exported = both_pyfuncs(log(classifier()), samples=samples, output_dir=tmp_path / "out")
    for data in (TEXTS, TEXTS[0], pd.DataFrame({0: TEXTS})):
        pd.testing.assert_frame_equal(exported.predict(data), source.predict(data), atol=1e-4)
    with pytest.raises(Exception, match="tokens, and the model takes 64"):
        exported.predict(["good " * 100])
    folder = tmp_path / "out" / "onnx"
    manifest = json.loads((folder / "export.json").read_text())
    assert {s["name"] for s in manifest["inputs"]} >= {"input_ids", "attention_mask"}
    assert [s["name"] for s in manifest["outputs"]] == ["label", "probabilities", "logits"]
    assert json.loads((folder / "meta_data.json").read_text())["labels"][0] == "très bien"
    requirements = (folder / "requirements.txt").read_text()
    assert "tokenizers" in requirements
    assert "transformers" not in requirements and "torch" not in requirements


def test_the_logged_configuration_and_params_apply():
    signature = infer_signature(["a"], params={"top_k": 2})
    uri = log(classifier(), model_config={"truncation": True}, signature=signature)
    source, exported = both_pyfuncs(uri, "openvino")
    texts = [*TEXTS, "good film " * 100]
    for params in (None, {"top_k": 3}):
        assert_same_ranking(exported.predict(texts, params), source.predict(texts, params))


def test_embeddings_are_the_sources():
    source, exported = both_pyfuncs(
        log(text_pipeline("feature-extraction", transformers.BertModel))
    )
    for data in (TEXTS, TEXTS[1]):
        np.testing.assert_allclose(
            exported.predict(data), source.predict(data), 0, 1e-4, strict=True
        )


def test_embeddings_in_the_openai_style_are_the_sources():
    pipeline = text_pipeline("feature-extraction", transformers.BertModel)
    source, exported = both_pyfuncs(log(pipeline, task="llm/v1/embeddings"))
    got, want = exported.predict({"input": TEXTS}), source.predict({"input": TEXTS})
    assert got["usage"] == want["usage"]
    for ours, theirs in zip(got["data"], want["data"], strict=True):
        np.testing.assert_allclose(ours["embedding"], theirs["embedding"], 0, 1e-4)


@pytest.mark.parametrize(
    ("processor", "light"),
    [("ConvNextImageProcessorPil", True), ("MobileViTImageProcessorPil", False)],
)
def test_an_image_classifier_takes_files_and_base64(processor, light, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], **LABELS)
    pipeline = transformers.pipeline(
        "image-classification",
        model=transformers.ResNetForImageClassification(config).eval(),
        image_processor=getattr(transformers, processor)(size={"shortest_edge": 32}, crop_size=32),
    )
    source, exported = both_pyfuncs(log(pipeline), output_dir=tmp_path / "out")
    pixels = np.random.default_rng(0).integers(0, 255, (50, 71, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "photo.jpg")
    Image.fromarray(pixels[:33, :, 0] // 4).save(grey := io.BytesIO(), "PNG")
    images = [str(path), base64.b64encode(grey.getvalue()).decode()]
    assert_same_ranking(exported.predict(images), source.predict(images))
    folder = tmp_path / "out" / "onnx"
    assert (folder / "preprocessor_config.json").is_file()
    assert ("transformers" not in (folder / "requirements.txt").read_text()) == light


@pytest.mark.parametrize(
    ("task", "kind"), [("fill-mask", "BertForMaskedLM"), ("text-generation", "BertLMHeadModel")]
)
def test_another_task_is_refused_by_name(task, kind):
    exported = mlflow_export.export(log(text_pipeline(task, getattr(transformers, kind))))["onnx"]
    assert exported.status == "unsupported"
    assert f"'{task}'" in exported.error


def test_a_prompt_template_goes_around_the_text(tmp_path):
    pipeline = text_pipeline("feature-extraction", transformers.BertModel)
    uri = log(pipeline, prompt_template="a {prompt} film")
    want = mlflow.pyfunc.load_model(uri).predict(["good"])
    np.testing.assert_allclose(around_torch(uri, tmp_path)(["good"]), want, 0, 1e-5, strict=True)


def test_a_tokenizer_that_its_file_does_not_describe_is_run_by_transformers(tmp_path):
    own = tokenizer(split_special_tokens=True)
    model = bert(transformers.BertForSequenceClassification, **LABELS)
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=own)
    uri, texts = log(pipeline, model_config={"truncation": True}), [*FRESH, OVERLONG]
    want = mlflow.pyfunc.load_model(uri).predict(texts)
    pd.testing.assert_frame_equal(around_torch(uri, tmp_path)(texts), want, atol=1e-5)


def test_a_reranker_takes_pairs_and_is_checked_on_the_samples_pairs(tmp_path):
    model = bert(transformers.BertForSequenceClassification, num_labels=1)
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer())
    uri = log(pipeline, model_config={"truncation": "only_second", "function_to_apply": "none"})
    samples = pd.DataFrame({"text": ["a", "b"], "text_pair": ["good film", "c"]})
    options = {"check": {"golden": "samples"}}

    source, exported = both_pyfuncs(uri, samples=samples, options=options, output_dir=tmp_path)

    pairs = [repr({"text": "good film", "text_pair": text}) for text in (*FRESH, OVERLONG)]
    pd.testing.assert_frame_equal(exported.predict(pairs), source.predict(pairs), atol=1e-4)
    golden = np.load(tmp_path / "onnx" / "golden" / "inputs.npz")
    assert golden["input_ids"][0].tolist() == tokenizer()("a", "good film")["input_ids"]


def test_a_model_whose_answer_padding_changes_gets_no_fixed_length():
    model = bert(transformers.MobileBertForSequenceClassification, **MOBILE)
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    uri = log(transformers.pipeline("text-classification", model=model, tokenizer=tokenizer()))

    result = mlflow_export.export(uri, "tvm", options={"tvm": {"shapes": fixed(12)}})["tvm"]

    assert result.status == "mismatch"
    assert "Padding changes this model's answers" in result.error


def test_a_fixed_length_is_checked_on_padded_texts_and_needs_only_the_models_inputs():
    config = transformers.DistilBertConfig(
        vocab_size=len(tokenizer()), n_layers=1, n_heads=2, dim=16, hidden_dim=16
    )
    model = transformers.DistilBertForSequenceClassification(config).eval()
    uri = log(transformers.pipeline("text-classification", model=model, tokenizer=tokenizer()))
    options = {"tvm": {"shapes": {"input_ids": [1, 12], "attention_mask": [1, 12]}}}

    def check(*texts):
        result = mlflow_export.export(uri, "tvm", samples=list(texts), options=options)
        result.raise_for_status()
        return result["tvm"].check

    fitting, too_long = check("good", "a film", "good " * 20), check("good " * 20)
    assert fitting.rows == too_long.rows + 2
    assert [any("No sample has" in w for w in c.warnings) for c in (fitting, too_long)] == [
        False,
        True,
    ]


def test_int8_is_calibrated_and_judged_on_the_texts_that_fit_a_fixed_length():
    pipeline, rng = classifier(), np.random.default_rng(0)
    lengths = np.where(np.arange(140) % 7, rng.integers(2, 9, 140), 20)
    texts = [" ".join(rng.choice(list(string.ascii_lowercase), n)) for n in lengths]
    samples = pd.DataFrame({"text": texts, "mood": [own["label"] for own in pipeline(texts)]})
    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 12))
    options = {
        "tvm": {"shapes": shapes, "precision": "int8"},
        "check": {"truth": "mood", "max_drop": 0.05},
    }

    result = mlflow_export.export(log(pipeline), "tvm", samples=samples, options=options)

    result.raise_for_status()
    assert (result["tvm"].check.accuracy.rows, result["tvm"].check.accuracy.source) == (60, 1)
