"""Registers the watcher's webhook on an MLflow server."""

from __future__ import annotations

from dataclasses import dataclass

from mlflow.exceptions import MlflowException

from mlflow_export.errors import UsageError, summarize
from mlflow_export.tracking.store import Store, all_pages, is_refusal, store_errors

_EVENTS = ["model_version.created", "model_version_alias.created", "model_version_tag.deleted"]


@dataclass(frozen=True)
class Registered:
    webhook_id: str
    is_new: bool
    problem: str | None
    """Why the server's test delivery did not arrive."""


def register_webhook(store: Store, name: str, url: str, secret: str) -> Registered:
    """Create the webhook `name`, or bring it up to date, and have the server try it."""
    if not store.registry_uri.removeprefix("export+").startswith(("http://", "https://")):
        raise UsageError(
            "Only an `mlflow server` sends these webhooks, and the registry is not one.\n"
            "Set MLFLOW_TRACKING_URI to the server's address."
        )
    client = store.client
    settings = {"url": url, "events": _EVENTS, "secret": secret, "status": "ACTIVE"}
    with store_errors("register the webhook"):
        try:
            known = next((w for w in all_pages(client.list_webhooks) if w.name == name), None)
            if known is None:
                webhook = client.create_webhook(name, description="Wakes the watcher.", **settings)
            else:
                webhook = client.update_webhook(known.webhook_id, **settings)
        except MlflowException as error:
            if error.error_code == "ENDPOINT_NOT_FOUND":
                raise UsageError(
                    "The server has no webhooks, which came with MLflow 3.3.\n"
                    "Upgrade it, or do without: the watcher also sweeps at its --interval."
                ) from error
            if not is_refusal(error):
                raise
            raise UsageError(
                f"The server refused the webhook: {summarize(error)}\n"
                "It takes webhooks from an administrator, and needs a SQL store. For an http:// "
                "or private address, start it with MLFLOW_WEBHOOK_ALLOWED_SCHEMES=http,https and "
                "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS=true."
            ) from error
        trial = client.test_webhook(webhook.webhook_id)
    problem = trial.error_message or f"{trial.response_status} {trial.response_body}"
    return Registered(webhook.webhook_id, known is None, None if trial.success else problem[:600])
