"""Calls of the source, each with its inputs and answers, as files that workers exchange."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.batching import count_rows, join_rows, take_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.runtime.session import shape_fits

USER_ORIGIN = "samples"
PADDED_ORIGIN = "padded samples"


@dataclass(frozen=True)
class Case:
    """One call of the source."""

    origin: str
    """Where the rows come from: `samples`, `example`, `generated`, `rounded`, and so on."""
    first_row: int
    """The index of the first row among those of the same origin."""
    inputs: Tensors
    outputs: Tensors
    """Empty for an edge row on which the source raises."""
    noise: Tensors = field(default_factory=dict)
    """For each value of the float outputs, where it was measured: how far the source's answer
    moves by rounding alone."""
    basis: Tensors = field(default_factory=dict)
    """For built-in post-processing: what the source chose its boxes or its mask from."""

    @property
    def rows(self) -> int:
        return count_rows(self.inputs)

    def head(self, rows: int) -> Case:
        """The first rows, for a model whose rows do not affect each other."""
        return self.part(0, rows)

    def part(self, start: int, stop: int) -> Case:
        tensors = (self.inputs, self.outputs, self.noise, self.basis)
        parts = (take_rows(own, slice(start, stop)) for own in tensors)
        return Case(self.origin, self.first_row + start, *parts)

    def each_row(self) -> list[Case]:
        return [self.part(row, row + 1) for row in range(self.rows)]


def join_cases(cases: Sequence[Case]) -> Case:
    """One call with the rows of all, which have one shape."""
    noisy = dict.fromkeys(name for case in cases for name in case.noise)
    noise = [{n: c.noise.get(n, np.zeros_like(c.outputs[n])) for n in noisy} for c in cases]
    inputs, outputs = join_rows([c.inputs for c in cases]), join_rows([c.outputs for c in cases])
    basis = join_rows([c.basis for c in cases])
    return replace(cases[0], inputs=inputs, outputs=outputs, noise=join_rows(noise), basis=basis)


def row_shapes(case: Case) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in (*case.inputs.values(), *case.outputs.values())]


def fitting(cases: Sequence[Case], inputs: Sequence[TensorSpec], batched: bool) -> list[Case]:
    """Leave out the sizes that a target with fixed shapes does not claim to take.

    Where the samples fit only once they are padded, the padded ones stand for them.
    """
    kept = [
        case
        for case in cases
        if all(shape_fits(case.inputs[spec.name].shape, spec.shape, batched) for spec in inputs)
    ]
    if any(case.origin == USER_ORIGIN for case in kept):
        return kept
    return [replace(c, origin=USER_ORIGIN) if c.origin == PADDED_ORIGIN else c for c in kept]


def write_npz(path: Path, tensors: Tensors, compression: int = zipfile.ZIP_STORED) -> None:
    """Like `numpy.savez`, which cannot store arrays named `file` or `allow_pickle`."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_npz(path: Path) -> Tensors:
    with np.load(path, allow_pickle=False) as archive:
        return {name: archive[name] for name in archive.files}


def write_cases(folder: Path, cases: Sequence[Case]) -> None:
    folder.mkdir(parents=True)
    for number, case in enumerate(cases):
        write_npz(folder / f"{number}.inputs.npz", case.inputs)
        write_npz(folder / f"{number}.outputs.npz", case.outputs)
        write_npz(folder / f"{number}.noise.npz", case.noise)
        write_npz(folder / f"{number}.basis.npz", case.basis)
    (folder / "index.json").write_text(json.dumps([(c.origin, c.first_row) for c in cases]))


def read_cases(folder: Path) -> list[Case]:
    return [
        Case(
            origin,
            first_row,
            read_npz(folder / f"{number}.inputs.npz"),
            read_npz(folder / f"{number}.outputs.npz"),
            read_npz(folder / f"{number}.noise.npz"),
            read_npz(folder / f"{number}.basis.npz"),
        )
        for number, (origin, first_row) in enumerate(
            json.loads((folder / "index.json").read_text())
        )
    ]
