"""CityHash64 of version 1.0, by which CatBoost knows a category. Later versions differ."""

from __future__ import annotations

import functools

_MASK = (1 << 64) - 1
_K0, _K1 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273
_K2, _K3 = 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_PAIR = 0x9DDFEA08EB382D69


@functools.lru_cache(maxsize=4096)  # each half of a hash is a step of its own
def category_hash(text: str) -> int:
    """The low 32 bits of the hash of its UTF-8, as a signed number."""
    return (city_hash(text.encode()) + (1 << 31)) % (1 << 32) - (1 << 31)


def city_hash(data: bytes) -> int:
    size = len(data)
    part = _short if size <= 16 else _medium if size <= 32 else _long if size <= 64 else _blocks
    return part(data) & _MASK


# Sums and products may run past 64 bits: whatever moves bits downwards cuts them off first.
def _rotated(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _mixed(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _paired(low: int, high: int) -> int:
    return _mixed((high ^ _mixed((low ^ high) * _PAIR)) * _PAIR) * _PAIR


def _word(data: bytes, start: int, size: int = 8) -> int:
    """A negative `start` counts from the end."""
    return int.from_bytes(data[start : start + size or None], "little")


def _short(data: bytes) -> int:
    if (size := len(data)) > 8:
        last = _word(data, -8)
        return _paired(_word(data, 0), _rotated(last + size, size)) ^ last
    if size >= 4:
        return _paired(size + 8 * _word(data, 0, 4), _word(data, -4, 4))
    if size == 0:
        return _K2
    return _mixed((data[0] + 256 * data[size // 2]) * _K2 ^ (size + 4 * data[-1]) * _K3) * _K2


def _medium(data: bytes) -> int:
    first, second, last = _word(data, 0) * _K1, _word(data, 8), _word(data, -8) * _K2
    return _paired(
        _rotated(first - second, 43) + _rotated(last, 30) + _word(data, -16) * _K0,
        first + _rotated(second ^ _K3, 20) - last + len(data),
    )


def _long(data: bytes) -> int:
    def lane(seed: int, start: int, end: int) -> tuple[int, int]:
        middle = seed + _word(data, start)
        total = middle + _word(data, start + 8)
        turned = _rotated(seed + end, 52) + _rotated(seed, 37) + _rotated(middle, 7)
        return total + end, turned + _rotated(total, 31)

    head = lane(_word(data, 0) + (len(data) + _word(data, -16)) * _K0, 8, _word(data, 24))
    tail = lane(_word(data, 16) + _word(data, -32), -24, _word(data, -8))
    both = _mixed((head[0] + tail[1]) * _K2 + (tail[0] + head[1]) * _K0)
    return _mixed(both * _K0 + head[1]) * _K2


def _absorbed(data: bytes, start: int, first: int, second: int) -> tuple[int, int]:
    """Two words of state after 32 more bytes."""
    words = [_word(data, start + offset) for offset in (0, 8, 16, 24)]
    first += words[0]
    total = first + words[1] + words[2]
    second = _rotated(second + first + words[3], 21) + _rotated(total, 44) + first
    return (total + words[3]) & _MASK, second & _MASK


def _blocks(data: bytes) -> int:
    y = _word(data, -16) ^ _K1
    v, w = _absorbed(data, -64, len(data), y), _absorbed(data, -32, len(data) * _K1, _K0)
    z = (_word(data, -56) ^ _K0) + _mixed(v[1]) * _K1
    x, y = _rotated(z + _word(data, 0), 39) * _K1, _rotated(y, 33) * _K1
    for start in range(0, len(data) - 64, 64):
        x, z = (
            _rotated(z ^ w[0], 33),
            _rotated(x + y + v[0] + _word(data, start + 16), 37) * _K1 ^ w[1],
        )
        y = _rotated(y + v[1] + _word(data, start + 48), 42) * _K1 ^ v[0]
        v, w = (
            _absorbed(data, start, v[1] * _K1, z + w[0]),
            _absorbed(data, start + 32, x + w[1], y),
        )
    return _paired(_paired(v[0], w[0]) + _mixed(y) * _K1 + z, _paired(v[1], w[1]) + x)
