"""Reads a file of torch's onto the CPU, wherever it was written."""

from __future__ import annotations

import contextlib
import io
import json
import pathlib
import pickle
import types
import zipfile
from typing import Any

import torch

from mlflow_export.errors import UsageError
from mlflow_export.jobs.loose import LooseJob
from mlflow_export.workers.loose.definitions import script_module


def require_intact(job: LooseJob) -> None:
    """torch writes a checksum for each tensor, or 0 if told not to, and never compares it."""
    if job.format == "safetensors" or not zipfile.is_zipfile(job.file):
        return
    try:
        with zipfile.ZipFile(job.file) as archive:
            for member in (member for member in archive.infolist() if member.CRC):
                with archive.open(member) as stream:
                    while stream.read(1 << 22):
                        pass
    except zipfile.BadZipFile as error:
        if "CRC" in str(error):  # what else is amiss is for torch to judge
            raise UsageError(
                f"{job.shown} is damaged: it has changed since it was saved ({error}).\n"
                "Copy or download it again."
            ) from error


def read(job: LooseJob) -> Any:
    if job.format == "safetensors":
        return _from_safetensors(job)
    unpickler = _unpickler(script_module(job, {}))
    with job.file.open("rb") as file:  # given a path, torch goes by its extension
        if job.format == "torch_pickle":
            return unpickler(file).load()
        vars(pickling := types.ModuleType("pickle")).update(
            Unpickler=unpickler, load=lambda stream, **given: unpickler(stream, **given).load()
        )
        return torch.load(file, "cpu", pickling, weights_only=False)


def _unpickler(main: types.ModuleType) -> type[pickle.Unpickler]:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module == "__main__" and "." not in name:
                return getattr(main, name)
            if module.startswith("pathlib") and name == "WindowsPath":  # among a run's settings
                return pathlib.PureWindowsPath
            if (module, name) == ("torch.storage", "_load_from_bytes"):  # it takes no map_location
                return lambda data: torch.load(io.BytesIO(data), "cpu", weights_only=False)
            return super().find_class(module, name)

    return Unpickler


def _from_safetensors(job: LooseJob) -> dict[str, Any]:
    """The tensors, and beside them the header's notes, which are JSON or plain text."""
    import safetensors

    with safetensors.safe_open(job.file, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        notes = {name: text for name, text in (file.metadata() or {}).items() if "." not in name}
    for name, text in notes.items():
        with contextlib.suppress(ValueError):
            notes[name] = json.loads(text)
    return notes | tensors
