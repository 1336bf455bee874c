"""A small detector, from training on generated shapes to a verified AAR.

It leaves shapes/android/shapes.aar and boxes.png in the current folder. Besides the extras torch
and tvm, it needs torchvision.
"""

import mlflow
import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD

import mlflow_export

SIZE, STEPS = (48, 64), 300
LABELS = ["background", "box", "disc"]
rng = np.random.default_rng(0)
torch.manual_seed(0)


def scene(height, width):
    """A picture with red boxes and blue discs, and where they are."""
    ground = Image.fromarray(rng.integers(60, 170, (3, 3, 3), np.uint8))
    pen = ImageDraw.Draw(picture := ground.resize((width, height), Image.BILINEAR))
    boxes, labels = [], []
    for label in rng.integers(1, 3, 3):
        sides = rng.integers(height // 4, height * 9 // 20, 2)
        low = rng.integers(0, (width, height) - sides)
        if not any((low < box[2:]).all() and (box[:2] < low + sides).all() for box in boxes):
            boxes.append(np.concatenate([low, low + sides]))
            labels.append(label)
            colour = rng.integers(0, 70, 3) + 185 * (np.arange(3) == 2 * label - 2)
            paint = pen.rectangle if LABELS[label] == "box" else pen.ellipse
            paint([*low, *(low + sides - 1)], tuple(colour.tolist()))
    truth = {"boxes": torch.tensor(np.array(boxes), dtype=torch.float32)}
    return np.array(picture), truth | {"labels": torch.tensor(labels)}


def prepare(picture):
    return torch.tensor(picture).permute(2, 0, 1) / 255


def layer(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


backbone = nn.Sequential(layer(3, 16, 2), layer(16, 32, 2), layer(32, 48, 2), layer(48, 48, 1))
backbone.out_channels = [48]
anchors = DefaultBoxGenerator([[]], scales=[0.25, 0.4])
model = SSD(backbone, anchors, SIZE[::-1], len(LABELS), score_thresh=0.5, detections_per_img=20)
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)
for _ in range(STEPS):
    pictures, truths = zip(*(scene(*SIZE) for _ in range(8)), strict=True)
    optimizer.zero_grad()
    sum(model([prepare(picture) for picture in pictures], truths).values()).backward()
    optimizer.step()
    schedule.step()

logged = mlflow.pytorch.log_model(
    model.eval(), name="shapes", serialization_format="pickle", pip_requirements=["torchvision"]
)
result = mlflow_export.export(
    logged.model_uri,
    to=["onnx", "android"],
    samples=np.stack([scene(240, 320)[0] for _ in range(8)]),
    labels=LABELS,
    options={
        "onnx.embed": "preprocess,postprocess",
        "android.embed": "preprocess,postprocess",
        "android.frames": "yuv",
        "android.name": "shapes",
    },
    output_dir="shapes",
)
result.raise_for_status()

frame, truth = scene(360, 480)
found = mlflow.pyfunc.load_model(result["onnx"].model_uri).predict(frame[None])
pen = ImageDraw.Draw(picture := Image.fromarray(frame))
for box, score, label in zip(
    found["boxes"][0], found["scores"][0], found["labels"][0], strict=True
):
    pen.rectangle(box.tolist(), outline="yellow", width=3)
    pen.text((box[:2] + 6).tolist(), f"{LABELS[label]} {score:.2f}", "white", font_size=16)
picture.save("boxes.png")
print(f"Found {found['count'][0]} of {len(truth['labels'])} shapes; see boxes.png.")
