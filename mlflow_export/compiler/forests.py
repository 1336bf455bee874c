"""The tables that driver/forest.c reads, and the choice between its two kernels.

A walk follows each row down each tree. A scan turns the rows' values into bins of one byte, and
tests every node against a vector of rows, which pays for many rows and small trees.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mlflow_export.compiler.cpu import Cpu

SCANNED_ROWS = 128
_LIMITS_PER_PLANE = 255
_MOST_SCANNED_LEAVES = 256
_WALKED_TASK_ROWS = 32
# Estimated cycles: of a node for a vector of rows, and of a level of a search or a walk for a row.
_SCAN_CYCLES, _SEARCH_CYCLES, _WALK_CYCLES = 1.5, 1.5, 3.0


@dataclass(frozen=True)
class Trees:
    """The inputs of the operator, as `graphs/onnx/lowering/forest_operator.py` describes them."""

    columns: np.ndarray
    limits: np.ndarray
    children: np.ndarray
    roots: np.ndarray
    targets: np.ndarray
    values: np.ndarray
    symmetric: bool
    steps: int


@dataclass(frozen=True)
class Tables:
    kernel: str
    arrays: tuple[np.ndarray, ...]
    """The kernel's pointers after the sums and the matrix."""
    tasks: int
    scratch_bytes: int


@dataclass(frozen=True)
class _Unfolded:
    """Trees of few leaves, with a copy of a shared child for each parent."""

    nodes: np.ndarray
    """The inner ones, tree by tree, and parents first."""
    firsts: np.ndarray
    steps: np.ndarray
    node_counts: np.ndarray
    leaves: np.ndarray
    """Rows of `Trees.values`: tree by tree, and from the left."""
    leaf_counts: np.ndarray


def tables(trees: Trees, rows: int, columns: int, targets: int, cpu: Cpu) -> Tables:
    """`trees` read a matrix of `rows` by `columns`, and are sorted by their targets."""
    unfolded = _levels_of_symmetric(trees) if trees.symmetric else _unfold(trees)
    # Both kernels get the leaves in one order, so that a library with both stores them once.
    values = trees.values if unfolded is None else trees.values[unfolded.leaves]
    scans = unfolded is not None and _scan_is_faster(trees, unfolded, rows, cpu)
    task_rows = SCANNED_ROWS if scans else _WALKED_TASK_ROWS
    own: tuple[np.ndarray, ...]
    if unfolded is not None and scans:
        own = _scan_tables(trees, unfolded)
        binned, planes = len(own[1]), int(own[1][:, 2].sum())
    else:
        own, binned, planes = (_walk_nodes(trees, unfolded),), 0, 0
    if unfolded is not None and (scans or trees.symmetric):
        counts = unfolded.node_counts
        spans = [_starts(counts), counts, _starts(unfolded.leaf_counts)]
    else:
        spans = [trees.roots, *np.zeros((2, len(trees.roots)), np.int64)]
    head = [rows, task_rows, columns, len(trees.roots), targets, values.shape[1]]
    return Tables(
        f"mlx_{'scan' if scans else 'walk'}_{trees.limits.dtype.name}",
        (
            np.array([*head, trees.symmetric, unfolded is None, binned], np.uint32),
            np.stack([*spans, trees.targets], axis=1).astype(np.uint32),
            values,
            *own,
        ),
        -(-rows // task_rows),
        planes * SCANNED_ROWS,
    )


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.asarray(np.cumsum(counts) - counts)


def _levels_of_symmetric(trees: Trees) -> _Unfolded:
    depths = np.diff(trees.roots, append=len(trees.columns))
    nodes = np.arange(len(trees.columns))
    bits = 1 << (nodes - np.repeat(trees.roots, depths))
    return _Unfolded(nodes, 0 * nodes, bits, depths, np.arange(len(trees.values)), 1 << depths)


def _unfold(trees: Trees) -> _Unfolded | None:
    """None if a tree has too many leaves to number in a byte."""
    count = len(trees.roots)
    nodes, owners, leaf_counts = trees.roots, np.arange(count), np.ones(count, np.int64)
    levels = []
    while len(nodes):
        inner = trees.children[nodes, 0] != nodes
        levels.append((nodes, owners, inner))
        leaf_counts += np.bincount(owners[inner], minlength=count)
        if leaf_counts.max() > _MOST_SCANNED_LEAVES:
            return None
        nodes, owners = trees.children[nodes[inner]].ravel(), owners[inner].repeat(2)
    below, lefts = np.empty(0, np.int64), []
    for _, _, inner in reversed(levels):
        lefts.append(below[::2])
        sums, below = below[::2] + below[1::2], np.ones(len(inner), np.int64)
        below[inner] = sums
    leaves, starts = np.empty(leaf_counts.sum(), np.int64), _starts(leaf_counts)
    firsts, found = np.zeros(count, np.int64), []
    for (nodes, owners, inner), steps in zip(levels, reversed(lefts), strict=True):
        leaves[(starts[owners] + firsts)[~inner]] = trees.children[nodes[~inner], 1]
        found.append(np.stack([owners[inner], nodes[inner], firsts[inner], steps]))
        firsts = np.stack([firsts[inner], firsts[inner] + steps], axis=1).ravel()
    joined = np.concatenate(found, axis=1)
    _, nodes, firsts, steps = joined[:, np.argsort(joined[0], kind="stable")]
    return _Unfolded(nodes, firsts, steps, leaf_counts - 1, leaves, leaf_counts)


def _scan_is_faster(trees: Trees, unfolded: _Unfolded, rows: int, cpu: Cpu) -> bool:
    if not len(unfolded.nodes) or unfolded.leaf_counts.max() > _MOST_SCANNED_LEAVES:
        return False
    uses = np.bincount(trees.columns[unfolded.nodes])
    searches = np.ceil(np.log2(uses + 1)).sum()
    lanes = (cpu.family or cpu).lanes("int8")  # A family shares the tables.
    scan = _SCAN_CYCLES * len(unfolded.nodes) / lanes + _SEARCH_CYCLES * searches
    padded = -(-rows // SCANNED_ROWS) * SCANNED_ROWS
    return bool(scan * padded < _WALK_CYCLES * trees.steps * rows)


def _walk_nodes(trees: Trees, unfolded: _Unfolded | None) -> np.ndarray:
    layout = [("column", "<u4"), ("next", "<u4", 2), ("limit", trees.limits.dtype)]
    nodes = np.zeros(len(trees.columns), layout)
    nodes["column"], nodes["limit"] = trees.columns, trees.limits
    if trees.symmetric:
        assert unfolded is not None
        nodes["next"][:, 1] = unfolded.steps
        return nodes.view(np.uint32)
    nodes["next"] = trees.children
    is_leaf = trees.children[:, 0] == np.arange(len(nodes))
    nodes["column"][is_leaf], nodes["limit"][is_leaf] = 0, np.inf
    if unfolded is not None:
        places = np.zeros(len(trees.values), np.int64)
        places[unfolded.leaves] = np.arange(len(unfolded.leaves))
        nodes["next"][is_leaf, 1] = places[trees.children[is_leaf, 1]]
    return nodes.view(np.uint32)


def _scan_tables(trees: Trees, unfolded: _Unfolded) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, the binned columns, and those columns' limits."""
    columns, limits = trees.columns[unfolded.nodes], trees.limits[unfolded.nodes]
    limits[np.isnan(limits)] = np.inf  # nothing is above either
    nodes = np.zeros(len(columns), [("plane", "<u4"), ("bytes", "u1", 4)])
    nodes["bytes"][:, 1], nodes["bytes"][:, 2] = unfolded.firsts, unfolded.steps
    order = np.argsort(columns, kind="stable")
    used, starts = np.unique(columns[order], return_index=True)
    binned, searched, planes = [], [], 0
    for column, own in zip(used, np.split(order, starts[1:]), strict=True):
        distinct, ranks = np.unique(limits[own], return_inverse=True)
        nodes["plane"][own] = planes + ranks // _LIMITS_PER_PLANE
        nodes["bytes"][own, 0] = (ranks % _LIMITS_PER_PLANE) ^ 128
        levels, count = len(distinct).bit_length(), -(-len(distinct) // _LIMITS_PER_PLANE)
        binned.append((column, levels, count))
        searched.append(_search_tree(distinct, levels))
        planes += count
    return nodes.view(np.uint32), np.array(binned, np.uint32), np.concatenate(searched)


def _search_tree(rising: np.ndarray, levels: int) -> np.ndarray:
    """Level by level, after one unused entry. Infinity fills it up."""
    padded = np.full(1 << levels, np.inf, rising.dtype)
    padded[1 : len(rising) + 1] = rising
    halves = (1 << level for level in reversed(range(levels)))
    return np.concatenate([padded[:1], *(padded[half :: 2 * half] for half in halves)])
