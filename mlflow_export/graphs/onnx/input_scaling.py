"""Measures what a graph does to an image before its first layer, by running that part.

Frameworks spell the same scaling in many ways: arithmetic, a batch normalization, or channels
taken apart and stacked again. Flat images of a few colours show what all of them amount to.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from mlflow_export.normalization.preprocess import Preprocess
from mlflow_export.runtime.onnx_runner import open_session

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN")
_MOST_STEPS = 48
_USUAL_SIZE = (224, 224)
_SAMPLED_ELEMENTS = 4093


@dataclass(frozen=True)
class Scaling:
    """A tensor whose channel `n` is `gain[n] * image[channel order[n]] + offset[n]`."""

    gain: np.ndarray
    offset: np.ndarray
    order: tuple[int, ...]

    def is_like(self, gain: np.ndarray | float, offset: np.ndarray | float) -> bool:
        same_gain = np.allclose(self.gain, gain, rtol=5e-3, atol=0)
        return bool(same_gain and np.allclose(self.offset, offset, rtol=5e-3, atol=1e-3))


def measure_scalings(model: ir.Model, plan: Preprocess) -> list[Scaling]:
    """Return one for each tensor on the way to the first layer that is the image, rescaled."""
    image = next((value for value in model.graph.inputs if value.name == plan.spec.name), None)
    if image is None or not (steps := _steps_to_first_layer(model.graph, image)):
        return []
    part = ir.convenience.extract(model.graph, [image], steps)
    for weight in part.initializers.values():
        if isinstance(weight.const_value, ir.ExternalTensor):
            weight.const_value = ir.Tensor(np.array(weight.const_value), name=weight.name)
    for value in part.outputs:
        value.shape = None
    part.name = "preprocessing"
    probe = ir.Model(part, ir_version=model.ir_version, functions=list(model.functions.values()))
    session = open_session(ir.to_proto(probe).SerializeToString(), threads=1)

    shape = (max(plan.spec.shape[0], 1), *(plan.size or _USUAL_SIZE), plan.channels)
    dtype = (image.dtype or ir.DataType.FLOAT).numpy()
    unit, answers = 1 if dtype.kind == "f" else 4, []
    for colour in (np.zeros(plan.channels), np.full(plan.channels, 0.25), *np.eye(plan.channels)):
        flat = np.broadcast_to(colour * unit, shape).astype(dtype, order="C")
        feed = np.ascontiguousarray(flat.transpose(0, 3, 1, 2)) if plan.channels_first else flat
        answers.append([_sampled(array) for array in session.run(None, {image.name: feed})])
    found = (_fit(unit, *arrays) for arrays in zip(*answers, strict=True))
    return [scaling for scaling in found if scaling and not scaling.is_like(1, 0)]


def _steps_to_first_layer(graph: ir.Graph, image: ir.Value) -> list[ir.Value]:
    """The tensors that are made of the image's values alone, and lead to its first layer."""
    sources: dict[ir.Value, dict[ir.Value, None]] = {image: {}}
    foreign = {value for value in graph.inputs if value is not image and not value.is_initializer()}
    last = image
    for node in graph:
        operands = [value for value in node.inputs if value is not None]
        if foreign.intersection(operands):
            foreign.update(node.outputs)
        elif (
            made := [value for value in operands if value in sources]
        ) and node.op_type != "Shape":
            if node.op_type in _LAYERS or len(sources) > _MOST_STEPS:
                last = made[0]
                break
            before = {step: None for value in made for step in sources[value]}
            sources |= {value: before | {value: None} for value in node.outputs}
            last = node.outputs[0]
    return list(sources[last])


def _sampled(array: object) -> np.ndarray:
    """Spread runs of neighbours, which meet every channel in order, whatever the layout."""
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return np.zeros(0)
    step = 12 * max(array.size // (12 * _SAMPLED_ELEMENTS), 1)
    places = np.add.outer(np.arange(0, array.size, step), np.arange(12)).ravel()
    return array.ravel()[places[places < array.size]].astype(np.float64)


def _fit(unit: int, black: np.ndarray, grey: np.ndarray, *primaries: np.ndarray) -> Scaling | None:
    if len({array.size for array in (black, grey, *primaries)}) > 1:
        return None
    with np.errstate(invalid="ignore"):
        gains = np.stack(primaries) - black
        linear = np.allclose(grey - black, gains.sum(axis=0) / 4, rtol=1e-2, atol=0)
    follows = gains != 0  # padding follows no channel
    if not (linear and follows.any(axis=1).all() and follows.sum(axis=0).max() == 1):
        return None
    order = np.argsort(follows.argmax(axis=1)).tolist()
    pairs = [np.stack([gains[n] / unit, black])[:, follows[n]] for n in order]
    usual = np.stack([np.median(pair, axis=1) for pair in pairs])
    for pair, middle in zip(pairs, usual, strict=True):
        if np.isclose(pair.T, middle, rtol=1e-2).all(axis=1).mean() < 0.5:
            return None  # values for each pixel are learnt, and no preprocessing
    return Scaling(gain=usual[:, 0], offset=usual[:, 1], order=tuple(order))
