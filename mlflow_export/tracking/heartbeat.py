"""A run's sign of life, by which `prune` tells slow work from work that was killed."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from typing import Any, Self

from pydantic import PositiveInt, ValidationError

from mlflow_export.records.manifest import Record
from mlflow_export.system.presence import has_ended, this_place
from mlflow_export.tracking import tags

RENEW_SECONDS = 60.0
SILENCE_SECONDS = 3600.0
"""Long enough for an outage of the server, and for clocks that differ."""


class Beat(Record):
    place: str | None
    pid: PositiveInt
    seen: float
    adopted: bool = False
    """The run is the user's, who ends it."""

    @classmethod
    def of(cls, run: Any) -> Self | None:
        try:
            return cls.model_validate_json(run.data.tags.get(tags.HEARTBEAT, ""))
        except ValidationError:
            return None

    def cause_of_death(self) -> str | None:
        if has_ended(self.place, self.pid):
            return "its process has ended"
        if time.time() - self.seen > SILENCE_SECONDS:
            return "its process has been silent for over an hour"
        return None


def beat(adopted: bool = False) -> dict[str, str]:
    """The tags that say that this process is at work now."""
    now = Beat(place=this_place(), pid=os.getpid(), seen=time.time(), adopted=adopted)
    return {tags.HEARTBEAT: now.model_dump_json()}


class Heartbeat:
    """Renews a run's beat until it is stopped or dropped."""

    def __init__(self, client: Any, run_id: str, adopted: bool = False) -> None:
        stopped = threading.Event()
        self.stop = weakref.finalize(self, stopped.set)

        def write() -> None:
            client.set_tag(run_id, tags.HEARTBEAT, beat(adopted)[tags.HEARTBEAT], synchronous=True)

        def renew() -> None:
            while not stopped.wait(RENEW_SECONDS):
                with contextlib.suppress(Exception):  # the next one may get through
                    write()

        if adopted:  # our own runs are created with their first beat
            write()
        threading.Thread(target=renew, daemon=True).start()
