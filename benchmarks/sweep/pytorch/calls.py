"""Calls of torch functions, the values that they are tried on, and their conversion in batches."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.sweep.probes import NON_FINITE, PAST_INT32, Feed, Probe, cut_out
from mlflow_export.graphs.onnx.interface import DEFAULT_OPSET, rename_interface
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.sources.torch import conversion
from mlflow_export.sources.torch.network import Network, tensors_in, to_array

Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def _signed(low: float, high: float) -> Draw:
    """Either sign, and a magnitude between these powers of ten."""
    return lambda rng, shape: rng.choice([-1, 1], shape) * 10 ** rng.uniform(low, high, shape)


def _among(*values: float) -> Draw:
    return lambda rng, shape: rng.choice(values, shape)


FLOATS: dict[str, Draw] = {
    "zeros": _among(0),
    "constant": _among(3),
    "negative": lambda rng, shape: -rng.uniform(0.01, 6, shape),
    "ties": _among(-3, -2.5, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2, 2.5, 6),
    "tiny": _signed(-12, -3),
    "tens": _signed(1, 2.4),
    "large": _signed(3, 10),
    NON_FINITE: _among(np.nan, np.inf, -np.inf, -np.inf, -2, -1, 0, 0.5, 1, 3),
}
INTEGERS: dict[str, Draw] = {
    "zeros": _among(0),
    "negative": _among(-14, -10, -7, -3, -1, 1, 2, 7, 10),
    "past 2^24": _signed(7.3, 9),
    PAST_INT32: _signed(9.4, 18),
}
_LAST_BIT = 2.0**-23
_ROUNDED_KINDS = ("tens", "large")


@dataclass(frozen=True)
class Call:
    operator: str
    function: Callable[..., Any]
    """Takes the tensors by position."""
    tensors: Sequence[torch.Tensor]
    varied: Sequence[int] = (0,)
    """Which of them get the special values."""
    text: str = ""
    unspecified: Callable[[str, Sequence[np.ndarray], np.ndarray], Any] | None = None
    """Given the kind, the inputs and an output: where torch promises nothing."""
    sums_everything: bool = False
    """As a Fourier transform does, so that each value is rounded as the largest is."""

    def answer(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with torch.no_grad():
            answer = self.function(*(torch.from_numpy(array.copy()) for array in arrays))
        return [to_array(tensor).copy() for tensor in tensors_in(answer).values()]

    def feeds(self) -> list[Feed]:
        """One for each kind of value that torch accepts."""
        rng, ordinary = np.random.default_rng(0), [to_array(tensor) for tensor in self.tensors]
        kinds = {"f": FLOATS, "i": INTEGERS}.get(ordinary[0].dtype.kind, {}) if self.varied else {}
        feeds = [self._feed("ordinary", ordinary, rng)]
        for kind, draw in kinds.items():
            arrays = [
                np.asarray(draw(rng, array.shape), array.dtype) if index in self.varied else array
                for index, array in enumerate(ordinary)
            ]
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                feeds.append(self._feed(kind, arrays, rng))
        return feeds

    def _feed(self, kind: str, arrays: list[np.ndarray], rng: np.random.Generator) -> Feed:
        wanted = self.answer(arrays)
        noise = [np.zeros(want.shape) for want in wanted]
        for wide in self._in_float64(kind, arrays, rng):
            for own, want, other in zip(noise, wanted, wide, strict=True):
                if other.shape == want.shape:
                    np.maximum(own, _gap(arrays[0], want, other.astype(np.float64)), out=own)
        for own, want in zip(noise, wanted, strict=True):
            if self.sums_everything:
                own += _LAST_BIT * np.abs(want).max()
            if self.unspecified:
                np.copyto(own, np.inf, where=self.unspecified(kind, arrays, want))
        return Feed(kind, arrays, wanted, noise)

    def _in_float64(
        self, kind: str, arrays: list[np.ndarray], rng: np.random.Generator
    ) -> Iterator[list[np.ndarray]]:
        """Large values are also moved by their last bit, which shows what cancels in a sum."""
        for nudge in (0, _LAST_BIT, _LAST_BIT) if kind in _ROUNDED_KINDS else (0,):
            wide = [
                np.asarray(a * (1 + nudge * rng.choice([-1.0, 1.0], a.shape)))
                if a.dtype.kind == "f" or (a.dtype == np.int64 and index in self.varied)
                else a
                for index, a in enumerate(arrays)
            ]
            with (
                contextlib.suppress(RuntimeError, IndexError, ValueError),
                sdpa_kernel(SDPBackend.MATH),
            ):
                yield self.answer(wide)


def _gap(given: np.ndarray, want: np.ndarray, wide: np.ndarray) -> np.ndarray:
    if given.dtype.kind == want.dtype.kind == "i":  # exact, unless it overflows
        return np.where(np.abs(wide) < 2.0**63, 0, np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(wide - want), nan=np.inf, posinf=np.inf)


class _SideBySide(torch.nn.Module):
    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__()
        self._calls = calls
        self.owners = torch.nn.ModuleList(
            call.function for call in calls if isinstance(call.function, torch.nn.Module)
        )

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rest = iter(tensors)
        answers = [call.function(*[next(rest) for _ in call.tensors]) for call in self._calls]
        return tuple(tensors_in(answers).values())


def probes_of(calls: Sequence[Call], route: str) -> list[Probe]:
    """Convert the calls as one model; `route` is a key of `ROUTES`."""
    given = [[to_array(tensor) for tensor in call.tensors] for call in calls]
    answers = [call.answer(own) for call, own in zip(calls, given, strict=True)]
    arrays = {f"x{n}": array for n, array in enumerate(itertools.chain(*given))}
    outputs = {f"y{n}": array for n, array in enumerate(itertools.chain(*answers))}
    network = Network(_SideBySide(calls).eval(), list(arrays), {})
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        tempfile.TemporaryDirectory() as scratch,
    ):
        model = ROUTES[route](network, arrays, outputs, Path(scratch))
        rename_interface(model, list(arrays), list(outputs))
        proto: onnx.ModelProto = ir.to_proto(ir.external_data.load_to_model(model))
    graphs = cut_out(proto, list(zip(map(len, given), map(len, answers), strict=True)))
    return [Probe(c.operator, g, c.feeds(), c.text) for c, g in zip(calls, graphs, strict=True)]


def _specs(arrays: dict[str, np.ndarray]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(name=n, dtype=a.dtype.name, shape=a.shape) for n, a in arrays.items())


def _ours(strategy: str | None) -> Callable[..., ir.Model]:
    def convert(network: Network, arrays: Any, outputs: Any, scratch: Path) -> ir.Model:
        converter, inputs = conversion.Conversion(network), _specs(arrays)
        if strategy is None:
            return converter.to_onnx(inputs, _specs(outputs), arrays, None, scratch)
        strategies = converter.strategies(inputs, arrays, DEFAULT_OPSET, scratch)
        return next(run for name, run in strategies if name == strategy)()

    return convert


def _default(network: Network, arrays: Any, outputs: Any, scratch: Path) -> ir.Model:
    tensors = tuple(torch.from_numpy(array.copy()) for array in arrays.values())
    program = torch.export.export(network, tensors)
    return torch.onnx.export(program, opset_version=DEFAULT_OPSET, verbose=False).model


ROUTES = {
    "ours": _ours(None),
    # One of our strategies alone, so that a batch does not fall back as a whole.
    "torch.export": _ours("torch.export"),
    "TorchScript": _ours("TorchScript"),
    "default": _default,
}
