"""A real anomalib PaDiM. It needs torchvision, and so an environment of its own."""

import mlflow
import numpy as np
import pytest
from PIL import Image

from tests.support.graphs import IMAGENET, export_to, read_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

SIZE = 64
TARGETS = ("onnx", "openvino")


def fabric(rng, torn):
    """A woven pattern as uint8 RGB, and the mask of its tear."""
    rows, columns = np.mgrid[:SIZE, :SIZE]
    weave = 128 + 40 * np.sin(rows / 2 + rng.normal(0, 0.1)) * np.cos(columns / 2)
    image = weave[..., None] * [1.0, 0.8, 0.6] + rng.normal(0, 5, (SIZE, SIZE, 3))
    mask = np.zeros((SIZE, SIZE), np.uint8)
    if torn:
        top, left = rng.integers(8, SIZE - 22, 2)
        image[top : top + 14, left : left + 14] = rng.integers(256, size=3)
        mask[top : top + 14, left : left + 14] = 255
    return image.clip(0, 255).astype(np.uint8), mask


@pytest.fixture(scope="module")
def padim(tmp_path_factory):
    import torch
    from anomalib.data import Folder
    from anomalib.engine import Engine
    from anomalib.models import Padim

    root, rng = tmp_path_factory.mktemp("fabric"), np.random.default_rng(0)
    for folder, count in (("masks", 0), ("good", 40), ("held_out", 8), ("torn", 8)):
        (root / folder).mkdir()
        for number in range(count):
            image, mask = fabric(rng, folder == "torn")
            Image.fromarray(image).save(root / folder / f"{number}.png")
            if folder == "torn":
                Image.fromarray(mask).save(root / f"masks/{number}.png")
    torch.manual_seed(0)
    data = Folder(
        "fabric",
        "good",
        root,
        abnormal_dir="torn",
        normal_test_dir="held_out",
        mask_dir="masks",
        num_workers=0,
        val_split_mode="same_as_test",
    )
    resizing = Padim.configure_pre_processor((SIZE, SIZE))
    model = Padim(n_features=20, pre_processor=resizing, evaluator=False, visualizer=False)
    Engine(default_root_dir=root / "results", accelerator="cpu", logger=False).fit(
        model, datamodule=data
    )
    model.trainer = None
    return model.eval()


@pytest.fixture(scope="module")
def pixels():
    rng = np.random.default_rng(1)
    return np.stack([fabric(rng, torn)[0] for torn in [False, True] * 4])


def unit(pixels):
    return (pixels.transpose(0, 3, 1, 2) / 255).astype(np.float32)


def log(model, pixels):
    tensor = mlflow.types.TensorSpec(np.dtype("float32"), (-1, 3, SIZE, SIZE))
    return mlflow.pytorch.log_model(
        model,
        name="padim",
        signature=mlflow.models.ModelSignature(mlflow.types.Schema([tensor])),
        input_example=unit(pixels[:2]),
        serialization_format="pickle",  # torch cannot save anomalib's named tuple as pt2
        pip_requirements=[],
    ).model_uri


def assert_anomalibs_answers(out, padim, pixels):
    import torch

    with torch.no_grad():
        want = padim(torch.from_numpy(unit(pixels)))
    assert want.pred_label.any() and not want.pred_label.all()
    for target in TARGETS:
        got = mlflow.pyfunc.load_model(str(out / target)).predict(pixels)
        np.testing.assert_allclose(got["pred_score"].ravel(), want.pred_score.ravel(), atol=1e-3)
        np.testing.assert_allclose(got["anomaly_map"], want.anomaly_map, atol=1e-3)
        assert got["pred_label"].ravel().tolist() == want.pred_label.ravel().tolist()
        clear = np.abs(want.anomaly_map.numpy() - 0.5) > 1e-3
        assert (got["pred_mask"] == want.pred_mask.numpy())[clear].all()


def test_the_whole_module_is_not_normalized_twice(tmp_path, padim, pixels):
    options = {f"{target}.embed": "preprocess,postprocess" for target in TARGETS}
    uri, metadata = log(padim, pixels), {"preprocess": IMAGENET}

    out = export_to(tmp_path, uri, TARGETS, normalization=metadata, options=options)

    assert_anomalibs_answers(out, padim, pixels)
    found, own = read_json(out / "openvino/meta_data.json"), padim.post_processor
    assert found["image_threshold"] == own.image_threshold.item()
    assert found["pixel_max"] == own.pixel_max.item()


def test_the_inner_model_with_our_normalization_gives_anomalibs_answers(tmp_path, padim, pixels):
    options = {f"{target}.embed": "preprocess,postprocess" for target in TARGETS}
    options["source.submodule"] = "model"
    uri, metadata = log(padim, pixels), {"preprocess": IMAGENET}

    out = export_to(tmp_path, uri, TARGETS, normalization=metadata, options=options)

    assert_anomalibs_answers(out, padim, pixels)


def test_model_api_gets_anomalibs_answers_with_no_metadata_given(tmp_path, padim, pixels):
    import torch
    from model_api.models import Model

    out = export_to(tmp_path, log(padim, pixels), "openvino")

    model = Model.create_model(str(out / "openvino/model.xml"), device="CPU")
    with torch.no_grad():
        want = padim(torch.from_numpy(unit(pixels)))
    for image, score, label in zip(pixels, want.pred_score, want.pred_label, strict=True):
        got = model(image[..., ::-1].copy())
        assert got.pred_score == pytest.approx(score.item(), abs=1e-3)
        assert got.pred_label == str(label.item())
