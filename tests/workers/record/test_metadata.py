import mlflow
import numpy as np
import onnx
import pytest
from PIL import Image

import mlflow_export
from mlflow_export.errors import UsageError
from tests.support import graphs
from tests.support.graphs import IMAGENET, export_to, images, read_json, run_onnx, standardized

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

INF, NAN = float("inf"), float("nan")
PER_PIXEL = np.arange(1, 65, dtype=np.float32).reshape(8, 8)
THRESHOLDS = {"image_threshold.value": 2.5, "pixel_threshold.value": 1.5}
FLAT = {"image_threshold": 2.5, "pixel_threshold": 1.5}
RANGES = {"image_min": 1, "image_max": 4, "pixel_min": 0.5, "pixel_max": 5, "min": 0.5, "max": 5}
LAYOUTS = {
    "0.3.3": (
        THRESHOLDS
        | {"min_max.min": INF, "min_max.max": -INF, "training_distribution.pixel_mean": []}
        | {"training_distribution.image_std": 2.0, "training_distribution.pixel_std": PER_PIXEL},
        FLAT | {"image_std": 2, "pixel_std": PER_PIXEL.tolist()},
    ),
    "0.7": (
        THRESHOLDS | {"normalization_metrics.min": 0.5, "normalization_metrics.max": 5.0},
        FLAT | {"min": 0.5, "max": 5},
    ),
    "1.2": (
        THRESHOLDS
        | {
            "normalization_metrics.pred_scores.min": 1.0,
            "normalization_metrics.pred_scores.max": 4.0,
            "normalization_metrics.anomaly_maps.min": 0.5,
            "normalization_metrics.anomaly_maps.max": 5.0,
            "normalization_metrics.box_scores.min": INF,
        },
        FLAT | RANGES,
    ),
    "2": (
        {"post_processor._image_threshold": 2.5, "post_processor._pixel_threshold": NAN}
        | {f"post_processor.{key}": float(RANGES[key]) for key in list(RANGES)[:4]},
        {"image_threshold": 2.5} | RANGES,
    ),
}


def log_detector(buffers, serialization_format):
    import torch

    model = torch.nn.Conv2d(3, 1, 1)
    for name, value in buffers.items():
        *path, leaf = name.split(".")
        owner = model
        for part in path:
            if not hasattr(owner, part):
                owner.add_module(part, torch.nn.Module())
            owner = getattr(owner, part)
        owner.register_buffer(leaf, torch.tensor(value))
    return mlflow.pytorch.log_model(
        model.eval(),
        name="detector",
        input_example=standardized(images(2, 8, 8)),
        serialization_format=serialization_format,
        pip_requirements=[],
    ).model_uri


def log_graph(path, **arguments):
    model = onnx.load(path)
    return mlflow.onnx.log_model(model, name="m", pip_requirements=[], **arguments).model_uri


@pytest.mark.parametrize("serialization_format", ["pt2", "pickle"])
@pytest.mark.parametrize("version", LAYOUTS)
def test_statistics_are_found_in_each_of_anomalibs_layouts(tmp_path, version, serialization_format):
    buffers, wanted = LAYOUTS[version]

    out = export_to(tmp_path, log_detector(buffers, serialization_format), "onnx")

    found = read_json(out / "onnx/meta_data.json")
    assert {k: v for k, v in found.items() if k not in ("origins", "preprocess")} == wanted
    assert all(found["origins"][key].removeprefix("model: ") in buffers for key in wanted)


def test_the_file_wins_then_the_logged_metadata_key_by_key(tmp_path):
    logged = {"image_threshold": 1, "pixel_threshold": 2, "max": 7, "preprocess": IMAGENET}
    uri = log_graph(graphs.detector(tmp_path / "m.onnx"), metadata={"normalization": logged})
    file = {"image_threshold": 5, "max": None, "preprocess": {"mean": 0.5}, "camera": "left"}

    found = read_json(export_to(tmp_path, uri, "onnx", normalization=file) / "onnx/meta_data.json")

    origins = found.pop("origins")
    preprocess = IMAGENET | {"mean": [0.5]}
    wanted = {"image_threshold": 5, "pixel_threshold": 2, "camera": "left"}
    assert found == wanted | {"preprocess": preprocess}
    assert origins["image_threshold"] == origins["preprocess.mean"] == "--normalization"
    assert origins["pixel_threshold"] == origins["preprocess.std"] == "logged metadata"


def test_calibration_computes_statistics_and_no_threshold(tmp_path):
    source, rows = graphs.detector(tmp_path / "m.onnx"), standardized(images(20))

    out = export_to(tmp_path, source, "onnx", samples=rows, options={"normalization.calibrate": 1})

    found, maps = read_json(out / "onnx/meta_data.json"), run_onnx(source, image=rows)["heat"][:, 0]
    logs = np.log(maps.max(axis=(1, 2)))
    wanted = {"min": maps.min(), "max": maps.max(), "image_mean": logs.mean()}
    wanted |= {"image_std": logs.std(ddof=1), "pixel_mean": np.log(maps).mean(0)}
    wanted |= {"pixel_std": np.log(maps).std(0, ddof=1)}
    assert found.pop("origins") == dict.fromkeys(wanted, "samples")
    for key, value in found.items():
        np.testing.assert_allclose(value, wanted[key], atol=1e-5)


def test_calibration_leaves_given_statistics_alone(tmp_path):
    out = export_to(
        tmp_path,
        graphs.detector(tmp_path / "m.onnx"),
        "onnx",
        samples=standardized(images(8)),
        normalization={"max": 99},
        options={"normalization.calibrate": True},
    )

    found = read_json(out / "onnx/meta_data.json")
    assert (found["max"], found["origins"]["min"]) == (99, "samples")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"normalization": {"preprocess": IMAGENET}}, "'preprocess.mean' .* 3 values.* 1 channel"),
        ({"normalization": {"preprocess": {"layout": "NHWC"}}}, "'preprocess.layout'"),
        ({"labels": ["a", "b"]}, "'labels' .* 2 names.* 25 classes"),
        ({"options": {"normalization.calibrate": True}}, "--samples"),
    ],
)
def test_metadata_that_does_not_fit_the_model_is_refused(tmp_path, arguments, named):
    text = "g (float[N,1,5,5] x) => (float[N,25] y) { y = Flatten(x) }"

    with pytest.raises(UsageError, match=named):
        mlflow_export.export(graphs.save_graph(tmp_path / "m.onnx", text), **arguments)


@pytest.mark.parametrize("normalizes_itself", [False, True])
def test_a_folder_of_images_is_prepared_by_the_metadata_once(tmp_path, normalizes_itself):
    first = "a = Sub(image, mean)  y = Div(a, std)" if normalizes_itself else "y = Identity(image)"
    constants = {key: np.reshape(IMAGENET[key], (3, 1, 1)) for key in ("mean", "std")}
    (folder := tmp_path / "images").mkdir()
    for number, image in enumerate(pixels := images(6)):
        Image.fromarray(image).save(folder / f"{number}.png")

    out = export_to(
        tmp_path,
        graphs.classifier(tmp_path / "m.onnx", first, **constants),
        "onnx",
        samples=folder,
        normalization={"preprocess": IMAGENET},
        options={"check.golden": "samples"},
    )

    wanted = pixels.transpose(0, 3, 1, 2) / 255 if normalizes_itself else standardized(pixels)
    used = np.load(out / "onnx/golden/inputs.npz")["image"][0]
    assert np.abs(wanted - used).max(axis=(1, 2, 3)).min() < 1e-6


def test_grey_pixels_without_a_channel_axis_are_prepared_too(tmp_path):
    text = "g (float[N,1,5,5] x) => (float[N,25] y) { y = Flatten(x) }"
    pixels = images(1, 5, 5)[..., 0]

    out = export_to(
        tmp_path,
        graphs.save_graph(tmp_path / "m.onnx", text),
        "onnx",
        samples=pixels,
        normalization={"preprocess": {"scale": 255, "mean": 100}},
        options={"check.golden": "samples"},
    )

    used = np.load(out / "onnx/golden/inputs.npz")["x"][0]
    np.testing.assert_allclose(used, pixels / 255 - 100, atol=1e-5)
    warnings = read_json(out / "onnx/export.json")["warnings"]
    assert any("For a mean in pixel values" in warning for warning in warnings)
