"""Finds the exports that the rules call for and the registry lacks, and has them made."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from mlflow_export.errors import ExportError, StoreError, summarize
from mlflow_export.hooks.addressing.follower import Follower
from mlflow_export.hooks.addressing.goals import Sight
from mlflow_export.hooks.addressing.view import View, read_view
from mlflow_export.hooks.backlog import Backlog, Ticket
from mlflow_export.hooks.job import STORE_FAULT, Job, Outcome, Stop, run_job
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.losses import Links, Losses
from mlflow_export.hooks.plan import Plan, States, survey
from mlflow_export.hooks.rules import RulesFile
from mlflow_export.hooks.unmatched import Unmatched
from mlflow_export.records.results import ExportResult
from mlflow_export.tracking.registry import VersionId
from mlflow_export.tracking.store import Store

Runner = Callable[[Job, Stop], Outcome]

GRACE_SECONDS = 15.0
_RELEASE_SECONDS = 10.0
_POSTPONE_SECONDS = 3.0
_TRIES_IN_ONE_PASS = 3
_ERRORS_THAT_END_A_PASS = 8


class Reconciler:
    def __init__(
        self, rules: RulesFile, jobs: int = 1, runner: Runner = run_job, recheck: bool = False
    ) -> None:
        self.rules = rules
        self.backlog: Backlog[VersionId] = Backlog()
        self.stop = Stop()
        self._store, self._jobs, self._runner = Store(), jobs, runner
        self._recheck = recheck
        self._remembered: dict[VersionId, States] = {}
        self._results: dict[VersionId, ExportResult] | None = None
        """Kept only in a single pass, so that a watcher's memory does not grow."""
        self._errors_in_a_row = 0
        self._losses, self._unmatched = Losses(self._store), Unmatched(self._store)
        self._follower = Follower(self._store, self._view_of, self._remake)

    def look(self, name: str | None = None) -> dict[str, int]:
        """Queue what is due, of the model `name` or of all. Return how many exports are where."""
        if name is not None:
            self._follow(name)
        counts = self._queue(name, links := Links())
        if name is None and self._losses.search(links):
            return self._queue(name, Links())
        return counts

    def _queue(self, name: str | None, links: Links) -> dict[str, int]:
        counts = {"wanted": 0, "due": 0, "refused": 0}
        forgotten = set(self._remembered) if name is None else set()
        rules, lost = self.rules.rules, self._losses.known
        sight = Sight(rules) if name is None and any(rule.register for rule in rules) else None
        plans = survey(self._store, rules, self._remembered, name, self._recheck, lost, sight)
        for found in self._unmatched.among(plans, rules) if name is None else plans:
            links.add(found)
            forgotten.discard(found.id)
            for want in found.wants:
                counts["wanted"] += 1
                counts["due"] += want.due
                counts["refused"] += bool(
                    want.state and not want.due and want.state.status != "verified"
                )
            if self._results is not None and found.wants:
                self._results[found.id] = found.result()
            if found.due or found.leftovers:
                self.backlog.add(Ticket(found.id, rank(found, is_announced=name is not None)))
        for version in forgotten:
            self._remembered.pop(version, None)
        if sight is not None:
            self._follower.consider(sight, links, self._losses.uris)
        return counts

    def _follow(self, name: str) -> None:
        if any(rule.register and rule.covers(name) for rule in self.rules.rules):
            self._follower.wake(name)

    def _remake(self, version: VersionId, uri: str, loss: str) -> None:
        """An address needs this export now, and the search for losses may be long in coming."""
        if uri not in self._losses.known.get(version, {}):
            self._losses.note(version, uri, loss)
            self.backlog.add(Ticket(version, (0,)))

    def _view_of(self, name: str) -> View:
        rules, lost = self.rules.rules, self._losses.known
        return read_view(self._store, name, rules, self._remembered, self._recheck, lost)

    def run_once(self) -> list[ExportResult]:
        """Sweep, and wait until every export that is due has been tried, here or elsewhere."""
        self._results = {}
        self._follower.keep_results()
        self.look()
        with self.working():
            while self.backlog.wait_until_done():  # jobs and the follower give each other work
                if self._errors_in_a_row >= _ERRORS_THAT_END_A_PASS:
                    break
                self._follower.wait_until_done()
                if self.backlog.wait_until_done(0) and self._follower.wait_until_done(0):
                    break
        if self._errors_in_a_row >= _ERRORS_THAT_END_A_PASS:
            raise StoreError(
                f"Gave up after {self._errors_in_a_row} errors in a row; the log has them.\n"
                "Nothing is lost: repeat the call when the server is well."
            )
        order = sorted(self._results, key=lambda version: (version.name, int(version.number)))
        return [self._follower.completed(version, self._results[version]) for version in order]

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Work on the backlog. On leaving, the jobs in hand are finished or released."""
        for _ in range(self._jobs):
            threading.Thread(target=self._work, name="export", daemon=True).start()
        self._follower.start()
        try:
            yield
        finally:
            self.stop.soon.set()
            self.backlog.close()
            with contextlib.suppress(KeyboardInterrupt):  # a second signal ends the grace
                if running := self.backlog.counts()["running"]:
                    message = f"stopping: {running} in hand, and {GRACE_SECONDS:g} s to finish"
                    event("stopping", message, running=running)
                self.backlog.wait_until_done(GRACE_SECONDS)
            self.stop.at_once()
            self._follower.stop(_RELEASE_SECONDS)
            self.backlog.wait_until_done(_RELEASE_SECONDS)

    def _work(self) -> None:
        while (ticket := self.backlog.take()) is not None:
            again = None
            try:
                version = ticket.subject
                rules = tuple(rule for rule in self.rules.rules if rule.covers(version.name))
                lost = self._losses.known.get(version, {})
                job = Job(version, rules, self._remembered.get(version, {}), self._recheck, lost)
                again = self._after_outcome(ticket, self._runner(job, self.stop))
            except Exception as error:
                again = self._after_error(ticket, error)
            finally:
                self.backlog.finish(ticket, again)

    def _after_outcome(
        self, ticket: Ticket[VersionId], outcome: Outcome
    ) -> Ticket[VersionId] | None:
        self._errors_in_a_row = 0
        self._remembered.pop(ticket.subject, None)
        if outcome.remembered:
            self._remembered[ticket.subject] = outcome.remembered
        if outcome.postponed:
            return ticket.later(_POSTPONE_SECONDS)
        _log_outcome(outcome)
        self._losses.forget(ticket.subject, (state.text for state in outcome.attempted.values()))
        self._follow(ticket.subject.name)
        if self._results is not None:
            self._results.pop(ticket.subject, None)
            if outcome.result is not None:
                self._results[ticket.subject] = outcome.result
            return None
        failed = [state for state in outcome.attempted.values() if state.retry_at is not None]
        if not failed:
            return None
        first = min(failed, key=lambda state: state.retry_at or 0)
        retry = Ticket(ticket.subject, (first.attempts,))
        return retry.later((first.retry_at or 0) - time.time())

    def _after_error(self, ticket: Ticket[VersionId], error: Exception) -> Ticket[VersionId] | None:
        reason = str(error) if isinstance(error, ExportError) else summarize(error)
        uri, errors = ticket.subject.uri, ticket.errors + 1
        event("job_error", f"{uri}: {reason}", logging.ERROR, model=uri)
        self._errors_in_a_row += isinstance(error, StoreError)
        if self._results is not None:
            if self._errors_in_a_row >= _ERRORS_THAT_END_A_PASS:
                self.backlog.close()
            if errors >= _TRIES_IN_ONE_PASS:
                if (result := self._results.get(ticket.subject)) is not None:
                    self._results[ticket.subject] = _with_error(result, f"{uri}: {reason}")
                return None
        return replace(ticket, errors=errors).later(STORE_FAULT.after(errors))


def rank(found: Plan, is_announced: bool) -> tuple[float, ...]:
    """Neither retries, nor a backfill, nor rechecks keep a promotion waiting."""
    attempts = min((want.state.attempts if want.state else 0 for want in found.due), default=0)
    is_backfill = all(want.rule.when.created_since or want.rechecks for want in found.due)
    return (attempts, not is_announced, is_backfill, -(found.version.last_updated_timestamp or 0))


def _with_error(result: ExportResult, error: str) -> ExportResult:
    exports = tuple(
        export.model_copy(update={"error": error}) if export.status == "failed" else export
        for export in result.exports
    )
    return result.model_copy(update={"exports": exports})


def _log_outcome(outcome: Outcome) -> None:
    if (result := outcome.result) is None:
        return
    for export in result.exports:
        if export.label in outcome.attempted:
            uri = result.source.uri
            event(
                export.status,
                f"{uri} {export.label}: {export.status}: {export.model_uri or export.error}",
                logging.INFO if export.ok else logging.WARNING,
                model=uri,
                label=export.label,
                model_uri=export.model_uri,
                reused=export.reused,
                run_id=result.run_id,
                warnings=export.warnings,
            )
