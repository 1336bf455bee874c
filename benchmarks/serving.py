"""Measures the environment that each kind of export requires, and serves the export from it.

    python -m benchmarks.serving [KIND ...]

Each environment is new, has pip, and has no bytecode. Its own `mlflow models serve` must answer a
request as the source does.
"""

import base64
import functools
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import requests
from mlflow.pyfunc import scoring_server

import mlflow_export
from mlflow_export.system.telemetry import OPT_OUTS
from tests.support import tiny
from tests.support.stores import free_port, serving, using_store

RNG = np.random.default_rng(0)


def table():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

    rows = pd.DataFrame(
        {
            "plan": RNG.choice(["gold", "free", "très bien"], 60),
            "since": pd.to_datetime(RNG.integers(10**9, 17 * 10**8, 60), unit="s"),
            "bill": RNG.normal(size=60),
        }
    )
    month = FunctionTransformer(lambda frame: frame["since"].dt.month.to_frame())
    steps = (OneHotEncoder(), ["plan"]), (month, ["since"]), ("passthrough", ["bill"])
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    model.fit(rows, np.where(rows["bill"] > 0, "stays", "leaves"))
    logged = mlflow.sklearn.log_model(
        model,
        signature=mlflow.models.infer_signature(rows),
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
    body = json.loads(rows[40:].to_json(orient="split", date_format="iso", double_precision=15))
    return logged.model_uri, {"dataframe_split": body}


def tensors():
    return tiny.log(input_example=tiny.ROWS[:2]).model_uri, {"inputs": {"x": tiny.ROWS.tolist()}}


def keras_tensors():
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    signature = mlflow.models.infer_signature(tiny.ROWS)
    logged = mlflow.tensorflow.log_model(model, signature=signature, pip_requirements=[])
    return logged.model_uri, {"inputs": tiny.ROWS.tolist()}


def images(processor="ConvNextImageProcessorPil"):
    import transformers
    from PIL import Image

    from tests.support import text_models

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    pipeline = transformers.pipeline(
        "image-classification",
        model=transformers.ResNetForImageClassification(config).eval(),
        image_processor=getattr(transformers, processor)(
            size={"shortest_edge": 224}, crop_size=224
        ),
    )
    Image.fromarray(RNG.integers(0, 255, (50, 71, 3), np.uint8)).save(file := io.BytesIO(), "PNG")
    return text_models.log(pipeline), {"inputs": [base64.b64encode(file.getvalue()).decode()]}


def text():
    import transformers

    from tests.support import text_models

    model = text_models.bert(transformers.BertForSequenceClassification)
    pipeline = transformers.pipeline(
        "text-classification", model=model, tokenizer=text_models.tokenizer()
    )
    return text_models.log(pipeline), {"inputs": text_models.FRESH}


KINDS = {
    "table": (table, "onnx,openvino,tvm"),
    "tensors": (tensors, "onnx"),
    "images": (images, "onnx"),
    # Pillow alone does not repeat this processor, so the export requires transformers.
    "other_images": (functools.partial(images, "MobileViTImageProcessorPil"), "onnx"),
    "text": (text, "onnx"),
    "keras": (keras_tensors, "tflite,tf_frozen"),
}


def source_answer(uri, request):
    model = mlflow.pyfunc.load_model(uri)
    data = scoring_server.infer_and_parse_data(request, model.metadata.get_input_schema())
    scoring_server.predictions_to_json(model.predict(data), answer := io.StringIO())
    return json.loads(answer.getvalue())


def assert_alike(got, want):
    if isinstance(want, dict):
        assert got.keys() == want.keys(), (got, want)
        got, want = [got[key] for key in want], list(want.values())
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif isinstance(want, float):
        np.testing.assert_allclose(got, want, 1e-3, 1e-5)
    else:
        assert got == want, (got, want)


def install(export, environment):
    """Return the sum of its files' sizes, and what they take on this disk."""
    subprocess.run(["uv", "venv", "-q", "--seed", "-p", sys.executable, environment], check=True)
    pins = export / "requirements.txt"
    subprocess.run(["uv", "pip", "install", "-q", "-p", environment, "-r", pins], check=True)
    entries = [path.lstat() for path in environment.rglob("*")]
    return sum(own.st_size for own in entries), sum(512 * own.st_blocks for own in entries)


def served_answer(export, environment, request):
    url, log = f"http://127.0.0.1:{(port := free_port())}", environment / "serve.log"
    serve = [environment / "bin/mlflow", "models", "serve", "--env-manager", "local"]
    variables = {"PATH": f"{environment / 'bin'}:{os.defpath}", **OPT_OUTS}
    with serving([*serve, "-m", export, "-p", str(port)], f"{url}/ping", log, variables):
        answer = requests.post(f"{url}/invocations", json=request, timeout=120).json()
    assert "mismatches" not in log.read_text(), log.read_text()
    return answer


def main(kinds, work):
    print("| model | target | MB | MB on disk |\n|---|---|---|---|")
    for kind in kinds:
        log, targets = KINDS[kind]
        uri, request = log()
        mlflow.end_run()
        mlflow_export.export(uri, targets, output_dir=work / kind).raise_for_status()
        want = source_answer(uri, request)
        for target in targets.split(","):
            export, environment = work / kind / target, work / f"{kind}-{target}"
            size, on_disk = install(export, environment)
            assert_alike(served_answer(export, environment, request), want)
            print(f"| {kind} | {target} | {size / 1e6:.0f} | {on_disk / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    os.environ.update(OPT_OUTS)
    with tempfile.TemporaryDirectory() as name, using_store(f"sqlite:///{name}/mlflow.db", name):
        main(sys.argv[1:] or KINDS, Path(name))
