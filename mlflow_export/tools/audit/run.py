"""Tries each version as `convert --no-publish` does. Nothing here writes to MLflow."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow_export.errors import ExportError, UsageError, summarize
from mlflow_export.pipeline.request import Request, Target, make_request
from mlflow_export.pipeline.resolve.model import opened
from mlflow_export.pipeline.trial import try_targets
from mlflow_export.processes import Crew
from mlflow_export.records.audits import Blocker, KnownExport, ModelAudit, TargetAudit, VersionAudit
from mlflow_export.records.outcome import status_of
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tools.audit.blockers import blockers_of, gist, ranked, unreadable
from mlflow_export.tracking.holdings import InUse, known_exports, versions_in_use
from mlflow_export.tracking.registry import VersionId
from mlflow_export.tracking.resolve import Source, downloaded, resolve_version
from mlflow_export.tracking.store import Store

Progress = Callable[[int, int, str], None]
"""Called with how many versions are done, how many there are, and the next one's URI."""

_log = logging.getLogger("mlflow_export")


def audit(
    pattern: str = "*",
    to: str | Iterable[str] = "onnx",
    *,
    options: Mapping[str, Any] | None = None,
) -> list[ModelAudit]:
    """Say which exports each registered model has, and whether it would convert to the others.

    Args:
        pattern: A registered name, or a case-sensitive pattern with `*`, `?` and `[...]`.
        to: The targets.
        options: As for `export`; they apply to every model.

    Each model's latest version is audited, and those with an alias or in Staging or Production.
    Nothing is written to MLflow. The models' code is run, as `export` runs it.
    """
    return audit_registry(
        pattern, to, options, lambda done, total, uri: _log.info("%d/%d: %s", done + 1, total, uri)
    )


def audit_registry(
    pattern: str, to: str | Iterable[str], options: Mapping[str, Any] | None, progress: Progress
) -> list[ModelAudit]:
    if not isinstance(pattern, str) or pattern.startswith(("models:/", "runs:/")):
        raise UsageError(
            f"Cannot audit {pattern!r}. Give a registered name, or a pattern such as 'fraud-*'.\n"
            "To try one version or file, use `convert MODEL --no-publish`."
        )
    with scratch_folder() as work:
        auditor = _Auditor(store := Store(), make_request(work, to, options=options))
    chosen = versions_in_use(store, pattern)
    done, total, models = 0, sum(map(len, chosen.values())), []
    for name, versions in chosen.items():
        audited = []
        for used in versions:
            progress(done, total, VersionId.of(used.version).uri)
            audited.append(auditor.audit(used))
            done += 1
        models.append(ModelAudit(name=name, versions=tuple(audited)))
    return ranked(models)


class _Auditor:
    def __init__(self, store: Store, request: Request) -> None:
        self._store, self._request = store, request
        self._verdicts: dict[str, dict[str, TargetAudit]] = {}
        """By the source's identity, which several versions may share."""

    def audit(self, used: InUse) -> VersionAudit:
        uri, store = VersionId.of(used.version).uri, self._store
        identity, source, failure = uri, None, None
        with scratch_folder() as work, Crew(work, self._request.worker) as crew:
            try:
                source = resolve_version(store, used.version, work)
                identity = source.identity
                if source.bare and source.bare.is_dir() and not any(source.bare.iterdir()):
                    failure = ExportError(f"{uri} has no files.")
            except Exception as error:
                failure = _explained(error)
            exports: list[KnownExport] = []
            try:
                exports = known_exports(store, used.version, self._as_logged(source, crew, work))
            except Exception as error:
                failure = failure or _explained(error)
            held = {export.label for export in exports if export.stands}
            verdicts = self._verdicts.setdefault(identity, {})
            untried = [t for t in self._request.targets if t.label not in {*held, *verdicts}]
            if failure is not None:
                verdicts = verdicts | _all_fail(untried, failure, (unreadable(failure),))
            elif untried:
                assert source is not None
                verdicts |= self._try(source, untried, crew, work)
        verdicts = verdicts | {own: TargetAudit(label=own, status="exported") for own in held}
        return VersionAudit(
            version=str(used.version.version),
            uri=uri,
            aliases=used.aliases,
            stage=used.stage,
            latest=used.is_latest,
            exports=tuple(own.model_copy(update={"reason": gist(own.reason)}) for own in exports),
            targets=tuple(verdicts[target.label] for target in self._request.targets),
        )

    def _as_logged(self, source: Source | None, crew: Crew, work: Path) -> Source | None:
        """A bare file's exports belong to the model that was logged from it."""
        with contextlib.suppress(ExportError):  # the trial meets the same error, and reports it
            options = self._request.source
            return source and opened(source, options, self._store, crew, work, only_logged=True)
        return None

    def _try(
        self, source: Source, targets: Sequence[Target], crew: Crew, work: Path
    ) -> dict[str, TargetAudit]:
        store, request = self._store, replace(self._request, targets=tuple(targets))
        try:
            source = source if source.bare else downloaded(store, source, work)
        except Exception as error:
            return _all_fail(targets, failure := _explained(error), (unreadable(failure),))
        verdicts = {}
        try:
            source = opened(source, request.source, store, crew, work, look_up_files=False)
            builds = try_targets(source, request, crew, work, lambda label, stage: None)
            with contextlib.closing(builds):
                for build in builds:
                    label = build.target.label
                    if build.error is None:
                        verdicts[label] = TargetAudit(label=label, status="would convert")
                    else:
                        blockers = blockers_of(build.error, was_compared=build.check is not None)
                        verdicts |= _all_fail([build.target], build.error, blockers)
        except Exception as error:
            failure = _explained(error)
            return _all_fail(targets, failure, blockers_of(failure)) | verdicts
        return verdicts


def _explained(error: Exception) -> ExportError:
    return error if isinstance(error, ExportError) else ExportError(summarize(error))


def _all_fail(
    targets: Iterable[Target], error: ExportError, blockers: tuple[Blocker, ...]
) -> dict[str, TargetAudit]:
    status = status_of(error)
    assert status != "verified"
    return {
        own.label: TargetAudit(label=own.label, status=status, blockers=blockers, error=str(error))
        for own in targets
    }
