import zipfile

import cv2
import mlflow
import numpy as np
import pytest
from scipy import special, stats

import mlflow_export
from mlflow_export.normalization.preprocess import Preprocess
from tests.support import graphs
from tests.support.graphs import IMAGENET, MEAN, STD, export_to, images, run_onnx, standardized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TARGETS = ("onnx", "openvino")
MIN_MAX = {"image_threshold": 3.5, "pixel_threshold": 1.5, "min": 0.1, "max": 4.1}


def embedded(tmp_path, source, normalization, steps="preprocess", to=TARGETS, more=(), **arguments):
    """Export, and return a function that gives each target's answer."""
    options = {f"{target}.embed": steps for target in to} | dict(more)
    out = export_to(tmp_path, source, to, normalization=normalization, options=options, **arguments)
    models = [mlflow.pyfunc.load_model(str(out / target)) for target in to if target != "android"]
    return lambda rows: [model.predict(rows) for model in models]


def test_a_classifier_takes_uint8_images_and_gives_probabilities_and_labels(tmp_path):
    source, rows = graphs.classifier(tmp_path / "m.onnx"), images(5)
    metadata = {"preprocess": IMAGENET | {"color": "BGR"}}

    predict = embedded(tmp_path, source, metadata, "preprocess,postprocess")

    logits = run_onnx(source, image=standardized(rows[..., ::-1]))["logits"]
    for got in predict(rows):
        np.testing.assert_allclose(got["probabilities"], special.softmax(logits, 1), atol=1e-5)
        assert got["label"].tolist() == logits.argmax(1).tolist()
    written = graphs.read_json(tmp_path / "out/onnx/meta_data.json")
    assert {"mean", "std", "postprocess"} <= set(written["in_graph"])
    assert mlflow_export.verify(tmp_path / "out/openvino").ok


@pytest.mark.parametrize("opset", [11, 21])
def test_images_of_any_size_are_resized_as_opencv_does(tmp_path, opset):
    source, rows = graphs.classifier(tmp_path / "m.onnx", opset=opset), images(2, 45, 23)

    predict = embedded(tmp_path, source, {"preprocess": IMAGENET})

    resized = np.stack([cv2.resize(row.astype(np.float32), (16, 16)) for row in rows])
    for got in predict(rows):
        want = run_onnx(source, image=standardized(resized))["logits"]
        np.testing.assert_allclose(got["logits"], want, atol=1e-4)


def test_a_central_crop_keeps_the_proportions(tmp_path):
    source, rows = graphs.classifier(tmp_path / "m.onnx"), images(1, 32, 60)
    timm = {"input_size": [3, 16, 16], "mean": MEAN, "std": STD, "crop_pct": 0.5}

    predict = embedded(tmp_path, source, {"pretrained_cfg": timm})

    for got in predict(rows):
        want = run_onnx(source, image=standardized(rows[:, 8:24, 22:38]))["logits"]
        np.testing.assert_allclose(got["logits"], want, atol=1e-4)


def test_a_channels_last_grey_model_with_a_fixed_batch_is_prepared(tmp_path):
    text = "g (float[2,6,5,1] x) => (float[2,30] y) { y = Flatten(x) }"
    source, rows = graphs.save_graph(tmp_path / "m.onnx", text), images(3, 6, 5)[..., :1]

    predict = embedded(tmp_path, source, {"preprocess": {"mean": 127.5, "std": 127.5}})

    for got in predict(rows):
        np.testing.assert_allclose(got["y"], rows.reshape(3, 30) / 127.5 - 1, atol=1e-6)


def test_min_max_gives_scores_labels_and_masks_on_every_target(tmp_path):
    source, rows = graphs.detector(tmp_path / "m.onnx"), images(12)
    metadata, to = MIN_MAX | {"preprocess": IMAGENET}, (*TARGETS, "tvm", "android")

    predict = embedded(tmp_path, source, metadata, "preprocess,postprocess", to)

    heat = run_onnx(source, image=standardized(rows))["heat"]
    scores = heat.max(axis=(1, 2, 3))
    assert 0 < np.sum(scores >= 3.5) < len(rows)
    for got in predict(rows):
        want = np.clip((heat - 1.5) / 4 + 0.5, 0, 1)
        np.testing.assert_allclose(got["anomaly_map"], want, atol=1e-5)
        np.testing.assert_allclose(got["pred_score"], (scores - 3.5) / 4 + 0.5, atol=1e-5)
        assert (got["pred_label"] == (scores >= 3.5)).all()
        assert (got["pred_mask"] == (heat >= 1.5)).all()
    with zipfile.ZipFile(next((tmp_path / "out/android").glob("*.aar"))) as archive:
        (asset,) = (name for name in archive.namelist() if name.endswith("meta_data.json"))
        assert b'"image_threshold": 3.5' in archive.read(asset)


def test_a_compiled_target_crops_and_resizes_from_the_size_that_it_is_given(tmp_path):
    source, rows = graphs.classifier(tmp_path / "m.onnx"), images(1, 24, 40)
    metadata = {"preprocess": IMAGENET | {"keep_aspect": True}}

    predict = embedded(
        tmp_path, source, metadata, to=["tvm"], more={"tvm.shapes": "image:1x24x40x3"}
    )

    resized = cv2.resize(rows[0, :, 8:32].astype(np.float32), (16, 16))[None]
    want = run_onnx(source, image=standardized(resized))["logits"]
    np.testing.assert_allclose(predict(rows)[0]["logits"], want, atol=1e-4)


def test_cdf_uses_each_pixels_own_deviation(tmp_path):
    source, rows = graphs.detector(tmp_path / "m.onnx"), standardized(images(4))
    pixel_std = np.random.default_rng(0).uniform(0.5, 2, (16, 16))
    metadata = {"image_threshold": 0.5, "pixel_threshold": -0.2, "image_mean": 1, "image_std": 0.3}

    to = (*TARGETS, "tvm")
    predict = embedded(tmp_path, source, metadata | {"pixel_std": pixel_std}, "postprocess", to)

    logs = np.log(run_onnx(source, image=rows)["heat"])
    for got in predict({"image": rows}):
        want = stats.norm.cdf((logs.max(axis=(1, 2, 3)) - 1) / 0.3 - 0.5)
        np.testing.assert_allclose(got["pred_score"], want, atol=1e-5)
        want = stats.norm.cdf((logs - 1) / pixel_std + 0.2)
        np.testing.assert_allclose(got["anomaly_map"], want, atol=1e-5)


@pytest.mark.parametrize(
    ("first", "takes"),
    [
        ("a = Sub(image, mean)  y = Div(a, std)", lambda rows: rows / 255),
        ("a = Div(image, full)  b = Sub(a, mean)  y = Div(b, std)", lambda rows: rows),
        ("y = Div(image, full)", lambda rows: (rows / 255 - MEAN) / STD * 255),
    ],
    ids=["mean and std", "everything", "scale"],
)
def test_what_the_graph_does_to_its_input_is_not_done_twice(tmp_path, first, takes):
    constants = {"mean": np.reshape(MEAN, (3, 1, 1)), "std": np.reshape(STD, (3, 1, 1))}
    source = graphs.classifier(tmp_path / "m.onnx", first, full=255.0, **constants)
    rows = images(3)

    predict = embedded(tmp_path, source, {"preprocess": IMAGENET}, to=["onnx"])

    want = run_onnx(source, image=takes(rows).transpose(0, 3, 1, 2).astype(np.float32))["logits"]
    np.testing.assert_allclose(predict(rows)[0]["logits"], want, atol=1e-4)


def test_an_export_with_everything_built_in_is_unchanged_by_a_second_pass(tmp_path):
    metadata, steps = MIN_MAX | {"preprocess": IMAGENET}, "preprocess,postprocess"
    once = embedded(tmp_path, graphs.detector(tmp_path / "m.onnx"), metadata, steps, ["onnx"])

    again = tmp_path / "out/onnx/model.onnx"
    twice = embedded(tmp_path / "again", again, metadata, steps, ["onnx"])

    for name, want in once(images(3))[0].items():
        np.testing.assert_array_equal(twice(images(3))[0][name], want)


@pytest.mark.parametrize("last", ["Softmax", "Sigmoid"])
def test_probabilities_get_no_second_softmax(tmp_path, last):
    source = graphs.classifier(tmp_path / "m.onnx", last=f"logits = {last}(z)")
    rows = standardized(images(3))

    (got,) = embedded(tmp_path, source, None, "postprocess", ["onnx"])({"image": rows})

    np.testing.assert_allclose(got["probabilities"], run_onnx(source, image=rows)["logits"])


@pytest.mark.parametrize(
    ("steps", "metadata", "named"),
    [
        ("postprocess", {"min": 0, "max": 1}, "image_threshold"),
        ("postprocess", {"image_threshold": 1}, "normalization.calibrate"),
        ("preprocess", None, "preprocess.scale"),
    ],
)
def test_what_is_missing_is_named_and_never_invented(tmp_path, steps, metadata, named):
    source = graphs.detector(tmp_path / "m.onnx")

    result = mlflow_export.export(
        source, TARGETS, normalization=metadata, options={"onnx.embed": steps}
    )

    assert result["onnx"].status == "unsupported"
    assert named in result["onnx"].error
    assert result["openvino"].ok


def test_a_rewrite_that_differs_from_the_reference_is_caught(tmp_path, monkeypatch):
    apply = Preprocess.apply
    monkeypatch.setattr(Preprocess, "apply", lambda self, rows: apply(self, rows[..., ::-1]))

    result = mlflow_export.export(
        graphs.classifier(tmp_path / "m.onnx"),
        normalization={"preprocess": {"scale": 255}},
        options={"onnx.embed": "preprocess"},
    )

    assert result["onnx"].status == "mismatch"


def test_private_images_stay_out_of_the_golden_data(tmp_path):
    private = images(6, seed=7)

    embedded(
        tmp_path,
        graphs.classifier(tmp_path / "m.onnx"),
        {"preprocess": IMAGENET},
        to=["onnx"],
        samples=private,
    )

    golden = np.load(tmp_path / "out/onnx/golden/inputs.npz")["image"]
    assert golden.dtype == np.uint8
    assert max((row == image).mean() for row in golden for image in private) < 0.1


@pytest.mark.parametrize("cut", [{}, {"crop": 0.875, "keep_aspect": True}])
def test_in_graph_lists_the_crop_where_the_graph_cuts(tmp_path, cut):
    source = graphs.classifier(tmp_path / "m.onnx")
    arguments = {"normalization": {"preprocess": IMAGENET | cut}}

    out = graphs.export_to(
        tmp_path, source, "onnx", options={"onnx.embed": "preprocess"}, **arguments
    )

    in_graph = graphs.read_json(out / "onnx/meta_data.json")["in_graph"]
    assert {"crop", "keep_aspect"}.intersection(in_graph) == set(cut)
