"""Detectors with `embed=preprocess,postprocess`, against their frameworks' own `predict`."""

import os
from collections import OrderedDict

import mlflow
import numpy as np
import pytest
import torch
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec
from PIL import Image
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

import mlflow_export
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
def yolo(tmp_path_factory):
    """A YOLO11n that is trained on shapes: its file, and `predict` for an RGB picture."""
    folder = tmp_path_factory.mktemp("yolo")
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(folder))
    from ultralytics import YOLO, settings
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    settings.update(sync=False)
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
    torch.save({"model": model.eval(), "train_args": {"imgsz": SIDE}}, path := folder / "best.pt")
    own = YOLO(path)

    def predict(picture, **more):
        (result,) = own.predict(Image.fromarray(picture), rect=False, verbose=False, **more)
        return result.boxes.xyxy, result.boxes.conf, result.boxes.cls.long()

    return logged(model), predict


def test_yolo_gives_the_boxes_of_its_predict_on_images_of_any_size(yolo, tmp_path):
    path, predict = yolo
    samples = save_pictures(tmp_path / "samples", SIZES)

    result, models = exported(path, tmp_path / "out", ["onnx", "openvino"], samples=samples)

    assert [entry.warnings for entry in result.exports] == [(), ()]
    found = 0
    for picture in pictures():
        want = predict(picture)
        found += len(want[0])
        for model in models.values():
            assert_same_boxes(
                model.predict({"image": picture[None]}), *want, pixels=0.3, score=0.01
            )
    assert found >= len(SIZES)
    assert mlflow_export.verify(tmp_path / "out/openvino").ok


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

    _, models = exported(logged(model, (-1, 3, 48, 60)), tmp_path, ["onnx", "openvino"])

    for picture in pictures([(48, 60), (96, 120), (240, 300)]):
        for own in models.values():
            assert_same_boxes(own.predict({"image": picture[None]}), *own_boxes(model, picture))


@pytest.mark.parametrize("kind", [detection.RetinaNet, detection.FCOS])
def test_postprocess_alone_takes_the_models_own_input(kind, tmp_path):
    model = with_pyramid(kind, (1,), score_thresh=0.01, topk_candidates=40, detections_per_img=25)

    _, models = exported(logged(model), tmp_path, ["onnx"], steps="postprocess")

    (picture,) = pictures([(SIDE, SIDE)])
    got = models["onnx"].predict({"image": as_tensor(picture)[None].numpy()})
    assert_same_boxes(got, *own_boxes(model, picture))
