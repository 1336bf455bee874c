"""An anomaly detector, from training to a verified OpenVINO IR that takes camera images.

It leaves heat_maps.png in the current folder. Besides the extras torch and openvino, it needs
matplotlib, which MLflow brings.
"""

import mlflow
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import mlflow_export

SIZE = 64
rng = np.random.default_rng(0)
torch.manual_seed(0)


def fabric(count, stained=False):
    """Woven cloth, as uint8 RGB images."""
    rows, columns = np.mgrid[:SIZE, :SIZE]
    shift = rng.uniform(0, 6, (2, count, 1, 1))
    weave = 140 + 50 * np.sin(rows / 2 + shift[0]) * np.cos(columns / 2 + shift[1])
    images = weave[..., None] * [1.0, 0.8, 0.6] + rng.normal(0, 4, (count, SIZE, SIZE, 3))
    for image in images if stained else ():
        row, column = rng.integers(12, SIZE - 12, 2)
        image[np.hypot(rows - row, columns - column) < rng.uniform(4, 8)] *= [0.6, 0.7, 1.1]
    return images.clip(0, 255).astype(np.uint8)


def prepare(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2).float() / 127.5 - 1


class Detector(nn.Module):
    """An autoencoder, whose error is high where the cloth is unlike any that it has seen."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(3, 6, 4, 4), nn.Tanh(), nn.ConvTranspose2d(6, 3, 4, 4)
        )

    def forward(self, x):
        error = (self.network(x) - x).square().mean(1, keepdim=True)
        return nn.functional.avg_pool2d(error, 5, 1, 2).sqrt()


model, good = Detector(), prepare(fabric(16))
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(150):
    optimizer.zero_grad()
    nn.functional.mse_loss(model.network(good), good).backward()
    optimizer.step()
model.eval().requires_grad_(False)
threshold = 1.5 * model(prepare(fabric(16))).max().item()

logged = mlflow.pytorch.log_model(
    model,
    name="fabric",
    input_example=good[:2].numpy(),
    pip_requirements=["torch"],
    metadata={
        "normalization": {
            "preprocess": {"scale": 1 / 255, "mean": 0.5, "std": 0.5},
            "image_threshold": threshold,
            "pixel_threshold": threshold,
        }
    },
)
result = mlflow_export.export(
    logged.model_uri,
    to="openvino",
    samples=np.concatenate([fabric(16), fabric(16, stained=True)]),
    options={"openvino.embed": "preprocess,postprocess", "normalization.calibrate": True},
)
result.raise_for_status()

images = np.concatenate([fabric(1), fabric(2, stained=True)])
answers = mlflow.pyfunc.load_model(result["openvino"].model_uri).predict(images)
raw = model(prepare(images)).numpy()
print("anomalous:", answers["pred_label"], "scores:", answers["pred_score"].round(2))

figure = Figure(figsize=(8, 6), layout="constrained")
columns = {
    "Image": (images, None),
    "Source: raw error": (raw[:, 0], (0, raw.max())),
    "Export: normalized": (answers["anomaly_map"][:, 0], answers["anomaly_map"].ravel()),
    "Export: mask": (answers["pred_mask"][:, 0], (0, 1)),
}
for axes, (title, (pictures, limits)) in zip(figure.subplots(3, 4).T, columns.items(), strict=True):
    axes[0].set_title(title)
    for axis, picture in zip(axes, pictures, strict=True):
        scale = {} if limits is None else {"vmin": min(limits), "vmax": max(limits)}
        axis.imshow(picture, cmap="inferno", **scale)
        axis.set_axis_off()
figure.savefig("heat_maps.png", dpi=80)
