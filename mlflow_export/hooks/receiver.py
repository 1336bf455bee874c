"""The watcher's HTTP endpoints: `POST /webhook` and `GET /health`.

A webhook only names a model to look at. The registry and the rules decide what is exported.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from mlflow_export.errors import UsageError
from mlflow_export.hooks.logs import event
from mlflow_export.hooks.signing import MAX_AGE_SECONDS, is_fresh, is_signed

MAX_BODY_BYTES = 1_000_000

# An oversized body is read up to this size, or its sender would see a reset instead of the 413.
_MAX_DISCARDED_BYTES = 16 * MAX_BODY_BYTES
_READ_SECONDS = 10
_MAX_CONNECTIONS = 256
_MAX_NAME_LENGTH = 1000

Wake = Callable[[str | None], None]
Health = Callable[[], Mapping[str, Any]]


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def bind(address: str) -> socket.socket:
    """Open `HOST:PORT`, or `PORT` on loopback."""
    match = re.fullmatch(r"(?:(?:\[([^\]]+)\]|([^:/\[\]]*)):)?([0-9]{1,5})", address.strip())
    if match is None or int(match[3]) > 65535:
        raise UsageError(
            f"Cannot read the address '{address}'. Write PORT or HOST:PORT, such as 127.0.0.1:8765."
        )
    host, family = (
        match[1] or match[2] or "127.0.0.1",
        socket.AF_INET6 if match[1] else socket.AF_INET,
    )
    try:
        return socket.create_server((host, int(match[3])), family=family)
    except (OSError, TypeError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else error
        raise UsageError(f"Cannot listen on {address}: {reason}. Choose another address.") from None


@contextlib.contextmanager
def receiving(listener: socket.socket, secret: str, wake: Wake, health: Health) -> Iterator[None]:
    """Answer on `listener` until the block ends."""
    config = uvicorn.Config(
        _application(secret, wake, health),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=server.run, args=([listener],), name="receiver", daemon=True)
    thread.start()
    event("listening", f"listening on {host}, port {port}", host=host, port=port)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(3)


def _application(secret: str, wake: Wake, health: Health) -> Starlette:
    async def webhook(request: Request) -> JSONResponse:
        try:
            payload = _payload(secret, request.headers, await _body(request))
        except _Refusal as refusal:
            event("webhook_refused", f"refused a webhook: {refusal}", logging.WARNING)
            return JSONResponse({"error": str(refusal)}, refusal.status)
        wake(_model_name(payload))
        return JSONResponse({"status": "accepted"})

    async def report(request: Request) -> JSONResponse:
        return JSONResponse(health())

    return Starlette(
        routes=[Route("/webhook", webhook, methods=["POST"]), Route("/health", report)]
    )


async def _body(request: Request) -> bytes:
    body, size = bytearray(), 0
    declared = int(request.headers.get("content-length", 0))
    with contextlib.suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_READ_SECONDS):
            if declared <= _MAX_DISCARDED_BYTES:
                async for chunk in request.stream():
                    if (size := size + len(chunk)) > _MAX_DISCARDED_BYTES:
                        break
                    body += chunk if size <= MAX_BODY_BYTES else b""
            if max(size, declared) <= MAX_BODY_BYTES:
                return bytes(body)
    if max(size, declared) > MAX_BODY_BYTES:
        raise _Refusal(413, "The body is larger than 1 MB.")
    raise _Refusal(408, "The body did not arrive in time.")


def _payload(secret: str, headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    if not is_signed(secret, headers, body):
        raise _Refusal(401, "The signature is missing or wrong. Use one secret on both sides.")
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise _Refusal(400, "The body is not a JSON object.")
    if not is_fresh(headers, payload):
        raise _Refusal(
            401, f"The timestamp is missing or over {MAX_AGE_SECONDS} s off. Check both clocks."
        )
    return payload


def _model_name(payload: Mapping[str, Any]) -> str | None:
    data = payload.get("data")
    name = data.get("name") if isinstance(data, dict) else payload.get("model_name")
    is_name = isinstance(name, str) and 0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()
    return name if is_name else None
