"""The last step for each target: publish it or say why not, link it, and deliver it."""

from __future__ import annotations

import contextlib
import functools
import json
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mlflow_export.errors import ExportError
from mlflow_export.pipeline import delivery
from mlflow_export.pipeline.builds import Build, Progress
from mlflow_export.pipeline.model_folder import payload_bytes, seal
from mlflow_export.pipeline.recheck import Earlier
from mlflow_export.pipeline.request import Request
from mlflow_export.records.manifest import Check
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.report.page import Evidence, Report, write_report
from mlflow_export.tracking.endings import status_after
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.publish import ExportRun, point_to
from mlflow_export.tracking.resolve import Source, fetch
from mlflow_export.tracking.store import Store
from mlflow_export.tracking.verdicts import withdraw


class Publication:
    """Collects one call's results."""

    def __init__(
        self,
        store: Store,
        request: Request,
        work: Path,
        output_dir: Path | None,
        progress: Progress,
    ) -> None:
        self._store, self._request, self._work = store, request, work
        self._output_dir, self._progress = output_dir, progress
        self._started = time.time()
        self._run: ExportRun | None = None
        self._logs = work
        self._entries: dict[str, Export] = {}
        self._builds: list[Build] = []
        for target in request.targets if output_dir is not None else ():
            assert output_dir is not None
            delivery.require_replaceable(output_dir / target.label)

    def reuse(
        self, source: Source, found: Published, earlier: Earlier, check: Check | None = None
    ) -> None:
        """`check` is that of a recheck, which the tags may have refused."""
        entry = found.entry(reused=True)
        if check is not None:
            entry = entry.model_copy(update={"check": check, "warnings": check.warnings})
        download = functools.partial(fetch, self._store, found.uri)
        self._link_and_deliver(source, found, earlier, entry, download)

    @contextlib.contextmanager
    def export_run(self, source: Source, logs: Path, run_id: str | None) -> Iterator[None]:
        self._logs = logs
        self._run = run = ExportRun(self._store, source, self._started, run_id)
        try:
            yield
            result = self.result(source)
            evidence = self._work / "evidence"
            with self._as_warning():
                self._write_evidence(source, result, evidence)
            with self._as_warning():
                if evidence.exists():
                    run.keep(evidence)
        except BaseException as error:
            with contextlib.suppress(ExportError):
                run.end(status_after(error))
            raise
        with self._as_warning():
            run.end("FINISHED" if result.ok else "FAILED")

    @contextlib.contextmanager
    def _as_warning(self) -> Iterator[None]:
        """For what may fail once the exports themselves are published and linked."""
        try:
            yield
        except ExportError as error:
            for label, entry in self._entries.items():
                self._entries[label] = _with_warnings(entry, str(error))

    def _write_evidence(self, source: Source, result: ExportResult, folder: Path) -> None:
        """Each file gets its name when it is complete, so that no torn one is uploaded."""
        draft = self._work / "draft"
        try:
            folder.mkdir()
            if self._logs.exists():
                self._logs.rename(folder / "logs")
            draft.write_text(json.dumps(result.to_dict(), indent=2) + "\n")
            draft.rename(folder / "result.json")
            write_report(self._report(source, result), draft)
            draft.rename(folder / "report.html")
        except OSError as error:
            raise ExportError(
                f"The run has no report, because it could not be written in "
                f"{tempfile.gettempdir()}: {error.strerror or error}. What was published stands. "
                "Make room there, or set TMPDIR to another folder."
            ) from error

    def publish(self, source: Source, build: Build, earlier: Earlier) -> None:
        self._builds.append(build)
        if build.error is None:
            assert self._run is not None and build.manifest is not None and build.graph is not None
            self._progress(build.target.label, "publishing")
            complete = functools.partial(
                seal, build.folder, build.manifest, build.graph.recording, run_id=self._run.id
            )
            try:
                found = self._run.publish(
                    build.folder, build.manifest, build.metrics, complete, earlier.failed
                )
            except ExportError as error:
                build.error = error
            else:
                entry = found.entry().model_copy(
                    update={"check": build.check, "warnings": build.manifest.warnings}
                )
                self._link_and_deliver(
                    source, found, earlier, entry, delivery.copy_of(build.folder)
                )
                return
        self._finish(self._after(source, earlier, None, self._refusal(source, build)))

    def result(self, source: Source) -> ExportResult:
        return ExportResult(
            source=source.info,
            run_id=None if self._run is None else self._run.id,
            exports=tuple(self._entries[target.label] for target in self._request.targets),
        )

    def _report(self, source: Source, result: ExportResult) -> Report:
        assert result.run_id is not None
        evidence = {entry.label: Evidence(entry) for entry in result.exports}
        for build in self._builds:
            size = (
                None if build.manifest is None else payload_bytes(build.folder, build.target.route)
            )
            entry = result[build.target.label]
            evidence[entry.label] = Evidence(
                entry,
                build.manifest,
                build.latency_ms,
                size,
                build.metrics,
                build.picture,
                build.folder,
            )
        latencies = (build.graph.recording.latency_ms for build in self._builds if build.graph)
        return Report(
            name=source.name,
            source=result.source,
            run_id=result.run_id,
            latency_ms=next(latencies, None),
            size_bytes=None if source.folder is None else payload_bytes(source.folder),
            targets=list(evidence.values()),
        )

    def _link_and_deliver(
        self,
        source: Source,
        found: Published,
        earlier: Earlier,
        entry: Export,
        fill: Callable[[Path], Path],
    ) -> None:
        entry = _with_warnings(entry, *point_to(self._store, source, found))
        entry = self._after(source, earlier, found, entry)
        if self._output_dir is not None:
            try:
                delivery.deliver(self._output_dir / entry.label, fill)
            except ExportError as error:
                headline = f"{entry.label}: published as {found.uri}, but not saved locally"
                message = f"{headline}\n{textwrap.indent(str(error), '  ')}"
                entry = entry.model_copy(
                    update={"status": "failed", "model_uri": None, "error": message}
                )
        self._finish(entry)

    def _after(
        self, source: Source, earlier: Earlier, successor: Published | None, entry: Export
    ) -> Export:
        """Withdraw the exports that failed a recheck, now that it is known what follows them."""
        entry = _with_warnings(entry, *earlier.warnings)
        for failed in earlier.failed:
            entry = _with_warnings(entry, *withdraw(self._store, source, failed, successor))
        return entry

    def _refusal(self, source: Source, build: Build) -> Export:
        assert self._run is not None
        log = f"artifacts/logs/{build.log}.log in run {self._run.id}"
        return build.refusal(
            source.uri, log if (self._logs / f"{build.log}.log").exists() else None
        )

    def _finish(self, entry: Export) -> None:
        self._entries[entry.label] = _with_warnings(entry, *self._request.warnings)
        self._progress(entry.label, "reused" if entry.ok and entry.reused else entry.status)


def _with_warnings(entry: Export, *warnings: str) -> Export:
    return entry.model_copy(update={"warnings": (*entry.warnings, *warnings)})
