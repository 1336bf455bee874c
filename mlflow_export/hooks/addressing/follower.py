"""Has addresses brought in step on a thread of its own, so that no conversion holds one up."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from mlflow_export.errors import ExportError, summarize
from mlflow_export.hooks.addressing.goals import Sight
from mlflow_export.hooks.addressing.results import with_addresses
from mlflow_export.hooks.addressing.steps import Faults, Move
from mlflow_export.hooks.addressing.view import Change, Notice, View
from mlflow_export.hooks.addressing.writer import Turn, Writer
from mlflow_export.hooks.backlog import Backlog, Ticket
from mlflow_export.hooks.job import STORE_FAULT
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.losses import Links
from mlflow_export.records.results import ExportResult
from mlflow_export.tracking.addresses import LOST
from mlflow_export.tracking.claims import ClaimedError
from mlflow_export.tracking.registry import VersionId
from mlflow_export.tracking.store import Store

_POSTPONE_SECONDS = 0.5
_TRIES_IN_ONE_PASS = 3
_URGENT, _ORDINARY = (0,), (1,)

_Remake = Callable[[VersionId, str, str], None]
"""Takes a version, its export that is lost, and what happened to that."""


@dataclass(frozen=True)
class _Setback:
    """Writes that failed. Each try takes a claim, so sweeps leave them alone for a while."""

    writes: frozenset[Change | Notice]
    attempts: int
    until: float


class Follower:
    def __init__(self, store: Store, read: Callable[[str], View], remake: _Remake) -> None:
        """`read` gives a fresh view of a source model."""
        self._store, self._read, self._remake = store, read, remake
        self._backlog: Backlog[str] = Backlog()
        self._stopping = threading.Event()
        self._faults: dict[str, Faults] = {}
        self._lost: set[str] = set()
        self._reported: set[tuple[VersionId, str]] = set()
        self._setbacks: dict[str, _Setback] = {}
        self._told: dict[str, set[str]] = {}
        self._turns: dict[str, Turn] | None = None
        """Each source's last. Kept only in a single pass."""

    def keep_results(self) -> None:
        self._turns = {}

    def wake(self, name: str) -> None:
        self._backlog.add(Ticket(name, _URGENT))

    def consider(self, sight: Sight, links: Links, lost: set[str]) -> None:
        """Queue the sources whose addresses a sweep found out of step. It makes no request.

        `links` gets the exports that are being served, to be watched over. `lost` were found lost.
        """
        news, self._lost = lost - self._lost, lost
        for name in sight.sources():
            view = View.of(sight, name, self._faults.get(name, {}))
            view.link_served(links, lost)
            if self._turns is not None:
                self._turns[name] = Turn(view)
            self._tell(name, set(view.refusals), only_more=True)
            writes = {*view.changes, *view.corrections}
            if (setback := self._setbacks.get(name)) and time.monotonic() < setback.until:
                writes -= setback.writes
            if writes or any(entry.export in news for entry in view.served):
                is_urgent = any(isinstance(change.step, Move) for change in view.changes)
                self._backlog.add(Ticket(name, _URGENT if is_urgent else _ORDINARY))

    def start(self) -> None:
        threading.Thread(target=self._work, name="follow", daemon=True).start()

    def stop(self, timeout: float) -> None:
        """The next watcher's sweep finds what is left."""
        self._stopping.set()
        self._backlog.close()
        self._backlog.wait_until_done(timeout)

    def wait_until_done(self, timeout: float | None = None) -> bool:
        return self._backlog.wait_until_done(timeout)

    def completed(self, version: VersionId, result: ExportResult) -> ExportResult:
        """A single pass's result for a version, with what became of its registration."""
        turn = (self._turns or {}).get(version.name)
        return result if turn is None else with_addresses(result, version, turn)

    def _work(self) -> None:
        while (ticket := self._backlog.take()) is not None:
            again = None
            try:
                again = self._after_turn(ticket, self._take_turn(ticket.subject))
            except ClaimedError:
                again = ticket.later(_POSTPONE_SECONDS)
            except Exception as error:
                again = self._after_error(ticket, error)
            finally:
                self._backlog.finish(ticket, again)

    def _take_turn(self, name: str) -> Turn:
        return Writer(self._store, lambda: self._read(name), self._lost).run(self._stopping.is_set)

    def _after_turn(self, ticket: Ticket[str], turn: Turn) -> Ticket[str] | None:
        name, before = ticket.subject, self._setbacks.pop(ticket.subject, None)
        self._report_losses(turn.view)
        self._faults.pop(name, None)
        if turn.view.faults:
            self._faults[name] = turn.view.faults
        if self._turns is not None:
            self._turns[name] = turn
        self._tell(name, {*turn.view.refusals, *turn.errors.values()})
        again = None
        if turn.errors:
            attempts = before.attempts + 1 if before else 1
            retry = Ticket(name, _ORDINARY).later(STORE_FAULT.after(attempts))
            self._setbacks[name] = _Setback(frozenset(turn.errors), attempts, retry.not_before)
            again = retry if self._turns is None else None
        return again if turn.is_done else Ticket(name, _ORDINARY).later(_POSTPONE_SECONDS)

    def _report_losses(self, view: View) -> None:
        """Once for a version and label, or a store that keeps no files would be filled for ever."""
        for goal in view.goals:
            for candidate in goal.candidates:
                uri, subject = candidate.export or "", (candidate.id, goal.owner.label)
                if view.faults.get(uri) in LOST and subject not in self._reported:
                    self._reported.add(subject)
                    self._remake(candidate.id, uri, f"it {view.faults[uri]}")

    def _after_error(self, ticket: Ticket[str], error: Exception) -> Ticket[str] | None:
        name, errors = ticket.subject, ticket.errors + 1
        reason = str(error) if isinstance(error, ExportError) else summarize(error)
        self._tell(name, {reason})
        if self._turns is not None and errors >= _TRIES_IN_ONE_PASS:
            if name in self._turns:
                self._turns[name].failure = reason
            return None
        return replace(ticket, errors=errors).later(STORE_FAULT.after(errors))

    def _tell(self, name: str, problems: set[str], only_more: bool = False) -> None:
        """Log each problem once for as long as it lasts."""
        told = self._told.pop(name, set())
        for problem in sorted(problems - told):
            model = f"models:/{name}"
            event("address_error", f"{model}: {problem}", logging.ERROR, model=model)
        if lasting := problems | told if only_more else problems:
            self._told[name] = lasting
