"""Operators that the default converters get wrong, on the sweep's special values."""

from importlib import metadata

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from benchmarks.sweep.pytorch.calls import Call, probes_of
from benchmarks.sweep.running import judge_here
from mlflow_export.runtime.onnx_runner import open_session

pytestmark = pytest.mark.slow

_random = torch.Generator().manual_seed(0)
X, Y = torch.randn(2, 4, 24, generator=_random)
IDS, DIVISORS = torch.randint(1, 50, (2, 4, 24), generator=_random)
PICTURE = torch.randn(1, 2, 7, 10, generator=_random)
HEADS = torch.randn(2, 4, 3, 8, generator=_random)
VISIBLE = torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 1]]).bool()
AVERAGES = [(3, 1, True), (3, 1, False), (2, 1, True), (2, 0, True)]
ROWS = torch.arange(4)
EDGES = (IDS / 8).round().sort().values / 2 - 1
BAGGED, STARTS = torch.tensor([0, 3, 1, 1, 2, 3, 3]), torch.tensor([0, 2, 2, 4, 7])


def attention(**options):
    return lambda x, mask: F.scaled_dot_product_attention(x, x.cos(), x.sin(), mask, **options)


def without_diagonal(x):
    (copy := x.clone()).diagonal(1).zero_()
    return copy


def resized(**options):
    return lambda x: F.interpolate(x, **options)


# A tail is tested through its logarithm or a quotient, so that no absolute tolerance hides it.
BOTH_EXPORTERS = {
    "tiny epsilon": (lambda x: x / (x.abs().sum(1, keepdim=True) + 1e-8), X),
    "nearly one": (lambda x: (x.sign() * 1.000005 - x.sign()) * 1e3, X),
    "clips apart": (lambda x: (x.clamp(0, 1).clamp(2, 3), x.clamp(-3, -1).relu()), X),
    "two clips of one value": (lambda x: (x.relu().clamp(max=1), x.relu().clamp(max=2)), X),
    "odd halves": (lambda x: (x[:, :7][:, :3], x[:, :7][:, 3:7]), X),
    "log_sigmoid": (lambda x: (F.logsigmoid(x), (-F.logsigmoid(x.clamp(max=80))).log()), X),
    "log of a sigmoid": (lambda x: (x.clamp(min=-80).sigmoid() + 1e-30).log(), X),
    "softplus": (lambda x: (F.softplus(x.clamp(min=-80)).log(), F.softplus(x, 2, 1)), X),
    "log1p": (lambda x: x.log1p() / x, X),
    "expm1": (lambda x: x.expm1() / x, X),
    "erfc": (lambda x: x.clamp(max=9).erfc().log(), X),
    "logaddexp": (lambda x, y: (x.logaddexp(y), x.logaddexp2(y)), X, Y),
    "logsumexp": (lambda x: (x.logsumexp(1), x.logcumsumexp(1)), X),
    "atan2": (torch.atan2, X, Y),
    "float quotients": (lambda x, y: (x // y, x % y, x.fmod(y), x // 0.1, x % 0.1), X, Y),
    "integer quotients": (
        lambda x, y: (x // y, x % y, x.fmod(y), x % 1009, x // -7),
        IDS,
        DIVISORS,
    ),
    "rounded division": (
        lambda x: (x.div(7, rounding_mode="floor"), x.div(7, rounding_mode="trunc"), x / 2),
        IDS,
    ),
    "whole already": (lambda x: (x.floor(), x.ceil(), (x / 4).floor(), x.round()), IDS),
    "empty history": (attention(), HEADS, VISIBLE),
    "empty history, added": (attention(scale=0.5), HEADS, VISIBLE.float().log()),
    "causal": (lambda x: attention(is_causal=True)(x[0], None), HEADS),
    "last window": (
        lambda x: (F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.max_pool2d(x, 1, 4, ceil_mode=True)),
        PICTURE,
    ),
    "last average": (
        lambda x: [F.avg_pool2d(x, size, 2, pad, True, counted) for size, pad, counted in AVERAGES],
        PICTURE,
    ),
    "nearest": (resized(size=(23, 82)), PICTURE),
    "nearest by 3": (resized(scale_factor=3), PICTURE),
    "nearest by 2.1": (resized(scale_factor=2.1), PICTURE),
    "nearest-exact": (resized(size=(14, 25), mode="nearest-exact"), PICTURE),
    "bilinear": (resized(scale_factor=(1.1, 0.7), mode="bilinear"), PICTURE),
    "corners": (resized(scale_factor=1.5, mode="bilinear", align_corners=True), PICTURE),
    "bicubic": (resized(scale_factor=(1.1, 1.75), mode="bicubic"), PICTURE),
    "antialias": (resized(scale_factor=0.45, mode="bicubic", antialias=True), PICTURE),
    "antialias by corners": (
        lambda x: [
            F.interpolate(x.tanh().nan_to_num(), size, None, mode, True, antialias=True)
            for size, mode in (((3, 10), "bilinear"), ((12, 4), "bicubic"), ((1, 2), "bilinear"))
        ],
        PICTURE,
    ),
    "uneven averages": (lambda x: F.adaptive_avg_pool2d(x, (3, 13)), PICTURE),
    "heaviside": (torch.heaviside, X, Y),
    "past NaN": (lambda x, y: (x.fmax(y), x.fmin(y)), X, Y),
    "truncated integers": (torch.trunc, IDS),
}
CAPTURED_ONLY = {
    "added to every row": (lambda x, y: x.index_put((ROWS,), y, accumulate=True), X, Y),
    "grouped keys": (
        lambda x: F.scaled_dot_product_attention(
            x[:, :2].repeat_interleave(2, 1), x[:, :2].cos(), x[:, :2].sin(), enable_gqa=True
        ),
        HEADS,
    ),
    "largest": (lambda x: (x.argmax(1), x.argmin(), *x.max(0), (x > 0).max(1)[1]), X),
    "whole powers": (lambda x: (x**2 % 11, (x % 40_000).square(), (x % 1000) ** 3), IDS),
    "median": (lambda x: (x.median(1)[0], x[:3].median(0, True)[0]), X),
    "hypot": (torch.hypot, X, Y),
    "cdist": (lambda x: [torch.cdist(x, Y, p) for p in (1, 2)], X),
    "cdist to many": (lambda x: torch.cdist(x, Y.repeat(7, 1)), X),
    "diagonal": (lambda x: x.diagonal(-1, 3, 2), PICTURE),
    "log_ndtr": (lambda x: (torch.special.log_ndtr(x), torch.special.erfcx(x)), X),
    "divisor": (lambda x: F.avg_pool2d(x, (3, 2), 2, 1, True, divisor_override=2), PICTURE),
    "scattered mean": (lambda x, i: x.scatter_reduce(1, i, x, "mean"), X, IDS[:, :20] % 24),
    "spare values": (lambda x, i: x.clone().scatter_add_(1, i, x), X, IDS[:, :20] % 24),
    "softmax of integers": (lambda x: x.clamp(-9, 9).softmax(1, torch.float32), IDS),
    "shifts": (lambda x: (x >> 3, x.bitwise_right_shift(33)), IDS),
    "norm of all": (lambda x: (x.norm(keepdim=True), torch.linalg.norm(x, keepdim=True)), X),
    "fractional steps": (
        lambda x: x[0, :1] + torch.arange(0, 1.1, 0.1) + torch.arange(1, 1.3, 0.1)[-1],
        X,
    ),
    "shifts by a tensor": (
        lambda x, n: (x >> n.abs() % 70, x.bitwise_right_shift(n % 9)),
        IDS,
        IDS,
    ),
    "whole products": (
        lambda x: (x * x, x @ DIVISORS.T, x << 7, x.cumsum(1), (x % 15) ** (DIVISORS % 11)),
        IDS % 5,
    ),
    "stacks": (
        lambda x, y: [
            stack(parts)
            for stack in (torch.hstack, torch.vstack, torch.dstack, torch.column_stack)
            for parts in ((x, y), (x[0], y[1]))
        ],
        X,
        Y,
    ),
    "stable sorts": (
        lambda x: (*x.sort(stable=True, descending=True), (x > 9).argsort(dim=0, stable=True)),
        IDS,
    ),
    "long stable sort": (lambda x: (x % 5).repeat(1, 20).argsort(stable=True), IDS),
    "extremes of all": (lambda x: (x.nan_to_num().amax(), x.nan_to_num().amin(keepdim=True)), X),
    "ranked values": (lambda x: (x.kthvalue(3)[0], x.kthvalue(1, 0, True)[0], x.median()), X),
    "running extremes": (lambda x: (*x.cummax(1), *x.cummin(0), (x > 0).cummax(1)[1]), X),
    "running products": (
        lambda x: (x.sigmoid().cumprod(1), (x > 0).cumprod(0), (x > 0).cumprod(1, dtype=x.dtype)),
        X,
    ),
    "searchsorted": (
        lambda x: (torch.searchsorted(EDGES[0], x), torch.searchsorted(EDGES, x, right=True)),
        X,
    ),
    "isin": (lambda x: (torch.isin(x, DIVISORS[0]), torch.isin(x[0], x[1:], invert=True)), IDS),
    "scattered into": (
        lambda x, i: (
            x.scatter(1, i, x, reduce="add"),
            x.clone().scatter_(1, i, 2, reduce="multiply"),
            x.index_reduce(1, i[0], x[:, :20], "mean", include_self=False),
        ),
        X,
        IDS[:, :20] % 24,
    ),
    "onto a diagonal": (lambda x: x.diagonal_scatter(x[:, :, 0, :5], -2, 2, 3), PICTURE),
    "over a diagonal": (lambda x: (without_diagonal(x), x.clone().fill_diagonal_(2)), X),
    "power of 0": (lambda x: x[..., :7].matrix_power(0) + x[..., :7], PICTURE),
    "pdist": (lambda x: F.pdist(x.T), X),
    "uneven bags": (
        lambda x: [
            F.embedding_bag(BAGGED, x, STARTS, mode="sum", per_sample_weights=Y[0, :7]),
            F.embedding_bag(BAGGED, x, STARTS, mode="mean", padding_idx=1),
            F.embedding_bag(BAGGED, x.nan_to_num(), STARTS, mode="max", include_last_offset=True),
        ],
        X,
    ),
    "padded and cropped": (
        lambda x: (F.pad(x, (3, -10, -2, 1), "replicate"), F.pad(x, (4, -8, 0, 0), "reflect")),
        PICTURE,
    ),
    "histc": (lambda x: (x.histc(10, -10, 0), x.nan_to_num(0, 0, 0).sign().histc(4)), X),
    "constant rows": (lambda x: (x[:, :1].expand(4, 23) * 0.1).std(1) > 0, X),
}


# Each value of a transform is rounded as the largest is.
TRANSFORMS = {
    "irfft": (lambda x: [torch.fft.irfft(torch.complex(x, -x), n) for n in (None, 9)], X),
    "irfft2": (lambda x: (torch.fft.irfft2(x), torch.fft.irfft2(x[:1])), X),
    "stft": (lambda x: torch.view_as_real(x.stft(10, window=Y[0, :10], return_complex=True)), X),
}
ONNX_ONLY = {
    "logdet": (lambda x: (x[:, :4].tanh().nan_to_num() + 5 * torch.eye(4)).mul(1e12).logdet(), X),
    "bincount": (lambda x: (BAGGED.bincount(x[0, :7], 6), (x[0] > 0).long().bincount()), X),
}


def probes(cases, route):
    calls = [
        Call(
            name,
            function,
            tensors,
            [n for n, t in enumerate(tensors) if t.shape == tensors[0].shape],
            sums_everything=name in TRANSFORMS,
        )
        for name, (function, *tensors) in cases.items()
    ]
    return probes_of(calls, route)


def faults(probes, target):
    verdicts = zip(probes, judge_here(probes, target), strict=True)
    return {p.operator: v for p, v in verdicts if v.status not in ("right", "limit")}


@pytest.fixture(scope="module")
def captured():
    cases = BOTH_EXPORTERS | CAPTURED_ONLY | TRANSFORMS
    if metadata.version("onnxruntime").startswith("1.23."):
        # It has no inverse DFT to real values, and orders NaN otherwise.
        del cases["irfft"], cases["irfft2"], cases["ranked values"]
    return probes(cases, "torch.export")


@pytest.mark.parametrize("target", ["onnx", "openvino", "tvm"])
def test_special_values_get_torchs_answers(captured, target):
    assert faults(captured, target) == {}


def test_so_they_do_in_operators_that_only_onnx_has():
    assert faults(probes(ONNX_ONLY, "torch.export"), "onnx") == {}


def test_they_do_through_the_torchscript_exporter_too():
    assert faults(probes(BOTH_EXPORTERS, "TorchScript"), "onnx") == {}


@pytest.mark.parametrize("route", ["torch.export", "TorchScript"])
def test_an_index_that_torch_rejects_raises_in_the_graph(route):
    lookups = {
        "embedding": (lambda ids: F.embedding(ids, X), ROWS),
        "index_select": (lambda ids: X.index_select(0, ids), ROWS),
        "gather": (lambda ids: X.gather(0, ids[None]), ROWS),
        "one_hot": (lambda ids: F.one_hot(ids, 4), ROWS),
    }
    for probe in probes(lookups, route):
        session, name = (
            open_session(probe.graph.SerializeToString()),
            probe.graph.graph.input[0].name,
        )
        (answer,) = session.run(None, {name: ROWS.numpy()})
        np.testing.assert_array_equal(answer, probe.feeds[0].wanted[0])
        for bad in (-1, 4):
            with pytest.raises(Exception, match=r"(?i)out of"):
                session.run(None, {name: np.array([0, 1, 2, bad])})
