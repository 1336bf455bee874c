"""The zoo's torch architectures."""

import torch
from torch import nn


def perceptron():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.GELU(), nn.Linear(16, 3))


def convolutions():
    features = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 3))


def attention():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(80, 3))


class TokenLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(50, 8), nn.LSTM(8, 8, 2, batch_first=True)

    def forward(self, ids):
        return self.lstm(self.embed(ids))[0][:, -1]


class TwoWayGru(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 8, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.gru(x)[0].mean(1)


class ManyEnded(nn.Module):
    """Its outputs are not in alphabetical order, and have the same shape."""

    def __init__(self):
        super().__init__()
        self.embed, self.first, self.second = nn.Embedding(50, 4), nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, x, ids, keep):
        hidden = torch.where(keep, x, self.embed(ids).sum(1))
        return {"score": self.first(hidden), "risk": self.second(hidden).sigmoid()}


class PatchMixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 3)

    def forward(self, x):
        rows, channels, height, width = x.shape
        patches = x.reshape(rows, channels, height // 2, 2, width // 2, 2).permute(0, 2, 4, 1, 3, 5)
        return self.mix(patches.reshape(rows, -1, channels * 4)).amax(1)
