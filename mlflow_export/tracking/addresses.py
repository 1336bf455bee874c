"""An address is a registered model that we created, whose versions are verified exports."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from mlflow.exceptions import MlflowException

from mlflow_export.errors import ExportError, UsageError
from mlflow_export.tracking import links, tags
from mlflow_export.tracking.claims_ledger import EXPERIMENT
from mlflow_export.tracking.damage import lost_files
from mlflow_export.tracking.lookup import Published
from mlflow_export.tracking.registering import create_model, create_version, tags_of
from mlflow_export.tracking.registry import list_versions
from mlflow_export.tracking.resolve import Source
from mlflow_export.tracking.store import Store, if_visible, store_errors
from mlflow_export.tracking.verdicts import set_or_clear

ACTIVE_STAGES = ("Production", "Staging")
DELETED, DAMAGED = LOST = ("was deleted", "has lost files")

_UNREGISTERED = "unregistered models"
_COPY = re.compile(r"models:/[^/]+/\d+")


class Owner(NamedTuple):
    """What an address is for. Two sources, or two labels, would take turns at its aliases."""

    source: str
    label: str

    @classmethod
    def of(cls, model: str | None, label: str) -> Self:
        """`model` is the source's registered name, if it has one."""
        return cls(_UNREGISTERED if model is None else f"models:/{model}", label)


class Entry(NamedTuple):
    """What one version of an address stands for. No two of them stand for the same."""

    source: str
    created: int | None
    """When the source version was created, since a deleted model frees its name and numbers."""
    export: str

    def is_same(self, other: Entry) -> bool:
        """A source that is no version has several spellings, so its export alone counts."""
        if self.created is None:
            return other.created is None and self.export == other.export
        return self == other


class Mark(NamedTuple):
    """An alias, or a stage."""

    name: str
    is_stage: bool = False

    def on(self, model: str) -> str:
        return f"models:/{model}{'/' if self.is_stage else '@'}{self.name}"


@dataclass(frozen=True)
class Version:
    number: int
    entry: Entry | None
    """None if someone else added the version."""
    stage: str = "None"
    is_ready: bool = True

    @classmethod
    def of(cls, version: Any) -> Self:
        entry = None
        # A copy has its original's tags.
        if holds_export(version) and not _COPY.fullmatch(version.source or ""):
            values = tags_of(version)
            created = values.get(tags.SOURCE_CREATED, "")
            entry = Entry(
                values.get(tags.SOURCE, ""),
                int(created) if created.isdecimal() else None,
                values[tags.EXPORT],
            )
        stage = version.current_stage or "None"
        return cls(int(version.version), entry, stage, version.status == "READY")


@dataclass(frozen=True)
class Address:
    """What the registry has under an address's name, which may be nothing, or someone else's."""

    name: str
    exists: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)
    aliases: Mapping[str, int] = field(default_factory=dict)
    versions: Sequence[Version] = ()
    """In ascending order."""

    @classmethod
    def of(cls, model: Any, versions: Iterable[Version] = ()) -> Self:
        aliases = {alias: int(number) for alias, number in model.aliases.items()}
        ordered = sorted(versions, key=lambda version: version.number)
        return cls(model.name, True, tags_of(model), aliases, ordered)

    def uri(self, version: Version) -> str:
        return f"models:/{self.name}/{version.number}"

    def find(self, entry: Entry) -> Version | None:
        return next(self._holding(entry), None)

    def under(self, mark: Mark) -> Version | None:
        """The version that MLflow loads for the alias or stage."""
        if mark.is_stage:
            return next((v for v in reversed(self.versions) if v.stage == mark.name), None)
        return next((v for v in self.versions if v.number == self.aliases.get(mark.name)), None)

    def twins(self) -> Iterator[tuple[Version, Version]]:
        """Each version that repeats an earlier one, with that."""
        first: dict[Entry | str, Version] = {}
        for version in self.versions:
            if (entry := version.entry) and version.is_ready:
                original = first.setdefault(entry if entry.created else entry.export, version)
                if original is not version:
                    yield version, original

    def refusal(self, owner: Owner) -> str | None:
        """Why `owner` may not write to it."""
        actual = Owner(self.tags.get(tags.REGISTERED_FROM, ""), self.tags.get(tags.LABEL, ""))
        if owner.source == f"models:/{self.name}":
            problem = "that is the source's own name"
        elif not self.exists or actual == owner:
            return None
        elif not actual.source:
            problem = "mlflow-export did not create that registered model, and leaves it alone"
        else:
            problem = (
                f"it holds the {actual.label} exports of {actual.source}, and these are "
                f"{owner.label} exports of {owner.source}"
            )
        return f"Cannot register under '{self.name}': {problem}. Choose another name."

    def _holding(self, entry: Entry) -> Iterator[Version]:
        return (v for v in self.versions if v.is_ready and v.entry and entry.is_same(v.entry))


def is_address(registered_model: Any) -> bool:
    """Whether we created this registered model. A search result of Unity Catalog cannot tell."""
    return tags.REGISTERED_FROM in tags_of(registered_model)


def holds_export(version: Any) -> bool:
    """Whether this is a version of an address, or a copy of one."""
    return tags.EXPORT in tags_of(version)


def has_watchers(store: Store) -> bool:
    """Whether a watcher has ever run on this store, as far as this user can see."""
    with store_errors(f"look for the experiment {EXPERIMENT}"):
        return bool(store.client.search_experiments(filter_string=f"name LIKE '%{EXPERIMENT}%'"))


def read_model(store: Store, name: str) -> Any:
    """The registered model, or None."""
    store.service.require_name(name)
    with store_errors(f"look up the registered model '{name}'"):
        return if_visible(store.client.get_registered_model, name)


def read_address(store: Store, name: str) -> Address:
    if (model := read_model(store, name)) is None:
        return Address(name)
    versions = list_versions(store, "", name) if is_address(model) else ()
    return Address.of(model, map(Version.of, versions))


def open_address(store: Store, name: str, owner: Owner) -> Address:
    """Read the address, creating it if need be. Raises `UsageError` unless it is `owner`'s."""
    address = read_address(store, name)
    if not address.exists and address.refusal(owner) is None:
        values = {tags.REGISTERED_FROM: owner.source, tags.LABEL: owner.label}
        text = links.about_address(owner.source, owner.label)
        with store_errors(f"create the registered model '{name}'"):
            try:
                create_model(store, name, values, text)
            except MlflowException:  # another process may just have made it
                if read_model(store, name) is None:
                    raise
        address = read_address(store, name)
    if refusal := address.refusal(owner):
        raise UsageError(refusal)
    return address


def add_version(store: Store, name: str, entry: Entry, export: Published) -> str:
    """One call, so that no kill leaves a version without its tags. Return its URI."""
    values = {tags.SOURCE: entry.source, tags.LABEL: export.label, tags.EXPORT: export.uri}
    if entry.created is not None:
        values[tags.SOURCE_CREATED] = str(entry.created)
    text = links.about_entry(store, export.model, entry.source, entry.created is not None)
    run_id = export.model.source_run_id or None
    with store_errors(f"register {export.uri} under '{name}'"):
        return create_version(store, name, export.model.model_id, run_id, values, text)


def remove_twin(store: Store, address: Address, twin: Version, original: Version) -> None:
    """MLflow's client repeats a request whose answer was lost, and then the registry has two."""
    for alias, number in address.aliases.items():
        if number == twin.number:
            move(store, address.name, Mark(alias), original.number)
    if twin.stage in ACTIVE_STAGES and original.stage not in (twin.stage, "Production"):
        with store_errors(f"set the stage of {address.uri(original)}"):
            _transition(store, address.name, original.number, twin.stage)
    with store_errors(f"delete {address.uri(twin)}, which repeats version {original.number}"):
        try:
            store.client.delete_model_version(address.name, str(twin.number))
        except MlflowException as error:
            if error.error_code not in ("NOT_FOUND", "RESOURCE_DOES_NOT_EXIST"):  # one was faster
                raise


def move(store: Store, name: str, mark: Mark, number: int) -> None:
    """In one step, and so that no other version stays in the stage: the highest would be loaded."""
    with store_errors(f"move {mark.on(name)} to version {number}"):
        if mark.is_stage:
            _transition(store, name, number, mark.name, alone=True)
        else:
            store.client.set_registered_model_alias(name, mark.name, str(number))


def remove(store: Store, name: str, mark: Mark, number: int) -> None:
    with store_errors(f"take {mark.on(name)} from version {number}"):
        if mark.is_stage:
            _transition(store, name, number, "Archived")
        else:
            store.client.delete_registered_model_alias(name, mark.name)


def tag_address(store: Store, name: str, key: str, value: str | None) -> None:
    if not store.service.tags:
        return
    with store_errors(f"tag the registered model '{name}'"):
        set_or_clear(
            value and store.service.fitted(value),
            functools.partial(store.client.set_registered_model_tag, name, key),
            functools.partial(store.client.delete_registered_model_tag, name, key),
        )


def standing_export(store: Store, uri: str) -> Published:
    """The export as it is now. Raises `UnfitError` if nothing may be led to it."""
    with store_errors(f"look up {uri}"):
        try:
            model = store.client.get_logged_model(uri.removeprefix("models:/"))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # one that is hidden may be well
                raise
            raise UnfitError(uri, DELETED) from None
    if tags.FAILED in model.tags or model.status != "READY":
        raise UnfitError(uri, "failed a recheck")
    if lost_files(store, model) is not None:
        raise UnfitError(uri, DAMAGED)
    return Published(model)


def export_held_by(store: Store, source: Source) -> Published | None:
    """The export that `source` is, if it was named as a version of an address."""
    if source.version is None or not holds_export(source.version):
        return None
    return standing_export(store, tags_of(source.version)[tags.EXPORT])


class UnfitError(ExportError):
    def __init__(self, uri: str, fault: str) -> None:
        super().__init__(f"{uri} {fault}.")
        self.uri, self.fault = uri, fault


def _transition(store: Store, name: str, number: int, stage: str, alone: bool = False) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # that stages are deprecated
        store.client.transition_model_version_stage(name, str(number), stage, alone)
