"""Downloads a model file: once, within limits, and into the cache only when it is whole."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import Record
from mlflow_export.redaction import redact
from mlflow_export.system.hashes import file_hash
from mlflow_export.system.scratch import scratch_folder

SIZE_LIMIT = "MLFLOW_EXPORT_DOWNLOAD_MAX_MB"
TIME_LIMIT = "MLFLOW_EXPORT_DOWNLOAD_TIMEOUT"
_DEFAULTS = {SIZE_LIMIT: 2048, TIME_LIMIT: 600}
_SILENCE_SECONDS = 30
_VALIDATORS = ("ETag", "Last-Modified")


class _Entry(Record):
    """What a URL gave. The file itself is kept under its hash."""

    sha256: str
    validators: dict[str, str] = {}


def cache_folder() -> Path:
    return Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "mlflow-export", "downloads")


def shown(url: str) -> str:
    """A URL without its password and query, which may be secret."""
    parts = urlsplit(redact(url))  # a password may hold what ends a host
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def require_hash(path: Path, sha256: str | None, what: str) -> str:
    if (found := file_hash(path)) != (sha256 or found):
        raise UsageError(
            f"{what} has the SHA-256 {found}, and {sha256} was expected.\n"
            "It is damaged or has been replaced. If you trust it, correct the hash."
        )
    return found


@contextlib.contextmanager
def download(url: str, sha256: str | None) -> Iterator[Path]:
    """Yield the file. A new one enters the cache only if the block, which checks it, succeeds."""
    cache = cache_folder()
    record = cache / f"{hashlib.sha256(url.encode()).hexdigest()}.json"
    with contextlib.ExitStack() as stack:
        try:
            cached = _cached(url, sha256, record)
            if cached is None:
                cache.mkdir(parents=True, exist_ok=True)
                draft = stack.enter_context(scratch_folder(cache)) / "download"
                validators = _receive(url, draft)
        except OSError as error:
            raise UsageError(
                f"Cannot keep the download in {cache}: {error.strerror}.\n"
                "Make room there, or set XDG_CACHE_HOME to another folder."
            ) from error
        if cached is not None:
            yield cached
            return
        entry = _Entry(sha256=require_hash(draft, sha256, shown(url)), validators=validators)
        yield draft
        draft.replace(cache / entry.sha256)
        draft.write_text(entry.model_dump_json())
        draft.replace(record)


def _cached(url: str, sha256: str | None, record: Path) -> Path | None:
    try:
        entry = _Entry(sha256=sha256) if sha256 else _Entry.model_validate_json(record.read_text())
        if file_hash(path := record.with_name(entry.sha256)) != entry.sha256:
            return None
    except (OSError, ValueError):
        return None
    return None if entry.validators and _has_changed(url, entry.validators) else path


def _has_changed(url: str, validators: dict[str, str]) -> bool:
    """Only a clear answer counts, so that the cache also serves when the server is away."""
    try:
        answer = requests.head(url, allow_redirects=True, timeout=min(5, _limit(TIME_LIMIT)))
    except requests.RequestException:
        return False
    return answer.ok and any(answer.headers.get(name, v) != v for name, v in validators.items())


def _receive(url: str, path: Path) -> dict[str, str]:
    megabytes, seconds = _limit(SIZE_LIMIT), _limit(TIME_LIMIT)
    deadline = time.monotonic() + seconds

    def refuse(reason: str, advice: str = "Check the address, and try again.") -> UsageError:
        return UsageError(f"Cannot download {shown(url)}: {reason}.\n{advice}")

    def require_size(size: int) -> None:
        if size > megabytes * 2**20:
            raise refuse(f"it is larger than {megabytes:g} MB", f"Raise {SIZE_LIMIT} to allow it.")

    too_slow = refuse(f"it took more than {seconds:g} s", f"Raise {TIME_LIMIT} to allow it.")
    try:
        timeout = min(seconds, _SILENCE_SECONDS)
        with requests.get(url, stream=True, timeout=timeout) as answer, path.open("wb") as file:
            if answer.status_code != 200:
                raise refuse(f"the server answers with status {answer.status_code}")
            if url.lower().startswith("https:") and not answer.url.lower().startswith("https:"):
                raise refuse("it redirects to an address without TLS")
            if (length := answer.headers.get("Content-Length", "")).isdecimal():
                require_size(int(length))
            # `read1` returns what has come, so a server that drips cannot outlast the deadline.
            while block := answer.raw.read1(1 << 20, decode_content=True):
                file.write(block)
                require_size(file.tell())
                if time.monotonic() > deadline:
                    raise too_slow
            return {name: answer.headers[name] for name in _VALIDATORS if name in answer.headers}
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        if time.monotonic() > deadline:
            raise too_slow from None
        # Their messages quote the whole URL.
        raise refuse(f"the connection failed or broke off ({type(error).__name__})") from None


def _limit(variable: str) -> float:
    text = os.getenv(variable) or _DEFAULTS[variable]
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise UsageError(f"{variable} is '{text}'. Set it to a positive number.")
