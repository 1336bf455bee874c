"""Exports a member of the zoo, and judges each export again on rows that it has never seen."""

from __future__ import annotations

import functools
import importlib
import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import mlflow
import numpy as np

import mlflow_export
from benchmarks.zoo.answers import Reference
from benchmarks.zoo.entry import ATOL, RTOL, Custom, Trained
from mlflow_export.errors import ExportError
from mlflow_export.records.manifest import Manifest
from mlflow_export.runtime import pyfunc
from mlflow_export.runtime.session import Session
from mlflow_export.runtime.tables import to_tensors
from mlflow_export.targets.runners import open_runners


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


def _as_pyfunc(folder: Path, target: str, source: Path) -> Any:
    """For android, the loader's own code and Session, over the arm64 library under qemu."""
    if target != "android":
        return mlflow.pyfunc.load_model(folder)
    manifest, find = Manifest.read(folder), pyfunc._sibling
    runner = open_runners(folder, manifest)[-1]
    swapped = {manifest.runner: lambda *_: runner}
    with mock.patch.object(pyfunc, "_sibling", lambda name: swapped.get(name) or find(name)):
        model = pyfunc.ExportedModel(folder)
    return mlflow.pyfunc.PyFuncModel(mlflow.models.Model.load(source), model)


def _judge(member: Trained | Custom, source: Path) -> Callable[[Path, str], dict[str, str]]:
    """From an export's folder and target to its cell."""
    if isinstance(member, Custom):
        reference = functools.cache(lambda: Reference(member, mlflow.pyfunc.load_model(source)))
        return lambda folder, target: reference().judge(_as_pyfunc(folder, target, source))

    def against_framework(folder: Path, _: str) -> dict[str, str]:
        want = wanted(member)
        if count := wrong_rows(_run(member, folder), want):
            return {"status": "wrong", "reason": f"{count} of {len(want[0])} fresh rows differ."}
        return {"status": "verified", "reason": ""}

    return against_framework


def export_cells(
    member: Trained | Custom, targets: Sequence[str], work: Path
) -> dict[str, dict[str, str]]:
    """Each target's status, which is `wrong` for a verified export that fails on fresh rows."""
    source, options = work / "source", {}
    if isinstance(member, Custom):
        with warnings.catch_warnings(action="ignore"):
            member.save(source)
    else:
        save(member, source)
        options = _fixed_shapes(member, targets)
    try:
        result = mlflow_export.export(
            source, targets, options=options, output_dir=work / "exports", force=True
        )
    except ExportError as error:
        return {target: {"status": "refused", "reason": str(error)} for target in targets}
    judge = _judge(member, source)
    return {
        export.target: judge(work / "exports" / export.label, export.target)
        if export.ok
        else {"status": export.status, "reason": export.error or ""}
        for export in result.exports
    }
