import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from keras import layers

import mlflow_export
from mlflow_export.cli import convert
from mlflow_export.comparison import holdout
from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.processes import Crew
from mlflow_export.samples.cases import USER_ORIGIN, Case
from tests.support import tensorflow_models as models
from tests.support.inline import inline_workers
from tests.support.tensorflow_models import exported, logged, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store")]


@pytest.fixture(scope="module")
def wide(module_store):
    keras.utils.set_random_seed(0)  # a layer draws its seed when it is made, not when it is built
    rows = normal(200, 32) * 0.1 + 1000
    (scale := layers.Normalization()).adapt(rows)
    model = sequential((32,), scale, layers.Dense(256, "relu"), layers.Dense(1))
    return model, logged(model, input_example=rows[:8]), rows


def test_lower_precision_shrinks_the_file_and_spares_a_normalizations_means(wide, inline, tmp_path):
    model, uri, rows = wide
    want, sizes = model(rows).numpy(), []
    for precision, label, error in (
        ("fp32", "tflite", 1e-3),
        ("fp16", "tflite_fp16", 1e-2),
        ("int8", "tflite_int8", 5e-2),
    ):
        options = {"tflite.precision": precision}
        got = exported(uri, "tflite", samples=rows, options=options, output_dir=tmp_path)[label]
        assert np.abs(got.predict(rows) - want).mean() < error * np.abs(want).mean()
        content = (tmp_path / label / "model.tflite").read_bytes()
        assert not any(code.customCode for code in LiteModel(content).model.operatorCodes)
        inputs = Interpreter(model_content=content).get_signature_runner().get_input_details()
        assert inputs["Features"]["shape_signature"].tolist() == [-1, 32]
        assert inputs["Features"]["dtype"] == np.float32
        sizes.append(len(content))
    assert sizes[0] * 0.6 > sizes[1] > sizes[2]


def test_int8_is_calibrated_without_the_rows_that_judge_it(inline, tmp_path):
    rows = normal(40, 4)
    numbers = Case(USER_ORIGIN, 0, {"row": np.arange(40)}, {})
    rows[holdout.split([numbers], True).judging[0].first_row] = 1000
    uri = logged(sequential((4,), layers.Dense(1)))
    options = {"tflite.precision": "int8", "check.rtol": 10}
    exported(uri, "tflite", samples=rows, options=options, output_dir=tmp_path)
    model = LiteModel((tmp_path / "tflite_int8/model.tflite").read_bytes())
    (first,) = (op for op in model.graph.operators if model.kind(op) == "QUANTIZE")
    assert model.quantization(first.outputs[0])[0] * 255 < 10


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_recurrent_layer_takes_lower_precision(precision, inline):
    """In int8, its output on some held-out rows lies beyond all that calibration saw."""
    keras.utils.set_random_seed(0)
    model, rows = sequential((3, 4), layers.GRU(8), layers.Dense(1)), normal(400, 3, 4)
    options = {"tflite.precision": precision}
    (pyfunc,) = exported(logged(model), "tflite", samples=rows, options=options).values()
    want = model(rows).numpy()
    assert np.linalg.norm(pyfunc.predict(rows) - want) < 0.05 * np.linalg.norm(want)


ABORTING = """
import os
from tensorflow.compiler.mlir.lite.python import wrap_converter
from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.targets.tflite import convert


def step(job: ConvertJob):
    wrap_converter.wrapped_convert = lambda *_: os.abort()  # as an `LLVM ERROR` ends it
    return convert.convert(job)
"""


def test_a_converter_that_aborts_fails_its_own_target_only(wide, tmp_path, monkeypatch):
    def start(crew, step, log_name, python=None):
        if step == "mlflow_export.targets.tflite.convert:convert":
            return in_a_process(crew, "aborting:step", log_name)
        return inline(crew, step, log_name)

    (tmp_path / "aborting.py").write_text(ABORTING)
    monkeypatch.syspath_prepend(tmp_path)
    in_a_process = Crew.start
    with inline_workers(), pytest.MonkeyPatch.context() as patch:
        inline = Crew.start
        patch.setattr(Crew, "start", start)
        result = mlflow_export.export(wide[1], ["tflite", "onnx"])
    assert [entry.status for entry in result.exports] == ["failed", "verified"]
    assert "SIGABRT" in result["tflite"].error and "logs/tflite.log" in result["tflite"].error


LOAD_ALONE = """
import json, sys
sys.modules["mlflow_export"] = None
import mlflow.pyfunc, numpy
rows = numpy.load("rows.npy")
lite = mlflow.pyfunc.load_model("tflite").predict(rows)
assert "tensorflow" not in sys.modules
print(json.dumps([lite.tolist(), mlflow.pyfunc.load_model("tf_frozen").predict(rows).tolist()]))
"""


def test_the_command_prints_the_frozen_figures_and_the_exports_load_alone(inline, tmp_path):
    """The examples take both targets through real workers."""
    model, rows = models.convolutional(), normal(3, 8, 8, 3)
    arguments = [logged(model), "--to", "tflite,tf_frozen", "--output-dir", str(tmp_path)]
    done = CliRunner().invoke(convert.command, arguments)
    assert done.exit_code == 0 and "nodes" in done.output, done.output
    np.save(tmp_path / "rows.npy", rows)
    command = [sys.executable, "-c", LOAD_ALONE]
    loaded = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert loaded.returncode == 0, loaded.stderr
    for got in json.loads(loaded.stdout.splitlines()[-1]):
        np.testing.assert_allclose(got, model(rows), atol=1e-4)
