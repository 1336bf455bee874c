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

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TEXTS = ["Élan, crème brûlée!", "a dull film", "good", "Zoë saw a good film"]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "initializer_range": 0.5}
LABELS = {"id2label": {0: "très bien", 1: "meh", 2: "bad"}}


def text_pipeline(task, kind):
    letters = string.ascii_lowercase + "éè"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "film", *letters]
    words += [f"##{letter}" for letter in letters]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = transformers.BertTokenizer(vocabulary, strip_accents=False, model_max_length=64)
    config = transformers.BertConfig(
        vocab_size=len(words), max_position_embeddings=64, **SMALL, **LABELS
    )
    torch.manual_seed(0)
    return transformers.pipeline(task, model=kind(config).eval(), tokenizer=tokenizer)


def classifier():
    return text_pipeline("text-classification", transformers.BertForSequenceClassification)


def log(pipeline, **arguments):
    with mlflow.start_run():
        return mlflow.transformers.log_model(
            pipeline, name="pipeline", pip_requirements=[], **arguments
        ).model_uri


def both_pyfuncs(uri, to="onnx", **arguments):
    result = mlflow_export.export(uri, to=to, **arguments)
    result.raise_for_status()
    return mlflow.pyfunc.load_model(uri), mlflow.pyfunc.load_model(result[to].model_uri)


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


def test_another_task_is_refused_by_name():
    uri = log(text_pipeline("fill-mask", transformers.BertForMaskedLM))
    exported = mlflow_export.export(uri)["onnx"]
    assert exported.status == "unsupported"
    assert "'fill-mask'" in exported.error


def test_a_fixed_length_is_checked_on_padded_texts_and_needs_only_the_models_inputs():
    bert = classifier()
    config = transformers.DistilBertConfig(
        vocab_size=len(bert.tokenizer), n_layers=1, n_heads=2, dim=16, hidden_dim=16
    )
    model = transformers.DistilBertForSequenceClassification(config).eval()
    uri = log(transformers.pipeline("text-classification", model=model, tokenizer=bert.tokenizer))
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
