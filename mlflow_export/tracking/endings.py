"""Makes and ends runs so that, short of a kill, none is left RUNNING."""

from __future__ import annotations

import atexit
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_open: dict[str, Any] = {}
"""The client of each run that this process has made and not yet ended."""


@contextlib.contextmanager
def new_run(client: Any, create: Callable[[], Any]) -> Iterator[Any]:
    """Yield the run that `create` makes. It is ended if the block raises, and else stays open."""
    run = None
    try:
        with _uninterrupted():
            run = create()
            _open[run.info.run_id] = client
        yield run
    except BaseException as error:
        if run is not None and run.info.run_id in _open:
            with contextlib.suppress(Exception):  # the first error is the one to report
                end_run(client, run.info.run_id, status_after(error))
        raise


def end_run(client: Any, run_id: str, status: str) -> None:
    with _uninterrupted():
        _open.pop(run_id, None)
        client.set_terminated(run_id, status)


def status_after(error: BaseException) -> str:
    return "FAILED" if isinstance(error, Exception) else "KILLED"


@atexit.register
def _end_abandoned() -> None:
    """A watcher that stops does not wait for ever for a job's thread, as in a long upload."""
    for run_id, client in list(_open.items()):
        with contextlib.suppress(Exception):
            end_run(client, run_id, "KILLED")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back one Ctrl-C or SIGTERM until the block ends. A second one is not held back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    found = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in found.items() if callable(handler)}
    held: list[signal.Signals] = []

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, frame: object) -> None:
        held.append(signal.Signals(number))
        restore()

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        restore()
        if held:
            handlers[held[0]](held[0], None)
