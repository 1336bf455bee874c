"""Which exports still exist, asked in bulk."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mlflow.exceptions import MlflowException

from mlflow_export.tracking import tags
from mlflow_export.tracking.damage import damage_of
from mlflow_export.tracking.services import is_databricks
from mlflow_export.tracking.store import Store, all_pages, is_refusal, store_errors

_PAGE = 1000
_PAGE_ON_DATABRICKS = 50
_EXPERIMENTS_A_SEARCH = 500


class Census:
    """The complete exports in the active experiments that we may see, when this was made."""

    def __init__(self, store: Store) -> None:
        self._store, client = store, store.client
        page = _PAGE_ON_DATABRICKS if is_databricks(store.tracking_uri) else _PAGE
        with store_errors("list the exports"):
            experiments = all_pages(client.search_experiments, max_results=_PAGE)
            self._experiments = [experiment.experiment_id for experiment in experiments]
            models = self._search(client.search_logged_models, f"tags.{tags.KEY} != ''", page)
            self.uris = {f"models:/{m.model_id}" for m in models if m.status == "READY"}

    def loss_of(self, uri: str, versions: Sequence[Any]) -> str | None:
        """What happened to the export that `versions` point to. None if it is whole, or hidden."""
        model_id = uri.removeprefix("models:/")
        with store_errors(f"look up {uri}"):
            try:
                model = self._store.client.get_logged_model(model_id)
            except MlflowException as error:
                if not is_refusal(error):
                    raise
                is_gone = error.error_code == "RESOURCE_DOES_NOT_EXIST"
                return "it was deleted" if is_gone or self._was_here(model_id, versions) else None
        return damage_of(self._store, model) if model.status == "READY" else "it was withdrawn"

    def _was_here(self, model_id: str, versions: Sequence[Any]) -> bool:
        """Whether we may see the run that made the model, and so the experiment that held it.

        Basic auth refuses a deleted model with the same answer as one that we may not see.
        """
        for source in _patterns(versions):
            query = f"tags.{tags.SOURCE} LIKE '{source}'"
            for run in self._search(self._store.client.search_runs, query, _PAGE):
                made = run.outputs.model_outputs if run.outputs else ()
                if any(output.model_id == model_id for output in made):
                    return True
        return False

    def _search(self, search: Any, query: str, page: int) -> Iterator[Any]:
        for start in range(0, len(self._experiments), _EXPERIMENTS_A_SEARCH):
            some = self._experiments[start : start + _EXPERIMENTS_A_SEARCH]
            yield from all_pages(search, experiment_ids=some, filter_string=query, max_results=page)


def _patterns(versions: Iterable[Any]) -> set[str]:
    """For the URIs under which these versions' model may have been exported."""

    def plain(text: str) -> str:
        return re.sub(r"[^\w .:/-]", "_", text)

    return {
        pattern
        for version in versions
        for pattern in (f"models:/{plain(version.name)}/%", plain(version.source or ""))
    }
