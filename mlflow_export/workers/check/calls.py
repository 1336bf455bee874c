"""Calls an export's pyfunc on texts or images, where it does more than run the graph."""

from __future__ import annotations

import traceback

from mlflow_export.errors import summarize
from mlflow_export.jobs.check import CheckJob
from mlflow_export.jobs.check_options import DEFAULT_TOLERANCES
from mlflow_export.records.manifest import DYNAMIC, Check, Manifest
from mlflow_export.records.reading import Reading
from mlflow_export.runtime.runner import Runner
from mlflow_export.runtime.session import Session
from mlflow_export.runtime.tokens import TooLongError
from mlflow_export.samples.calls import plain, read_calls, same_answer
from mlflow_export.system import dotted

_USUAL = DEFAULT_TOLERANCES["fp32"]


def check_calls(job: CheckJob, runner: Runner, manifest: Manifest, passed: Check) -> Check:
    """With a wider tolerance a label may rightly change, so then the calls only have to work."""
    calls = [] if job.cases is None or job.published else read_calls(job.cases)
    if not calls or manifest.calling.adapter is None or runner.row_limit is not None:
        return passed
    described = manifest.model_dump(mode="json")
    try:
        pyfunc = dotted.load(f"mlflow_export.runtime.{manifest.calling.adapter}")(
            job.folder, described
        )
    except ImportError as error:  # the source was loaded in an environment of its own
        return _warned(passed, f"The export's pyfunc was not run in the check: {error}.")
    run = Session(runner, described).run
    exact = job.tolerance.rtol <= _USUAL.rtol and job.tolerance.atol <= _USUAL.atol
    for call in calls:
        try:
            answer = plain(pyfunc.predict(run, call.data, None))
        except TooLongError:
            continue
        except Exception as error:
            traceback.print_exc()
            return _failed(passed, f"The export's pyfunc raises: {summarize(error)}")
        if exact and call.answer is not None and not same_answer(answer, call.answer, _USUAL.rtol):
            return _failed(
                passed,
                "The graph passes, but the export's pyfunc gives another answer than the "
                "source's. Try another target, and please report it.",
            )
    return _warned(passed, *_shorter_than_the_source(manifest))


def _shorter_than_the_source(manifest: Manifest) -> list[str]:
    text, length = manifest.calling.settings.get("text"), manifest.inputs[0].shape[1]
    if text is None or length == DYNAMIC:
        return []
    reading = Reading.model_validate(text)
    if (read := reading.cut_at or reading.most) and read <= length:
        return []
    return [
        f"This export takes {length} tokens, and the source reads {read or 'more'}. A longer text "
        "is an error; it is not cut."
    ]


def _warned(check: Check, *warnings: str) -> Check:
    return check.model_copy(update={"warnings": (*check.warnings, *warnings)})


def _failed(check: Check, problem: str) -> Check:
    return check.model_copy(update={"passed": False, "problem": problem})
