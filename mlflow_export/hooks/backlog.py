"""A queue of versions to export, or of models to follow. Sweeps add to it, and threads take."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

_Subject = TypeVar("_Subject")


@dataclass(frozen=True)
class Ticket(Generic[_Subject]):
    subject: _Subject
    rank: tuple[float, ...]
    """The lowest goes first."""
    not_before: float = 0
    """On the monotonic clock."""
    errors: int = 0
    """How many jobs in a row ended without an outcome."""

    def later(self, seconds: float) -> Self:
        return replace(self, not_before=time.monotonic() + seconds)


class Backlog(Generic[_Subject]):
    """A subject waits at most once, and only one thread works on it at a time."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[_Subject, Ticket[_Subject]] = {}
        self._running: set[_Subject] = set()
        self._closed = False

    def add(self, ticket: Ticket[_Subject]) -> None:
        with self._changed:
            if (known := self._waiting.get(ticket.subject)) is not None:
                ticket = Ticket(
                    ticket.subject,
                    min(ticket.rank, known.rank),
                    min(ticket.not_before, known.not_before),
                    max(ticket.errors, known.errors),
                )
            self._waiting[ticket.subject] = ticket
            self._changed.notify_all()

    def take(self) -> Ticket[_Subject] | None:
        """Wait for the next ticket, to be handed back with `finish`. None once closed."""
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                free = [t for t in self._waiting.values() if t.subject not in self._running]
                if ready := [ticket for ticket in free if ticket.not_before <= now]:
                    ticket = min(ready, key=lambda ticket: (ticket.errors, ticket.rank))
                    self._running.add(ticket.subject)
                    return self._waiting.pop(ticket.subject)
                self._changed.wait(min((t.not_before - now for t in free), default=None))
            return None

    def finish(self, ticket: Ticket[_Subject], again: Ticket[_Subject] | None) -> None:
        with self._changed:
            self._running.discard(ticket.subject)
            if again is not None:
                self.add(again)
            self._changed.notify_all()

    def close(self) -> None:
        """Hand out no more tickets. The next watcher's sweep finds the waiting ones again."""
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
