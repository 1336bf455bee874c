"""A pickle, a skops, torch or Keras file, or a booster's: its identity, and its MLflow model.

The identity comes from the bytes alone, so a file that is logged already is not opened again.
"""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow_export.errors import UsageError
from mlflow_export.jobs import steps
from mlflow_export.jobs.loose import CODE_FOLDER, FLAVORS, OF_TORCH, PICKLED, Format, LooseJob
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve import formats
from mlflow_export.pipeline.resolve.code import code_files
from mlflow_export.pipeline.resolve.factory import factory_code
from mlflow_export.pipeline.source_worker import run_source_worker
from mlflow_export.processes import Crew
from mlflow_export.processes.process import CrashError
from mlflow_export.records.manifest import Record
from mlflow_export.system import switches
from mlflow_export.system.hashes import file_hash


@dataclass(frozen=True)
class LooseFile:
    path: Path
    shown: str
    format: Format
    sha256: str
    code: dict[str, Path]
    identity: str
    """Of the file, its code, and the part of it that is chosen."""


def identify(path: Path, suffix: str, shown: str, options: SourceOptions) -> LooseFile:
    try:
        found = formats.format_of(path, suffix, shown)
        if found == "pickle" and (options.factory or suffix in formats.TORCH_SUFFIXES):
            found = "torch_pickle"
        if found not in OF_TORCH:
            require_no_factory(options, shown)
        sha256, (code, hashes) = file_hash(path), user_code(options)
        content = [sha256, hashes, options.submodule]
        if options.factory or options.weights:
            content += [options.factory, options.weights]
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or shown}: {error.strerror}.") from error
    identity = "sha256-" + hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return LooseFile(path, shown, found, sha256, code, identity)


def user_code(options: SourceOptions) -> tuple[dict[str, Path], dict[str, str]]:
    """The files to keep with the model, and the hashes of those and of an installed factory's."""
    code = code_files(options.code_paths)
    installed: dict[str, Path] = {}
    if options.factory is not None:
        code, installed = factory_code(options.factory, code)
    return code, {name: file_hash(file) for name, file in (code | installed).items()}


def require_no_factory(options: SourceOptions, shown: str) -> None:
    for name in ("factory", "weights"):
        if getattr(options, name) is not None:
            raise UsageError(
                f"source.{name} is for a file of torch weights, and {shown} is none.\n"
                "Leave it out, or name the checkpoint."
            )


def lay_out(file: LooseFile, options: SourceOptions, crew: Crew, work: Path) -> Path:
    """A worker opens the file, in the model's own environment if the options ask for that."""
    _require_allowed(file)
    folder = Path(tempfile.mkdtemp(prefix="wrapped-", dir=work))
    for name, source in file.code.items():
        (copy := folder / CODE_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    flavor = FLAVORS[file.format]
    scripts = tuple(dict.fromkeys(path for path in file.code.values() if path.suffix == ".py"))
    if file.format in OF_TORCH:
        needs = formats.torch_requirements(file.path, scripts)
    elif file.format in PICKLED:
        needs = [*formats.pickled_requirements(file.path), "cloudpickle", "pandas"]
        needs += ["skops"] * (file.format == "skops")
    else:
        needs = [flavor]
    (folder / "requirements.txt").write_text("\n".join(["mlflow", *needs, ""]))
    job = LooseJob(
        model=folder,
        flavor=flavor,
        options=options,
        output=work,
        file=file.path,
        shown=file.shown,
        format=file.format,
        scripts=scripts,
    )
    try:
        run_source_worker(steps.LAY_OUT, job, Record, crew)
    except CrashError as error:  # as the boosters' own readers do on some damage
        raise UsageError(
            f"{file.shown} cannot be loaded: its library crashed on it.\n"
            "Check that the file is whole, and was not copied as text."
        ) from error
    return folder


def _require_allowed(file: LooseFile) -> None:
    """As MLflow does, count skops files as pickles. Keras keeps custom objects in one too."""
    if file.format not in (*PICKLED, *OF_TORCH) and not file.code:
        return
    for name in (switches.CODE, switches.PICKLES):
        if not switches.allows(name):
            raise UsageError(
                f"Loading {file.shown} can run code that came with it, and {name} forbids that.\n"
                "If you trust the file, unset the variable. A booster's own file or a .keras file "
                "loads without it."
            )
