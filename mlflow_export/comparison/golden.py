"""An export's golden data: a few inputs, and the source's answers to them."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlflow_export.comparison.scales import Scale, Scales, output_scales
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.runtime.packing import packed, unpacked
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import (
    USER_ORIGIN,
    Case,
    join_cases,
    read_npz,
    row_shapes,
    write_npz,
)

_REPLAY_FILE = "golden/int8_outputs.npz"
_SCALES_FILE = "golden/scales.npz"
_NOISE_FILE = "golden/noise.npz"
_BASIS_FILE = "golden/basis.npz"
_MAX_ROWS = 32
_MAX_BYTES = 1_500_000


def write_golden(folder: Path, cases: Sequence[Case], batched: bool, scales: Scales) -> None:
    """Write rows that share the first case's shape, with some of each origin."""
    cases = sorted(cases, key=lambda case: (case.origin != USER_ORIGIN, case.rows == 1))
    chosen = cases[0]
    if batched:
        tensors = [*chosen.inputs.values(), *chosen.outputs.values()]
        row_bytes = sum(array.nbytes for array in tensors) // chosen.rows
        alike = [case for case in cases if row_shapes(case) == row_shapes(chosen)]
        firsts = list({case.origin: case for case in reversed(alike)}.values())[::-1]
        chosen = join_cases(firsts).head(max(2, min(_MAX_ROWS, _MAX_BYTES // max(row_bytes, 1))))
    (folder / "golden").mkdir(exist_ok=True)
    write_npz(folder / "golden" / "inputs.npz", packed(chosen.inputs, _inputs_of(folder)))
    write_npz(folder / "golden" / "outputs.npz", chosen.outputs)
    write_npz(folder / _NOISE_FILE, chosen.noise)
    if chosen.basis:
        write_npz(folder / _BASIS_FILE, chosen.basis, zipfile.ZIP_DEFLATED)
    channels = {f"{axis}:{n}": own for n in scales for axis, own in scales[n].channels.items()}
    write_npz(folder / _SCALES_FILE, channels)


def read_golden(folder: Path) -> Case:
    inputs, outputs = (read_npz(folder / "golden" / f"{n}.npz") for n in ("inputs", "outputs"))
    inputs = unpacked(inputs, _inputs_of(folder))
    noise, basis = (_read_if_there(folder / name) for name in (_NOISE_FILE, _BASIS_FILE))
    return Case("golden", 0, inputs, outputs, noise, basis)


def _inputs_of(folder: Path) -> list[dict[str, Any]]:
    return [spec.model_dump() for spec in Manifest.read(folder).inputs]


def read_scales(folder: Path, golden: Case, passed: Check) -> Scales:
    """Golden rows are few, so they are held to the scales that the export passed with.

    The first revision of the check had one scale for each output, and wrote no file of them.
    """
    wholes = {name: scale.whole for name, scale in output_scales([golden]).items()}
    wholes |= {output.name: output.scale for output in passed.outputs if output.scale}
    channels: dict[str, dict[int, np.ndarray]] = {name: {} for name in wholes}
    for key, scales in _read_if_there(folder / _SCALES_FILE).items():
        axis, _, name = key.partition(":")
        channels[name][int(axis)] = scales
    return {name: Scale(whole, channels[name]) for name, whole in wholes.items()}


def _read_if_there(path: Path) -> Tensors:
    return read_npz(path) if path.exists() else {}


def write_replay(folder: Path, answers: Tensors) -> None:
    """Keep an int8 export's own answers to the golden inputs.

    Those are synthetic, and int8 promises the source's answers only for rows like the samples.
    """
    write_npz(folder / _REPLAY_FILE, answers)


def read_replay(folder: Path) -> Case:
    return replace(read_golden(folder), outputs=read_npz(folder / _REPLAY_FILE), noise={})
