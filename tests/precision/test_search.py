import json

import mlflow
import numpy as np
import pytest

import mlflow_export
from mlflow_export.system.hashes import file_hash
from tests.support import graphs
from tests.support.graphs import export_to, read_json, run_onnx, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TARGETS = ["onnx", "openvino"]
WEIGHT_FILES = {"onnx": "model.onnx", "openvino": "model.bin"}


@pytest.fixture(scope="module")
def digits():
    """A network trained on scikit-learn's digits, the rows, and their classes."""
    from sklearn.datasets import load_digits
    from sklearn.neural_network import MLPClassifier

    rows, classes = load_digits(return_X_y=True)
    rows = (rows / 16).astype(np.float32)
    network = MLPClassifier((256, 256), random_state=0, tol=0.01, n_iter_no_change=3)
    return network.fit(rows[:900], classes[:900]), rows[900:], classes[900:]


def save_network(path, network, input_gain=1.0):
    text = """g (float[N,64] x) => (float[N,10] y) {
        [first] a = Gemm(x, w0, b0)
        b = Relu(a)
        [second] c = Gemm(b, w1, b1)
        d = Relu(c)
        [third] y = Gemm(d, w2, b2)
    }"""
    weights = {f"w{i}": w for i, w in enumerate(network.coefs_)}
    weights["w0"] = weights["w0"] / np.reshape(input_gain, (-1, 1))
    return save_graph(
        path, text, **weights, **{f"b{i}": b for i, b in enumerate(network.intercepts_)}
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("precision", "most"), [("fp16", 0.52), ("int8", 0.3)])
def test_a_variant_is_smaller_and_gives_the_same_labels(tmp_path, digits, target, precision, most):
    network, rows, _ = digits
    source = save_network(tmp_path / "m.onnx", network)

    options = {f"{target}.precision": precision}
    folder = export_to(tmp_path, source, target, samples=rows[:400], options=options)
    folder /= f"{target}_{precision}"

    assert (folder / WEIGHT_FILES[target]).stat().st_size <= most * source.stat().st_size
    got = mlflow.pyfunc.load_model(str(folder)).predict({"x": rows[400:]})["y"]
    assert np.mean(got.argmax(1) == network.predict(rows[400:])) >= 0.99
    assert mlflow_export.verify(folder).ok


@pytest.mark.parametrize("target", TARGETS)
def test_a_layer_that_int8_would_ruin_stays_in_float(tmp_path, digits, target):
    network, rows, _ = digits
    gain = np.where(np.arange(64) == 20, 3000, 1).astype(np.float32)  # one column in other units
    source = save_network(tmp_path / "m.onnx", network, gain)

    options = {f"{target}.precision": "int8"}
    out = export_to(tmp_path, source, target, samples=rows[:400] * gain, options=options)

    manifest = read_json(out / f"{target}_int8/export.json")
    assert len(manifest["details"]["kept_in_float"]) == 1
    assert manifest["check"]["rows"] == 200
    assert any("1 of 3 layers" in warning for warning in manifest["warnings"])
    got = mlflow.pyfunc.load_model(str(out / f"{target}_int8")).predict({"x": rows[400:] * gain})
    assert np.mean(got["y"].argmax(1) == network.predict(rows[400:])) >= 0.99


@pytest.mark.parametrize("target", TARGETS)
def test_int8_that_cannot_be_saved_is_refused(tmp_path, target):
    rng = np.random.default_rng(0)
    gain = np.array([1e4] + [1] * 7)
    text = "g (float[N,8] x) => (float[N,1] y) { y = MatMul(x, w) }"
    source = save_graph(tmp_path / "m.onnx", text, w=1 / gain[:, None])

    (entry,) = mlflow_export.export(
        source, target, samples=rng.random((60, 8)) * gain, options={f"{target}.precision": "int8"}
    ).exports

    assert (entry.status, entry.model_uri) == ("mismatch", None)
    assert "relative error" in entry.error


@pytest.mark.parametrize("target", TARGETS)
def test_weights_that_fp16_would_ruin_stay_in_float(tmp_path, target):
    rng = np.random.default_rng(0)
    text = "g (float[N,300] x) => (float[N,4] y) { c = Sub(x, mean)  y = MatMul(c, w) }"
    mean = rng.normal(3000, 100, 300)
    source = save_graph(tmp_path / "m.onnx", text, mean=mean, w=rng.normal(size=(300, 4)))

    samples, options = rng.normal(mean, 1, (20, 300)), {f"{target}.precision": "fp16"}
    out = export_to(tmp_path, source, target, samples=samples, options=options)

    assert read_json(out / f"{target}_fp16/export.json")["details"]["kept_in_float"] == ["mean"]


def test_a_float64_scikit_learn_pipeline_is_quantized_too(tmp_path, digits):
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler

    rows, names = digits[1].astype(np.float64), digits[2].astype(str)
    network = MLPClassifier((128,), random_state=0, learning_rate_init=0.01, tol=0.01)
    pipeline = make_pipeline(MinMaxScaler(), network).fit(rows[400:], names[400:])
    uri = mlflow.sklearn.log_model(
        pipeline,
        name="digits",
        input_example=rows[:2],
        serialization_format="cloudpickle",
        pip_requirements=[],
    ).model_uri

    options = {f"{target}.precision": "int8" for target in TARGETS}
    out = export_to(tmp_path, uri, TARGETS, samples=rows[400:], options=options)

    for target in TARGETS:
        folder = out / f"{target}_int8"
        assert (folder / WEIGHT_FILES[target]).stat().st_size < 2 * (64 + 10) * 128
        got = mlflow.pyfunc.load_model(str(folder)).predict(rows[:400])
        assert np.mean(got == pipeline.predict(rows[:400])) >= 0.98


def test_verify_fails_on_damaged_int8_weights_even_where_the_hash_was_updated(tmp_path, digits):
    network, rows, _ = digits
    source, options = save_network(tmp_path / "m.onnx", network), {"openvino.precision": "int8"}
    folder = export_to(tmp_path, source, "openvino", samples=rows[:400], options=options)
    weights, manifest = (folder / "openvino_int8" / name for name in ("model.bin", "export.json"))
    data = bytearray(weights.read_bytes())
    data[30_000:50_000] = bytes(20_000)
    weights.write_bytes(data)
    content = read_json(manifest)
    content["files"]["model.bin"] = file_hash(weights)
    manifest.write_text(json.dumps(content))

    entry = mlflow_export.verify(weights.parent)

    assert entry.status == "mismatch"
    assert "relative error" in entry.error


@pytest.mark.parametrize("target", TARGETS)
def test_int8_goes_with_built_in_normalization(tmp_path, target):
    source, rows = graphs.detector(tmp_path / "m.onnx"), graphs.images(40)
    metadata = {"image_threshold": 9, "pixel_threshold": 2, "min": 0, "max": 9}

    out = export_to(
        tmp_path,
        source,
        target,
        samples=rows,
        normalization=metadata | {"preprocess": graphs.IMAGENET},
        options={target: {"precision": "int8", "embed": "preprocess,postprocess"}},
    )

    got = mlflow.pyfunc.load_model(str(out / f"{target}_int8")).predict(rows)["anomaly_map"]
    heat = run_onnx(source, image=graphs.standardized(rows))["heat"]
    np.testing.assert_allclose(got, np.clip((heat - 2) / 9 + 0.5, 0, 1), atol=0.02)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("y = Conv(x, w)", (6, 16, 3, 3)),
        ("y = Conv<group=2>(x, w)", (6, 8, 3, 3)),
        ("f = Flatten(x)  y = MatMul(f, w)", (144, 6)),
        ("f = Flatten(x)  y = Gemm<transB=1>(f, w)", (6, 144)),
    ],
)
def test_the_rounding_errors_of_a_filter_cancel_on_inputs_like_the_samples(
    tmp_path, target, layer, shape
):
    rng = np.random.default_rng(0)
    text = f"g (float[N,16,3,3] x) => (float[N,6] z) {{ {layer}  r = Flatten(y)  z = Sin(r) }}"
    source = save_graph(tmp_path / "m.onnx", text, w=(weights := rng.normal(0, 0.05, shape)))
    rows = rng.integers(0, 256, (80, 1, 1, 1)) * np.full((16, 3, 3), 1 / 255, np.float32)
    rows[::3] = 1  # every value is a step of the input's, so the weights' errors are all there is

    options = {f"{target}.precision": "int8"}
    out = export_to(tmp_path, source, target, samples=rows, options=options)

    white = np.ones((1, 16, 3, 3), np.float32)
    got = mlflow.pyfunc.load_model(str(out / f"{target}_int8")).predict({"x": white})["z"]
    # To the nearest step, 72 to 144 errors would add up to about three steps.
    step = np.abs(weights).max() / 64
    np.testing.assert_allclose(got, run_onnx(source, x=white)["z"], atol=1.5 * step)


def test_a_model_without_weights_has_no_int8(tmp_path):
    source = save_graph(tmp_path / "m.onnx", "g (float[N,2] x) => (float[N,2] y) { y = Relu(x) }")

    (entry,) = mlflow_export.export(
        source, samples=np.ones((8, 2)), options={"onnx.precision": "int8"}
    ).exports

    assert entry.status == "unsupported"
