"""What each kind of registry can do. No other code tests a registry's URI."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mlflow_export.errors import UsageError

_GAP = b" ... "


@dataclass(frozen=True)
class Service:
    title: str
    stages: bool = True
    aliases: bool = True
    tags: bool = True
    searches: bool = True
    """A search takes a pattern and an order, and its results have their tags and aliases."""
    searches_by_tag: bool = True
    """A search for versions needs no name."""
    copies_files: bool = False
    """A version's files are a copy in the registry's own storage, and outlive their source."""
    needs_signature: bool = False
    """A model is registered only if its signature has outputs."""
    in_catalog: bool = False
    """Names are `catalog.schema.model`."""
    has_mlflow_pages: bool = False
    """Its versions are shown in MLflow's own UI, whose addresses a link can use."""
    tag_bytes: int = 5000

    def require_stages(self, wanted_by: str) -> None:
        if not self.stages:
            raise UsageError(f"{wanted_by} names a stage, and {self._lacks('stages')}")

    def require_aliases(self, wanted_by: str) -> None:
        if not self.aliases:
            raise UsageError(f"{wanted_by} names an alias, and {self._lacks('aliases')}")

    def is_name(self, name: str) -> bool:
        return not self.in_catalog or bool(re.fullmatch(r"[^./\s]+(\.[^./\s]+){2}", name))

    def require_name(self, name: str) -> None:
        if not self.is_name(name):
            raise UsageError(
                f"'{name}' is no model's name in {self.title}.\n"
                "Write CATALOG.SCHEMA.MODEL, without spaces or slashes, or check "
                "MLFLOW_REGISTRY_URI."
            )

    def fitted(self, value: str) -> str:
        """A tag's value, without its middle if it is too long: a status ends with its stamp."""
        if len(text := value.encode(errors="replace")) <= self.tag_bytes:
            return value
        half = (self.tag_bytes - len(_GAP)) // 2
        return (text[:half] + _GAP + text[-half:]).decode(errors="ignore")

    def tag_filter(self, key: str, value: str) -> str:
        """For the versions with this tag. Unity Catalog refuses it."""
        query = f"tags.`{key}` = '{value}'"
        return query if self.searches_by_tag else f"name LIKE '%' AND {query}"

    def _lacks(self, what: str) -> str:
        instead = "a version's number, or created_since in a rule"
        if self.aliases or self.stages:
            instead = "an alias" if self.aliases else "a stage"
        return f"{self.title} has no {what}.\nUse {instead}, or check MLFLOW_REGISTRY_URI."


MLFLOW = Service("MLflow's registry", has_mlflow_pages=True)
_BY_SCHEME = {
    "databricks": Service(
        "Databricks' workspace registry", aliases=False, searches_by_tag=False, copies_files=True
    ),
    "databricks-uc": Service(
        "Unity Catalog",
        stages=False,
        searches=False,
        searches_by_tag=False,
        copies_files=True,
        needs_signature=True,
        in_catalog=True,
        tag_bytes=1000,
    ),
    "uc": Service(
        "the open-source Unity Catalog",
        stages=False,
        aliases=False,
        tags=False,
        searches=False,
        searches_by_tag=False,
        copies_files=True,
        in_catalog=True,
    ),
}


def service_of(registry_uri: str) -> Service:
    return _BY_SCHEME.get(registry_uri.partition(":")[0], MLFLOW)


def is_databricks(tracking_uri: str) -> bool:
    return tracking_uri.partition(":")[0] == "databricks"
