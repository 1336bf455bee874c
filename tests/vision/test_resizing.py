"""The reference for `resize=training` and frames, against the frameworks' own transforms."""

import numpy as np
import pytest
from PIL import Image

from mlflow_export.normalization.given import parse_normalization
from mlflow_export.normalization.resizing import plan_resizing

pytestmark = pytest.mark.slow


def assert_follows(config, transform):
    given, rng = parse_normalization(config, "it")["preprocess"], np.random.default_rng(0)
    plan = plan_resizing(given, tuple(given["size"]))
    for size in [plan.size, *rng.integers(8, 160, (80, 2))]:
        image = rng.integers(0, 256, (*size, 3), np.uint8)
        assert np.array_equal(plan.apply(image[None])[0], transform(image)), size


@pytest.mark.parametrize(
    ("size", "share", "mode", "interpolation"),
    [
        ((32, 32), 0.95, "center", "bicubic"),
        ((33, 33), 0.55, "center", "bilinear"),
        ((24, 40), 0.875, "center", "lanczos"),
        ((24, 40), 0.9, "squash", "bicubic"),
    ],
)
def test_timm(size, share, mode, interpolation):
    import timm

    config = {"input_size": (3, *size), "crop_pct": share, "crop_mode": mode}
    config |= {"interpolation": interpolation, "mean": (0.5,) * 3, "std": (0.5,) * 3}
    resize, crop = timm.data.create_transform(**config).transforms[:2]

    assert_follows(config, lambda image: crop(resize(Image.fromarray(image))))


def test_torchvision():
    from torchvision import transforms

    steps = transforms.Compose([transforms.Resize(29), transforms.CenterCrop(28)])
    config = {"preprocess": {"size": 28, "crop": 0.966, "keep_aspect": True}}

    assert_follows(config, lambda image: steps(Image.fromarray(image)))


@pytest.mark.parametrize("size", [(96, 96), (64, 160)])
def test_ultralytics(size, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    from ultralytics.data.augment import LetterBox

    letterbox = LetterBox(size)

    assert_follows({"preprocess": {"size": size, "pad": 114}}, lambda image: letterbox(image=image))
