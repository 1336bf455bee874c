"""Opens a loose model file once, so that only what loads is logged."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from mlflow_export.errors import ExportError, UsageError, summarize
from mlflow_export.jobs.loose import CODE_FOLDER, OF_TORCH, PICKLED, LooseJob
from mlflow_export.records.manifest import Record
from mlflow_export.workers.loose import native


def run(job: LooseJob) -> Record:
    if job.options.submodule is not None and job.format not in (*PICKLED, *OF_TORCH):
        raise UsageError(f"{job.shown} holds one model, so source.submodule has none to choose.")
    try:
        with _importing_from(str(job.model / CODE_FOLDER)):
            if job.format in OF_TORCH:
                from mlflow_export.workers.loose.checkpoints import layout  # it needs torch

                layout.lay_out(job)
            elif job.format in PICKLED:
                from mlflow_export.workers.loose import pickles  # it needs scikit-learn's joblib

                pickles.lay_out(job)
            else:
                native.lay_out(job, job.format, job.file)
    except ExportError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{job.shown} cannot be loaded: {_explained(error, job)}") from error
    return Record()


def _explained(error: BaseException, job: LooseJob) -> str:
    if isinstance(error, ModuleNotFoundError):
        return (
            f"it needs the module '{error.name}', which is not found.\nIf that is your own code, "
            "say where it is with --set source.code_paths=FILE_OR_FOLDER; else install it."
        )
    reason = str(error).partition("Stack trace:")[0]
    text = summarize(Exception(reason), 300).replace("Exception", type(error).__name__, 1)
    return (
        f"{text.replace(str(job.model), '').replace(str(job.file), job.shown)}\n"
        "Check that the file is whole, and that the code and libraries are those that wrote it."
    )


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
