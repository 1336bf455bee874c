import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.errors import UsageError
from mlflow_export.normalization.given import read_given

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"mean": MEAN, "std": STD, "scale": 1 / 255, "layout": "NCHW", "color": "RGB"}


def read(tmp_path, content, encoding="utf-8"):
    (path := tmp_path / "metadata.json").write_text(json.dumps(content), encoding)
    return read_given(path, None).normalization


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_anomalibs_first_file_loses_its_unset_values_and_keeps_its_arrays(tmp_path, encoding):
    content = {"image_threshold": 2, "min": float("inf"), "max": float("-inf"), "image_mean": []}

    found = read(tmp_path, content | {"pixel_std": [[1, 2], [3, 4]]}, encoding)

    assert found == {"image_threshold": 2.0, "pixel_std": [[1, 2], [3, 4]]}


def test_anomalibs_transform_becomes_preprocess(tmp_path):
    steps = [
        {"__class_fullname__": "Resize", "height": 256, "width": 256, "interpolation": 1},
        {"__class_fullname__": "CenterCrop", "height": 224, "width": 224},
        {"__class_fullname__": "Normalize", "mean": MEAN, "std": STD, "max_pixel_value": 255.0},
        {"__class_fullname__": "albumentations.pytorch.transforms.ToTensorV2"},
    ]
    transform = {"__version__": "1.3.1", "transform": {"transforms": steps}}

    found = read(tmp_path, {"task": "segmentation", "transform": transform, "min": 0, "max": 9})

    preprocess = IMAGENET | {"size": [224, 224], "crop": 0.875}
    assert found == {"min": 0, "max": 9, "preprocess": preprocess}


@pytest.mark.parametrize(
    "content",
    [
        {"pred_scores.min": 1, "pred_scores.max": 2, "anomaly_maps.min": 0, "anomaly_maps.max": 3},
        {"pred_scores": {"min": 1, "max": 2}, "anomaly_maps": {"min": 0, "max": 3}},
    ],
)
def test_scores_and_maps_keep_their_own_ranges(tmp_path, content):
    found = read(tmp_path, content | {"box_scores.min": float("inf")})

    own = {"image_min": 1, "image_max": 2, "pixel_min": 0, "pixel_max": 3}
    assert found == own | {"min": 0, "max": 3}


@pytest.mark.parametrize(
    ("config", "sizing"),
    [
        ({"size": 224}, {"size": [224, 224]}),
        ({"size": {"height": 32, "width": 48}}, {"size": [32, 48]}),
        (
            {"size": 224, "crop_pct": 0.875},
            {"size": [224, 224], "crop": 0.875, "keep_aspect": True},
        ),
        (
            {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224},
            {"size": [224, 224], "crop": 0.875, "keep_aspect": True},
        ),
        ({"size": {"shortest_edge": 800, "longest_edge": 1333}}, {}),
    ],
    ids=["ViT", "oblong", "ResNet", "DINOv2", "DETR"],
)
def test_a_hugging_face_mean_is_the_images_and_not_anomalibs(tmp_path, config, sizing):
    found = read(tmp_path, config | {"do_normalize": True, "image_mean": MEAN, "image_std": STD})

    assert found == {"preprocess": IMAGENET | sizing}


def test_a_hugging_face_step_that_is_turned_off_is_left_out(tmp_path):
    config = {"do_normalize": False, "do_rescale": False, "image_mean": MEAN, "image_std": STD}

    assert read(tmp_path, config) == {"preprocess": {"scale": 1, "layout": "NCHW", "color": "RGB"}}


def test_a_timm_config_gives_size_crop_and_labels(tmp_path):
    config = {"input_size": [3, 160, 128], "crop_pct": 0.95, "mean": MEAN, "std": STD}

    found = read(tmp_path, {"architecture": "x", "label_names": ["a"], "pretrained_cfg": config})

    sizing = {"size": [160, 128], "crop": 0.95, "keep_aspect": True}
    assert found == {"preprocess": IMAGENET | sizing, "labels": ["a"]}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ({"image_std": 0}, "'image_std'"),
        ({"pixel_std": [[1, 0]]}, "'pixel_std'"),
        ({"min": 2, "max": 1}, "'max'"),
        ({"image_threshold": "high"}, "'image_threshold'"),
        ({"image_threshold": True}, "'image_threshold'"),
        ({"image_treshold": 1}, "Did you mean 'image_threshold'"),
        ({"pixel_mean": [[1], [1, 2]]}, "'pixel_mean'"),
        ({"mean": [0.5]}, "under `preprocess`"),
        ({"preprocess": {"std": [1, 0, 1]}}, "'preprocess.std'"),
        ({"preprocess": {"mean": [float("nan")]}}, "'preprocess.mean'"),
        ({"preprocess": {"mean": [0, 0, 0], "std": [1, 1]}}, "differ in length"),
        ({"preprocess": {"size": [224.5, 2]}}, "'preprocess.size'"),
        ({"preprocess": {"color": "YUV"}}, "'preprocess.color'"),
        ({"transform": {"transforms": [{"__class_fullname__": "CLAHE"}]}}, "CLAHE"),
        ({"architectures": ["Bert"]}, "none of its keys"),
        ([1, 2], "not an object"),
    ],
)
def test_nonsense_is_refused_by_its_key(tmp_path, content, named):
    with pytest.raises(UsageError, match=named):
        read(tmp_path, content)


KEYS = st.sampled_from(
    [
        "preprocess",
        "mean",
        "std",
        "size",
        "scale",
        "crop",
        "labels",
        "min",
        "max",
        "pixel_std",
        "image_mean",
        "image_std",
        "do_resize",
        "do_center_crop",
        "crop_size",
        "crop_pct",
        "pretrained_cfg",
        "input_size",
        "transform",
        "pred_scores",
        "note",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_content_is_refused_or_becomes_strict_json(content):
    try:
        found = read_given(content, None).normalization
    except UsageError:
        return
    assert json.loads(json.dumps(found, allow_nan=False)) == found


@pytest.mark.parametrize(
    "data",
    [
        "cat\ngreat white, shark\ncafé\n".encode(),
        "\ufeffcat \r\ngreat white, shark\r\n café\r\n\r\n".encode(),
        "cat\r\r\ngreat white, shark\r\r\ncafé\r\r\n".encode(),
        'cat\r"great white, shark"\rcafé'.encode("cp1252"),
        "0 cat\n1 great white, shark\n2 café".encode("utf-16"),
        'id,name\n1,"great white, shark"\n0,cat\n2,café'.encode(),
        '["cat", "great white, shark", "café"]'.encode(),
        '{"id2label": {"2": "café", "0": "cat", "1": "great white, shark"}}'.encode(),
        '{"café": 2, "cat": 0, "great white, shark": 1}'.encode(),
        '{"0": ["n1", "cat"], "1": ["n2", "great white, shark"], "2": ["n3", "café"]}'.encode(),
    ],
)
def test_labels_are_read_as_people_save_them(tmp_path, data):
    (path := tmp_path / "labels.txt").write_bytes(data)

    assert read_given(None, path).labels == ("cat", "great white, shark", "café")


@pytest.mark.parametrize(
    ("text", "why"),
    [("", "no labels"), ("a\nb\n\nc", "line 3"), ('{"1": "a", "2": "b"}', "from 0"), ("[[]]", "0")],
)
def test_labels_that_could_shift_a_class_are_refused(tmp_path, text, why):
    (path := tmp_path / "labels.txt").write_text(text)

    with pytest.raises(UsageError, match=why):
        read_given(None, path)
