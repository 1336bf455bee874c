"""An export's golden data: a few inputs, and the source's answers to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlflow_export.runtime.batching import join_rows
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import USER_ORIGIN, Case, read_npz, write_npz

_REPLAY_FILE = "golden/int8_outputs.npz"
_MAX_ROWS = 32
_MAX_BYTES = 1_500_000


def write_golden(folder: Path, cases: Sequence[Case], batched: bool) -> None:
    """Write rows that share the first case's shape, with some of each origin."""
    cases = sorted(cases, key=lambda case: (case.origin != USER_ORIGIN, case.rows == 1))
    chosen = cases[0]
    if batched:
        tensors = [*chosen.inputs.values(), *chosen.outputs.values()]
        row_bytes = sum(array.nbytes for array in tensors) // chosen.rows
        alike = [case for case in cases if _row_shapes(case) == _row_shapes(chosen)]
        firsts = list({case.origin: case for case in reversed(alike)}.values())[::-1]
        chosen = Case(
            "golden",
            0,
            join_rows([case.inputs for case in firsts]),
            join_rows([case.outputs for case in firsts]),
        ).head(max(2, min(_MAX_ROWS, _MAX_BYTES // max(row_bytes, 1))))
    (folder / "golden").mkdir(exist_ok=True)
    write_npz(folder / "golden" / "inputs.npz", chosen.inputs)
    write_npz(folder / "golden" / "outputs.npz", chosen.outputs)


def read_golden(folder: Path) -> Case:
    inputs, outputs = (read_npz(folder / "golden" / f"{n}.npz") for n in ("inputs", "outputs"))
    return Case("golden", 0, inputs, outputs)


def write_replay(folder: Path, answers: Tensors) -> None:
    """Keep an int8 export's own answers to the golden inputs.

    Those inputs are made up, and int8 promises the source's answers only for rows like the samples.
    """
    write_npz(folder / _REPLAY_FILE, answers)


def read_replay(folder: Path) -> Case:
    return replace(read_golden(folder), outputs=read_npz(folder / _REPLAY_FILE))


def _row_shapes(case: Case) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in (*case.inputs.values(), *case.outputs.values())]
