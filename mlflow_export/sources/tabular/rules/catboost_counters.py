"""CatBoost's statistics of categories and their combinations, which it calls counters or CTRs.

A combination's key is a 64-bit hash of its categories' hashes and of the outcomes of some splits.
That hash is linear, so the graph adds up tables of what each byte contributes to it. Each counter's
value is computed here for every key, and the graph holds only the number of borders below it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_export.graphs.onnx.builder import Tensor, concat
from mlflow_export.sources.tabular.rules.table import Translation
from mlflow_export.sources.tabular.rules.wide_keys import LIMBS, KeyTable, limbs_of

_MULTIPLIER = 0x4906BA494954CB65
_MODULUS = 1 << 64
_VACANT = _MODULUS - 1  # the dump lists an empty slot of its hash table as this key


@dataclass(frozen=True)
class Combination:
    categories: tuple[int, ...]
    """Categorical features, by their number among those."""
    tests: tuple[tuple[str, int, float], ...]
    """Splits, as `test_of` gives them."""


@dataclass(frozen=True)
class Counter:
    combination: Combination
    keys: np.ndarray
    bins: np.ndarray
    """How many borders the value has passed: for each key, and last for any other."""


def test_of(split: Mapping[str, Any]) -> tuple[str, int, float]:
    if "float_feature_index" in split:
        return "above", split["float_feature_index"], split["border"]
    return "equal", split["cat_feature_index"], split["value"]


def read_counters(dump: Mapping[str, Any]) -> list[Counter]:
    tables, counters = {}, []
    for name, data in (dump.get("ctr_data") or {}).items():
        cells = np.array(data["hash_map"], object).reshape(-1, data["hash_stride"])
        keys = np.array([int(key) for key in cells[:, 0]], np.uint64)
        counts = cells[keys != _VACANT, 1:].astype(np.float64)
        tables[name] = keys[keys != _VACANT], np.pad(counts, [(0, 1), (0, 0)])
    for ctr in dump["features_info"].get("ctrs") or ():
        keys, counts = tables[ctr["identifier"]]
        whole = [e for e in ctr["elements"] if e["combination_element"] == "cat_feature_value"]
        combination = Combination(
            tuple(element["cat_feature_index"] for element in whole),
            tuple(test_of(element) for element in ctr["elements"] if element not in whole),
        )
        values = _values(ctr, counts, dump["ctr_data"][ctr["identifier"]]["counter_denominator"])
        bins = np.searchsorted(np.array(ctr["borders"], np.float32), values)
        counters.append(Counter(combination, keys, np.where(np.isnan(values), 0, bins)))
    return counters


def _values(ctr: Mapping[str, Any], counts: np.ndarray, rows: int) -> np.ndarray:
    """In float32 and in CatBoost's order of operations, since values often lie on a border."""
    target = ctr["target_border_idx"]
    share: tuple[Any, Any]
    if ctr["ctr_type"] in ("Counter", "FeatureFreq"):
        share = counts[:, 0], rows
    elif ctr["ctr_type"] == "Buckets":
        share = counts[:, target], counts.sum(axis=1)
    elif ctr["ctr_type"] == "Borders":
        share = counts[:, target + 1 :].sum(axis=1), counts.sum(axis=1)
    else:  # the two means of the target
        share = counts[:, 0], counts[:, 1]
    names = ("prior_numerator", "prior_denomerator", "shift", "scale")
    above, below, shift, scale = (np.float32(ctr[name]) for name in names)
    part, total = (np.asarray(count, np.float32) for count in share)
    with np.errstate(all="ignore"):
        return np.asarray(((part + above) / (total + below) + shift) * scale)


def hashes_seen(counters: Sequence[Counter], feature: int) -> set[int]:
    """The hashes of a feature's categories, where a counter is of that feature alone."""
    inverse = np.uint64(pow(_MULTIPLIER, -2, _MODULUS))
    alone = (own for own in counters if own.combination == Combination((feature,), ()))
    return {value for own in alone for value in (own.keys * inverse).view(np.int64).tolist()}


def counter_bins(
    translation: Translation,
    counters: Sequence[Counter],
    digits: Tensor,
    places: Mapping[Any, Sequence[int]],
) -> Tensor:
    """Each counter's bin, as float32.

    `digits` is int32. `places` has its columns for each element of a combination: the four bytes of
    a category's hash from the lowest on, or a test's 0 or 1.
    """
    groups: dict[Combination, list[np.ndarray]] = {}
    for own in counters:  # a key that is in the bin of an unseen one needs no entry
        groups.setdefault(own.combination, []).append(own.keys[own.bins[:-1] != own.bins[-1]])
    keys = {combination: np.unique(np.concatenate(parts)) for combination, parts in groups.items()}
    table = KeyTable.of(list(keys.values()))
    sums = _keys(translation, list(keys), table.factor, digits, places)
    bins = []
    for own in counters:
        listed = keys[own.combination]
        bins.append(np.full(len(listed) + 1, own.bins[-1]))
        _, there, here = np.intersect1d(listed, own.keys, assume_unique=True, return_indices=True)
        bins[-1][there] = own.bins[here]
    numbers = {combination: number for number, combination in enumerate(keys)}
    positions = table.positions(sums).take([numbers[own.combination] for own in counters])
    starts = np.cumsum([0, *map(len, bins)])[:-1]
    joined = np.concatenate([*bins, [0]])  # OpenVINO drops a Gather from a table of one row
    dtype = np.uint8 if joined.max() < 256 else np.int32
    return (positions + starts).look_up(joined, dtype).cast(np.float32)


def _keys(
    translation: Translation,
    combinations: Sequence[Combination],
    factor: np.uint64,
    digits: Tensor,
    places: Mapping[Any, Sequence[int]],
) -> Tensor:
    """The limbs of each combination's key times `factor`, with nothing carried.

    CatBoost takes `key = M * (key + M * element)` for each element, so the last has the weight M²,
    the one before it M³, and so on. Combinations share these terms.
    """
    terms: dict[tuple[Any, int], int] = {}
    members = []
    for own in combinations:
        backwards = enumerate((*own.categories, *own.tests)[::-1])
        members.append([terms.setdefault((e, power), len(terms)) for power, e in backwards])
    longest = max(map(len, members))
    weights = np.array([pow(_MULTIPLIER, 2 + n, _MODULUS) for n in range(longest)], np.uint64)
    byte = np.arange(256)
    values = np.stack([byte, byte << 8, byte << 16, byte.astype(np.int8).astype(np.int64) << 24])
    products = (weights * factor)[:, None] * values.astype(np.int64).view(np.uint64).ravel()
    # The table ends with zeros, for the bytes that a test lacks and for a term that pads.
    columns, starts = (
        np.zeros((4, len(terms) + 1), int),
        np.full((4, len(terms) + 1), products.size),
    )
    for (element, power), term in terms.items():
        for place, column in enumerate(places[element]):
            columns[place, term], starts[place, term] = column, 256 * (4 * power + place)
    table = limbs_of(np.pad(products.ravel(), (0, 256)))
    parts = (digits.take(columns) + starts).look_up(table, np.float32).reduce("Sum")
    padded = np.array([own + [len(terms)] * (longest - len(own)) for own in members]).T
    translation.note_width(LIMBS * max(columns.size, padded.size))
    return parts.take(padded).reduce("Sum")


def bytes_of(halves: tuple[Tensor, Tensor]) -> Tensor:
    """From the lower and upper 16 bits of n hashes: n columns of the lowest byte, and so on."""
    highs = [(half * (1 / 256)).apply("Floor") for half in halves]
    pairs = zip(halves, highs, strict=True)
    return concat([part for half, high in pairs for part in (half - high * 256, high)])
