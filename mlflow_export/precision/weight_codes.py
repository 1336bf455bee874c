"""Chooses which way each weight is rounded, so that the errors of a filter cancel on real inputs.

Quantizers round each weight to the nearest step. A layer's inputs are correlated, neighbouring
pixels above all, so those errors add up; in ResNet-18 they are three times the activations'.
Here the weights are rounded in turn, and each makes up for those before it, as in GPTQ (Frantar
and others, 2022). The results lie on the quantizer's own steps, so it leaves them as they are.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mlflow_export.errors import summarize
from mlflow_export.graphs.onnx.builder import attribute
from mlflow_export.graphs.onnx.files import save_working, weight_bytes
from mlflow_export.graphs.onnx.inner_values import open_graph
from mlflow_export.precision.wide_products import narrow_products
from mlflow_export.runtime.onnx_runner import run_session
from mlflow_export.runtime.runner import Tensors

_BLOCK = 576  # weights make up for each other within runs of this length
_PLACES_A_FEED = 128
_VECTORS_A_SUM = 256  # with few, adding to the sums takes longer than multiplying
_MOST_BYTES = 1 << 30


class RoundedWeights:
    """Knows a weight by its content, because converters rename it."""

    def __init__(self, graph: Path, feeds: Sequence[Tensors], scratch: Path) -> None:
        self._layers: dict[bytes, tuple[_Layer, np.ndarray]] = {}
        self._found: dict[tuple[bytes, float], np.ndarray] = {}
        try:
            # The other rows show the search for sensitive layers how the weights do on new ones.
            measured = _measure(graph, feeds[::2], scratch)
        except Exception as error:  # a target may run a graph that ONNX Runtime cannot
            print(f"Weights are rounded to the nearest step: {summarize(error)}")
            return
        while measured:
            layer, moments = measured.pop(0)
            if np.isfinite(layer.weights).all() and (factors := moments.factors()) is not None:
                self._layers[_digest(layer.weights)] = layer, factors

    def of(self, weights: np.ndarray, steps: float) -> np.ndarray:
        """Return `weights` rounded, or as they are where they are no layer's.

        The quantizer has `steps` steps from zero to each filter's largest weight.
        """
        if (digest := _digest(weights)) not in self._layers:
            return weights
        if (digest, steps) not in self._found:
            layer, factors = self._layers[digest]
            self._found[digest, steps] = layer.rounded(factors, steps)
        return self._found[digest, steps].reshape(weights.shape)


def _measure(graph: Path, feeds: Sequence[Tensors], scratch: Path) -> list[tuple[_Layer, _Moments]]:
    if weight_bytes(model := ir.load(graph)) > _MOST_BYTES:
        return []
    narrow_products(model)
    if not (
        measured := [(layer, _Moments()) for node in model.graph if (layer := _Layer.of(node))]
    ):
        return []
    model.graph.outputs.clear()
    model.graph.outputs.extend(dict.fromkeys(layer.input for layer, _ in measured))
    save_working(model, probe := scratch / "layer_inputs.onnx")
    (session, prepared), rng = open_graph(probe), np.random.default_rng(0)
    for feed in feeds:
        inputs = run_session(session, prepared(feed))
        for layer, moments in measured:
            if (given := inputs[str(layer.input.name)]).size:
                moments.add(layer.patches(given, rng))
    return measured


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()


@dataclass(frozen=True)
class _Layer:
    node: ir.Node
    input: ir.Value
    weights: np.ndarray

    @classmethod
    def of(cls, node: ir.Node) -> _Layer | None:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or attribute(node, "transA"):
            return None
        given, weight = node.inputs[:2]
        if given is None or weight is None or len(weight.consumers()) > 1:
            return None
        tensor = ir.convenience.get_const_tensor(weight)
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or not tensor.size:
            return None
        is_layer = node.op_type == "Conv" or len(tensor.shape) == 2
        return cls(node, given, tensor.numpy().copy()) if is_layer else None

    def patches(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Some of the vectors that the filters are multiplied with: (group, vector, element)."""
        if self.node.op_type != "Conv":
            rows = x.reshape(-1, x.shape[-1])
            return rows[rng.permutation(len(rows))[:_PLACES_A_FEED]][None]
        kernel = self.weights.shape[2:]
        dilations = attribute(self.node, "dilations", [1] * len(kernel))
        reach = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]
        padded = np.pad(x, [(0, 0), (0, 0), *((n // 2, (n - 1) // 2) for n in reach)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, x.ndim)))
        windows = windows[tuple(slice(None, None, n) for n in (*[1] * x.ndim, *dilations))]
        places = (len(x), *x.shape[2:])
        chosen = rng.permutation(math.prod(places))[:_PLACES_A_FEED]
        patches = np.moveaxis(windows, 1, len(places))[np.unravel_index(chosen, places)]
        return patches.reshape(len(chosen), -1, self.weights[0].size).transpose(1, 0, 2)

    def rounded(self, factors: np.ndarray, steps: float) -> np.ndarray:
        by_column = self.node.op_type != "Conv" and not attribute(self.node, "transB")
        filters = self.weights.T if by_column else self.weights
        grouped = filters.reshape(len(factors), -1, filters[0].size)
        result = _round_in_turn(grouped, factors, steps).reshape(filters.shape)
        return np.ascontiguousarray(result.T if by_column else result)


class _Moments:
    """The sums of products of a layer's inputs, block by block."""

    def __init__(self) -> None:
        self._sums: np.ndarray = np.zeros(1, np.float32)
        self._count = 0
        self._waiting: list[np.ndarray] = []

    def add(self, patches: np.ndarray) -> None:
        self._waiting.append(patches)
        if sum(own.shape[1] for own in self._waiting) >= _VECTORS_A_SUM:
            self._sum_waiting()

    def _sum_waiting(self) -> None:
        if not self._waiting:
            return
        patches, self._waiting = np.concatenate(self._waiting, axis=1), []
        blocks = _in_blocks(patches)
        with np.errstate(over="ignore", invalid="ignore"):
            products = blocks @ blocks.swapaxes(2, 3)
            self._sums = np.add(products, self._sums, out=products)
        self._count += patches.shape[1]

    def factors(self) -> np.ndarray | None:
        """Their Cholesky factors. Few vectors show correlations that are not there: damp those."""
        self._sum_waiting()
        if not (self._count and np.isfinite(self._sums).all()):
            return None
        sums = self._sums.astype(np.float64)
        squares = np.einsum("...ii->...i", sums)
        damping = 0.01 + 0.1 * sums.shape[-1] / self._count
        squares += damping * squares.mean(axis=-1, keepdims=True) + 1e-30
        lower = np.linalg.cholesky(sums)
        return (lower / np.einsum("...ii->...i", lower)[..., None, :]).astype(np.float32)


def _in_blocks(vectors: np.ndarray) -> np.ndarray:
    """From (group, vector, element) to (group, block, element, vector), padded with zeros."""
    groups, count, length = vectors.shape
    blocks = -(-length // _BLOCK)
    padded = np.pad(vectors.swapaxes(1, 2), [(0, 0), (0, -length % blocks), (0, 0)])
    return np.ascontiguousarray(padded).reshape(groups, blocks, -1, count)


def _round_in_turn(filters: np.ndarray, factors: np.ndarray, steps: float) -> np.ndarray:
    """A filter's largest weight stays as it is, so that the quantizer chooses the same step."""
    step = np.abs(filters).max(axis=2, keepdims=True) / np.float32(steps)
    step[step == 0] = 1
    exact = _in_blocks(filters / step)
    errors, most = np.zeros_like(exact), math.floor(steps)
    for n in reversed(range(exact.shape[2])):
        owed = (factors[:, :, None, n + 1 :, n] @ errors[:, :, n + 1 :])[:, :, 0]
        chosen = np.rint(exact[:, :, n] + owed).clip(-most, most)
        errors[:, :, n] = np.where(
            np.abs(exact[:, :, n]) > steps - 1e-3, 0, exact[:, :, n] - chosen
        )
    flat = errors.reshape(len(filters), -1, filters.shape[1]).swapaxes(1, 2)
    return filters - flat[:, :, : filters.shape[2]] * step
