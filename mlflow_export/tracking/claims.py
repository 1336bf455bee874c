"""Lets one watcher at a time work on a model, and another take over when that one dies.

A run's parameter can be written only once, which is the one atomic step that MLflow offers. The
claims on a subject are the parameters `<subject>_1`, `<subject>_2` and so on, and the last one
counts. Its holder keeps the time in a tag of the same name, and sets that to 0 to let go.

Watchers of two users write in different ledgers, where both can succeed. So each reads all ledgers
again after it has written, and withdraws if it then finds the other's claim.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from mlflow.exceptions import MlflowException
from pydantic import ValidationError

from mlflow_export.errors import ExportError, StoreError
from mlflow_export.records.manifest import Record
from mlflow_export.system.presence import has_ended, this_place
from mlflow_export.tracking.claims_ledger import EXPERIMENT, add_ledger, pages_for
from mlflow_export.tracking.store import Store, is_refusal, store_errors

LEASE_SECONDS = 60.0
RENEW_SECONDS = 10.0

_WITHDRAWN = "withdrawn"
_TRIES = 4

_held_here: set[str] = set()


class ClaimedError(ExportError):
    """Another watcher has the model in hand."""


class _Holder(Record):
    token: str
    host: str
    place: str | None
    """The same for processes that can see each other."""
    pid: int
    since: float

    @classmethod
    def this_process(cls) -> Self:
        host, token = socket.gethostname(), uuid.uuid4().hex
        return cls(token=token, host=host, place=this_place(), pid=os.getpid(), since=time.time())

    def is_known_dead(self) -> bool:
        """A watcher that was restarted on the same machine need not wait for its own lease."""
        if self.place is not None and (self.place, self.pid) == (this_place(), os.getpid()):
            return self.token not in _held_here
        return has_ended(self.place, self.pid)


class Claim:
    def __init__(self, store: Store, subject: str, run_id: str, lasts: Mapping[str, int]) -> None:
        """`lasts` has the number of the last claim that each run held before this one."""
        self.subject = subject
        self._store, self._run_id, self._lasts = store, run_id, lasts
        self._name = f"{subject}_{lasts[run_id] + 1}"
        self._lock = threading.Lock()
        self._ended = threading.Event()

    def renew(self) -> None:
        """Extend the lease, or raise `ClaimedError` if another watcher has taken over."""
        with store_errors("renew the claim"):
            self._write(time.time())
            if self._has_rival():
                raise ClaimedError("Another watcher has taken the model over.")

    def confirm(self) -> None:
        """Withdraw, and raise `ClaimedError`, if one in another ledger was made meanwhile."""
        try:
            if self._has_rival():
                raise ClaimedError("Another watcher was as fast.")
        except BaseException:
            with contextlib.suppress(Exception):
                self._store.client.set_tag(self._run_id, self._name, _WITHDRAWN, synchronous=True)
            raise

    def keep(self, on_loss: Callable[[], None]) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            try:
                self.renew()
            except ClaimedError:
                return on_loss()
            except StoreError:
                continue  # if the lease runs out meanwhile, the next renewal tells

    def release(self) -> None:
        self._ended.set()
        with contextlib.suppress(Exception):  # then the lease runs out instead
            self._write(0)

    def _write(self, seen: float) -> None:
        with self._lock:  # so that no renewal lands after the release
            value = 0 if self._ended.is_set() else seen
            self._store.client.set_tag(self._run_id, self._name, str(value), synchronous=True)

    def _has_rival(self) -> bool:
        for run in pages_for(self._store, self.subject).runs:
            before, last = self._lasts.get(run.info.run_id, 0), _last_number(run, self.subject)
            later = [f"{self.subject}_{number + 1}" for number in range(before, last)]
            if run.info.run_id == self._run_id:
                if later[1:]:
                    return True
            elif any(run.data.tags.get(name) != _WITHDRAWN for name in later):
                return True
        return False


@contextlib.contextmanager
def claimed(store: Store, identity: str, on_loss: Callable[[], None]) -> Iterator[Claim]:
    """Hold the source `identity` for the block, or raise `ClaimedError`."""
    subject = hashlib.sha256(identity.encode()).hexdigest()[:24]
    holder = _Holder.this_process()
    _held_here.add(holder.token)
    try:
        with store_errors(f"claim the model in the experiment {EXPERIMENT}"):
            claim = _take(store, subject, holder)
        try:
            threading.Thread(target=claim.keep, args=(on_loss,), daemon=True).start()
            yield claim
        finally:
            claim.release()
    finally:
        _held_here.discard(holder.token)


def is_claimed(store: Store, subject: str) -> bool:
    with store_errors(f"read the claims in the experiment {EXPERIMENT}"):
        return any(_is_held(run, subject) for run in pages_for(store, subject).runs)


def _take(store: Store, subject: str, holder: _Holder) -> Claim:
    for tries_left in reversed(range(_TRIES)):
        pages = pages_for(store, subject)
        if any(_is_held(run, subject) for run in pages.runs):
            raise ClaimedError("Another watcher has the model in hand.")
        lasts = {run.info.run_id: _last_number(run, subject) for run in pages.runs}
        for run_id in (run.info.run_id for run in pages.with_room):
            if _enter(store, run_id, f"{subject}_{lasts[run_id] + 1}", holder):
                (claim := Claim(store, subject, run_id, lasts)).confirm()
                return claim
        if tries_left:
            add_ledger(store, pages.next_name)
    raise StoreError(
        f"No experiment named {EXPERIMENT} takes a claim, not even a new one.\n"
        "Give this user the right to edit that experiment."
    )


def _enter(store: Store, run_id: str, name: str, holder: _Holder) -> bool:
    """False if we may not write to the run."""
    value = holder.model_copy(update={"since": time.time()}).model_dump_json()
    try:
        # Without `synchronous`, MLflow's asynchronous logging would let both of two racers win.
        store.client.log_param(run_id, name, value, synchronous=True)
    except MlflowException as error:
        if (written := store.client.get_run(run_id).data.params.get(name)) is None:
            if is_refusal(error):
                return False
            raise
        if written != value:
            raise ClaimedError("Another watcher was faster.") from None
    return True


def _last_number(run: Any, subject: str) -> int:
    number = 0
    while f"{subject}_{number + 1}" in run.data.params:
        number += 1
    return number


def _is_held(run: Any, subject: str) -> bool:
    name = f"{subject}_{_last_number(run, subject)}"
    try:
        holder = _Holder.model_validate_json(run.data.params.get(name, ""))
        seen = float(run.data.tags.get(name, holder.since))
    except (ValidationError, ValueError):
        return False
    return abs(time.time() - seen) < LEASE_SECONDS and not holder.is_known_dead()
