"""Writes an int8 TFLite file in ncnn's format, since ncnn's wheel comes without its quantizer.

As in what `ncnn2int8` writes, activations are symmetric, stay in 8 bits from one convolution to the
next, and are float32 everywhere else.
"""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from mlflow_export.graphs.tensorflow.flatbuffer import LiteModel

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_NO_WORK = ("QUANTIZE", "DEQUANTIZE", "RESHAPE")
_SUPPORTED = {*_CONVOLUTIONS, *_NO_WORK, "ADD", "FULLY_CONNECTED", "MAX_POOL_2D", "MEAN", "PAD"}
_INT8_TAG = (0x000D4B38).to_bytes(4, "little")
_SAME = -233
_FUSED = {0: {}, 1: {9: 1}, 3: {9: 3, -23310: "2,0.0,6.0"}}
_SEPARATE = {1: ("ReLU", {}), 3: ("Clip", {0: 0.0, 1: 6.0})}
"""Both by TFLite's number for an activation. The keys within are ncnn's for a layer's settings."""


def write_ncnn(source: Path, path: Path) -> bool:
    """Write `path` and the weights beside it, unless the network has other operators."""
    model = LiteModel(source.read_bytes())
    if not _SUPPORTED.issuperset(map(model.kind, model.graph.operators)):
        return False
    writer = _Writer(model)
    for operator in model.graph.operators:
        writer.add(operator)
    path.write_text(writer.text())
    path.with_suffix(".bin").write_bytes(writer.weights)
    return True


class _Writer:
    def __init__(self, model: LiteModel) -> None:
        self.model, self.weights = model, bytearray()
        self.layers: list[tuple[str, list[str], dict]] = [("Input", [], {})]
        self.blobs = {model.graph.inputs[0]: "blob0"}
        self.padding, self.readers = {}, defaultdict(list)
        for operator in model.graph.operators:
            for index in operator.inputs:
                self.readers[index].append(operator)

    def layer(self, kind: str, inputs: list[str], settings: dict) -> str:
        self.layers.append((kind, inputs, settings))
        return f"blob{len(self.layers) - 1}"

    def add(self, operator) -> None:
        kind, options = self.model.kind(operator), operator.builtinOptions
        blob, result = self.blobs[operator.inputs[0]], operator.outputs[0]
        if kind in (*_CONVOLUTIONS, "FULLY_CONNECTED"):
            blob = self.weighted(kind, operator, blob)
        elif kind == "ADD":
            blob = self.layer("BinaryOp", [blob, self.blobs[operator.inputs[1]]], {})
            if options.fusedActivationFunction:
                activation, settings = _SEPARATE[options.fusedActivationFunction]
                blob = self.layer(activation, [blob], settings)
        elif kind == "MEAN":
            blob = self.layer("Pooling", [blob], {0: 1, 4: 1})
        elif kind == "MAX_POOL_2D":
            settings = {1: options.filterWidth, 2: options.strideW, 5: 1 if options.padding else 2}
            blob = self.layer("Pooling", [blob], settings)
        elif kind == "PAD":
            _, (top, bottom), (left, right), _ = self.model.value(operator.inputs[1])
            if self.feeds_convolutions(result):
                self.padding[result] = {4: left, 14: top, 15: right, 16: bottom}
            else:
                blob = self.layer("Padding", [blob], {0: top, 1: bottom, 2: left, 3: right})
        self.blobs[result] = blob

    def feeds_convolutions(self, index: int) -> bool:
        return all(
            self.feeds_convolutions(reader.outputs[0])
            if self.model.kind(reader) == "PAD"
            else self.model.kind(reader) in _CONVOLUTIONS
            for reader in self.readers[index]
        )

    def multiplier(self, index: int) -> float:
        """What brings a tensor's range within 127 of zero."""
        scale, zero = (value.item() for value in self.model.quantization(index))
        return 127 / (scale * max(127 - zero, zero + 128))

    def weighted(self, kind: str, operator, blob: str) -> str:
        model, options, result = self.model, operator.builtinOptions, operator.outputs[0]
        x, filters, bias = operator.inputs
        codes = model.value(filters)
        if kind in _CONVOLUTIONS:
            codes = codes.transpose((0, 3, 1, 2) if kind == "CONV_2D" else (3, 0, 1, 2))
        scales = np.broadcast_to(model.quantization(filters)[0].ravel(), len(codes))
        offsets = np.zeros(len(codes))
        if bias >= 0:
            offsets = model.value(bias) * model.quantization(bias)[0].ravel()
        floats = [*offsets, *(1 / scales), self.multiplier(x)]
        settings = {0: len(codes), 8: 1} | _FUSED[options.fusedActivationFunction]
        if math.prod(model.shape(x)[:-1]) == 1:  # After pooling, ncnn has a vector and no image.
            name, settings = "InnerProduct", settings | {1: 1, 2: codes.size}
        else:
            name = "Convolution" if kind == "CONV_2D" else "ConvolutionDepthWise"
            settings |= {1: codes.shape[3], 11: codes.shape[2], 5: 1, 6: codes.size, 7: len(codes)}
            settings |= {3: options.strideW, 13: options.strideH}
            settings |= self.padding.get(x, {4: 0 if options.padding else _SAME})
            if self.feeds_convolutions(result):
                settings[8] += 100
                floats.append(self.multiplier(result))
        self.weights += _INT8_TAG + codes.tobytes() + bytes(-codes.size % 4)
        self.weights += np.float32(floats).tobytes()
        return self.layer(name, [blob], settings)

    def text(self) -> str:
        """A blob may have one reader only, so the others get copies from a Split."""
        read = [blob for _, inputs, _ in self.layers for blob in inputs]
        lines, copies, count = [], {}, len(self.layers)
        for number, (kind, inputs, settings) in enumerate(self.layers):
            blob = f"blob{number}"
            words = [
                kind,
                f"layer{number}",
                len(inputs),
                1,
                *(copies[x].pop() for x in inputs),
                blob,
            ]
            lines.append([*words, *(f"{key}={value}" for key, value in settings.items())])
            copies[blob] = [blob]
            if (readers := read.count(blob)) > 1:
                copies[blob] = [f"{blob}_{copy}" for copy in range(readers)]
                lines.append(["Split", f"split{number}", 1, readers, blob, *copies[blob]])
                count += readers
        lines = [[7767517], [len(lines), count], *lines]
        return "".join(" ".join(map(str, words)) + "\n" for words in lines)
