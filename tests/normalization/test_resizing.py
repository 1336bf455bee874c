import json

import numpy as np
import pytest
from PIL import Image

from mlflow_export.errors import UnsupportedError
from mlflow_export.normalization.given import parse_normalization
from mlflow_export.normalization.resizing import plan_resizing
from mlflow_export.pipeline.request import make_request

TIMM = {"input_size": [3, 16, 16], "mean": [0.5] * 3, "std": [0.5] * 3, "crop_pct": 0.9}


def plan_of(config):
    given = parse_normalization(config, "it")["preprocess"]
    return plan_resizing(given, tuple(given["size"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 24, "width": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 26}, "crop_pct": 0.875}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}),
        ("CLIP", {"size": {"shortest_edge": 29}, "crop_size": {"height": 20, "width": 28}}),
        ("DeiT", {"size": {"height": 35, "width": 39}, "crop_size": {"height": 32, "width": 32}}),
        ("MobileNetV2", {"size": {"shortest_edge": 49}, "crop_size": 27, "resample": 1}),
        ("PoolFormer", {"size": {"shortest_edge": 24}, "crop_size": {"height": 24, "width": 24}}),
    ],
)
def test_images_are_resized_as_transformers_processor_does(kind, settings):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    plan, rng = plan_of(json.loads(processor.to_json_string())), np.random.default_rng(0)

    for size in rng.integers(5, 120, (25, 2)):
        image = rng.integers(0, 256, (*size, 3), np.uint8)
        want = processor(Image.fromarray(image), do_rescale=False, do_normalize=False)
        got = plan.apply(image[None])[0].transpose(2, 0, 1)
        assert np.array_equal(got, want["pixel_values"][0]), size


@pytest.mark.parametrize(
    "config",
    [
        TIMM | {"crop_mode": "border"},
        {"image_processor_type": "LevitImageProcessor", "size": 224},
        {"do_resize": True, "size": 384, "keep_aspect_ratio": True},
        {"do_resize": True, "size": 16, "do_center_crop": True, "crop_size": 24},
        {"do_resize": True, "size": 16, "resample": 4},
        {"preprocess": {"size": 16, "library": "opencv", "interpolation": "area"}},
    ],
)
def test_a_transform_of_another_kind_is_refused(config):
    with pytest.raises(UnsupportedError, match="cannot be followed"):
        plan_of(config)


def test_a_files_filter_is_in_the_key_only_of_an_export_that_follows_it(tmp_path):
    def key(normalization, **options):
        options = {"onnx": {"embed": "preprocess"} | options}
        request = make_request(tmp_path, normalization=normalization, options=options)
        return request.key("source", request.targets[0])

    cubic, linear = (TIMM | {"interpolation": name} for name in ("bicubic", "bilinear"))
    steps = {"mean": [0.5] * 3, "std": [0.5] * 3, "scale": 1 / 255, "layout": "NCHW"}
    steps |= {"size": [16, 16], "color": "RGB", "crop": 0.9, "keep_aspect": True}
    assert key(cubic) == key(linear) == key({"preprocess": steps})
    assert key(cubic, resize="training") != key(linear, resize="training")
