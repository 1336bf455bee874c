"""Small models around operators that torch's exporter cannot give to every target."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import mlflow_export
from tests.sources.torch.models import (
    Net,
    answer,
    assert_close,
    assert_same_answers,
    export,
    log,
    pyfunc,
    rows,
    signature,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

EDGES = torch.tensor([-1.0, -0.25, 0.5, 2.0])


def series_features(self, x):
    order = (x > 0).long().argsort(dim=1, stable=True)
    columns = [
        self.buckets(torch.searchsorted(EDGES, x)).sum(-1),
        x.gather(1, order),
        x.cummax(1).values - x,
        x.sigmoid().cumprod(1),
        x.median(1, keepdim=True).values,
    ]
    return torch.hstack(columns)


@pytest.mark.parametrize("to", ["onnx", "openvino"])
def test_features_of_a_series_take_any_batch_and_length(to):
    model = Net(series_features, buckets=nn.Embedding(5, 2))
    exported = export(log(model, signature=signature(_=(-1, -1))), to)
    assert_same_answers(exported, model, rows(1, 1), rows(3, 7), rows(2, 300))


@pytest.mark.parametrize("to", ["onnx", "openvino", "tvm"])
def test_bags_of_uneven_sizes_reach_every_target(to):
    def bags(self, ids):
        starts = torch.arange(ids.shape[0])[:, None] * 6 + torch.tensor([0, 1, 4])
        return self.bag(ids.flatten(), starts.flatten()).reshape(-1, 3 * 4)

    model = Net(bags, bag=nn.EmbeddingBag(10, 4, padding_idx=0))
    ids = np.random.default_rng(0).integers(0, 10, (9, 6))
    exported = export(log(model, input_example=ids[:4]), to)
    assert_close(pyfunc(exported).predict(ids), answer(model, ids))


@pytest.mark.parametrize("stable", [False, True])
def test_openvino_does_not_rank_nan_otherwise_than_torch(stable):
    def best_prices(self, x):
        order = x[:, :12].argsort(dim=1, descending=True, stable=stable)
        return x[:, 12:].gather(1, order[:, :3])

    model, unrated = Net(best_prices), rows(6, 24)
    unrated[:, 5] = np.nan
    loaded = pyfunc(export(log(model, input_example=rows(4, 24)), "openvino"))
    assert_close(loaded.predict(rows(6, 24)), answer(model, rows(6, 24)))
    with pytest.raises(ValueError, match="NaN"):
        loaded.predict(unrated)


def test_every_operator_without_a_translation_is_named():
    model = Net(lambda self, x: torch.special.airy_ai(x).relu() + torch.special.bessel_j0(x))
    entry = mlflow_export.export(log(model, input_example=rows(2, 3)))["onnx"]
    assert entry.status == "unsupported"
    named = re.findall(r"operator (\S+), which has no translation", entry.error)
    assert [name.partition("::")[2].removeprefix("special_") for name in named] == [
        "airy_ai",
        "bessel_j0",
    ]
