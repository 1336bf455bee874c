"""The calling side of a worker: start it, hand it a job, watch it, and end it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Self, TypeVar

import psutil
from pydantic import ByteSize, Field

from mlflow_export.errors import ExportError
from mlflow_export.processes.variables import worker_environment
from mlflow_export.records.manifest import Record
from mlflow_export.records.options import Scope
from mlflow_export.records.outcome import collect
from mlflow_export.system import disks

_Result = TypeVar("_Result", bound=Record)
_CHILD = Path(__file__).parents[1] / "workers" / "child.py"
_POLL_SECONDS = 0.02
_MEMORY_POLL_SECONDS = 0.25


class CrashError(ExportError):
    """Native code ended the worker."""


class WorkerOptions(Scope):
    timeout: float = Field(default=1800, gt=0)
    """Seconds for each step."""
    memory: ByteSize | None = Field(default=None, ge=1 << 20)
    """Resident memory for each step, such as `4GB`. The default is 90 % of the machine's."""


class Worker:
    """One process for one job. It imports its step as soon as it starts, and then waits."""

    def __init__(
        self, step: str, folder: Path, log: Path, limits: WorkerOptions, python: str | None
    ) -> None:
        self._folder = folder
        self._limits = limits
        self._lock = threading.Lock()
        self.peak_memory = 0
        folder.mkdir(parents=True)
        log.parent.mkdir(parents=True, exist_ok=True)
        # A pickled model may need modules that only the caller's path finds.
        extra_path = [] if python else [str(Path(entry).absolute()) for entry in sys.path]
        lifeline, held_end = os.pipe()
        self._held_end: int | None = held_end
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [python or sys.executable, "-u", _CHILD, step, str(lifeline)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=worker_environment(folder) | {"MLFLOW_EXPORT_PATH": json.dumps(extra_path)},
                pass_fds=[lifeline],
                process_group=0,
            )
        os.close(lifeline)

    def run(self, job: Record, result_type: type[_Result]) -> _Result:
        """Return the step's result for `job`, or raise its error or the cause of its death."""
        outcome = self._folder / "outcome.json"
        try:
            (self._folder / "job.json").write_text(job.model_dump_json(), "utf-8")
            self._release()
            self._watch()
        finally:
            self.stop()
        if not outcome.exists():
            if disks.is_scratch_full():
                raise ExportError(f"The worker ran out of disk space.\n{disks.scratch_advice()}")
            is_crash = -self._process.returncode in (signal.SIGABRT, signal.SIGBUS, signal.SIGSEGV)
            kind = CrashError if is_crash else ExportError
            raise kind(_cause_of_death(self._process.returncode))
        try:
            return collect(outcome, result_type)
        except ExportError as error:
            if disks.says_full(str(error)):  # whatever the step took it for
                raise ExportError(f"{error}\n{disks.scratch_advice()}") from None
            raise

    def stop(self) -> None:
        """End the worker and all that it started."""
        with self._lock:
            if self._held_end is None:
                return
            # The group's id cannot have been reused: the worker's guard is alive in it.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            os.close(self._held_end)
            self._held_end = None
            self._process.wait()
            self._release()

    def _release(self) -> None:
        """The worker waits for the end of its standard input before it reads its job."""
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _watch(self) -> None:
        # Resident memory is watched from here because address-space limits break TensorFlow and
        # TVM, which reserve far more than they use.
        limit = self._limits.memory or int(psutil.virtual_memory().total * 0.9)
        started, next_look = time.monotonic(), 0.0
        while self._process.poll() is None:
            elapsed = time.monotonic() - started
            if elapsed > self._limits.timeout:
                raise ExportError(
                    f"The worker was stopped at its time limit of {self._limits.timeout:g} s.\n"
                    "If the model needs longer, raise it: --set worker.timeout=SECONDS."
                )
            if elapsed >= next_look:
                next_look = elapsed + _MEMORY_POLL_SECONDS
                self.peak_memory = max(self.peak_memory, _resident_bytes(self._process.pid))
                if self.peak_memory > limit:
                    raise ExportError(
                        f"The worker was stopped at its memory limit: it held "
                        f"{self.peak_memory / 1e6:,.0f} MB of {limit / 1e6:,.0f} MB allowed.\n"
                        "If the machine has more, raise it: --set worker.memory=16GB."
                    )
            time.sleep(_POLL_SECONDS)


class Crew:
    """The workers of one call. Leaving the `with` block ends all of them."""

    def __init__(self, work: Path, limits: WorkerOptions | None = None) -> None:
        self.logs = work / "logs"
        self._work = work
        self._limits = limits or WorkerOptions()
        self._workers: list[Worker] = []
        self._prepared: dict[str, tuple[Worker, Path]] = {}
        self._lock = threading.Lock()
        self._dismissed = False

    def prepare(self, step: str) -> None:
        """Let a worker import `step` now, for a later `start`. If none comes, it leaves no log."""
        with self._lock:
            log = self._work / "workers" / f"{len(self._workers)}.log"
            self._prepared[step] = self._spawn(step, log, None), log

    def start(self, step: str, log_name: str, python: str | None = None) -> Worker:
        """Start a worker for `step`, a `module:function` that takes and returns a `Record`."""
        with self._lock:
            log = self.logs / f"{log_name}.log"
            if python is not None or step not in self._prepared:
                return self._spawn(step, log, python)
            worker, own_log = self._prepared.pop(step)
            self.logs.mkdir(exist_ok=True)
            if log.exists():  # of an earlier step
                with own_log.open("ab") as output:
                    output.write(log.read_bytes())
            own_log.replace(log)
            return worker

    def _spawn(self, step: str, log: Path, python: str | None) -> Worker:
        if self._dismissed:
            raise ExportError("The export was interrupted.")
        folder = self._work / "workers" / str(len(self._workers))
        self._workers.append(worker := Worker(step, folder, log, self._limits, python))
        return worker

    def dismiss(self) -> None:
        with self._lock:
            self._dismissed = True
            self._prepared.clear()
        for worker in self._workers:
            worker.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()


def _resident_bytes(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        worker = psutil.Process(pid)
        for process in (worker, *worker.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"The worker ended with exit status {status} and no result; its log may say why."
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    if status == -signal.SIGKILL:
        return f"The worker was killed ({name}), which often means the machine ran out of memory."
    return f"The worker crashed ({name}); the end of its log shows where."
