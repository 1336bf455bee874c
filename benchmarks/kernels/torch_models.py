"""Writes one of the torch or scikit-learn models as ONNX: `python -m ... NAME FILE`."""

from __future__ import annotations

import sys

import torch
from torch import nn


def conv(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.ReLU6):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, stride, expansion):
        super().__init__()
        hidden = inputs * expansion
        self.skips = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            conv(inputs, hidden, 1) if expansion > 1 else nn.Identity(),
            conv(hidden, hidden, 3, stride, hidden),
            conv(hidden, outputs, 1, activation=nn.Identity),
        )

    def forward(self, x):
        return x + self.layers(x) if self.skips else self.layers(x)


def mobilenet_v2():
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    stages += [(6, 160, 3, 2), (6, 320, 1, 1)]
    layers, channels = [conv(3, 32, stride=2)], 32
    for expansion, outputs, count, stride in stages:
        for n in range(count):
            layers.append(InvertedResidual(channels, outputs, 1 if n else stride, expansion))
            channels = outputs
    head = [conv(320, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *head)


class UNet(nn.Module):
    """Four levels from 16 to 128 channels; the way up alternates the two usual upsamplers."""

    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()

        def twice(inputs, outputs):
            return nn.Sequential(
                conv(inputs, outputs, activation=nn.ReLU),
                conv(outputs, outputs, activation=nn.ReLU),
            )

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.grow = nn.ModuleList(
            nn.Sequential(conv(2 * width, width, 1), nn.Upsample(scale_factor=2, mode="bilinear"))
            if n % 2
            else nn.ConvTranspose2d(2 * width, width, 2, 2)
            for n, width in enumerate(widths[-2::-1])
        )
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        return self.head(x).softmax(1)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1000, 128)
        self.lstm = nn.LSTM(128, 128, batch_first=True, bidirectional=True)
        self.head = nn.Linear(256, 10)

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0])


class FirstOutput(nn.Module):
    def __init__(self, family, **settings):
        import transformers

        super().__init__()
        config = getattr(transformers, f"{family}Config")(**settings)
        self.model = getattr(transformers, f"{family}Model")(config)

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def resnet18():
    from examples.resnet18 import pretrained

    return pretrained()


def image(size=224):
    return {"image": torch.randn(1, 3, size, size)}


def text():
    ids = torch.randint(1000, (1, 128))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def encoder(width, layers, heads):
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "intermediate_size": 4 * width,
    }


MODELS = {
    "resnet18": lambda: (resnet18(), image()),
    "mobilenet_v2": lambda: (mobilenet_v2(), image()),
    "minilm": lambda: (FirstOutput("Bert", **encoder(384, 6, 12)), text()),
    "distilbert": lambda: (FirstOutput("DistilBert"), text()),
    "unet": lambda: (UNet(), image(128)),
    "convnext": lambda: (
        FirstOutput("ConvNext", hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2]),
        image(),
    ),
    "vit_tiny": lambda: (FirstOutput("ViT", **encoder(192, 12, 3)), image()),
    "regnet": lambda: (
        FirstOutput(
            "RegNet", hidden_sizes=[48, 104, 208, 440], depths=[1, 3, 6, 6], groups_width=8
        ),
        image(),
    ),
    "lstm": lambda: (Tagger(), {"ids": torch.randint(1000, (1, 64))}),
}


def write_forest(path):
    """500 trees of depth 8, as the ONNX target has them."""
    import numpy as np
    import onnx
    from skl2onnx import to_onnx
    from sklearn.ensemble import ExtraTreesRegressor

    x = np.random.default_rng(0).standard_normal((4000, 30), np.float32)
    forest = ExtraTreesRegressor(500, max_depth=8, max_features=3, random_state=0)
    onnx.save(to_onnx(forest.fit(x, np.sin(x).sum(axis=1)), x[:1]), path)


def write_network(name, path):
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    if model.training:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            model(*inputs.values())
    arguments = tuple(inputs.values())
    torch.onnx.export(model.eval(), arguments, path, input_names=[*inputs], external_data=False)


if __name__ == "__main__":
    name, path = sys.argv[1:]
    write_forest(path) if name == "forest" else write_network(name, path)
