"""Wakes the reconciler: for the whole registry at intervals, and for one model on a hint."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from mlflow_export.errors import ExportError, summarize
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.reconciler import Reconciler
from mlflow_export.hooks.state import iso_time
from mlflow_export.tracking.claims_ledger import open_ledger
from mlflow_export.tracking.store import Store

_MAX_HINTS = 200
_SECONDS_AFTER_ERROR = 10.0


class Watcher:
    def __init__(self, reconciler: Reconciler, interval: float) -> None:
        self._reconciler, self._interval = reconciler, interval
        self._ending = reconciler.stop.soon
        self._lock = threading.Lock()
        self._hints: set[str] = set()
        self._hinted = threading.Event()
        self._sweep_now = threading.Event()
        self._sweeps = 0
        self._last_sweep: dict[str, Any] | None = None
        self._rules_error: str | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self._reconciler.working():
                # Hints have their own thread, because a large registry takes seconds to sweep.
                for loop in (self._keep_sweeping, self._follow_hints):
                    threading.Thread(target=loop, name="watch", daemon=True).start()
                yield
        finally:
            self._sweep_now.set()
            self._hinted.set()

    def wake(self, name: str | None) -> None:
        """Look at the model `name` soon, or at all of them. Returns at once."""
        if name is not None and not any(r.covers(name) for r in self._reconciler.rules.rules):
            return
        with self._lock:
            if name is None or len(self._hints) >= _MAX_HINTS:
                self._sweep_now.set()
            else:
                self._hints.add(name)
                self._hinted.set()

    def health(self) -> dict[str, Any]:
        """Anyone who can connect may read this, so it holds no names and no messages."""
        last, status = self._last_sweep, "ok"
        if self._ending.is_set():
            status = "stopping"
        elif last is None:
            status = "starting"
        elif not last["ok"] or self._rules_error:
            status = "degraded"
        return {
            "status": status,
            "rules_ok": self._rules_error is None,
            "sweeps": self._sweeps,
            "last_sweep": last,
            "queue": self._reconciler.backlog.counts(),
        }

    def _keep_sweeping(self) -> None:
        before = None
        while not self._ending.is_set():
            self._sweep_now.clear()
            self._refresh_rules()
            started = time.monotonic()
            counts = self._look(None)
            if counts is not None and counts != before:
                message = "swept: {wanted} exports wanted, {due} due, {refused} refused"
                event("sweep", message.format(**counts), logging.INFO, **counts)
            self._last_sweep = {
                "time": iso_time(time.time()),
                "seconds": round(time.monotonic() - started, 3),
                "ok": counts is not None,
            } | (counts or {})
            self._sweeps, before = self._sweeps + 1, counts
            self._sweep_now.wait(
                self._interval if counts else min(self._interval, _SECONDS_AFTER_ERROR)
            )

    def _follow_hints(self) -> None:
        with contextlib.suppress(ExportError):  # the first job tries again, and reports it
            open_ledger(Store())  # which the first promotion would otherwise wait for
        while self._hinted.wait() and not self._ending.is_set():
            with self._lock:
                names, self._hints = self._hints, set()
                self._hinted.clear()
            if not all(self._look(name) for name in names):
                self._sweep_now.set()  # sweeps repeat until one succeeds

    def _look(self, name: str | None) -> dict[str, int] | None:
        try:
            return self._reconciler.look(name)
        except Exception as error:
            event("sweep_error", _reason(error), logging.ERROR)
            return None

    def _refresh_rules(self) -> None:
        try:
            if self._reconciler.rules.refresh():
                event("rules", f"read {self._reconciler.rules.path} again")
            self._rules_error = None
        except Exception as error:
            if (reason := _reason(error)) != self._rules_error:
                event("rules_error", f"{reason}\nThe rules before it still hold.", logging.ERROR)
            self._rules_error = reason


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, ExportError) else summarize(error)
