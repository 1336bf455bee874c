"""The `export+<scheme>://…` registry store: MLflow's own, which also notifies the watcher.

MLflow imports this in every process that opens a registry, so it keeps to the standard library.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import json
import logging
import os
import threading
import time
import urllib.request
import weakref
from collections.abc import Callable
from typing import Any

from mlflow_export.errors import UsageError, summarize
from mlflow_export.hooks.signing import required_secret, signed_headers
from mlflow_export.tracking import private

URL_VARIABLE = "MLFLOW_EXPORT_WEBHOOK_URL"

_EVENTS = {
    "create_model_version": ("model_version", "created"),
    "transition_model_version_stage": ("model_version", "updated"),
    "set_registered_model_alias": ("model_version_alias", "created"),
    "delete_registered_model_alias": ("model_version_alias", "deleted"),
    "rename_registered_model": ("registered_model", "updated"),
}
_TIMEOUT_SECONDS = 5
_EXIT_WAIT_SECONDS = 0.5
_MAX_UNDER_WAY = 32

_log = logging.getLogger(__name__)


class _Messenger:
    """Sends each notification in a thread. If one is lost, the next sweep finds the change."""

    def __init__(self) -> None:
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._has_complained = False

    def send(self, payload: dict[str, Any]) -> None:
        if len(self._threads) < _MAX_UNDER_WAY:
            thread = threading.Thread(target=self._post, args=(payload,), daemon=True)
            thread.start()
            self._threads.add(thread)

    def linger(self) -> None:
        """Wait briefly at exit, or a script that ends with a transition would notify nobody."""
        deadline = time.monotonic() + _EXIT_WAIT_SECONDS
        for thread in list(self._threads):
            thread.join(max(0, deadline - time.monotonic()))

    def _post(self, payload: dict[str, Any]) -> None:
        try:
            url = os.environ.get(URL_VARIABLE, "").strip()
            if not url.startswith(("http://", "https://")):
                raise UsageError(f"Set {URL_VARIABLE} to http://HOST:PORT/webhook.")
            body = json.dumps(payload).encode()
            headers = signed_headers(required_secret(), body) | {"content-type": "application/json"}
            request = urllib.request.Request(url, body, headers)
            urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS).close()
        except Exception as error:
            if not self._has_complained:
                _log.warning(
                    "mlflow-export could not wake the watcher, which will see the change at its "
                    "next sweep. %s",
                    summarize(error),
                )
            self._has_complained = True
        else:
            self._has_complained = False


_messenger = _Messenger()
atexit.register(_messenger.linger)


def open_store(store_uri: str, tracking_uri: str | None = None) -> Any:
    """Return a new store of the usual class, so that MLflow's checks of its type still hold."""
    uri = store_uri.partition("+")[2]
    build = private.registry_store_builder(uri)
    takes_tracking_uri = "tracking_uri" in inspect.signature(build).parameters
    store = build(store_uri=uri, **({"tracking_uri": tracking_uri} if takes_tracking_uri else {}))
    for method, (entity, action) in _EVENTS.items():
        setattr(store, method, _announcing(getattr(store, method), entity, action))
    return store


def _announcing(method: Callable[..., Any], entity: str, action: str) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def announce(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        with contextlib.suppress(Exception):  # the change succeeded, so the call must not raise
            given = signature.bind(*arguments, **keywords).arguments
            name = given.get("new_name") or given["name"]
            _messenger.send({"entity": entity, "action": action, "data": {"name": name}})
        return result

    return announce
