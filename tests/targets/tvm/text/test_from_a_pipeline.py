import json

import numpy as np
import pytest
import transformers

import mlflow_export
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.targets.tvm.text.reference import c_text
from tests.support.text_models import FRESH, OVERLONG, bert, fixed, log, tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store", "inline")]


def test_the_library_answers_text_as_the_pipeline_does_and_verify_checks_it(tmp_path, monkeypatch):
    model = bert(transformers.BertForSequenceClassification)
    pipeline = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer())
    cutting = {"truncation": True, "max_length": 16}
    uri, folder = log(pipeline, model_config=cutting), tmp_path / "tvm"

    options = {"tvm": {"shapes": fixed(16)}}
    mlflow_export.export(uri, "tvm", options=options, output_dir=tmp_path).raise_for_status()

    runner = TvmRunner(folder, json.loads((folder / "export.json").read_text()))
    for text in (*FRESH, OVERLONG):
        for pair in (None, "", "a film", OVERLONG):
            texts = [c_text(text), None if pair is None else c_text(pair)]
            status, _, (_, scores, _) = runner.call_with_text("run_text", texts, [8, 8, 8])
            ranked = pipeline({"text": text, "text_pair": pair}, top_k=None, **cutting)
            want = [own["score"] for own in sorted(ranked, key=lambda own: own["label"])]
            assert status == 0
            np.testing.assert_allclose(np.frombuffer(scores, np.float32), want, atol=1e-5)
    assert mlflow_export.verify(folder).status == "verified"
    monkeypatch.setattr(
        "mlflow_export.workers.check.text.open_tokenizer",
        lambda _: tokenizer(do_lower_case=False).backend_tokenizer,
    )
    assert "`tokenizers`" in mlflow_export.verify(folder).error
