"""CityHash64 of version 1.0, by which CatBoost knows a category. Later versions differ.

The formulas use only operators on a text's size and words, so they also write the ONNX form.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

MASK = (1 << 64) - 1
BLOCK = 64
_K0, _K1 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273
_K2, _K3 = 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_PAIR = 0x9DDFEA08EB382D69

Number = Any
"""It may run past 64 bits: whatever moves bits downwards cuts those off first."""


class Text(NamedTuple):
    size: Number
    word: Callable[[Number], Number]
    """Eight bytes from a place, the lowest first, with zeros past the end."""

    def tail(self, back: int) -> Number:
        return self.word(self.size - back)


@functools.lru_cache(maxsize=4096)  # each half of a hash is a step of its own
def category_hash(category: str) -> int:
    """The low 32 bits of the hash of its UTF-8, as a signed number."""
    data = category.encode()
    text = Text(len(data), lambda start: int.from_bytes(data[start : start + 8], "little"))
    if len(data) <= BLOCK:
        found = next(formula for most, formula in BY_SIZE.items() if len(data) <= most)(text)
    else:
        state = first_state(text)
        for start in range(0, len(data) - BLOCK, BLOCK):
            state = next_state(text, start, state)
        found = of_state(state)
    return int(found + (1 << 31)) % (1 << 32) - (1 << 31)


def _rotated(value: Number, bits: Number) -> Number:
    value &= MASK
    return (value >> bits ^ value << (64 - bits)) & MASK


def _mixed(value: Number) -> Number:
    value &= MASK
    return value ^ value >> 47


def _paired(low: Number, high: Number) -> Number:
    return _mixed((high ^ _mixed((low ^ high) * _PAIR)) * _PAIR) * _PAIR


def _up_to_3(text: Text) -> Number:
    ends = (text.word(0) & 255) + (text.word(text.size >> 1) & 255) * 256
    return _mixed(ends * _K2 ^ (text.size + text.tail(1) * 4) * _K3) * _K2


def _up_to_8(text: Text) -> Number:
    return _paired(text.size + (text.word(0) & 0xFFFFFFFF) * 8, text.tail(4))


def _up_to_16(text: Text) -> Number:
    return _paired(text.word(0), _rotated(text.tail(8) + text.size, text.size)) ^ text.tail(8)


def _up_to_32(text: Text) -> Number:
    first, second, last = text.word(0) * _K1, text.word(8), text.tail(8) * _K2
    return _paired(
        _rotated(first - second, 43) + _rotated(last, 30) + text.tail(16) * _K0,
        first + _rotated(second ^ _K3, 20) - last + text.size,
    )


def _up_to_64(text: Text) -> Number:
    def lane(seed: Number, first: Number, second: Number, end: Number) -> tuple[Number, Number]:
        total = seed + first + second
        turned = _rotated(seed + end, 52) + _rotated(seed, 37) + _rotated(seed + first, 7)
        return total + end, turned + _rotated(total, 31)

    head = lane(text.word(0) + (text.size + text.tail(16)) * _K0, *map(text.word, (8, 16, 24)))
    tail = lane(text.word(16) + text.tail(32), *map(text.tail, (24, 16, 8)))
    both = _mixed((head[0] + tail[1]) * _K2 + (tail[0] + head[1]) * _K0)
    return _mixed(both * _K0 + head[1]) * _K2


BY_SIZE: dict[int, Callable[[Text], Number]] = {
    0: lambda text: _K2,
    3: _up_to_3,
    8: _up_to_8,
    16: _up_to_16,
    32: _up_to_32,
    BLOCK: _up_to_64,
}
"""By the most bytes that each is for. A longer text changes a state, block by block."""


def _absorbed(text: Text, start: Number, first: Number, second: Number) -> tuple[Number, Number]:
    """Two numbers of the state after 32 more bytes."""
    words = [text.word(start + offset) for offset in (0, 8, 16, 24)]
    first += words[0]
    total = first + words[1] + words[2]
    second = _rotated(second + first + words[3], 21) + _rotated(total, 44) + first
    return (total + words[3]) & MASK, second & MASK


def first_state(text: Text) -> tuple[Number, ...]:
    y = text.tail(16) ^ _K1
    v = _absorbed(text, text.size - 64, text.size, y)
    w = _absorbed(text, text.size - 32, text.size * _K1, _K0)
    z = (text.tail(56) ^ _K0) + _mixed(v[1]) * _K1
    return _rotated(z + text.word(0), 39) * _K1, _rotated(y, 33) * _K1, z, *v, *w


def next_state(text: Text, start: Number, state: tuple[Number, ...]) -> tuple[Number, ...]:
    x, y, z, v0, v1, w0, w1 = state
    x, z = _rotated(z ^ w0, 33), _rotated(x + y + v0 + text.word(start + 16), 37) * _K1 ^ w1
    y = _rotated(y + v1 + text.word(start + 48), 42) * _K1 ^ v0
    v = _absorbed(text, start, v1 * _K1, z + w0)
    return x, y, z, *v, *_absorbed(text, start + 32, x + w1, y)


def of_state(state: tuple[Number, ...]) -> Number:
    x, y, z, v0, v1, w0, w1 = state
    return _paired(_paired(v0, w0) + _mixed(y) * _K1 + z, _paired(v1, w1) + x)
