import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.errors import UsageError
from mlflow_export.normalization.found import Finding, from_state, merge
from mlflow_export.normalization.given import read_given

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"mean": MEAN, "std": STD, "scale": 1 / 255, "layout": "NCHW", "color": "RGB"}


def read(tmp_path, content, encoding="utf-8"):
    (path := tmp_path / "metadata.json").write_text(json.dumps(content), encoding)
    return read_given(path, None).normalization


def merged(*contents):
    metadata = merge([Finding(content, "test") for content in contents])
    return {key: value for key, value in metadata.items() if key != "origins"}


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
    assert merged(found) == own | {"min": 0, "max": 3}


def test_a_new_range_for_scores_leaves_the_maps_theirs(tmp_path):
    model = {"image_min": 1, "image_max": 2, "pixel_min": 0, "pixel_max": 3}

    found = merged(model, read(tmp_path, {"image_min": 5, "image_max": 9}))

    assert found == model | {"image_min": 5, "image_max": 9, "min": 0, "max": 3}


def test_a_file_can_replace_a_statistic_that_is_nonsense_in_the_model():
    state = {"image_threshold.value": [1.0, 2.0], "pixel_threshold.value": 3.0}

    with pytest.raises(UsageError, match="'image_threshold' has 2 values"):
        from_state(state, (), whole=True)
    assert from_state(state, ["image_threshold"], whole=True).content == {"pixel_threshold": 3}


@pytest.mark.parametrize("whole", [True, False])
def test_anomalibs_input_convention_is_not_claimed_for_its_inner_model(whole):
    found = from_state({"post_processor._image_threshold": 1.0}, (), whole)

    assert ("preprocess" in found.content) == whole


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
        ({"size": "224"}, {"size": [224, 224]}),
        ({"size": [32, 48]}, {"size": [32, 48]}),
        ({"size": {"longest_edge": 1024}}, {}),
        (
            {"size": 224, "crop_pct": 0.5, "do_center_crop": True, "crop_size": 224},
            {"size": [224, 224], "crop": 0.5, "keep_aspect": True},
        ),
        ({"include_top": True}, {"std": [value * value for value in STD]}),
        ({"do_flip_channels": True}, {"color": "BGR"}),
    ],
    ids=[
        "ViT",
        "oblong",
        "ResNet",
        "DINOv2",
        "DETR",
        "text",
        "list",
        "SAM",
        "PoolFormer",
        "EfficientNet",
        "BGR",
    ],
)
def test_a_hugging_face_mean_is_the_images_and_not_anomalibs(tmp_path, config, sizing):
    found = read(tmp_path, config | {"do_normalize": True, "image_mean": MEAN, "image_std": STD})

    assert found == {"preprocess": IMAGENET | sizing}


def test_a_hugging_face_step_that_is_turned_off_is_left_out(tmp_path):
    config = {"do_normalize": False, "do_rescale": False, "image_mean": MEAN, "image_std": STD}

    assert read(tmp_path, config) == {"preprocess": {"scale": 1, "layout": "NCHW", "color": "RGB"}}


def test_what_a_user_adds_to_a_hugging_face_file_is_kept(tmp_path):
    added = {"image_threshold": 2, "labels": ["a"], "preprocess": {"layout": "NHWC"}}

    found = read(tmp_path, {"do_rescale": True, "image_mean": MEAN, "image_std": STD} | added)

    assert found == added | {"preprocess": IMAGENET | {"layout": "NHWC"}}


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
        ({"preprocess": {"std": [0.5, True, 0.5]}}, "'preprocess.std'"),
        ({"do_normalize": True, "sampling_rate": 16000}, "sound"),
        ({"do_normalize": True, "size": 224}, "'image_mean'"),
        ({"do_rescale": "false"}, "'do_rescale'"),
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
        "1. cat\n2. great white, shark\n3. café".encode(),
        '"cat", "great white, shark", "café"'.encode(),
        '[[0, "cat"], [1, "great white, shark"], [2, "café"]]'.encode(),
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
    "text",
    [
        'label\ncat\n"great white, shark"\ncafé',
        "My classes\n\nid;name;\n0;cat;\n;;\n1;great\xa0white, shark;\n2;café;",
        "café;2\ncat;0\ngreat white, shark;1",
        'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"great white, shark"\n2,/m/3,café',
        "Nr\tTier\n2\tgreat white, shark\n1\tcat\n3\tcafé",
    ],
)
def test_a_table_gives_its_column_of_names(tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text, "utf-8")

    assert read_given(None, path).labels == ("cat", "great white, shark", "café")


def test_a_number_that_is_part_of_a_name_stays(tmp_path):
    (path := tmp_path / "labels.txt").write_text("1 star\n2 stars")

    assert read_given(None, path).labels == ("1 star", "2 stars")


def test_names_that_are_numbers_follow_the_direction_that_is_stated():
    numbers = {"0": 1, "1": 2, "2": 0}

    assert read_given(None, {"id2label": numbers}).labels == ("1", "2", "0")
    assert read_given(None, {"label2id": numbers}).labels == ("2", "0", "1")


@pytest.mark.parametrize(
    ("suffix", "text", "why"),
    [
        ("txt", "", "no labels"),
        ("txt", "a\nb\n\nc", "line 3 is empty"),
        ("txt", "# my classes\na\nb", "line 1 is a comment"),
        ("txt", '{"1": "a", "2": "b"}', "from 0"),
        ("txt", "[[]]", "0"),
        ("txt", "0: a\n2: b", "without a gap"),
        ("json", '[["cat", 0], ["dog", 1]]', "label 0"),
        ("json", '{"0": 1, "1": 2, "2": 0}', "label2id"),
        ("json", '["a", NaN]', "label 1"),
        ("json", "[" * 100_000, "nested more than 64"),
        ("csv", "0,cat,chat\n1,dog,chien", "which column"),
        ("csv", "0,cat\n1,great white, shark", "row 2"),
        ("csv", "id,name", "no labels"),
        ("csv", "id\n0\n1", "no labels"),
        ("csv", "```csv\n0,cat\n1,dog\n2,cow\n```", "row 5"),
        ("yaml", "names:\n- a\n- b", "JSON list"),
    ],
    ids=lambda value: value[:20],
)
def test_labels_that_could_shift_a_class_are_refused(tmp_path, suffix, text, why):
    (path := tmp_path / f"labels.{suffix}").write_text(text)

    with pytest.raises(UsageError, match=why):
        read_given(None, path)


def test_files_beyond_the_limits_are_refused_unread(tmp_path):
    with (path := tmp_path / "large.json").open("wb") as file:
        file.truncate(65 << 20)

    with pytest.raises(UsageError, match="limit of 16 MB"):
        read_given(None, path)
    with pytest.raises(UsageError, match="limit of 64 MB"):
        read_given(path, None)
