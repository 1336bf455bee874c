"""`--register`: makes each verified export a version of an address."""

from __future__ import annotations

import contextlib
import textwrap
import time
from collections.abc import Iterable, Iterator

from mlflow_export.errors import ExportError, StoreError, UsageError
from mlflow_export.pipeline.address_name import AddressName, require_valid
from mlflow_export.records.results import Export, ExportResult
from mlflow_export.tracking import addresses, claims
from mlflow_export.tracking.addresses import Entry, Owner
from mlflow_export.tracking.registry import VersionId, read_version
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store

_PAUSE_SECONDS = 0.3
_PATIENCE_SECONDS = 2 * claims.LEASE_SECONDS


def require_free(
    store: Store, name: AddressName | None, source: Source, labels: Iterable[str]
) -> None:
    """Refuse a name that is taken, before anything is converted."""
    if name is None:
        return
    for label in labels:
        require_valid(address := name.of(source.name, label))
        model = addresses.read_model(store, address)
        found = addresses.Address(address) if model is None else addresses.Address.of(model)
        if refusal := found.refusal(_owner(source, label)):
            raise UsageError(refusal)


def registered(
    store: Store, name: AddressName | None, source: Source, result: ExportResult
) -> ExportResult:
    """Register what is verified. An export that cannot be registered counts as failed."""
    if name is None:
        return result
    exports = []
    for export in result.exports:
        address = name.of(source.name, export.label)
        try:
            uri = _register(store, address, source, export) if export.ok else None
        except ExportError as error:
            exports.append(unregistered(export, str(error)))
        else:
            exports.append(export.model_copy(update={"registered_as": uri}))
    return result.model_copy(update={"exports": tuple(exports)})


def unregistered(export: Export, reason: str) -> Export:
    headline = f"{export.label}: published as {export.model_uri}, but not registered"
    message = f"{headline}\n{textwrap.indent(reason, '  ')}"
    return export.model_copy(update={"status": "failed", "model_uri": None, "error": message})


def claim_subject(source: str) -> str:
    """One claim covers all the addresses of a registered model, whose URI is `source`."""
    return f"addresses of {source}"


def _register(store: Store, name: str, source: Source, export: Export) -> str:
    assert export.model_uri is not None
    owner = _owner(source, export.label)
    created = None if source.version is None else source.version.creation_timestamp
    entry = Entry(source.uri, created, export.model_uri)
    address = addresses.open_address(store, name, owner)
    if address.find(entry) is None or any(address.twins()):
        with _in_turn(store, claim_subject(owner.source)):
            if source.version is not None:
                read_version(store, VersionId.of(source.version))
            published = addresses.standing_export(store, entry.export)
            if addresses.open_address(store, name, owner).find(entry) is None:
                addresses.add_version(store, name, entry, published)
            address = addresses.open_address(store, name, owner)
            for twin, original in address.twins():
                addresses.remove_twin(store, address, twin, original)
    if (version := address.find(entry)) is None:
        raise StoreError(
            f"The registry does not list the new version of '{name}'. Repeat the call."
        )
    return address.uri(version)


@contextlib.contextmanager
def _in_turn(store: Store, subject: str) -> Iterator[None]:
    """Keep watchers out, if there are any, and if this user may write to or create a ledger.

    Without a claim, a version that two callers both made is found, and removed, afterwards.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with contextlib.ExitStack() as stack:
        while addresses.has_watchers(store):
            try:
                stack.enter_context(claims.claimed(store, subject, lambda: None))
            except claims.ClaimedError:
                if time.monotonic() < deadline:
                    time.sleep(_PAUSE_SECONDS)
                    continue
                raise ExportError("A watcher is still registering this model. Try again.") from None
            except StoreError as error:
                if getattr(error.__cause__, "error_code", None) != "PERMISSION_DENIED":
                    raise
            break
        yield


def _owner(source: Source, label: str) -> Owner:
    return Owner.of(None if source.version is None else source.version.name, label)
