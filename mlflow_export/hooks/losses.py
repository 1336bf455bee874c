"""Notices that an export which a version calls verified was deleted, or has lost files."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Collection, Iterable
from typing import Any

from mlflow_export.errors import StoreError
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.plan import Lost, Plan
from mlflow_export.tracking.census import Census
from mlflow_export.tracking.registry import VersionId
from mlflow_export.tracking.store import Store

_LISTED_A_ROUND = 3
_UNLISTED_A_ROUND = 10
_REST = 10
"""A round is followed by a pause this many times as long, which spares a large or ailing store."""


class Links:
    """The versions that call each export verified, gathered in the course of a sweep."""

    def __init__(self) -> None:
        self.versions: dict[str, list[Any]] = {}

    def add(self, found: Plan) -> None:
        for want in found.wants:
            if want.state and want.state.status == "verified":
                self.versions.setdefault(want.state.text, []).append(found.version)


class Losses:
    def __init__(self, store: Store) -> None:
        self.known: dict[VersionId, Lost] = {}
        self._store = store
        self._asked: dict[str, float] = {}
        self._next_round = 0.0
        self._error: str | None = None

    @property
    def uris(self) -> set[str]:
        return {uri for lost in list(self.known.values()) for uri in lost}

    def search(self, links: Links) -> bool:
        """List the exports, and look into a few. Return whether a loss was found."""
        if not links.versions or (started := time.monotonic()) < self._next_round:
            return False
        self._asked = {uri: at for uri, at in self._asked.items() if uri in links.versions}
        found: list[str] = []
        try:
            census = Census(self._store)
            for uris, most in (
                (links.versions.keys() - census.uris, _UNLISTED_A_ROUND),
                (links.versions.keys() & census.uris, _LISTED_A_ROUND),
            ):
                self._ask(census, links, uris, most, found)
            self._error = None
        except StoreError as error:
            if self._error is None:
                message = f"Exports count as whole until they can be looked at. {error}"
                event("exports_unchecked", message, logging.WARNING)
            self._error = str(error)
        self._next_round = time.monotonic() + _REST * (time.monotonic() - started)
        return bool(found)

    def note(self, version: VersionId, uri: str, loss: str) -> None:
        self.known[version] = {**self.known.get(version, {}), uri: loss}
        message = f"{version.uri}: the export {uri} is lost: {loss}"
        event("lost", message, logging.WARNING, model=version.uri, model_uri=uri)

    def forget(self, version: VersionId, uris: Iterable[str]) -> None:
        """A job has found these whole, as after a restore."""
        if lost := self.known.get(version):
            whole = set(uris)
            self.known[version] = {uri: why for uri, why in lost.items() if uri not in whole}

    def _ask(
        self, census: Census, links: Links, uris: Collection[str], most: int, found: list[str]
    ) -> None:
        """Ask about those that have waited longest, until `most` have shown no loss."""
        # In random order at first, so that single passes do not all look at the same few.
        for uri in sorted(uris, key=lambda uri: (self._asked.get(uri, 0), random.random())):
            self._asked[uri] = time.monotonic()
            if (loss := census.loss_of(uri, links.versions[uri])) is None:
                if (most := most - 1) == 0:
                    return
                continue
            found.append(uri)
            for version in map(VersionId.of, links.versions[uri]):
                self.note(version, uri, loss)
