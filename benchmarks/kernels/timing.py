"""Times several runtimes in one process."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

ROUNDS = 7
SECONDS_A_TURN = 0.12


def once(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def wait_for_idle_threads() -> None:
    """A runtime's threads spin after its last call, and would take a core from the next one."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.001:
            return
    raise RuntimeError("A runtime's threads are still busy after 2 seconds.")


def medians(calls: dict[str, Callable], rounds: int = ROUNDS) -> dict[str, float]:
    """The runtimes take turns, so that they share whatever else the machine is doing."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            wait_for_idle_threads()
            call()
            end = time.perf_counter() + SECONDS_A_TURN
            while time.perf_counter() < end:
                times[name].append(once(call))
    return {name: statistics.median(values) for name, values in times.items()}
