"""Writes to MLflow: the export run, a LoggedModel for each export, and the pointers, last."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.entities import LoggedModelInput, LoggedModelOutput

from mlflow_export.errors import summarize
from mlflow_export.records.manifest import Check, Manifest
from mlflow_export.tracking import tags
from mlflow_export.tracking.endings import end_run, new_run
from mlflow_export.tracking.heartbeat import Heartbeat, beat
from mlflow_export.tracking.links import list_exports_on
from mlflow_export.tracking.lookup import FLAVOR_PARAM, Published
from mlflow_export.tracking.measurements import log_metrics
from mlflow_export.tracking.resolve import Source, plain_artifacts, run_of
from mlflow_export.tracking.store import Store, if_visible, store_errors
from mlflow_export.tracking.succession import record_takeover

_MAX_TAG_LENGTH = 5000
_MAX_NAME_LENGTH = 160


class ExportRun:
    """The run that holds a call's logs and has its exports as outputs."""

    def __init__(self, store: Store, source: Source, started: float, run_id: str | None) -> None:
        """Make a run, or adopt `run_id`, which its maker will end."""
        self._store, self._client, self._source = store, store.client, source
        self._adopted = run_id is not None
        with store_errors("start the export run"), contextlib.ExitStack() as stack:
            if run_id is None:
                create = functools.partial(
                    self._client.create_run,
                    start_time=int(started * 1000),
                    run_name=f"export-{_model_name(source.name)}",
                    tags={tags.SOURCE: source.uri} | beat(),
                )
                start = functools.partial(store.create_in, source.experiment_id, create)
                run = stack.enter_context(new_run(self._client, start))
            else:
                run = self._client.get_run(run_id)
                self._client.set_tag(run_id, tags.SOURCE, source.uri, synchronous=True)
            self.id: str = run.info.run_id
            if source.model is not None:
                # It takes the right to edit the source; the tag above links the two without that.
                inputs = [LoggedModelInput(source.model.model_id)]
                if_visible(functools.partial(self._client.log_inputs, self.id, models=inputs))
            self._heartbeat = Heartbeat(self._client, self.id, self._adopted)

    def publish(
        self,
        folder: Path,
        manifest: Manifest,
        metrics: Mapping[str, float],
        seal: Callable[[str], None],
        replaces: Sequence[Published] = (),
    ) -> Published:
        """Upload `folder`, which `seal` completes once it is told the new model's id."""
        assert manifest.check is not None
        notes = "\n".join(manifest.notes)[:_MAX_TAG_LENGTH]
        libraries = [library.model_dump() for library in manifest.libraries]
        create = functools.partial(
            self._client.create_logged_model,
            name=f"{_model_name(self._source.name)}-{manifest.label}",
            source_run_id=self.id,
            model_type=manifest.target,
            tags={
                tags.SOURCE: self._source.uri,
                tags.TARGET: manifest.target,
                tags.KEY: manifest.key,
                tags.LABEL: manifest.label,
                tags.IDENTITY: self._source.identity,
            }
            | check_tags(manifest.check)
            | ({tags.REPLACES: " ".join(old.uri for old in replaces)} if replaces else {})
            | ({tags.LIBRARIES: json.dumps(libraries)} if libraries else {})
            | ({tags.NOTES: notes} if notes else {}),
            params={FLAVOR_PARAM: self._source.flavor} | _flat(manifest.options),
        )
        with store_errors(f"publish the {manifest.label} export"):
            model = self._store.create_in(self._source.experiment_id, create)
            with _failing_on_error(self._client, model):
                seal(model.model_id)
                self._client.log_model_artifacts(model.model_id, str(folder))
                figures = _figures(manifest.check) | dict(metrics)
                log_metrics(self._store, self.id, model.model_id, figures)
                self._client.log_outputs(self.id, [LoggedModelOutput(model.model_id, 0)])
                return Published(self._client.finalize_logged_model(model.model_id, "READY"))

    def keep(self, folder: Path, artifact_path: str | None = None) -> None:
        with store_errors("upload the run's logs"):
            self._client.log_artifacts(self.id, str(folder), artifact_path)

    def end(self, status: str) -> None:
        self._heartbeat.stop()
        if not self._adopted:
            with store_errors("end the export run"):
                end_run(self._client, self.id, status)


def log_source(store: Store, source: Source) -> Source:
    """Log a file or folder from outside MLflow, so that its exports have something to link to."""
    if source.is_logged:
        return source
    name, run_id = _model_name(source.name), run_of(source.uri)
    own_uri = f"runs:/{run_id}/{name}"
    if run_id and (own_uri == source.uri or plain_artifacts(store, own_uri) != set()):
        name += "-file"  # or it would take over what that URI means
    create = functools.partial(
        store.client.create_logged_model,
        name=name,
        source_run_id=run_id,
        tags={tags.CONTENT: source.identity, tags.ORIGIN: _without_secrets(source.uri)}
        | ({tags.FILE: source.file_hash} if source.file_hash else {}),
    )
    with store_errors(f"log {source.name}"):
        model = store.create_in(None, create)
        with _failing_on_error(store.client, model):
            store.client.log_model_artifacts(model.model_id, str(source.folder))
            model = store.client.finalize_logged_model(model.model_id, "READY")
    uri = f"models:/{model.model_id}" if source.version is None else source.uri
    return replace(source, uri=uri, model=model)


def point_to(store: Store, source: Source, export: Published) -> list[str]:
    """Set the source's pointer tags. Return a warning for each that was refused."""
    client, name = store.client, tags.pointer(export.label)
    writes: dict[str, Callable[[], None]] = {}
    if source.model is not None and source.model.tags.get(name) != export.uri:
        writes[f"models:/{source.model.model_id}"] = functools.partial(
            client.set_logged_model_tags, source.model.model_id, {name: export.uri}
        )
    version = source.version if store.service.tags else None
    if version is not None and version.tags.get(name) != export.uri:
        writes[source.uri] = functools.partial(_tag_version, client, version, name, export.uri)
    if source.model is None and version is None and source.run is not None:
        writes[f"the run {source.run.info.run_id}"] = functools.partial(
            client.set_tag, source.run.info.run_id, name, export.uri, synchronous=True
        )
    record_takeover(store, source, export)
    warnings = []
    for holder, write in writes.items():
        try:
            write()
        except Exception as error:
            warnings.append(
                f"The tag {name} could not be set on {holder} ({summarize(error, 200)}). "
                "The export is published; `mlflow-export list` finds it."
            )
    if source.version is not None:
        list_exports_on(store, source.version.name, str(source.version.version))
    return warnings


def _tag_version(client: Any, version: Any, name: str, value: str) -> None:
    current = client.get_model_version(version.name, version.version)
    if (current.creation_timestamp, current.source) != (version.creation_timestamp, version.source):
        raise LookupError("the version was deleted, and its number now belongs to another model")
    client.set_model_version_tag(version.name, version.version, name, value)


@contextlib.contextmanager
def _failing_on_error(client: Any, model: Any) -> Iterator[None]:
    """Only READY models are ever found, so one that a kill leaves PENDING does no harm either."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):
            if client.get_logged_model(model.model_id).status != "READY":
                client.finalize_logged_model(model.model_id, "FAILED")
        raise


def _model_name(name: str) -> str:
    """LoggedModel names cannot hold these characters."""
    return re.sub(r"""[/:.%"']""", "_", name)[:_MAX_NAME_LENGTH] or "model"


def _without_secrets(uri: str) -> str:
    return re.sub(r"//[^/@]*@|\?.*", lambda match: "//" * match[0].startswith("//"), uri)


def _flat(options: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    return {
        f"{scope}.{name}": (value if isinstance(value, str) else json.dumps(value))[:500]
        for scope, values in options.items()
        for name, value in values.items()
    }


def _figures(check: Check) -> dict[str, float]:
    used = [o.tolerance_used for o in check.outputs if o.tolerance_used is not None]
    agreements = [o.agreement for o in check.outputs if o.agreement is not None]
    figures = {
        "rows": check.rows,
        "max_abs_error": check.max_abs_error,
        "tolerance_used": max(used, default=None),
        "label_agreement": min(agreements, default=None),
    }
    if (accuracy := check.accuracy) is not None:
        figures |= {"accuracy": accuracy.export, "accuracy_drop": accuracy.drop}
    return {name: float(value) for name, value in figures.items() if value is not None}


def check_tags(check: Check) -> dict[str, str]:
    return {tags.CHECK: _in_short(check), tags.REVISION: str(check.revision)}


def _in_short(check: Check) -> str:
    cuts: tuple[Any, ...] = (
        {"outputs": {"__all__": {"row_errors"}}},
        {"outputs"},
        {"outputs", "warnings", "runs", "batch_sizes"},
    )
    texts = (check.model_dump_json(exclude=cut) for cut in cuts)
    return next(text for text in texts if len(text) <= _MAX_TAG_LENGTH)
