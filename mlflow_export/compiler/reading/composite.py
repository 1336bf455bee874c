"""Operators that are traced as simpler ones, where the standard has no such definition."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from mlflow_export.compiler.graph import Tensor, attributes, unsupported
from mlflow_export.compiler.reading.tracer import Expander, Scope, Tracer

_LONGEST_TRANSFORM = 4096
"""A Fourier transform is a product with a stored matrix, which grows with its length squared."""


def _cast_like(tracer: Tracer, _: onnx.NodeProto, inputs: list[Any], __: Scope) -> list[Any]:
    """Only the type of the second input matters, so a constant first input stays constant."""
    return [tracer.op("Cast", inputs[0], to=inputs[1].onnx_type)]


def _eye_like(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    attrs = attributes(proto)
    rows, columns = inputs[0].shape
    eye = Tensor.of(np.eye(rows, columns, k=attrs.get("k", 0)))
    return [tracer.op("Cast", eye, to=attrs.get("dtype", inputs[0].onnx_type))]


def _quantized(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    """QLinearConv and QLinearMatMul: an exact integer product, then one rounding."""
    given: list[Any] = [*inputs, None]
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = given[:9]
    op, name = tracer.op, proto.op_type.removeprefix("QLinear")
    total = op(f"{name}Integer", x, w, x_zero, w_zero, **attributes(proto))
    if name == "Conv":
        by_filter = (-1, *[1] * (len(x.shape) - 2))
        w_scale = tracer.reshape(w_scale, by_filter)
        total = total if bias is None else op("Add", total, tracer.reshape(bias, by_filter))
    elif len(x_scale.shape) == 1 and x_scale.size > 1:
        x_scale = tracer.reshape(x_scale, (-1, 1))
    total, x_scale, w_scale, scale = (
        op("Cast", tensor, to=onnx.TensorProto.FLOAT) for tensor in (total, x_scale, w_scale, scale)
    )
    scaled = op("Mul", total, op("Div", op("Mul", x_scale, w_scale), scale))
    return [op("QuantizeLinear", scaled, Tensor.of(1, "float32"), tracer.reshape(zero, ()))]


def _known(proto: onnx.NodeProto, tensor: Tensor | None, default: int) -> int:
    if tensor is not None and tensor.data is None:
        raise unsupported(proto, "its length or axis is computed at run time")
    return default if tensor is None or tensor.data is None else int(tensor.data.item())


def _fourier(
    tracer: Tracer,
    proto: onnx.NodeProto,
    frames: Tensor,
    length: int,
    onesided: bool,
    inverse: bool,
) -> Tensor:
    """Transform the last two axes: samples, and their real and perhaps imaginary parts."""
    *leading, samples, parts = frames.shape
    if max(length, samples) > _LONGEST_TRANSFORM:
        raise unsupported(proto, f"it is longer than {_LONGEST_TRANSFORM} samples")
    units = np.eye(samples)[:, None] * np.array([1, 1j])[:parts, None]
    if inverse:
        images = np.fft.irfft(units, length) if onesided else np.fft.ifft(units, length)
    else:
        images = np.fft.fft(units, length)[..., : length // 2 + 1 if onesided else length]
    matrix = np.stack([images.real, images.imag] if np.iscomplexobj(images) else [images], -1)
    product = tracer.op(
        "MatMul",
        tracer.reshape(frames, (*leading, samples * parts)),
        Tensor.of(matrix.reshape(samples * parts, -1), frames.dtype),
    )
    return tracer.reshape(product, (*leading, *matrix.shape[2:]))


def _dft(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    given: list[Any] = [*inputs, None, None]
    (x, length, axis), attrs = given[:3], attributes(proto)
    rank, onesided, inverse = len(x.shape), bool(attrs.get("onesided")), bool(attrs.get("inverse"))
    axis = _known(proto, axis, attrs.get("axis", 1 if tracer.opsets[""] < 20 else -2)) % rank
    whole = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    frames = tracer.op("Transpose", x, perm=order)
    spectra = _fourier(tracer, proto, frames, _known(proto, length, whole), onesided, inverse)
    return [tracer.op("Transpose", spectra, perm=np.argsort(order).tolist())]


def _stft(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    given: list[Any] = [*inputs, None, None]
    x, step, window, length = given[:4]
    x = tracer.reshape(x, (*x.shape[:2], -1))
    length = _known(proto, length, window.size if window else x.shape[1])
    starts = np.arange(0, x.shape[1] - length + 1, _known(proto, step, 1))
    frames = tracer.op("Gather", x, Tensor.of(starts[:, None] + np.arange(length), "int32"), axis=1)
    if window is not None:
        frames = tracer.op("Mul", frames, tracer.reshape(window, (length, 1)))
    onesided = bool(attributes(proto).get("onesided", 1))
    return [_fourier(tracer, proto, frames, length, onesided, inverse=False)]


def _col2im(tracer: Tracer, proto: onnx.NodeProto, inputs: list[Any], _: Scope) -> list[Any]:
    """torch's `fold`: each pixel sums the elements of the blocks that cover it."""
    x, image, block = inputs
    if image.data is None or block.data is None:
        raise unsupported(proto, "its sizes are computed at run time")
    image, block, attrs = image.data.tolist(), block.data.tolist(), attributes(proto)
    rank, ones = len(image), [1] * len(image)
    strides, dilations = attrs.get("strides", ones), attrs.get("dilations", ones)
    pads = attrs.get("pads", [0] * 2 * rank)
    pixels = np.arange(math.prod(image)).reshape(image)
    pixels = np.pad(pixels, [*zip(pads[:rank], pads[rank:], strict=True)], constant_values=-1)
    reach = [(taps - 1) * step + 1 for taps, step in zip(block, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(pixels, reach)
    windows = windows[tuple(slice(None, None, step) for step in (*strides, *dilations))]
    goes_to = windows.reshape(-1, math.prod(block)).T.ravel()
    if x.shape[1] % math.prod(block) or x.shape[2] * math.prod(block) != goes_to.size:
        raise unsupported(proto, f"its input {list(x.shape)} does not fit its sizes")
    elements = np.argsort(goes_to, kind="stable")[np.count_nonzero(goes_to < 0) :]
    places = goes_to[elements]
    turns = np.arange(len(places)) - np.searchsorted(places, places)
    # Pixels that fewer blocks cover take a zero, which is appended to the elements.
    table = np.full((turns.max(initial=0) + 1, math.prod(image)), goes_to.size, np.int32)
    table[turns, places] = elements
    channels = (x.shape[0], x.shape[1] // math.prod(block))
    zero = Tensor.of(np.zeros((*channels, 1), x.dtype))
    flat = tracer.op("Concat", tracer.reshape(x, (*channels, goes_to.size)), zero, axis=2)
    terms = tracer.op("Gather", flat, Tensor.of(table), axis=2)
    total = tracer.op("ReduceSum", terms, Tensor.of([2], "int64"))
    return [tracer.reshape(total, (*channels, *image))]


EXPANDERS: dict[str, Expander] = {
    "CastLike": _cast_like,
    "Col2Im": _col2im,
    "DFT": _dft,
    "EyeLike": _eye_like,
    "QLinearConv": _quantized,
    "QLinearMatMul": _quantized,
    "STFT": _stft,
}
