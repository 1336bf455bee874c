"""Brings one version up to date: look again, claim, export, and record what came of it."""

from __future__ import annotations

import contextlib
import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mlflow_export.errors import ExportError, StoreError, summarize
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.plan import Lost, Plan, States, Want, plan
from mlflow_export.hooks.rules import Rule
from mlflow_export.hooks.state import PREFIX, State, iso_time
from mlflow_export.pipeline.recheck import FAILED_STAGE
from mlflow_export.pipeline.resolve.model import opened
from mlflow_export.pipeline.run import run_pipeline
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import CHECK_REVISION
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.samples.stage import fingerprint
from mlflow_export.system.scratch import scratch_folder
from mlflow_export.tracking import tags
from mlflow_export.tracking.claims import Claim, ClaimedError, claimed, is_claimed
from mlflow_export.tracking.lookup import find_by_label
from mlflow_export.tracking.registry import (
    TagRefusedError,
    VersionGoneError,
    VersionId,
    read_version,
    write_tags,
)
from mlflow_export.tracking.resolve import Source, resolve_version
from mlflow_export.tracking.store import Store

_SETUPS_KEPT = 4


@dataclass(frozen=True)
class BackOff:
    first: float
    longest: float

    def after(self, attempts: int) -> float:
        """Seconds to wait, four times as many after each attempt."""
        return min(self.first * 4.0 ** min(attempts - 1, 16), self.longest)


MODEL_FAULT = BackOff(60, 24 * 3600)
STORE_FAULT = BackOff(2, 3600)


@dataclass(frozen=True)
class Job:
    version: VersionId
    rules: tuple[Rule, ...]
    """Those that cover the version's name."""
    remembered: States = field(default_factory=dict)
    recheck: bool = False
    lost: Lost = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    result: ExportResult | None = None
    """Every label that the rules ask of the version. None if they ask nothing of it any more."""
    attempted: States = field(default_factory=dict)
    remembered: States = field(default_factory=dict)
    """What the registry did not take, for the next job on this version."""
    postponed: bool = False
    """Another watcher has the model, or this one is stopping."""


class Stop:
    """How a watcher tells its jobs that it is ending."""

    def __init__(self) -> None:
        self.soon = threading.Event()
        self.now = threading.Event()
        self._callbacks: list[Callable[[], None]] = []

    def at_once(self) -> None:
        self.soon.set()
        self.now.set()
        for callback in list(self._callbacks):
            callback()

    @contextlib.contextmanager
    def calling(self, callback: Callable[[], None]) -> Iterator[None]:
        self._callbacks.append(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)


class _Interrupted(BaseException):
    """Like Ctrl-C, it passes the pipeline's handlers, and marks the export run as killed."""


def run_job(job: Job, stop: Stop) -> Outcome:
    """Raises `StoreError` only if the version cannot be looked at."""
    try:
        return _Attempt(job, stop).run()
    except VersionGoneError:
        return Outcome()
    except (ClaimedError, _Interrupted):
        return Outcome(remembered=job.remembered, postponed=True)


class _Attempt:
    def __init__(self, job: Job, stop: Stop) -> None:
        self._job, self._stop, self._store = job, stop, Store()
        self._entries: dict[str, Export] = {}
        self._states: dict[str, State] = {}
        self._remembered = dict(job.remembered)
        self._failed_recheck: set[str] = set()
        self._last: ExportResult | None = None
        self._crew: Crew | None = None

    def run(self) -> Outcome:
        current = self._look()
        self._clear_leftovers(current)
        if current.due:
            # Asked first, because finding a source's identity can take a download.
            for subject in {want.state.claim for want in current.due if want.state}:
                if subject and is_claimed(self._store, subject):
                    raise ClaimedError("Another watcher has the model in hand.")
            current = self._claim_and_export(current)
        if not current.wants:
            return Outcome()
        exports = tuple(self._entries.get(want.label) or want.entry() for want in current.wants)
        result = (self._last or current.result()).model_copy(update={"exports": exports})
        return Outcome(result, self._states, self._remembered)

    def _look(self) -> Plan:
        job, version = self._job, read_version(self._store, self._job.version)
        return plan(version, version.aliases, job.rules, job.remembered, job.recheck, job.lost)

    def _clear_leftovers(self, current: Plan) -> None:
        for label, state in current.leftovers.items():
            if not (state.claim and is_claimed(self._store, state.claim)):
                self._tag({PREFIX + label: None})

    def _claim_and_export(self, current: Plan) -> Plan:
        with contextlib.ExitStack() as stack:
            try:
                work = stack.enter_context(scratch_folder())
                source = resolve_version(self._store, current.version, work)
                claim = stack.enter_context(claimed(self._store, source.identity, self._dismiss))
                current = self._look()  # the claim's last holder may just have done the work
                source = replace(source, version=current.version)
                for rule in self._job.rules:
                    if wants := [want for want in current.due if want.rule is rule]:
                        self._export(source, wants, claim)
            except (ClaimedError, VersionGoneError):
                raise
            except Exception as error:
                self._fail([w for w in current.due if w.label not in self._entries], error)
        return current

    def _export(self, source: Source, wants: Sequence[Want], claim: Claim) -> None:
        publishing = set()

        def progress(label: str, stage: str) -> None:
            # A service manager may signal the workers too, and that is not the model's failure.
            if self._stop.now.is_set() or (stage == "failed" and self._stop.soon.is_set()):
                raise _Interrupted
            if stage in ("publishing", "failed"):
                claim.renew()
                read_version(self._store, self._job.version)
            if stage == "publishing":
                publishing.add(label)
            if stage == FAILED_STAGE:
                self._failed_recheck.add(label)

        request = replace(wants[0].rule.request, targets=tuple(want.target for want in wants))
        try:
            if request.samples and fingerprint(request.samples) != request.samples_hash:
                raise ExportError(f"The samples {request.samples} have just changed.")
            with scratch_folder() as work, self._stop.calling(self._dismiss):
                if source.bare is not None:  # what it is depends on the rule's options
                    self._crew = Crew(work, request.worker)
                    with self._crew as crew:
                        source = opened(source, request.source, self._store, crew, work)
                self._announce(source, wants, claim)
                self._crew = crew = Crew(work, request.worker)
                self._last = run_pipeline(
                    source,
                    request,
                    work,
                    reuse_older=not self._job.recheck,
                    progress=progress,
                    crew=crew,
                )
        except (ClaimedError, VersionGoneError):
            raise
        except (_Interrupted, KeyboardInterrupt):
            self._withdraw(wants)
            raise
        except Exception as error:
            if self._stop.now.is_set():
                self._withdraw(wants)
                raise _Interrupted from error
            with contextlib.suppress(StoreError):
                claim.renew()
            self._fail(wants, error)
        else:
            for want, entry in zip(wants, self._last.exports, strict=True):
                back_off = STORE_FAULT if want.label in publishing else MODEL_FAULT
                self._record(want, _naming_run(entry, self._last.run_id), back_off)

    def _announce(self, source: Source, wants: Sequence[Want], claim: Claim) -> None:
        values: dict[str, str | None] = {}
        for want in wants:
            text = f"on {socket.gethostname()} at {iso_time(time.time())}"
            state = replace(_next_state(want, "running", text), claim=claim.subject)
            values[PREFIX + want.label] = str(state)
            pointer = source.version.tags.get(tags.pointer(want.label))
            if pointer and not self._may_stay(source, want, pointer):
                values[tags.pointer(want.label)] = None
        self._tag(values)
        for want in wants:
            message = f"{source.uri} {want.label}: running, because it {want.rule.when}"
            event("running", message, model=source.uri, label=want.label, why=want.why)

    def _may_stay(self, source: Source, want: Want, pointer: str) -> bool:
        """A version's own export serves until it is replaced; an inherited one, only if it fits."""
        found = find_by_label(self._store, source, want.label)
        if found is None or found.uri != pointer:  # nothing, or another model's export
            return False
        key = want.rule.request.key(source.identity, want.target)
        return bool(
            found.model.tags.get(tags.SOURCE) == source.uri or found.model.tags.get(tags.KEY) == key
        )

    def _withdraw(self, wants: Sequence[Want]) -> None:
        before = {want.label: want.state for want in wants}
        with contextlib.suppress(ExportError):
            self._tag(
                {
                    PREFIX + label: str(state) if state and state.status != "running" else None
                    for label, state in before.items()
                }
            )

    def _fail(self, wants: Sequence[Want], error: Exception) -> None:
        reason = str(error) if isinstance(error, ExportError) else summarize(error)
        for want in wants:
            self._record(
                want,
                self._failure(want, reason),
                STORE_FAULT if isinstance(error, StoreError) else MODEL_FAULT,
            )

    def _failure(self, want: Want, reason: str) -> Export:
        reason = f"{want.label}: cannot export {self._job.version.uri}\n{reason}"
        message = reason.replace("\n", "\n  ")
        return Export(
            target=want.target.route.name, label=want.label, status="failed", error=message
        )

    def _record(self, want: Want, entry: Export, back_off: BackOff) -> None:
        state = _state_after(want, entry, back_off)
        if want.rechecks and not entry.ok and want.label not in self._failed_recheck:
            state = _still_verified(want, back_off)
        elif self._job.recheck and entry.ok:  # even where its tags do not tell
            state = replace(state, revision=max(state.revision, CHECK_REVISION))
        # The pipeline only warns of a pointer that it could not set, so it is made sure of here.
        link = {tags.pointer(want.label): entry.model_uri} if entry.ok else {}
        self._remembered.pop(want.label, None)
        try:
            if not self._tag(link | {PREFIX + want.label: str(state)}):
                self._remembered[want.label] = state
        except StoreError as error:
            if entry.ok:
                entry = self._failure(want, str(error))
                state = _state_after(want, entry, STORE_FAULT)
            self._remembered[want.label] = state
        self._entries[want.label], self._states[want.label] = entry, state

    def _tag(self, values: dict[str, str | None]) -> bool:
        try:
            write_tags(self._store, self._job.version, values)
        except TagRefusedError as error:
            if self._store.service.tags:
                event("tag_refused", str(error), logging.WARNING, model=self._job.version.uri)
            return False
        return True

    def _dismiss(self) -> None:
        if self._crew is not None:
            self._crew.dismiss()


def _naming_run(entry: Export, run_id: str | None) -> Export:
    """A refusal that came before any worker started has no log, but it has the run's report."""
    if entry.error is None or run_id is None or run_id in entry.error:
        return entry
    return entry.model_copy(update={"error": f"{entry.error}\n  Report: in run {run_id}"})


def _next_state(want: Want, status: str, text: str) -> State:
    before = want.state or State(status, text, want.stamp)
    setups = tuple(dict.fromkeys((want.rule.setup, *before.setups)))[:_SETUPS_KEPT]
    return State(status, text, want.stamp, setups, before.attempts + 1)


def _state_after(want: Want, entry: Export, back_off: BackOff) -> State:
    if entry.model_uri is not None:
        revision = entry.check.revision if entry.check else 1
        return State("verified", entry.model_uri, want.stamp, revision=revision)
    state = _next_state(want, entry.status, entry.error or "")
    return _to_retry(state, back_off) if entry.status == "failed" else state


def _still_verified(want: Want, back_off: BackOff) -> State:
    """A recheck that could not run says nothing against the export."""
    assert want.state is not None
    state = _next_state(want, "verified", want.state.text)
    return _to_retry(replace(state, revision=want.state.revision), back_off)


def _to_retry(state: State, back_off: BackOff) -> State:
    return replace(state, retry_at=math.ceil(time.time() + back_off.after(state.attempts)))
