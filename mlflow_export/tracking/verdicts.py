"""Records what a recheck found. An export's files never change; its tags and status do.

A failure is recorded in two steps. `mark_failed` stops the export from being offered, and leaves
its pointers for as long as the rebuild takes. `withdraw` then moves or removes them, and sets the
status last, so that a call that is killed leaves a state from which the next one goes on.

A write that the store refuses is a warning: the verdict holds for this call all the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mlflow.exceptions import MlflowException

from mlflow_export.errors import summarize
from mlflow_export.records.manifest import Check
from mlflow_export.tracking import tags
from mlflow_export.tracking.links import list_exports_on
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.publish import check_tags
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store, all_pages, if_visible, store_errors

_MAX_REASON_LENGTH = 1000


def record_pass(store: Store, export: Published, check: Check) -> list[str]:
    """Return warnings, as the other writes here do."""
    return _attempt(
        functools.partial(
            store.client.set_logged_model_tags, export.model.model_id, check_tags(check)
        ),
        f"{export.uri} passed its recheck, but that could not be recorded",
        "The next call rechecks it again.",
    )


def reread(store: Store, export: Published) -> Published:
    with store_errors(f"look up {export.uri}"):
        return Published(store.client.get_logged_model(export.model.model_id))


def mark_failed(store: Store, export: Published, reason: str) -> list[str]:
    values = {tags.FAILED: reason.replace("\0", "?")[:_MAX_REASON_LENGTH]}
    return _attempt(
        functools.partial(store.client.set_logged_model_tags, export.model.model_id, values),
        f"{export.uri} could not be marked as failed",
        "Have someone who may edit it repeat the call.",
    )


def withdraw(
    store: Store, source: Source, export: Published, successor: Published | None
) -> list[str]:
    """Have all that points to `export` point to `successor` or to nothing, and set it FAILED."""
    client, name = store.client, tags.pointer(export.label)
    new = None if successor is None else successor.uri
    advice = "Have someone who may edit it repeat the call."
    warnings: list[str] = []

    def move(holder: str, step: Callable[..., None], *arguments: Any) -> None:
        write = functools.partial(step, client, *arguments, export, new)
        warnings.extend(
            _attempt(write, f"The tag {name} on {holder} still leads to {export.uri}", advice)
        )

    if source.model is not None:
        move(f"models:/{source.model.model_id}", _move_on_model, source.model.model_id)
    if source.run is not None:
        move(f"the run {source.run.info.run_id}", _move_on_run, source.run.info.run_id)
    versions = [] if source.version is None else [source.version]
    query = store.service.tag_filter(name, export.uri)
    warnings += _attempt(
        lambda: versions.extend(all_pages(client.search_model_versions, filter_string=query)),
        f"The registry could not be searched for other versions that point to {export.uri}",
        "Convert each such version too.",
    )
    for model, number in dict.fromkeys((v.name, str(v.version)) for v in versions):
        move(f"models:/{model}/{number}", _move_on_version, model, number)
        list_exports_on(store, model, number)
    warnings += _mark_registered(store, export)
    return warnings + _attempt(
        functools.partial(_set_failed, client, export.model.model_id),
        f"The status of {export.uri} could not be set to FAILED",
        advice,
    )


def _mark_registered(store: Store, export: Published) -> list[str]:
    """An address's version cannot be led to another export, so it says that it is wrong."""
    warnings = []

    def mark() -> None:
        query = store.service.tag_filter(tags.EXPORT, export.uri)
        for version in list(all_pages(store.client.search_model_versions, filter_string=query)):
            warnings.append(
                f"models:/{version.name}/{version.version} holds {export.uri}, which failed a "
                "recheck. A watcher moves the aliases that its rules name; move any others."
            )
            text = f"{export.uri} failed a recheck, and was withdrawn."
            store.client.set_model_version_tag(version.name, version.version, tags.FAILED, text)

    failure = f"The registered versions of {export.uri}, if any, could not be marked as failed"
    return _attempt(mark, failure, "See that no service loads one.") + warnings


def _set_failed(client: Any, model_id: str) -> None:
    if tags.FAILED not in client.get_logged_model(model_id).tags:  # only its successor knew
        client.set_logged_model_tags(model_id, {tags.FAILED: "It was found wrong, and rebuilt."})
    client.finalize_logged_model(model_id, "FAILED")


def _move_on_model(client: Any, model_id: str, old: Published, new: str | None) -> None:
    name = tags.pointer(old.label)
    if client.get_logged_model(model_id).tags.get(name) == old.uri:
        set_or_clear(
            new,
            lambda value: client.set_logged_model_tags(model_id, {name: value}),
            functools.partial(client.delete_logged_model_tag, model_id, name),
        )


def _move_on_run(client: Any, run_id: str, old: Published, new: str | None) -> None:
    name = tags.pointer(old.label)
    if client.get_run(run_id).data.tags.get(name) == old.uri:
        set_or_clear(
            new,
            functools.partial(client.set_tag, run_id, name, synchronous=True),
            functools.partial(client.delete_tag, run_id, name),
        )


def _move_on_version(client: Any, model: str, number: str, old: Published, new: str | None) -> None:
    """The status tag goes first, because it is by its pointer that a version is found again."""
    name, status = tags.pointer(old.label), tags.STATUS_PREFIX + old.label
    if (version := if_visible(client.get_model_version, model, number)) is None:
        return
    write = functools.partial(client.set_model_version_tag, model, number)
    if (text := version.tags.get(status, "")).startswith(f"verified: {old.uri} "):
        # A status without its stamp makes a watcher look at the version again.
        withdrawn = f"mismatch: {old.uri} failed a recheck, and was withdrawn."
        write(status, text.replace(old.uri, new) if new else withdrawn)
    if version.tags.get(name) == old.uri:
        set_or_clear(
            new,
            functools.partial(write, name),
            functools.partial(client.delete_model_version_tag, model, number, name),
        )


def set_or_clear(
    value: str | None, write: Callable[[str], None], delete: Callable[[], None]
) -> None:
    """Under basic auth, to delete a tag takes MANAGE, and to empty it only EDIT."""
    if value is not None:
        return write(value)
    try:
        delete()
    except MlflowException as error:
        if error.error_code == "PERMISSION_DENIED":
            write("")
        elif error.error_code != "RESOURCE_DOES_NOT_EXIST":  # else another caller was faster
            raise


def _attempt(write: Callable[[], object], failure: str, advice: str) -> list[str]:
    try:
        write()
    except Exception as error:
        return [f"{failure} ({summarize(error, 200)}). {advice}"]
    return []
