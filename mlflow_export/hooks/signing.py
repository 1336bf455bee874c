"""Webhook signatures in MLflow's and Databricks' formats, with the standard library alone."""

from __future__ import annotations

import base64
import hmac
import os
import time
import uuid
from collections.abc import Mapping

from mlflow_export.errors import UsageError

SECRET_VARIABLE = "MLFLOW_EXPORT_WEBHOOK_SECRET"
MAX_AGE_SECONDS = 300

_DELIVERY = "x-mlflow-delivery-id"
_TIMESTAMP = "x-mlflow-timestamp"
_SIGNATURE = "x-mlflow-signature"
_DATABRICKS_SIGNATURE = "x-databricks-signature"


def required_secret() -> str:
    # Stripped, because a secret that is read from a file tends to end in a line feed.
    if secret := os.environ.get(SECRET_VARIABLE, "").strip():
        return secret
    raise UsageError(
        f"Webhooks are signed with a secret, and {SECRET_VARIABLE} is not set.\n"
        "Make one with `openssl rand -hex 32`, and give the same to the watcher and its senders."
    )


def signed_headers(secret: str, body: bytes) -> dict[str, str]:
    """The headers with which MLflow would send `body` now."""
    headers = {_DELIVERY: str(uuid.uuid4()), _TIMESTAMP: str(int(time.time()))}
    return headers | {_SIGNATURE: _mlflow_signature(secret, headers, body)}


def is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    """`headers` has lower-case names."""
    if _SIGNATURE in headers:
        given, right = headers[_SIGNATURE], _mlflow_signature(secret, headers, body)
    else:
        given, right = headers.get(_DATABRICKS_SIGNATURE, ""), _digest(secret, body).hex()
    return hmac.compare_digest(given.encode(), right.encode())


def is_fresh(headers: Mapping[str, str], payload: Mapping[str, object]) -> bool:
    """Whether the time that the signature covers is close to now."""
    try:
        if _SIGNATURE in headers:
            sent = float(headers.get(_TIMESTAMP, ""))
        else:
            sent = float(str(payload.get("event_timestamp"))) / 1000
    except ValueError:
        return False
    return abs(time.time() - sent) <= MAX_AGE_SECONDS


def _mlflow_signature(secret: str, headers: Mapping[str, str], body: bytes) -> str:
    prefix = f"{headers.get(_DELIVERY, '')}.{headers.get(_TIMESTAMP, '')}."
    return "v1," + base64.b64encode(_digest(secret, prefix.encode() + body)).decode()


def _digest(secret: str, message: bytes) -> bytes:
    return hmac.digest(secret.encode(errors="surrogateescape"), message, "sha256")
