"""Brings one source model's addresses in step, reading again after each write."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from mlflow_export.errors import ExportError, StoreError
from mlflow_export.hooks.addressing.steps import Move, Register, Remove, RemoveTwin
from mlflow_export.hooks.addressing.view import Change, Notice, View
from mlflow_export.hooks.logs import event
from mlflow_export.pipeline.register import claim_subject
from mlflow_export.tracking import addresses
from mlflow_export.tracking.addresses import DELETED, LOST, UnfitError
from mlflow_export.tracking.claims import Claim, claimed
from mlflow_export.tracking.registry import VersionGoneError, write_tags
from mlflow_export.tracking.store import Store

_REGISTERED_A_ROUND = 10
_WRITES_A_TURN = 50
_REPEATS = 3


@dataclass
class Turn:
    """What came of it."""

    view: View
    errors: dict[Change | Notice, str] = field(default_factory=dict)
    is_done: bool = True
    """If not, other models have their turn first."""
    failure: str | None = None
    """What kept a later turn from reading or claiming."""


class Writer:
    def __init__(self, store: Store, read: Callable[[], View], lost: Collection[str]) -> None:
        """`lost` are the exports that sweeps found lost. Basic auth hides a deleted one."""
        self._store, self._read, self._lost = store, read, lost
        self._faults: dict[str, str | None] = {}
        self._errors: dict[Change | Notice, str] = {}
        self._written: Counter[Change | Notice] = Counter()

    def run(self, is_stopping: Callable[[], bool]) -> Turn:
        """Raises `ClaimedError` if another watcher is at it.

        The last thing it does is read, so it follows a source that changes meanwhile.
        """
        claim: Claim | None = None
        with contextlib.ExitStack() as stack:
            for rounds in itertools.count():
                view = self._look()
                changes = [change for change in view.changes if change not in self._errors]
                notices = [notice for notice in view.corrections if notice not in self._errors]
                if not changes and not notices:
                    return Turn(view, self._errors)
                if max(rounds, self._written.total()) >= _WRITES_A_TURN or is_stopping():
                    return Turn(view, self._errors, is_done=False)
                if not changes:
                    for notice in notices:
                        self._try(notice, view)
                elif claim is None:
                    subject = claim_subject(changes[0].owner.source)
                    claim = stack.enter_context(claimed(self._store, subject, lambda: None))
                else:
                    for change in _batch(changes):
                        claim.renew()
                        self._try(change, view)
        raise AssertionError("unreachable")

    def _look(self) -> View:
        view = self._read()
        for uri in {entry.export for entry in view.served} - self._faults.keys():
            try:
                addresses.standing_export(self._store, uri)
                self._faults[uri] = None
            except UnfitError as error:
                self._faults[uri] = error.fault
            except StoreError:  # which says nothing against the export
                self._faults[uri] = DELETED if uri in self._lost else None
            if self._faults[uri] in LOST and self._store.service.copies_files:
                self._faults[uri] = None  # the version has files of its own
        return replace(view, faults={uri: fault for uri, fault in self._faults.items() if fault})

    def _try(self, write: Change | Notice, view: View) -> None:
        is_registration = isinstance(write, Change) and isinstance(write.step, Register)
        try:
            if self._written[write] >= (1 if is_registration else _REPEATS):
                raise StoreError(
                    "The registry took a change to an address, and does not show it.\n"
                    "See that the rules of all watchers agree."
                )
            if isinstance(write, Notice):
                self._say(write)
            else:
                self._change(write, view)
            self._written[write] += 1
        except UnfitError as error:
            self._faults[error.uri] = error.fault
        except VersionGoneError:
            pass
        except ExportError as error:
            self._errors[write] = str(error)

    def _change(self, change: Change, view: View) -> None:
        store, name = self._store, change.address
        match change.step:
            case Register(_, entry):
                export = addresses.standing_export(store, entry.export)
                if not view.addresses[name].exists:
                    addresses.open_address(store, name, change.owner)
                uri = addresses.add_version(store, name, entry, export)
                message = f"{entry.source} {export.label}: registered as {uri}"
                event("registered", message, model=entry.source, model_uri=export.uri, address=uri)
            case Move(mark, entry, int(number)):
                addresses.standing_export(store, entry.export)
                addresses.move(store, name, mark, number)
                message = (
                    f"{mark.on(name)}: moved to version {number}, the export of {entry.source}"
                )
                event("moved", message, model=entry.source, address=mark.on(name), version=number)
            case Remove(mark, number, why):
                addresses.remove(store, name, mark, number)
                message = f"{mark.on(name)}: taken from version {number}, because {why}"
                event("removed", message, logging.WARNING, address=mark.on(name), version=number)
            case RemoveTwin(twin, original):
                addresses.remove_twin(store, view.addresses[name], twin, original)

    def _say(self, notice: Notice) -> None:
        if isinstance(notice.on, str):
            addresses.tag_address(self._store, notice.on, notice.tag, notice.text)
            if notice.text:
                event("behind", notice.text, address=notice.on)
        else:
            write_tags(self._store, notice.on, {notice.tag: notice.text})


def _batch(changes: list[Change]) -> list[Change]:
    """A move is decided on the freshest reading, so only registrations go several at a time."""
    first = changes[0]
    if not isinstance(first.step, Register):
        return [first]
    return [change for change in changes if isinstance(change.step, Register)][:_REGISTERED_A_ROUND]
