"""Quantized graphs, their exact answers, and a processor for each way to multiply codes."""

from dataclasses import replace

import numpy as np

from mlflow_export.compiler import android_cpu, twin_cpu
from mlflow_export.compiler.cpu import X86_LEVELS
from tests.compiler.nets import HOST, Net

ARM64 = android_cpu("arm64-v8a")
CPUS = {
    "host": HOST,
    **{level.model: level for level in X86_LEVELS if set(level.features) <= set(HOST.features)},
    "twin": twin_cpu("arm64-v8a"),
    "neon": ARM64,
    "dotprod": replace(ARM64, extensions=("dotprod",)),
    "i8mm": replace(ARM64, extensions=("dotprod", "i8mm")),
    "armv7": android_cpu("armeabi-v7a"),
}


def convolved(x, w, strides, pads, dilations, group=1, **_):
    """ONNX's Conv in 64-bit integers."""
    rank = x.ndim - 2
    x = np.pad(x.astype(np.int64), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    reach = [(taps - 1) * step + 1 for taps, step in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, x.ndim)))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    sizes = windows.shape[2 : 2 + rank]
    windows = windows.reshape(len(x), group, w.shape[1], np.prod(sizes), -1)
    filters = w.astype(np.int64).reshape(group, len(w) // group, w.shape[1], -1)
    return np.einsum("ngcpt,gfct->ngfp", windows, filters).reshape(len(x), len(w), *sizes)


class QuantizedNet(Net):
    """Every scale is a power of two, so float32 gives the exact answer while sums are small."""

    def codes(self, *shape, dtype="int8", low=None, high=None):
        """A fifth of them are at each end of their range."""
        limits = np.iinfo(dtype)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        margin = (high - low) // 3
        return (
            self.random.integers(low - margin, high + margin + 1, shape)
            .clip(low, high)
            .astype(dtype)
        )

    def rounded(self, x, scale=2.0**-4, zero=None):
        """QuantizeLinear, and DequantizeLinear again."""
        zero = self.codes(dtype="uint8", low=90, high=160) if zero is None else zero
        codes = self.op("QuantizeLinear", x, np.float32(scale), zero)
        return self.op("DequantizeLinear", codes, np.float32(scale), zero)

    def layer(self, op_type, x, *shape, axis=0, filters=None, step=2.0**-4, **attrs):
        """A layer with a scale for each filter and a bias. `step` is that of `x`."""
        depth = np.prod(shape) // shape[axis]
        scales = 2.0 ** -np.round(6 + np.log2(depth) / 2 + self.random.random(shape[axis]))
        scales = scales.astype(np.float32)
        w = self.op("DequantizeLinear", self.codes(*shape, low=-127), scales, axis=axis)
        if op_type == "MatMul":
            return self.op(op_type, x, w)
        steps = np.resize(scales, filters or shape[axis]) * np.float32(step)
        bias = self.random.integers(-3000, 3000, len(steps), dtype=np.int32)
        return self.op(op_type, x, w, self.op("DequantizeLinear", bias, steps, axis=0), **attrs)
