"""Frames as a camera lays them out, and the NumPy reference for what a library makes of them."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mlflow_export.normalization.resizing import Resizing

FORMATS = {"rgba": 1, "yuv": 2}
"""Their numbers in C."""


@dataclass(frozen=True)
class Plane:
    data: bytes
    row_stride: int
    pixel_stride: int

    def samples(self, rows: int, columns: int, depth: int) -> np.ndarray:
        strides = (self.row_stride, self.pixel_stride, 1)
        return np.ndarray((rows, columns, depth), np.uint8, self.data, strides=strides)


@dataclass(frozen=True)
class Frame:
    format: str
    width: int
    height: int
    rotation: int
    """The clockwise turn, in degrees, that makes it upright."""
    planes: tuple[Plane, ...]

    def __str__(self) -> str:
        return f"a {self.width}x{self.height} {self.format} frame with rotation {self.rotation}"

    @property
    def upright_size(self) -> tuple[int, int]:
        """The height and the width."""
        return (self.width, self.height) if self.rotation % 180 else (self.height, self.width)

    def packed(self) -> bytes:
        """As the harness reads it."""
        head = struct.pack("<4i", FORMATS[self.format], self.width, self.height, self.rotation)
        return head + b"".join(
            struct.pack("<3i", len(own.data), own.row_stride, own.pixel_stride) + own.data
            for own in (*self.planes, *[Plane(b"", 0, 0)] * 2)[:3]
        )

    def upright(self) -> np.ndarray:
        """Its RGB image."""
        height, width = self.height, self.width
        if self.format == "rgba":
            image = self.planes[0].samples(height, width, 3)
        else:
            halves = (own.samples(-(-height // 2), -(-width // 2), 1) for own in self.planes[1:])
            u, v = (own.repeat(2, 0).repeat(2, 1)[:height, :width] for own in halves)
            image = _rgb(self.planes[0].samples(height, width, 1), u, v)
        return np.ascontiguousarray(np.rot90(image, -self.rotation // 90))

    def prepared(self, plan: Resizing, channels: int) -> np.ndarray:
        """The model's input, of one row."""
        image = self.upright()
        if channels == 1:
            image = np.asarray(Image.fromarray(image).convert("L"))[..., None]
        return plan.apply(image[None])


def _rgb(y: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Full-range BT.601, with factors of 16 bits as JPEG's decoders have them."""
    factors = np.rint(np.array([[0, -0.34414, 1.772], [1.402, -0.71414, 0]]) * 2**16)
    shifts = np.floor((np.concatenate([u, v], axis=2) - 128.0) @ factors / 2**16 + 0.5)
    return (y + shifts).clip(0, 255).astype(np.uint8)


def as_frame(
    image: np.ndarray, format: str, rotation: int, padding: int = 0, gap: int = 0
) -> Frame:
    """What a camera would deliver of an upright RGB image.

    `padding` bytes follow each row but the last, and `gap` bytes each pixel or chroma sample.
    """
    turned = Image.fromarray(np.ascontiguousarray(np.rot90(image, rotation // 90)))
    if format == "rgba":
        planes = [_plane(np.asarray(turned.convert("RGBA")), padding, gap)]
    else:
        yuv = np.asarray(turned.convert("YCbCr"))
        planes = [_plane(yuv[..., :1], padding, 0)]
        planes += [_plane(yuv[::2, ::2, n : n + 1], padding, gap) for n in (1, 2)]
    return Frame(format, turned.width, turned.height, rotation, tuple(planes))


def _plane(samples: np.ndarray, padding: int, gap: int) -> Plane:
    rows, columns, depth = samples.shape
    row_stride = columns * (depth + gap) + padding
    data = bytearray(np.random.default_rng(0).bytes(rows * row_stride - padding - gap))
    np.ndarray(samples.shape, np.uint8, data, strides=(row_stride, depth + gap, 1))[:] = samples
    return Plane(bytes(data), row_stride, depth + gap)
