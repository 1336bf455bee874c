"""The queue of versions to export. Sweeps add to it, and job threads take from it."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

from mlflow_export.tracking.registry import VersionId


@dataclass(frozen=True)
class Ticket:
    version: VersionId
    rank: tuple[float, ...]
    """The lowest goes first."""
    not_before: float = 0
    """On the monotonic clock."""
    errors: int = 0
    """How many jobs in a row ended without an outcome."""


class Backlog:
    """A version waits at most once, and only one thread works on it at a time."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[VersionId, Ticket] = {}
        self._running: set[VersionId] = set()
        self._closed = False

    def add(self, ticket: Ticket) -> None:
        with self._changed:
            if (known := self._waiting.get(ticket.version)) is not None:
                ticket = Ticket(
                    ticket.version,
                    min(ticket.rank, known.rank),
                    min(ticket.not_before, known.not_before),
                    max(ticket.errors, known.errors),
                )
            self._waiting[ticket.version] = ticket
            self._changed.notify_all()

    def take(self) -> Ticket | None:
        """Wait for the next ticket, to be handed back with `finish`. None once closed."""
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                free = [t for t in self._waiting.values() if t.version not in self._running]
                if ready := [ticket for ticket in free if ticket.not_before <= now]:
                    ticket = min(ready, key=lambda ticket: (ticket.errors, ticket.rank))
                    self._running.add(ticket.version)
                    return self._waiting.pop(ticket.version)
                self._changed.wait(min((t.not_before - now for t in free), default=None))
            return None

    def finish(self, ticket: Ticket, again: Ticket | None) -> None:
        with self._changed:
            self._running.discard(ticket.version)
            if again is not None:
                self.add(again)
            self._changed.notify_all()

    def close(self) -> None:
        """Hand out no more tickets. The next watcher's sweep finds the waiting versions again."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def wait_until_done(self, timeout: float | None = None) -> bool:
        def is_done() -> bool:
            return not self._running and (self._closed or not self._waiting)

        with self._changed:
            return self._changed.wait_for(is_done, timeout)

    def counts(self) -> dict[str, int]:
        with self._changed:
            waiting = len(self._waiting.keys() - self._running)
            return {"waiting": waiting, "running": len(self._running)}
