"""`capture`: run the script, log what it made, export each model, and deliver the files."""

from __future__ import annotations

import functools
import logging
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow_export.capturing.call import Call, PathLike, make_call
from mlflow_export.capturing.launch import run_script
from mlflow_export.capturing.layout import ARRAYS_FILE, Collected, SavedModel
from mlflow_export.capturing.results import CaptureResult
from mlflow_export.errors import ExportError, UnsupportedError, summarize
from mlflow_export.pipeline.builds import Progress
from mlflow_export.pipeline.run import run_pipeline
from mlflow_export.records.manifest import SourceInfo
from mlflow_export.records.outcome import status_of
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking.capture_run import CaptureRun
from mlflow_export.tracking.store import Store

_log = logging.getLogger("mlflow_export")

_UNKNOWN_INPUT = (
    "Its input is unknown: the script passed it no tensors or table that could be replayed, "
    "and the model does not declare its input.\nCall it once in the script, or run "
    "`mlflow-export convert {uri} --samples FILE`."
)


def capture(
    script: PathLike,
    to: str | Iterable[str] = "onnx",
    *,
    args: Iterable[Any] = (),
    path_map: Mapping[PathLike, PathLike] | None = None,
    register: str | None = None,
    options: Mapping[str, Any] | None = None,
    output_dir: PathLike | None = None,
    zip_file: PathLike | None = None,
    upload_arrays: bool = True,
) -> CaptureResult:
    """Run a training script, log its models and arrays to one run, and export the models.

    Args:
        script: A Python file. It runs as `__main__` in a child process, with its output live.
        to: The targets.
        args: The script's own arguments.
        path_map: Old paths to new ones, for string literals that are or start with an old path.
        register: `NAME`, or `NAME=VARIABLE`, to register one model under.
        options: Options by scope, such as `{"onnx": {"opset": 18}}`.
        output_dir: Also leave arrays.h5, and each export in `<variable>/<label>/`, here.
        zip_file: Also pack those into this file.
        upload_arrays: False keeps arrays.h5, which can hold training data, out of MLflow.

    A script or a model that fails is reported in the result. Bad arguments raise `UsageError`.
    """
    with scratch_folder() as work:
        call = make_call(
            work, script, to, args, path_map, register, options, output_dir, zip_file, upload_arrays
        )
        if call.notice:
            _log.warning("%s", call.notice)
        result = run(call, work, functools.partial(_log.info, "%s: %s"))
    exports = [export for model in result.models.values() for export in model.exports]
    for warning in dict.fromkeys([*result.warnings, *(w for e in exports for w in e.warnings)]):
        _log.warning("%s", warning)
    return result


def run(call: Call, work: Path, progress: Progress, run_id: str | None = None) -> CaptureResult:
    """`run_id` is an existing run to log to. The caller ends it."""
    (folder := work / "script").mkdir()
    with CaptureRun(Store(), call.script, run_id) as tracked:
        ending = run_script(call.script, call.arguments, call.paths, folder)
        warnings = [
            f"--map {old} matched nothing: no string literal in the script, or in a module beside "
            "it, is that path or starts with it."
            for old in ending.unmatched
        ]
        tracked.keep(folder / "capture.log", "logs")
        if ending.failure is not None:
            (folder / "traceback.txt").write_text(ending.failure + "\n", "utf-8")
            tracked.keep(folder / "traceback.txt")
            tracked.status = "FAILED"
            return CaptureResult(run_id=tracked.id, error=ending.failure, warnings=tuple(warnings))

        collected = ending.collected
        metrics = {name: float(text) for name, text in collected.metrics.items()}
        warnings += [*collected.warnings, *tracked.log_scalars(metrics)]
        if not collected.models:
            warnings.append(
                "The script left no fitted model in a variable of its top level or of main(), and "
                "saved none. If it trains in another function, return the model and assign it: "
                "model = train()."
            )
        (staged := work / "staged").mkdir()
        arrays = (folder / ARRAYS_FILE).rename(staged / ARRAYS_FILE)
        if call.upload_arrays:
            tracked.keep(arrays)
        uris, errors = _log_models(collected, call, tracked)
        models = {}
        for number, model in enumerate(collected.models):
            (scratch := work / f"export-{number}").mkdir()
            into = staged / model.name if call.outputs.wanted else None
            models[model.name] = _export(model, uris.get(model.name), call, scratch, into, progress)
            tracked.adopt(models[model.name].run_id)
            warnings += [f"{model.name}: {warning}" for warning in model.warnings]
        errors += call.outputs.deliver(staged)
        return CaptureResult(
            run_id=tracked.id,
            error="\n".join(errors) or None,
            models=models,
            arrays=tuple(collected.arrays),
            arrays_uploaded=call.upload_arrays,
            metrics=metrics,
            skipped=collected.skipped,
            warnings=tuple(warnings),
        )


def _log_models(
    collected: Collected, call: Call, tracked: CaptureRun
) -> tuple[dict[str, str], list[str]]:
    """Return each saved model's URI, and what went wrong in registering one.

    It is registered before it is exported, so that its version gets the pointer tags.
    """
    saved = [model for model in collected.models if model.folder is not None]
    uris = {m.name: tracked.log_model(m.name, m.folder) for m in saved if m.folder is not None}
    try:
        if call.registration is not None:
            variable = call.registration.choose(saved)
            uris[variable] = tracked.register(call.registration.name, uris[variable])
    except ExportError as error:
        return uris, [str(error)]
    return uris, []


def _export(
    model: SavedModel,
    uri: str | None,
    call: Call,
    work: Path,
    output_dir: Path | None,
    progress: Progress,
) -> ExportResult:
    """An error becomes this model's result, so that the other models are still exported."""
    try:
        if uri is None:
            raise ExportError(model.error)
        if not model.has_input:
            raise UnsupportedError(_UNKNOWN_INPUT.format(uri=uri))
        return run_pipeline(
            uri,
            call.request(work, model.samples),
            work,
            output_dir=output_dir,
            progress=lambda label, stage: progress(f"{model.name}: {label}", stage),
        )
    except Exception as cause:
        error = cause if isinstance(cause, ExportError) else ExportError(summarize(cause))
        reason = textwrap.indent(str(error), "  ")
        exports = tuple(
            Export(
                target=target.route.name,
                label=target.label,
                status=status_of(error),
                error=f"{target.label}: cannot convert '{model.name}'\n{reason}",
            )
            for target in call.request(work, samples=[0]).targets
        )
        source = SourceInfo(uri=uri or "", flavor=model.flavor)
        return ExportResult(source=source, run_id=None, exports=exports)
