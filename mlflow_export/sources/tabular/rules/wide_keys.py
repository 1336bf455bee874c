"""Finds 64-bit keys in a table, on targets whose only exact numbers are those of float32.

A key is four limbs of 16 bits, the lowest first. They are only added, and scaled by powers of two.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.errors import UnsupportedError
from mlflow_export.graphs.onnx.builder import Tensor

LIMBS = 4
_BASE = 1 << 16
_MOST_KEYS = 5_000_000  # so that every slot's number is below 2**24


def limbs_of(keys: np.ndarray) -> np.ndarray:
    """A new last axis."""
    return keys.astype("<u8")[..., None].view("<u2")


def divided(x: Tensor, power_of_two: int) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder."""
    quotient = (x * (1 / power_of_two)).apply("Floor")
    return quotient, x - quotient * power_of_two


@dataclass(frozen=True)
class KeyTable:
    """A perfect hash of several groups of keys, each stored as `key * factor + its group's salt`.

    The top of the lower half names a bucket, and the top of the upper half a slot. Each bucket has
    a shift, which moves its keys to slots of their own.
    """

    factor: np.uint64
    salts: np.ndarray
    sizes: np.ndarray
    stored: np.ndarray
    shifts: np.ndarray
    entries: np.ndarray
    """For each slot, a place in `stored`."""
    bits: int
    """Of a bucket's number. A slot's has one more."""

    @classmethod
    def of(cls, groups: Sequence[np.ndarray]) -> KeyTable:
        """No group has a key twice."""
        sizes = np.array([len(group) for group in groups])
        if sizes.sum() > _MOST_KEYS:
            raise UnsupportedError(
                f"The model has statistics for {sizes.sum():,} combinations of categories, and a "
                f"graph can hold {_MOST_KEYS:,}.\nTrain it with a lower max_ctr_complexity."
            )
        # Two more, which are in no group, since OpenVINO drops a Gather from a table of one row.
        keys = np.concatenate([*groups, np.arange(2, dtype=np.uint64)])
        bits, rng = (3 * len(keys) // 4).bit_length(), np.random.default_rng(0)
        while True:  # at least half of all tries succeed
            factor, *salts = rng.integers(1 << 64, size=len(groups) + 2, dtype=np.uint64) | 1
            stored = keys * factor + np.repeat(salts, [*sizes, 2])
            buckets = ((stored & 0xFFFFFFFF) >> (32 - bits)).astype(np.int64)
            slots = (stored >> (63 - bits)).astype(np.int64)
            if len(np.unique(buckets << 32 | slots)) == len(keys):
                break
        shifts = _shifts(buckets, slots, 1 << bits)
        entries = np.zeros((2 << bits) + shifts.max(), np.int32)
        entries[slots + shifts[buckets]] = np.arange(len(keys))
        return cls(factor, np.array(salts[:-1]), sizes, stored, shifts, entries, bits)

    def positions(self, sums: Tensor) -> Tensor:
        """Each key's place in its group, or the group's size, as int32 of shape (rows, groups).

        `sums` is float32 of shape (rows, groups, limbs): `key * factor`, with nothing carried yet.
        """
        sums, limbs = sums + limbs_of(self.salts), []
        carry: Tensor | int = 0
        for place in range(LIMBS):
            carry, limb = divided(sums.take(place, axis=2) + carry, _BASE)
            limbs.append(limb)
        shift = _top(limbs[0], limbs[1], self.bits).look_up(self.shifts)
        entry = (_top(limbs[2], limbs[3], self.bits + 1) + shift).look_up(self.entries)
        place = entry.cast(np.float32) - (np.cumsum(self.sizes) - self.sizes)
        found = (place > -1) & (place < self.sizes)
        for limb, stored in zip(limbs, limbs_of(self.stored).T, strict=True):
            found &= limb.equals(entry.look_up(stored))
        return place.replace(~found, self.sizes).cast(np.int32)


def _top(low: Tensor, high: Tensor, bits: int) -> Tensor:
    """The first `bits` of the 32 that two limbs have."""
    upper, lower = high * 2.0 ** (bits - 16), low * 2.0 ** (bits - 32)
    return (upper.apply("Floor") + lower.apply("Floor")).cast(np.int32)


def _shifts(buckets: np.ndarray, slots: np.ndarray, count: int) -> np.ndarray:
    """Place the fullest buckets first. Those of one size all try each shift at once."""
    order, sizes = np.argsort(buckets, kind="stable"), np.bincount(buckets, minlength=count)
    shifts, taken = np.zeros(count, np.int32), np.zeros(2 * count + 2 * len(slots), bool)
    for size in np.unique(sizes[sizes > 0])[::-1]:
        waiting = order[sizes[buckets[order]] == size].reshape(-1, size)
        for shift in itertools.count():
            wanted = slots[waiting] + shift
            is_first = np.zeros(wanted.size, bool)
            is_first[np.unique(wanted, return_index=True)[1]] = True
            fits = (is_first.reshape(wanted.shape) & ~taken[wanted]).all(axis=1)
            taken[wanted[fits]], shifts[buckets[waiting[fits, 0]]] = True, shift
            if not len(waiting := waiting[~fits]):
                break
    return shifts
