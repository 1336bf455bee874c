import json

import keras
import mlflow
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from keras import layers

import mlflow_export
from mlflow_export.cli.inspect import command as inspect_command
from mlflow_export.errors import UsageError
from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel
from mlflow_export.system.hashes import file_hash
from mlflow_export.tools.inspect import inspect_model
from tests.support import tensorflow_models as models
from tests.support.file_server import serving_files
from tests.support.graphs import export_to, read_json
from tests.support.tensorflow_models import assert_same, exported, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]
IMAGES = normal(32, 8, 8, 3)


def lite(saved_model, path, kind="float"):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8"):
        converter.representative_dataset = lambda: ([row[None]] for row in IMAGES)
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
    path.write_bytes(converter.convert())
    return path


def litert(path, key=None, **inputs):
    return Interpreter(str(path)).get_signature_runner(key)(**inputs)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lite")
    keras.utils.set_random_seed(0)
    features = models.convolutional()
    head = layers.Dense(300, "relu"), layers.Dense(5)  # large enough for dynamic-range weights
    sequential((8, 8, 3), features, *head).export(str(folder / "saved"), verbose=False)
    kinds = ("float", "fp16", "dynamic", "int8", "uint8")
    return {kind: lite(folder / "saved", folder / f"{kind}.tflite", kind) for kind in kinds}


def test_a_float_file_is_logged_once_and_reaches_every_onnx_target(files, module_store):
    want = litert(files["float"], Features=IMAGES)
    for pyfunc in exported(files["float"], ["onnx", "openvino", "tvm"]).values():
        assert_same(pyfunc.predict(IMAGES), want, atol=1e-4)
    with mlflow.start_run() as run:
        mlflow.log_artifact(str(files["float"]))
    again = mlflow_export.export(f"runs:/{run.info.run_id}/float.tflite")
    assert again["onnx"].reused and again.source.flavor == "tflite"
    source = module_store.get_logged_model(again.source.model_id)
    assert source.tags["mlflow_export_onnx"] == again["onnx"].model_uri


@pytest.mark.parametrize(("kind", "atol"), [("fp16", 1e-4), ("dynamic", 0.05)])
def test_compressed_weights_are_widened(files, kind, atol):
    got = exported(files[kind], "onnx")["onnx"].predict(IMAGES)
    assert_same(got, litert(files[kind], Features=IMAGES), atol=atol)


@pytest.mark.parametrize(
    ("kind", "to"), [("int8", ["onnx", "openvino", "tvm"]), ("uint8", ["onnx", "tvm"])]
)
def test_an_integer_model_keeps_its_types_and_rounds_as_litert_does(files, kind, to):
    rows = np.random.default_rng(1).integers(0, 256, IMAGES.shape).astype(kind)
    want = litert(files[kind], Features=rows)["output_0"]
    for pyfunc in exported(files[kind], to).values():
        got = pyfunc.predict(rows)["output_0"]
        assert got.dtype == kind
        assert np.abs(got.astype(int) - want).max() <= 1 and (got == want).mean() > 0.95


@pytest.mark.parametrize(("kind", "precision"), [("int8", "fp32"), ("dynamic", "int8")])
def test_a_library_keeps_the_weights_in_8_bits(files, tmp_path, kind, precision):
    samples, options = None if kind == "int8" else IMAGES, {"tvm.precision": precision}

    out = export_to(tmp_path, files[kind], "tvm", samples=samples, options=options)

    (manifest,) = out.glob("*/export.json")
    assert read_json(manifest)["details"]["weight_bytes"] < 0.5 * files["float"].stat().st_size


def test_a_file_without_a_signature_or_distinct_tensor_names_converts(files, tmp_path):
    model = LiteModel(files["float"].read_bytes())
    model.model.signatureDefs = None
    for tensor in model.graph.tensors:
        tensor.name = b"same"
    model.graph.tensors[model.graph.inputs[0]].name = b"image"
    (path := tmp_path / "old.tflite").write_bytes(model.to_bytes())
    got = exported(path, "onnx")["onnx"].predict({"image": IMAGES})
    assert_same(got["same"], litert(files["float"], Features=IMAGES)["output_0"], atol=1e-4)


def test_one_of_several_signatures_is_chosen_and_bound_by_name(tmp_path):
    tf.saved_model.save(module := models.TwoSignatures(), str(tmp_path), module.served)
    path, rows = lite(tmp_path, tmp_path / "two.tflite"), {"left": normal(3, 2)}
    rows["right"] = normal(3, 4)
    for key, inputs in (("compare", rows), ("serving_default", {"x": rows["right"]})):
        pyfunc = exported(path, "onnx", options={"source.signature_key": key})["onnx"]
        assert_same(pyfunc.predict(inputs), litert(path, key, **inputs))
    with pytest.raises(UsageError, match="one of: compare, serving_default"):
        mlflow_export.export(path, options={"source.signature_key": "other"})


def test_embeddings_and_both_kinds_of_gelu_convert(tmp_path):
    rough = layers.Activation(lambda x: keras.ops.gelu(x, approximate=True))
    model = sequential((3,), layers.Embedding(4, 5), layers.Dense(2, "gelu"), rough, dtype="int32")
    model.export(str(tmp_path), verbose=False)
    path, rows = lite(tmp_path, tmp_path / "text.tflite"), np.int32([[0, 3, 2], [1, 1, 3]])
    assert_same(exported(path, "onnx")["onnx"].predict(rows), litert(path, Features=rows))


@pytest.mark.parametrize("kept", [0, 6, 500, -40])
def test_a_cut_file_is_a_usage_error(files, tmp_path, kept):
    (path := tmp_path / "cut.tflite").write_bytes(files["float"].read_bytes()[:kept])
    with pytest.raises(UsageError, match=r"cut\.tflite is not a complete TFLite model"):
        mlflow_export.export(path)


def test_a_catalogues_name_is_downloaded_once(files, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    content, options = files["fp16"].read_bytes(), {"source.catalog": str(tmp_path / "zoo.csv")}
    with serving_files({"/m": content, "/page.tflite": b"<html>Sign in</html>"}) as server:
        (tmp_path / "zoo.csv").write_text(f"small,{server.url}/m,{file_hash(files['fp16'])}\n")
        first = mlflow_export.export("small", options=options)
        with pytest.raises(UsageError, match=r"page\.tflite is not a complete"):
            mlflow_export.export(f"{server.url}/page.tflite")
    assert first.ok and server.requests == ["/m", "/page.tflite"]
    assert mlflow_export.export("small", options=options)["onnx"].reused
    with pytest.raises(UsageError, match="Did you mean 'small'"):
        mlflow_export.export("smal", options=options)


def test_inspect_prints_quantization_and_writes_litert_answers_to_ones(files, tmp_path):
    arguments = [str(files["int8"]), "--golden", str(tmp_path), "--fill", "ones"]
    table = CliRunner().invoke(inspect_command, arguments, catch_exceptions=False).stdout
    assert "[-1, 8, 8, 3]" in table and "zero point" in table
    ones = np.load(tmp_path / "inputs.npz")["Features"]
    assert ones.dtype == np.int8 and (ones == 1).all()
    assert_same(dict(np.load(tmp_path / "outputs.npz")), litert(files["int8"], Features=ones), 0)
    described = json.loads(CliRunner().invoke(inspect_command, [arguments[0], "--json"]).stdout)
    scale, zero_point = Interpreter(arguments[0]).get_output_details()[0]["quantization"]
    assert described["outputs"][0]["quantization"] == {"scale": scale, "zero_point": zero_point}


@pytest.mark.parametrize("rows", [{}, {"fill": "ones"}, {"samples": IMAGES}])
def test_golden_data_of_a_source_and_of_its_export_hold_the_sources_answers(files, tmp_path, rows):
    export = mlflow_export.export(files["float"])["onnx"].model_uri
    for model, target in ((files["float"], None), (export, "onnx")):
        found = inspect_model(model, golden=tmp_path, **rows)
        assert (found.target, found.outputs[0].shape) == (target, (-1, 5))
        inputs = dict(np.load(tmp_path / "inputs.npz"))
        want = litert(files["float"], **inputs)
        assert_same(dict(np.load(tmp_path / "outputs.npz")), want, atol=1e-4)
        if "samples" in rows:
            np.testing.assert_array_equal(inputs["Features"], IMAGES)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["inputs.npz", "outputs.npz"]
