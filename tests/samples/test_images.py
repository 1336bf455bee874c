import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mlflow_export.errors import UsageError
from mlflow_export.normalization.preprocess import resolve, stretch
from mlflow_export.records.manifest import Quantization, TensorSpec
from mlflow_export.samples.images import read_images

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)


def read(folder, shape=(-1, 6, 8, 3), **preprocess):
    spec = TensorSpec(name="x", dtype="float32", shape=shape)
    return read_images(folder, resolve({"preprocess": {"scale": 1} | preprocess}, [spec]))[0]


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)

    np.testing.assert_array_equal(read(tmp_path)[0], PIXELS)


def test_grey_palette_alpha_and_16_bit_images_all_become_rgb(tmp_path):
    grey = PIXELS[..., 0]
    palette = Image.fromarray(PIXELS).quantize(64)
    Image.fromarray(grey).save(tmp_path / "0.png")
    palette.save(tmp_path / "1.PNG", transparency=0)
    Image.fromarray(np.dstack([PIXELS, grey])).save(tmp_path / "2.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "3.png")

    wanted = [np.dstack([grey] * 3), palette.convert("RGB"), PIXELS, np.dstack([grey] * 3)]
    np.testing.assert_array_equal(read(tmp_path), np.stack(wanted))


def test_a_model_with_one_channel_gets_luminance(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")

    found = read(tmp_path, (-1, 1, 6, 8))

    np.testing.assert_allclose(found[0, 0], PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize(
    ("quantization", "wanted"),
    [
        (None, PIXELS.astype(int) - 128),
        (Quantization(scale=1 / 255, zero_point=-100), np.minimum(PIXELS.astype(int) - 100, 127)),
    ],
)
def test_pixels_do_not_wrap_around_in_an_int8_input(tmp_path, quantization, wanted):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    spec = TensorSpec(name="x", dtype="int8", shape=(1, 6, 8, 3), quantization=quantization)

    rows, _ = read_images(tmp_path, resolve({"preprocess": {"scale": 255}}, [spec]))

    np.testing.assert_array_equal(rows[0], wanted)


def test_subfolders_are_read_and_other_files_passed_over(tmp_path):
    (tmp_path / "good").mkdir()
    Image.fromarray(PIXELS).resize((30, 20)).save(tmp_path / "good/a.jpg")
    for name in ("notes.txt", "._a.jpg", "Thumbs.db"):
        (tmp_path / name).write_text("x")

    assert read(tmp_path).shape == (1, 6, 8, 3)


def test_an_empty_folder_and_a_damaged_image_are_named(tmp_path):
    with pytest.raises(UsageError, match="has no images"):
        read(tmp_path)
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(UsageError, match=r"cut\.jpg"):
        read(tmp_path)


@given(st.integers(1, 40), st.integers(1, 40))
def test_resizing_is_opencvs(height, width):
    wanted = cv2.resize(PIXELS.astype(np.float32), (width, height))

    np.testing.assert_allclose(stretch(PIXELS[None], (height, width))[0], wanted, atol=1e-3)
