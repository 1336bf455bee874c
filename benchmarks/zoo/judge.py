"""Exports a member of the zoo, and judges each export again on rows that it has never seen."""

from __future__ import annotations

import importlib
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlflow
import numpy as np

import mlflow_export
from benchmarks.zoo.entry import Trained
from mlflow_export.records.manifest import Manifest
from mlflow_export.runtime.session import Session
from mlflow_export.runtime.tables import to_tensors
from mlflow_export.targets.runners import open_runners

RTOL, ATOL = 1e-3, 1e-4


def wanted(trained: Trained) -> list[np.ndarray]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [np.asarray(part) for part in trained.answer(trained.fresh)]


def wrong_rows(got: Sequence[Any], want: Sequence[np.ndarray]) -> int:
    """Written apart from the product's own check, with the same definition of agreement."""
    rows = len(want[0])
    if len(got) != len(want) or any(np.size(g) != w.size for g, w in zip(got, want, strict=True)):
        return rows
    wrong = np.zeros(rows, bool)
    for ours, theirs in zip(got, want, strict=True):
        ours, theirs = np.reshape(ours, (rows, -1)), theirs.reshape(rows, -1)
        if theirs.dtype.kind == "f":
            limit = ATOL * np.nanmax(np.abs(theirs))
            wrong |= ~np.isclose(ours.astype(float), theirs, RTOL, limit, equal_nan=True).all(1)
        else:
            wrong |= (ours.astype(theirs.dtype) != theirs).any(axis=1) & ~_near_tie(want)
    return int(wrong.sum())


def _near_tie(want: Sequence[np.ndarray]) -> np.ndarray:
    if len(want) != 2 or want[1].dtype.kind != "f":
        return np.zeros(len(want[0]), bool)
    scores = want[1] if want[1].ndim == 2 else np.column_stack([-want[1], want[1]])
    second, best = np.sort(scores, axis=1)[:, -2:].T
    return best - second <= RTOL * np.abs(best) + ATOL * np.abs(scores).max()


def save(trained: Trained, path: Path) -> Path:
    flavor = importlib.import_module(f"mlflow.{trained.flavor}")
    settings = {"pip_requirements": [], "input_example": trained.example, **trained.logging}
    flavor.save_model(trained.model, str(path), **settings)
    return path


def _run(trained: Trained, folder: Path) -> list[Any]:
    if trained.read_pyfunc is not None:
        return trained.read_pyfunc(mlflow.pyfunc.load_model(folder).predict(trained.fresh))
    manifest = json.loads((folder / "export.json").read_text("utf-8"))
    runner = open_runners(folder, Manifest.read(folder))[-1]  # for android: arm64, under qemu
    outputs = Session(runner, manifest).run(to_tensors(trained.fresh, manifest["inputs"]))
    return list(outputs.values())


def _fixed_shapes(trained: Trained, targets: Sequence[str]) -> dict[str, Any]:
    """A model that takes any length is compiled for that of its fresh rows."""
    signature = trained.logging.get("signature")
    if signature is None or not signature.inputs.is_tensor_spec():
        return {}
    if -1 not in signature.inputs.inputs[0].shape[1:]:
        return {}
    shapes = {"input": (1, *trained.fresh.shape[1:])}
    return {f"{target}.shapes": shapes for target in targets if target in ("tvm", "android")}


def export_cells(trained: Trained, targets: Sequence[str], work: Path) -> dict[str, dict[str, str]]:
    """Each target's status, which is `wrong` for a verified export that fails on fresh rows."""
    source = save(trained, work / "source")
    options = _fixed_shapes(trained, targets)
    result = mlflow_export.export(
        source, targets, options=options, output_dir=work / "exports", force=True
    )
    cells = {}
    for export in result.exports:
        reason = " ".join(line.strip() for line in (export.error or "").splitlines()[1:2])
        cells[export.target] = {"status": export.status, "reason": reason or export.error or ""}
        if export.ok:
            want = wanted(trained)
            if count := wrong_rows(_run(trained, work / "exports" / export.label), want):
                reason = f"{count} of {len(want[0])} fresh rows differ."
                cells[export.target] = {"status": "wrong", "reason": reason}
    return cells
