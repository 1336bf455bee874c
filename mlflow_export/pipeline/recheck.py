"""Holds an export that is already published to today's check, against its source."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mlflow_export.errors import ExportError, MismatchError, StoreError
from mlflow_export.jobs import steps
from mlflow_export.jobs.check import Checked, CheckJob
from mlflow_export.jobs.check_options import rule_for
from mlflow_export.jobs.record import Recording
from mlflow_export.pipeline.builds import Build, Progress
from mlflow_export.pipeline.delivery import find_damage
from mlflow_export.pipeline.request import Request
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import DYNAMIC, Check, Manifest, TensorSpec
from mlflow_export.runtime.column_types import require_held
from mlflow_export.runtime.session import cast
from mlflow_export.samples.cases import Case, read_cases, write_cases
from mlflow_export.samples.edges import read_edges, write_edges
from mlflow_export.tracking import verdicts
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.resolve import fetch
from mlflow_export.tracking.store import Store

FAILED_STAGE = "failed its recheck"

_SET_BY_TARGETS = {"name", "dtype", "shape", "quantization"}
_JUDGED_BY_THE_ANSWERS = {"blanks", "nullable"}
_NOT_PART_OF_THE_ANSWER = {"batched", "most_rows"}


@dataclass
class Earlier:
    """What is published under one target's key, and what this call found out about it."""

    standing: list[Published] = field(default_factory=list)
    """The best first."""
    failed: list[Published] = field(default_factory=list)
    """They failed a recheck, and are yet to be withdrawn."""
    warnings: list[str] = field(default_factory=list)


def recheck(
    store: Store,
    earlier: Earlier,
    build: Build,
    request: Request,
    crew: Crew,
    progress: Progress,
) -> tuple[Published, Check] | None:
    """Return the first standing export that passes, with its check. Those that fail are marked.

    One that cannot be run is left as it is.
    """
    for found in earlier.standing:
        progress(found.label, "rechecking")
        try:
            folder = fetch(store, found.uri, build.folder.parent)
            check = _verdict(folder, build, request, crew)
        except StoreError:
            raise
        except ExportError as error:
            earlier.warnings.append(
                f"{found.uri} passed an earlier revision of the check. It could not be rechecked, "
                f"and is left as it is: {_gist(str(error))}"
            )
            continue
        if check.passed:
            earlier.warnings += verdicts.record_pass(store, found, check)
            # If another caller has just found it wrong, that counts.
            if (found := verdicts.reread(store, found)).failure is None:
                return found, check
        else:
            earlier.warnings += verdicts.mark_failed(store, found, check.problem or "")
        progress(found.label, FAILED_STAGE)
        earlier.failed.append(found)
        reason = _gist(check.problem or found.failure or "")
        earlier.warnings.append(f"{found.uri} failed its recheck: {reason}")
    return None


def answers_for(build: Build) -> Recording:
    """The source's side of the comparison. Raises what kept it from being recorded."""
    if build.recording is None:
        assert build.error is not None
        # Whatever it was, it says nothing of an export that is already there.
        raise ExportError(str(build.error)) from build.error
    return build.recording


def compare_with_source(
    folder: Path,
    build: Build,
    request: Request,
    crew: Crew,
    *,
    on_new_rows: bool = False,
    device: str | None = None,
) -> Checked:
    """Check the export in `folder` as it stands.

    `on_new_rows` says that the samples are not the ones that it was made with. Raises
    `MismatchError` where its manifest already shows that it differs from the source.
    """
    manifest, recording = Manifest.read(folder), answers_for(build)
    if differences := list(_differences(manifest, recording)):
        raise MismatchError("\n".join(differences))
    precision = build.target.precision
    job = CheckJob(
        folder=folder,
        rule=rule_for(precision, recording.quantized),
        precision=precision,
        tolerance=request.check.tolerance("int8" if recording.quantized else precision),
        accuracy=request.check.accuracy_bar(precision, recording.truth),
        cases=_as_its_loader_spells(recording, manifest, build.folder.parent),
        published=True,
        calibrated_on_samples=not on_new_rows,
        every_row=on_new_rows,
        device=device,
    )
    checked = crew.start(steps.CHECK, f"{manifest.label}-recheck").run(job, Checked)
    warnings = [*recording.warnings, *checked.check.warnings]
    if build.error is not None:
        warnings.append(f"It could not be made again here: {_gist(str(build.error))}")
    check = checked.check.model_copy(update={"warnings": tuple(dict.fromkeys(warnings))})
    return checked.model_copy(update={"check": check})


def _as_its_loader_spells(recording: Recording, manifest: Manifest, scratch: Path) -> Path:
    """The cases, with each blank string as the export's own loader would pass it to the graph.

    The first release's turns the empty string, None and NaN all into "". Given today's reserved
    spellings, its graph would take them for unseen strings, and might pass by luck.
    """
    own = {spec.name: spec.blanks for spec in manifest.inputs_by_column}
    changes = {
        spec.name: {text: getattr(own[spec.name], kind, "") for kind, text in spec.blanks}
        for spec in recording.inputs
        if spec.blanks is not None and own.get(spec.name, spec.blanks) != spec.blanks
    }
    nullable = {spec.name: spec.nullable for spec in recording.inputs}
    retyped = [
        s for s in manifest.inputs_by_column if nullable.get(s.name, s.nullable) != s.nullable
    ]
    if not changes and not retyped:
        return recording.cases

    def respelled(case: Case) -> Case:
        inputs = dict(case.inputs)
        for name, spellings in changes.items():
            found = [inputs[name] == text for text in spellings]
            inputs[name] = np.select(found, list(spellings.values()), inputs[name])
        return replace(case, inputs=inputs)

    def passed(cases: Sequence[Case]) -> list[Case]:
        return [respelled(part) for case in cases for part in _held_parts(case, retyped)]

    scratch.mkdir(parents=True, exist_ok=True)
    folder, edges = Path(tempfile.mkdtemp(dir=scratch), "cases"), read_edges(recording.cases)
    write_cases(folder, passed(read_cases(recording.cases)))
    write_edges(folder, replace(edges, cases=passed(edges.cases)))
    return folder


def _held_parts(case: Case, inputs: Sequence[TensorSpec]) -> list[Case]:
    """The rows that these inputs can hold. A loader raises for others, as for NA in an int64."""

    def is_held(part: Case) -> bool:
        try:
            for spec in inputs:
                require_held(cast(part.inputs[spec.name], spec.dtype), spec.nullable)
        except ValueError:
            return False
        return True

    return [case] if is_held(case) else [row for row in case.each_row() if is_held(row)]


def _verdict(folder: Path, build: Build, request: Request, crew: Crew) -> Check:
    manifest = Manifest.read(folder)
    try:
        if damage := find_damage(folder):
            raise MismatchError(damage)
        check = compare_with_source(folder, build, request, crew).check
    except MismatchError as error:
        return Check(
            executed_on="host", rows=0, max_abs_error=None, passed=False, problem=str(error)
        )
    warnings = tuple(dict.fromkeys((*manifest.warnings, *check.warnings)))
    return check.model_copy(update={"warnings": warnings})


def _differences(manifest: Manifest, recording: Recording) -> Iterator[str]:
    """What the export's own loader does otherwise than the source, which no tensor shows."""
    inputs = {spec.name: spec for spec in recording.inputs}
    for spec in manifest.inputs_by_column:  # a target may drop an input that nothing reads
        if (theirs := inputs.get(spec.name)) is None:
            yield f"It takes the input '{spec.name}', and the source takes {_names(inputs)}."
        elif not _shapes_agree(spec.shape, theirs.shape):
            yield f"Its input '{spec.name}' is {spec.shape}, and the source's is {theirs.shape}."
        else:
            for name in sorted(
                TensorSpec.model_fields.keys() - _SET_BY_TARGETS - _JUDGED_BY_THE_ANSWERS
            ):
                if getattr(spec, name) != getattr(theirs, name):
                    yield f"Its input '{spec.name}' is not filled as the source's is (`{name}`)."
    ours, wanted = ({spec.name for spec in side.outputs} for side in (manifest, recording))
    if ours != wanted:
        yield f"It has the outputs {_names(ours)}, and the source has {_names(wanted)}."
    stored = manifest.calling.model_dump(mode="json", exclude=_NOT_PART_OF_THE_ANSWER)
    for name, value in recording.calling.model_dump(mode="json", include=set(stored)).items():
        if name == "params" and value != stored[name]:
            yield f"Its pyfunc ignores the signature's params: {_names(value)}."
        elif value != stored[name]:
            yield f"Its pyfunc does not answer as the source's does (`calling.{name}`)."


def _shapes_agree(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    return len(ours) == len(theirs) and all(
        DYNAMIC in sizes or sizes[0] == sizes[1] for sizes in zip(ours, theirs, strict=True)
    )


def _names(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(f"'{name}'" for name in listed[:8]) + (", ..." if listed[8:] else "")


def _gist(text: str) -> str:
    """A message says what, why and what to do, a line each. The advice is for a conversion."""
    return " ".join(text.splitlines()[:2])
