"""The files that Ultralytics and Lightning really write, and a state dict of torchvision's."""

import sys

import mlflow
import numpy as np
import pytest
import torch
from PIL import Image

import mlflow_export
from mlflow_export.errors import UsageError
from tests.support.checkpoints import laid_out, metadata_of
from tests.support.graphs import read_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]


def yolo_file(folder, architecture, names, size):
    """Written by the code that ends a training: half precision, with the run's settings."""
    from ultralytics import YOLO
    from ultralytics.utils.torch_utils import strip_optimizer

    torch.manual_seed(0)
    module = type(model := YOLO(architecture).model)(model.yaml, nc=len(names), verbose=False)
    module.names = dict(enumerate(names))
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # so that an untrained network's answers depend on the image
    module.train()(torch.rand(8, 3, 64, 64))
    (path := folder / "weights" / "best.pt").parent.mkdir()
    settings = {"imgsz": size, "task": model.task}
    torch.save({"model": None, "ema": module, "train_args": settings}, path)
    assert strip_optimizer(path)
    return path


def test_a_yolo_detector_keeps_its_answers_names_and_training_size(tmp_path):
    from ultralytics import YOLO

    path = yolo_file(tmp_path, "yolo11n.yaml", ["disc", "square"], 90)
    images = torch.rand(2, 3, 96, 96)

    folder = laid_out(path, tmp_path)

    got = mlflow.pyfunc.load_model(str(folder)).predict(images.numpy())
    np.testing.assert_array_equal(got, YOLO(path).model(images)[0].detach())
    assert metadata_of(folder)["normalization"]["labels"] == ["disc", "square"]
    assert mlflow.models.Model.load(folder).signature.inputs.inputs[0].shape == (-1, 3, 96, 96)
    assert "ultralytics==" in (folder / "requirements.txt").read_text()


def test_a_yolo_detector_with_two_sides_keeps_both_as_predict_does(tmp_path):
    folder = laid_out(yolo_file(tmp_path, "yolov8n.yaml", ["disc"], [60, 96]), tmp_path)

    assert mlflow.models.Model.load(folder).signature.inputs.inputs[0].shape == (-1, 3, 64, 96)
    assert metadata_of(folder)["normalization"]["preprocess"]["size"] == [64, 96]


def test_a_yolo_classifier_in_a_run_answers_as_predict_does(store, tmp_path):
    from ultralytics import YOLO

    path = yolo_file(tmp_path, "yolov8n-cls.yaml", ["cat", "dog", "fox"], 64)
    with mlflow.start_run() as run:
        mlflow.log_artifact(path.parent)
    weights = f"runs:/{run.info.run_id}/weights"
    with pytest.raises(UsageError, match=f"model files: {weights}/best.pt$"):
        mlflow_export.export(weights)

    options = {"onnx.embed": "preprocess"}
    result = mlflow_export.export(
        f"{weights}/best.pt", options=options, output_dir=tmp_path / "out"
    )

    result.raise_for_status()
    assert read_json(tmp_path / "out/onnx/meta_data.json")["labels"] == ["cat", "dog", "fox"]
    pixels = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    got = mlflow.pyfunc.load_model(result["onnx"].model_uri).predict(pixels[None])
    (wanted,) = YOLO(path).predict(Image.fromarray(pixels), verbose=False)
    np.testing.assert_allclose(got[0], wanted.probs.data, atol=1e-4)


LIT = """
import lightning, torch

class Lit(lightning.LightningModule):
    def __init__(self, hidden, activation="ReLU", classes=(), rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Linear(4, hidden), getattr(torch.nn, activation)()
        self.net = torch.nn.Sequential(*layers, torch.nn.Linear(hidden, 2))
        self.loss = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]))
        self.example_input_array = torch.randn(1, 4)

    def forward(self, rows):
        return self.net(rows)

    def training_step(self, batch):
        return self.loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)
"""


def test_lightnings_checkpoint_is_built_with_its_hyperparameters(store, tmp_path, monkeypatch):
    import lightning
    from lightning.pytorch.callbacks import EMAWeightAveraging

    (tmp_path / "lit_model.py").write_text(LIT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    kind = __import__("lit_model").Lit
    rows = torch.randn(32, 4)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=3, callbacks=[EMAWeightAveraging(decay=0.5)], **quiet)
    batches = torch.utils.data.DataLoader([(row, int(row[0] > 0)) for row in rows], 32)
    trainer.fit(kind(5, "Tanh", ["no", "yes"]), batches)
    (path,) = tmp_path.glob("checkpoints/epoch=2-step=3.ckpt")
    wanted = kind.load_from_checkpoint(path)(3 * rows).detach()
    del sys.modules["lit_model"]
    with pytest.raises(UsageError, match=r"holds weights, and not the module.*\n.*source\.factory"):
        mlflow_export.export(path)

    options = {"source.factory": "lit_model:Lit"}
    result = mlflow_export.export(path, samples=rows.numpy(), options=options, output_dir="out")

    result.raise_for_status()
    assert not [warning for warning in result["onnx"].warnings if "file" in warning]
    assert read_json(tmp_path / "out/onnx/meta_data.json")["labels"] == ["no", "yes"]
    got = mlflow.pyfunc.load_model(result["onnx"].model_uri).predict(3 * rows.numpy())
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_an_installed_factory_needs_no_code_paths(tmp_path):
    import torchvision

    module = torchvision.models.shufflenet_v2_x0_5().eval()
    torch.save(module.state_dict(), path := tmp_path / "net.pth")

    folder = laid_out(path, tmp_path, factory="torchvision.models:shufflenet_v2_x0_5")

    images = torch.rand(1, 3, 32, 32)
    assert torch.equal(mlflow.pytorch.load_model(str(folder))(images), module(images))
    assert not (folder / "code").exists()
    assert "torchvision==" in (folder / "requirements.txt").read_text()
