"""Runs the workers that sample, convert and check. Nothing here calls MLflow's stores."""

from __future__ import annotations

import json
import os
import shutil
import textwrap
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

from mlflow_export.errors import ExportError, MismatchError, UsageError
from mlflow_export.jobs import steps
from mlflow_export.jobs.check import Checked, CheckJob
from mlflow_export.jobs.check_options import rule_for
from mlflow_export.jobs.convert import Converted, ConvertJob
from mlflow_export.jobs.diagnose import Diagnosis, DiagnosisJob
from mlflow_export.jobs.record import Graph, GraphRequest, Recording, SourceJob
from mlflow_export.jobs.target_options import FixedShapeOptions
from mlflow_export.pipeline.request import Request, Target
from mlflow_export.pipeline.samples_first import require_readable
from mlflow_export.pipeline.shapes import fix_shapes, open_limits
from mlflow_export.pipeline.source_worker import run_source_worker
from mlflow_export.processes import Crew, Worker
from mlflow_export.records.manifest import Check, Manifest, TensorSpec
from mlflow_export.records.outcome import collect, status_of
from mlflow_export.records.picture import Picture
from mlflow_export.records.results import Export
from mlflow_export.routes import require_route, source_route
from mlflow_export.system.versions import installed_versions
from mlflow_export.tracking.resolve import Source

Progress = Callable[[str, str], None]
"""Called with a label and the stage that its export has reached, from any thread."""


@dataclass
class Build:
    """One target on its way from the source's graph to a checked folder."""

    target: Target
    folder: Path
    log: str = "source"
    """The name of the log that tells most about the last step."""
    worker: Worker | None = None
    graph: Graph | None = None
    recording: Recording | None = None
    """The answers that the export must give. There may be some even where there is no graph."""
    manifest: Manifest | None = None
    check: Check | None = None
    latency_ms: float | None = None
    picture: Picture | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    error: ExportError | None = None

    @property
    def scratch(self) -> Path:
        return self.folder.with_name("scratch")

    def refusal(self, source_uri: str, log: str | None) -> Export:
        """The result of a build that has an error. `log` says where its log is kept."""
        assert self.error is not None
        status, label = status_of(self.error), self.target.label
        reason = str(self.error) + (f"\nFull log: {log}" if log else "")
        verb = "verify the export of" if status == "mismatch" else "convert"
        return Export(
            target=self.target.route.name,
            label=label,
            status=status,
            error=f"{label}: cannot {verb} {source_uri}\n{textwrap.indent(reason, '  ')}",
            check=self.check,
        )


def record_source(
    source: Source,
    request: Request,
    targets: Sequence[Target],
    crew: Crew,
    work: Path,
    published: Collection[str] = (),
    exported_inputs: tuple[TensorSpec, ...] = (),
) -> list[Build]:
    """Sample the source and write its graphs. Only a fault in the call itself is raised.

    `published` are the labels with an export to judge, which may well need no converter.
    """
    builds = [Build(target, work / "targets" / target.label / "export") for target in targets]
    for build in builds:
        try:
            require_route(source_route(source.flavor), build.target.route)
        except ExportError as error:
            build.error = error
    if not (routed := [build for build in builds if build.error is None]):
        return builds
    assert source.folder is not None
    needs_truth = any(build.target.precision != "fp32" for build in routed)
    require_readable(request.samples, source.folder, request.check.truth, needs_truth)
    job = SourceJob(
        model=source.folder,
        flavor=source.flavor,
        options=request.source,
        samples=request.samples,
        truth=request.check.truth,
        needs_truth=needs_truth,
        skip=request.check.skip,
        golden_from_samples=request.check.golden == "samples",
        given=request.given,
        normalization=request.normalization,
        detection=request.detection,
        shapes=tuple(filter(None, (_source_shapes(build.target) for build in routed))),
        batches=tuple(sorted({getattr(build.target.options, "batch", 1) for build in routed})),
        graphs=tuple(dict.fromkeys(_graph_request(build.target) for build in routed)),
        judges_published=any(build.target.label in published for build in routed),
        exported_inputs=exported_inputs,
        output=work / "source",
    )
    job.output.mkdir()
    for build in routed:  # they import their converters while the source worker runs
        if build.target.label not in published:
            build.worker = crew.start(build.target.route.convert, build.target.label)
    failure, recording = ExportError("The source worker wrote no graph."), None
    try:
        recording = run_source_worker(steps.RECORD, job, Recording, crew)
    except UsageError:
        raise
    except ExportError as error:
        failure = error
    for build in routed:
        try:
            if not (outcome := _graph_request(build.target).outcome(job.output)).exists():
                raise failure
            build.graph = collect(outcome, Graph)
            build.recording = build.graph.recording
        except ExportError as error:
            build.error = error
            build.recording = None if _graph_request(build.target).embed else recording
    return builds


def convert_and_check(
    builds: Sequence[Build], source: Source, request: Request, crew: Crew, progress: Progress
) -> Generator[Build, None, None]:
    """Yield each build as it ends, with either a passed check or an error."""

    def finish(build: Build) -> Build:
        if build.error is None:
            try:
                build.log = build.target.label
                progress(build.target.label, "converting")
                build.worker = build.worker or crew.start(build.target.route.convert, build.log)
                job = _convert(build, source, request)
                progress(build.target.label, "checking")
                _check(build, job, crew)
            except ExportError as error:
                build.error = error
            except OSError as error:
                build.error = ExportError(f"Cannot write the export: {error}.")
        return build

    with ThreadPoolExecutor(max(2, (os.cpu_count() or 1) // 2)) as pool:
        try:
            for done in as_completed([pool.submit(finish, build) for build in builds]):
                yield done.result()
        except BaseException:
            crew.dismiss()  # the pool waits for its threads, which wait for their workers
            raise


def _graph_request(target: Target) -> GraphRequest:
    embed = tuple(sorted(set(getattr(target.options, "embed", ()))))
    fixed_shapes = None
    if isinstance(target.options, FixedShapeOptions) and "preprocess" in embed:
        fixed_shapes = tuple(sorted(target.options.shapes.items()))
    return GraphRequest(
        form=target.route.form,
        opset=getattr(target.options, "opset", None),
        embed=embed,
        fixed_shapes=fixed_shapes,
        resize=target.resizing,
    )


def _source_shapes(target: Target) -> dict[str, tuple[int, ...]]:
    """With preprocessing built in, `shapes` are those of the image, not of the source's input."""
    if isinstance(target.options, FixedShapeOptions) and not _graph_request(target).fixed_shapes:
        return target.options.shapes
    return {}


def _convert(build: Build, source: Source, request: Request) -> ConvertJob:
    assert build.graph is not None and build.worker is not None
    target, recording = build.target, build.graph.recording
    build.scratch.mkdir(parents=True)
    build.folder.mkdir()
    if recording.assets is not None:
        shutil.copytree(recording.assets, build.folder, dirs_exist_ok=True)
    metadata = json.dumps(recording.metadata, indent=2, allow_nan=False)
    (build.folder / "meta_data.json").write_text(metadata + "\n", "utf-8")
    inputs = recording.inputs
    if isinstance(target.options, FixedShapeOptions):
        inputs = fix_shapes(inputs, target.options, recording.calling.batched)
    limits = open_limits(recording.limits, inputs)
    job = ConvertJob(
        folder=build.folder,
        scratch=build.scratch,
        name=source.name,
        options=target.options.model_dump(mode="json"),
        onnx=build.graph.path if target.route.form == "onnx" else None,
        saved_model=build.graph.path if target.route.form == "saved_model" else None,
        inputs=inputs,
        outputs=recording.outputs,
        calling=recording.calling,
        rejected=recording.rejected,
        metadata=recording.metadata,
        cases=recording.cases,
        precision=target.precision,
        rule=rule_for(target.precision, recording.quantized),
        tolerance=request.check.tolerance("int8" if recording.quantized else target.precision),
        accuracy=request.check.accuracy_bar(target.precision, recording.truth),
    )
    converted = build.worker.run(job, Converted)
    build.metrics = converted.metrics
    build.manifest = Manifest(
        target=target.route.name,
        label=target.label,
        key=request.key(source.identity, target),
        source=source.info.model_copy(
            update={"quantized": recording.quantized, "identity": source.identity}
        ),
        options=request.changed_options(target),
        converters=installed_versions(("mlflow-export", *target.route.packages))
        | build.graph.converters,
        inputs=converted.inputs,
        outputs=converted.outputs,
        calling=recording.calling,
        runner=target.route.runner,
        details=converted.details,
        rejected=recording.rejected,
        limits=limits,
        graph_inputs=converted.graph_inputs,
        column_rules=recording.column_rules,
        guards=converted.guards,
        libraries=converted.libraries,
        notes=converted.notes,
        warnings=(*recording.warnings, *converted.warnings),
    )
    build.manifest.write(build.folder)
    return job


def _check(build: Build, conversion: ConvertJob, crew: Crew) -> None:
    assert build.graph is not None and build.manifest is not None
    job = CheckJob(
        folder=build.folder,
        rule=conversion.rule,
        precision=conversion.precision,
        onnx=conversion.onnx,
        tolerance=conversion.tolerance,
        accuracy=conversion.accuracy,
        cases=build.graph.recording.cases,
        golden=build.graph.recording.golden,
        scratch=build.scratch,
    )
    checked = crew.start(steps.CHECK, build.target.label).run(job, Checked)
    warnings = (*build.manifest.warnings, *checked.check.warnings)
    build.check = checked.check.model_copy(update={"warnings": warnings})
    build.latency_ms, build.picture = checked.latency_ms, checked.picture
    build.manifest = build.manifest.model_copy(
        update={"check": build.check, "warnings": warnings, "limits": checked.limits}
    )
    if not build.check.passed:
        findings = (build.check.problem, _diagnose(build, conversion, crew))
        raise MismatchError("\n".join((*filter(None, findings), "Nothing was published.")))


def _diagnose(build: Build, conversion: ConvertJob, crew: Crew) -> str | None:
    """Say where a graph target goes wrong. The verdict stands whether or not this succeeds."""
    assert build.check is not None
    if conversion.onnx is None:
        return None
    rows = (o.worst_rows[0] for o in build.check.outputs if o.worst_rows and not o.passed)
    job = DiagnosisJob(target=build.target.route.name, conversion=conversion, row=next(rows, None))
    try:
        worker = crew.start(steps.DIAGNOSE, build.target.label)
        return worker.run(job, Diagnosis).finding
    except ExportError:
        return None
