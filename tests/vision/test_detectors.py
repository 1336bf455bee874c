"""Detectors with `embed=preprocess,postprocess`, against their frameworks' own `predict`."""

import os
import re
import runpy
from collections import OrderedDict
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec
from PIL import Image
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign, box_iou

import mlflow_export
from mlflow_export.sources.torch.detectors import find_detector
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.frames.planes import as_frame
from tests.support.graphs import read_json
from tests.support.inline import inline_workers
from tests.support.shapes import SIZES, assert_same_boxes, draw, pictures, save_pictures

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

BOTH = "preprocess,postprocess"
SIDE = 64


def logged(module, shape=(-1, 3, SIDE, SIDE)):
    signature = ModelSignature(Schema([TensorSpec(np.dtype("float32"), shape, "image")]))
    return mlflow.pytorch.log_model(
        module.eval(), signature=signature, serialization_format="pickle", pip_requirements=[]
    ).model_uri


def exported(uri, folder, to, options=(), steps=BOTH, **arguments):
    """The result, and each export's pyfunc."""
    options = {f"{target}.embed": steps for target in to if steps} | dict(options)
    result = mlflow_export.export(uri, to, output_dir=folder, options=options, **arguments)
    result.raise_for_status()
    labels = [entry.label for entry in result.exports if entry.target != "android"]
    return result, {label: mlflow.pyfunc.load_model(str(folder / label)) for label in labels}


def as_tensor(picture):
    return torch.tensor(picture).permute(2, 0, 1) / 255


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(tmp_path_factory.mktemp("settings")))
    from ultralytics import settings

    settings.update(sync=False)


@pytest.fixture(scope="module")
def yolo(offline, tmp_path_factory):
    """A YOLO11n that is trained on shapes: its file, and `predict` for an RGB picture."""
    folder = tmp_path_factory.mktemp("yolo")
    from ultralytics import YOLO
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model, rng = DetectionModel("yolo11n.yaml", nc=2, verbose=False), np.random.default_rng(0)
    model.args, model.names = get_cfg(), {0: "box", 1: "disc"}
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0.2
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=120)
    for _ in range(120):
        images, boxes, labels = zip(*(draw(rng, SIDE, SIDE) for _ in range(8)), strict=True)
        low, high = (torch.tensor(np.concatenate(boxes)) / SIDE).split(2, dim=1)
        batch = {
            "img": torch.stack([as_tensor(image) for image in images]),
            "cls": torch.tensor(np.concatenate(labels))[:, None].float(),
            "bboxes": torch.cat([(low + high) / 2, high - low], dim=1),
            "batch_idx": torch.arange(8.0).repeat_interleave(torch.tensor([*map(len, labels)])),
        }
        optimizer.zero_grad()
        model.loss(batch)[0].sum().backward()
        optimizer.step()
        schedule.step()
    model.criterion = None
    torch.save(
        {"model": model.eval(), "train_args": {"imgsz": SIDE, "task": "detect"}},
        path := folder / "best.pt",
    )
    own = YOLO(path)

    def predict(picture, **more):
        (result,) = own.predict(Image.fromarray(picture), rect=False, verbose=False, **more)
        return result.boxes.xyxy, result.boxes.conf, result.boxes.cls.long()

    return path, predict


@pytest.fixture(scope="module")
def yolo_exports(yolo, module_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    options = {
        "detection": {"score": 0.1, "overlap": 0.8, "most": 4},
        "android": {"frames": "rgba", "abis": "x86_64"},
    }
    samples = save_pictures(folder / "samples", SIZES)
    with inline_workers():
        to = ["onnx", "openvino", "android"]
        return folder, *exported(yolo[0], folder, to, options, samples=samples)


def test_yolo_gives_the_boxes_of_its_predict_on_images_of_any_size(yolo, yolo_exports):
    folder, result, models = yolo_exports
    found = 0

    for picture in pictures(SIZES * 3):
        want = yolo[1](picture, conf=0.1, iou=0.8, max_det=4)
        found += len(want[0])
        for model in models.values():
            assert_same_boxes(model.predict(picture[None]), *want)

    assert found > 12
    assert result["onnx"].warnings == ()
    assert mlflow_export.verify(folder / "openvino").ok
    assert read_json(folder / "onnx/meta_data.json")["labels"] == ["box", "disc"]


def test_a_batch_is_trimmed_to_the_image_with_the_most_boxes(yolo_exports):
    (picture,) = pictures([(SIDE, SIDE)])

    got = yolo_exports[2]["onnx"].predict(np.stack([picture, np.full_like(picture, 114)]))

    assert got["count"].tolist() == [got["boxes"].shape[1], 0]
    assert set(got["labels"][1]) == {-1}


def test_a_cameras_frame_gets_its_boxes_upright(yolo, yolo_exports, tmp_path):
    folder, (picture,) = yolo_exports[0] / "android", pictures([(131, 77)])
    frame = as_frame(picture, "rgba", 90, padding=4)
    (runner,) = android_runners(folder, read_json(folder / "export.json"), tmp_path, None)

    got = runner.harness().run_frame(frame)

    want = yolo[1](frame.upright(), conf=0.1, iou=0.8, max_det=4)
    assert len(want[0]) > 0
    kept = {n: own if n == "count" else own[:, : got["count"][0]] for n, own in got.items()}
    assert_same_boxes(kept, *want)


def test_int8_is_judged_by_matched_boxes(yolo, tmp_path):
    samples = save_pictures(tmp_path / "samples", [(SIDE, SIDE)] * 80)
    options = {"tvm.precision": "int8", "check.agreement": 0.95}

    result, models = exported(yolo[0], tmp_path, ["tvm"], options, samples=samples)

    assert result["tvm_int8"].check.outputs[0].agreement >= 0.95
    for picture in pictures([(SIDE, SIDE)] * 4):
        got, (boxes, _, labels) = models["tvm_int8"].predict(picture[None]), yolo[1](picture)
        best = box_iou(boxes[:1], torch.tensor(got["boxes"][0]))[0].max(0)
        assert best.values > 0.7
        assert got["labels"][0, best.indices] == labels[0]


def test_rt_detr_has_its_own_boxes_and_shows_that_its_queries_tie(offline, tmp_path):
    from ultralytics import RTDETR
    from ultralytics.nn.tasks import RTDETRDetectionModel

    torch.manual_seed(0)
    layers = {
        "backbone": [[-1, 1, "Conv", [width, 3, 2]] for width in (16, 16, 16, 32, 32)],
        "head": [[[2, 3, 4], 1, "RTDETRDecoder", ["nc", 32, 20, 2, 2, 1, 32]]],
    }
    model = RTDETRDetectionModel(layers | {"nc": 2}, verbose=False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.stack([as_tensor(own) for own in pictures([(SIDE, SIDE)] * 16)]))
    torch.save({"model": model.eval(), "train_args": {"imgsz": SIDE}}, path := tmp_path / "best.pt")

    detector, (picture,) = find_detector(model), pictures([(SIDE, SIDE)])
    rule = detector.bind((SIDE, SIDE)).model_copy(update={"most": 5})

    got = rule.apply(detector.candidates(as_tensor(picture)[None].numpy()))

    want = RTDETR(path).predict(Image.fromarray(picture), verbose=False, max_det=5)[0].boxes
    assert_same_boxes(got.padded(5), want.xyxy, want.conf, want.cls)
    black = np.zeros((1, 3, SIDE, SIDE), np.float32)
    usual = rule.apply(detector.candidates(black)).boxes
    assert any(abs(rule.apply(own).boxes - usual).max() > 1 for own in detector.disturbed(black))


def calibrated(model):
    """Untrained, but with batch statistics under which scores and boxes vary with the image."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    drawn = [draw(np.random.default_rng(seed), SIDE, SIDE) for seed in range(32)]
    targets = [{"boxes": torch.tensor(b), "labels": torch.tensor(n) + 1} for _, b, n in drawn]
    with torch.no_grad():
        model.train()([as_tensor(image) for image, _, _ in drawn], targets)
    return model.eval()


def own_boxes(model, picture):
    with torch.no_grad():
        (found,) = model([as_tensor(picture)])
    assert len(found["scores"])
    return found["boxes"], found["scores"], found["labels"]


@pytest.fixture(scope="module")
def ssdlite():
    torch.manual_seed(0)
    model = detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=3, detections_per_img=20
    )
    model.transform.fixed_size = (96, 128)
    return calibrated(model)


def test_ssdlite_gives_its_own_boxes(ssdlite, tmp_path):
    _, models = exported(logged(ssdlite), tmp_path, ["onnx", "openvino"])

    for picture in pictures():
        for model in models.values():
            assert_same_boxes(model.predict({"image": picture[None]}), *own_boxes(ssdlite, picture))


class Pyramid(torch.nn.Module):
    out_channels = 32

    def __init__(self):
        super().__init__()
        self.fine = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 9, 8, 4), torch.nn.ReLU())
        self.coarse = torch.nn.Conv2d(32, 32, 3, 2, 1)

    def forward(self, images):
        fine = self.fine(images)
        return OrderedDict({"0": fine, "1": self.coarse(fine)})


def with_pyramid(kind, ratios=(0.5, 2), **more):
    torch.manual_seed(0)
    anchors = AnchorGenerator(((16,), (32,)), (ratios,) * 2)
    name = "rpn_anchor_generator" if kind is detection.FasterRCNN else "anchor_generator"
    model = kind(Pyramid(), num_classes=3, min_size=72, max_size=100, **{name: anchors}, **more)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, a=1)
    return model.eval()


def test_faster_rcnn_gives_its_own_boxes(tmp_path):
    pool = MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=24)
    model = with_pyramid(
        detection.FasterRCNN,
        box_roi_pool=pool,
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=50,
        rpn_score_thresh=0.4,
        box_detections_per_img=30,
    )

    to, options = ["onnx", "openvino", "tvm"], {"tvm.shapes": "image:1x96x120x3"}

    result, models = exported(logged(model, (-1, 3, 48, 60)), tmp_path, to, options)

    assert any("stretches all to the one size [72, 90]" in w for w in result["onnx"].warnings)
    for picture in pictures([(48, 60), (96, 120), (240, 300)]):
        for label in to if len(picture) == 96 else to[:2]:
            got = models[label].predict({"image": picture[None]})
            assert_same_boxes(got, *own_boxes(model, picture))


def test_proposals_whose_probabilities_round_alike_keep_their_order(tmp_path):
    model = with_pyramid(
        detection.FasterRCNN,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        rpn_nms_thresh=0.3,
        rpn_post_nms_top_n_test=40,
    )
    model.rpn.head.cls_logits.weight.data *= 1e-9

    result, _ = exported(logged(model), tmp_path, ["onnx"], steps="postprocess")

    assert result["onnx"].check.rows > 8


FEW = {"score_thresh": 0.01, "topk_candidates": 40, "detections_per_img": 25}


def test_retinanets_rule_gives_its_own_boxes():
    model, (picture,) = with_pyramid(detection.RetinaNet, **FEW), pictures([(SIDE, SIDE)])
    rule = (detector := find_detector(model)).bind((SIDE, SIDE))

    got = rule.apply(detector.candidates(as_tensor(picture)[None].numpy()))

    assert_same_boxes(got.padded(25), *own_boxes(model, picture))


def test_postprocess_alone_takes_the_models_own_input(tmp_path):
    model = with_pyramid(detection.FCOS, (1,), **FEW)

    _, models = exported(logged(model), tmp_path, ["onnx"], steps="postprocess")

    (picture,) = pictures([(SIDE, SIDE)])
    got = models["onnx"].predict({"image": as_tensor(picture)[None].numpy()})
    assert_same_boxes(got, *own_boxes(model, picture))


def small_ssd(kind=detection.ssd.SSD, **more):
    torch.manual_seed(0)
    backbone = Pyramid()
    backbone.out_channels = [32, 32]
    return kind(backbone, DefaultBoxGenerator([[2], [2]]), (SIDE, SIDE), 3, **more).eval()


def test_a_check_without_a_detection_says_so(tmp_path):
    result, _ = exported(logged(small_ssd()), tmp_path, ["onnx"], {"detection.score": 0.999})

    assert result["onnx"].warnings[0].startswith("No image had a detection")
    again = mlflow_export.verify(tmp_path / "onnx", samples=save_pictures(tmp_path / "new", SIZES))
    assert again.ok


def test_a_subclass_with_postprocessing_of_its_own_is_refused():
    class Padded(detection.ssd.SSD):
        def postprocess_detections(self, *arguments):
            found = super().postprocess_detections(*arguments)
            return [own | {"boxes": own["boxes"] + 1} for own in found]

    result = mlflow_export.export(logged(small_ssd(Padded)), "onnx", options={"onnx.embed": BOTH})

    assert result["onnx"].status == "unsupported"
    assert "chooses its boxes in a way" in result["onnx"].error


def test_ssd_without_embed_keeps_its_keys_and_takes_one_image(tmp_path):
    model = small_ssd(score_thresh=0.5)

    result, models = exported(logged(model), tmp_path, ["onnx"], steps=None)

    assert not any("does not vary" in text for text in result["onnx"].warnings)
    (picture,) = pictures([(SIDE, SIDE)])
    got = models["onnx"].predict({"image": as_tensor(picture)[None].numpy()})
    for name, want in zip(("boxes", "scores", "labels"), own_boxes(model, picture), strict=True):
        np.testing.assert_allclose(got[name], want, atol=1e-3)


def test_the_example_ends_in_an_aar_and_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    runpy.run_path(str(Path(__file__).parents[2] / "examples/detector/run.py"))

    assert re.search(r"Found ([123]) of \1 shapes", capsys.readouterr().out)
    assert (tmp_path / "shapes/android/shapes.aar").exists()
    assert Image.open(tmp_path / "boxes.png").size == (480, 360)
