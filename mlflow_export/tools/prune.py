"""Decides which exports nothing needs and which work was killed, and on request clears them."""

from __future__ import annotations

import collections
import fnmatch
import functools
import logging
import math
import numbers
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from mlflow.exceptions import MlflowException

from mlflow_export.errors import UsageError, suggest, summarize
from mlflow_export.records.manifest import Record, Shown
from mlflow_export.tracking import leftovers, removal, succession, tags
from mlflow_export.tracking.damage import damage_of
from mlflow_export.tracking.inventory import (
    Inventory,
    is_export,
    may_hide_things,
    model_ids_in,
    size_of,
)
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.store import Store, is_refusal, store_errors

_log = logging.getLogger("mlflow_export")

_STILL_LOADED = (
    "A service may still load one of these exports by its URI, which MLflow does not record. "
    "Once it is deleted, that load fails."
)
_PARTIAL_VIEW = (
    "This server may hide models and runs that you may not read, and a pointer on one of those "
    "would be missed. To be sure, run prune as an administrator."
)
_ESTIMATED = (
    "Where the time is estimated, the pointer's move was not recorded, so it counts from when the "
    "linked export was published. An earlier release may have moved the pointer back and forth "
    "since."
)


class PruneItem(Record):
    """An export, an unfinished upload or an unfinished run, and what becomes of it."""

    kind: Literal["export", "upload", "run"]
    uri: str
    source: Shown | None = None
    label: str | None = None
    action: Literal["delete", "close", "keep"] = "keep"
    reason: str = ""
    superseded_at: str | None = None
    size_bytes: int | None = None
    """Of an export to delete, if the artifact store tells."""
    done: bool = False
    error: Shown | None = None
    """Why the store refused the action."""


class PruneResult(Record):
    """What `prune` found, and did."""

    items: tuple[PruneItem, ...]
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """The store refused nothing."""
        return not any(item.error for item in self.items)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def prune(pattern: str | None = None, *, older_than: float = 30, yes: bool = False) -> PruneResult:
    """List the exports that nothing needs, and the runs and uploads that were killed.

    Args:
        pattern: Only those of the registered models that match, with `*`, `?` and `[...]`.
        older_than: The days that must have passed since an export was superseded.
        yes: Delete those exports, and close those runs and uploads. Otherwise nothing is written.
    """
    if not isinstance(yes, bool):
        raise UsageError(f"Cannot use yes={yes!r}. Write True or False.")
    survey = Survey(pattern, older_than)
    for warning in survey.warnings:
        _log.warning("%s", warning)
    return PruneResult(items=tuple(survey.items(yes)), warnings=survey.warnings)


class _Step(NamedTuple):
    item: PruneItem
    write: Callable[[], str | None] | None = None


class Survey:
    """Making one writes nothing."""

    def __init__(self, pattern: str | None, older_than: float) -> None:
        _require_valid(pattern, older_than)
        self._pattern, self._days, self._store = pattern, older_than, Store()
        self._inventory = inventory = Inventory(self._store)
        self._exports = [Published(model) for model in inventory.models if _is_complete(model)]
        self._identities = self._matching_identities()
        self._references = inventory.references()
        self._has_estimates = False
        models = {export.uri: export.model for export in self._exports}
        self._damage_of = functools.cache(lambda uri: damage_of(self._store, models[uri]))
        with store_errors("look at the exports"):
            self._steps = [*self._judge_exports(), *self._judge_uploads(), *self._judge_runs()]
        deletes = any(step.item.action == "delete" for step in self._steps)
        applicable = {
            _STILL_LOADED: deletes,
            _ESTIMATED: self._has_estimates,
            _PARTIAL_VIEW: may_hide_things(self._store),
        }
        self.warnings = tuple(text for text, applies in applicable.items() if applies)

    def items(self, act: bool) -> Iterator[PruneItem]:
        """With `act`, each is yielded once it has been dealt with."""
        for item, write in self._steps:
            yield _carried_out(item, write) if act and write else item

    def _matching_identities(self) -> set[str]:
        """The sources behind the matching models, by whatever URI they were converted."""
        if self._pattern is None:
            return set()
        versions = self._inventory.versions
        matching = [v for v in versions if fnmatch.fnmatchcase(v.name, self._pattern)]
        if not matching and not any(self._names_match(e.model.tags) for e in self._exports):
            hint = suggest(self._pattern, {version.name for version in versions})
            raise UsageError(
                f"No registered model with a version matches '{self._pattern}'. {hint}"
            )
        identities = {model_id for v in matching for model_id in model_ids_in(v.source)}
        pointed = {value for version in matching for value in version.tags.values()}
        return identities | {e.model.tags[tags.IDENTITY] for e in self._exports if e.uri in pointed}

    def _names_match(self, values: dict[str, str]) -> bool:
        name = values.get(tags.SOURCE, "").removeprefix("models:/").rpartition("/")[0]
        is_version = values.get(tags.SOURCE, "").startswith("models:/") and bool(name)
        return is_version and fnmatch.fnmatchcase(name, self._pattern or "*")

    def _covers(self, values: dict[str, str]) -> bool:
        if self._pattern is None or self._names_match(values):
            return True
        identities = {values.get(tags.IDENTITY), *model_ids_in(values.get(tags.SOURCE))}
        return not identities.isdisjoint(self._identities)

    def _judge_exports(self) -> Iterator[_Step]:
        linked = collections.defaultdict(list)
        for export in self._exports:
            references = self._references.get(export.model.model_id, [])
            if export.failure is None and any(reference.is_pointer for reference in references):
                linked[export.model.tags[tags.IDENTITY], export.label].append(export)
        for export in sorted(self._exports, key=lambda export: export.model.creation_timestamp):
            if self._covers(export.model.tags):
                yield self._judge(export, linked[export.model.tags[tags.IDENTITY], export.label])

    def _judge(self, export: Published, linked: list[Published]) -> _Step:
        model, item = export.model, _item("export", export.model)
        if references := self._references.get(model.model_id):
            return _kept(item, references[0].text)
        if (since := succession.supersession(export, linked)) is None:
            return _kept(item, "no later export is known to have taken its place")
        if not since.recorded and succession.pointer_was_refused(self._store, export):
            return _kept(item, "its pointer tag was refused, so it was never superseded")
        days = (time.time() - since.time) / 86400
        when = datetime.fromtimestamp(since.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        item = item.model_copy(update={"superseded_at": when})
        reason = f"superseded {max(days, 0):.1f} days ago" + " (estimated)" * (not since.recorded)
        if days <= self._days:
            return _kept(item, reason)
        run = removal.run_of(self._store, model)
        if run and run.info.status == "RUNNING" and not leftovers.why_run_is_dead(run):
            return _kept(item, "the call that made it may still be in progress")
        if unseen := self._inventory.unseen_holder(model):
            return _kept(item, unseen)
        if all(self._damage_of(other.uri) for other in linked):
            return _kept(item, "the export that took its place is no longer whole")
        self._has_estimates |= not since.recorded
        size = size_of(self._store, model.model_id)
        item = item.model_copy(update={"action": "delete", "reason": reason, "size_bytes": size})
        return _Step(item, functools.partial(removal.delete_export, self._inventory, model))

    def _judge_uploads(self) -> Iterator[_Step]:
        for model in self._inventory.models:
            if model.status != "PENDING" or not self._covers(model.tags):
                continue
            if not leftovers.is_our_upload(model, run := removal.run_of(self._store, model)):
                continue
            if references := self._references.get(model.model_id):
                yield _kept(_item("upload", model), references[0].text)
            else:
                close = functools.partial(removal.close_upload, self._inventory, model)
                cause = leftovers.why_upload_is_dead(model, run)
                yield _closed_if_dead(_item("upload", model), cause, close)

    def _judge_runs(self) -> Iterator[_Step]:
        for run in self._inventory.running_runs():
            if leftovers.is_our_run(run) and self._covers(run.data.tags):
                run_id, source = run.info.run_id, run.data.tags.get(tags.SOURCE)
                item = PruneItem(kind="run", uri=f"runs:/{run_id}", source=source)
                close = functools.partial(removal.close_run, self._store, run_id)
                yield _closed_if_dead(item, leftovers.why_run_is_dead(run), close)


def _is_complete(model: Any) -> bool:
    """An export that was published, even if it has been withdrawn since."""
    was_published = model.status == "READY" or tags.FAILED in model.tags
    return is_export(model) and was_published and tags.CONTENT not in model.tags


def _require_valid(pattern: Any, days: Any) -> None:
    if pattern is not None and not (isinstance(pattern, str) and pattern):
        raise UsageError(
            f"Cannot use the pattern {pattern!r}. Write a registered model's name, or a pattern "
            "such as 'fraud-*'; leave it out to look at every export."
        )
    if (
        isinstance(days, bool)
        or not isinstance(days, numbers.Real)
        or not 0 <= float(days) < math.inf
    ):
        raise UsageError(
            f"Cannot use {days!r} for --older-than. Write a number of days, 0 or more, such as 30."
        )


def _item(kind: Literal["export", "upload"], model: Any) -> PruneItem:
    source, label = model.tags.get(tags.SOURCE), model.tags.get(tags.LABEL)
    return PruneItem(kind=kind, uri=f"models:/{model.model_id}", source=source, label=label)


def _kept(item: PruneItem, reason: str) -> _Step:
    return _Step(item.model_copy(update={"action": "keep", "reason": reason, "size_bytes": None}))


def _closed_if_dead(item: PruneItem, cause: str | None, close: Callable[[], str | None]) -> _Step:
    if cause is None:
        return _kept(item, "it may still be in progress")
    return _Step(item.model_copy(update={"action": "close", "reason": cause}), close)


def _carried_out(item: PruneItem, write: Callable[[], str | None]) -> PruneItem:
    with store_errors(f"{item.action} {item.uri}"):
        try:
            obstacle = write()
        except MlflowException as error:
            if not is_refusal(error):
                raise
            text = f"Cannot {item.action} {item.uri}: {summarize(error, 200)}"
            if error.error_code == "PERMISSION_DENIED":
                right = "MANAGE" if item.action == "delete" else "EDIT"
                text += f"\nThat takes the permission {right} on its experiment."
            return item.model_copy(update={"error": text})
    return _kept(item, obstacle).item if obstacle else item.model_copy(update={"done": True})
