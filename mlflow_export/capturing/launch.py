"""Runs the script in a child process, with its output live, and ends all that it started."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TextIO

from mlflow_export.capturing.layout import Collected
from mlflow_export.errors import ExportError
from mlflow_export.records.outcome import collect
from mlflow_export.system.outlets import underlying

_PROGRAM = Path(__file__).parent / "inside" / "program.py"
_GRACE_SECONDS = 2  # for a script's own clean-up after Ctrl-C


@dataclass(frozen=True)
class Ending:
    collected: Collected
    failure: str | None
    """The script's traceback, or how else it ended badly."""
    unmatched: Sequence[str]
    """The `--map` paths that matched no string literal."""


def run_script(
    script: str, arguments: Sequence[str], paths: Mapping[str, str], folder: Path
) -> Ending:
    """The script's output goes to `sys.stdout` and `sys.stderr`, whatever they are just now."""
    job = {"script": script, "arguments": list(arguments), "paths": dict(paths)}
    (folder / "job.json").write_text(json.dumps(job), "utf-8")
    status = _run(folder)
    unmatched = folder / "unmatched.json"
    old_paths = json.loads(unmatched.read_text()) if unmatched.exists() else []
    if (failure := folder / "failure.txt").exists():
        return Ending(Collected(), failure.read_text("utf-8").rstrip(), old_paths)
    try:
        if not (folder / "outcome.json").exists():
            raise ExportError(_cause_of_death(status, ended=(folder / "ended").exists()))
        return Ending(collect(folder / "outcome.json", Collected), None, old_paths)
    except ExportError as error:
        return Ending(Collected(), f"The script's variables were not collected. {error}", old_paths)


def _run(folder: Path) -> int:
    lifeline, held_end = os.pipe()
    try:
        process = subprocess.Popen(
            [sys.executable, "-u", _PROGRAM, folder, str(lifeline)],
            stdout=_destination(sys.stdout),
            stderr=_destination(sys.stderr),
            pass_fds=[lifeline],
        )
    finally:
        os.close(lifeline)
    pipes = ((process.stdout, sys.stdout), (process.stderr, sys.stderr))
    relays = [threading.Thread(target=_relay, args=pair, daemon=True) for pair in pipes if pair[0]]
    try:
        for relay in relays:
            relay.start()
        return process.wait()
    except KeyboardInterrupt:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        raise
    finally:
        os.close(held_end)
        process.wait()
        for relay in relays:
            relay.join()


def _destination(stream: TextIO) -> Any:
    """Pass real streams on, so that the script sees a terminal. A notebook's need a pipe."""
    stream.flush()
    stream = underlying(stream)
    return stream if stream in (sys.__stdout__, sys.__stderr__) else subprocess.PIPE


def _relay(pipe: IO[bytes], stream: TextIO) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with pipe:
        while block := os.read(pipe.fileno(), 1 << 16):
            with contextlib.suppress(OSError, ValueError):  # or the script would block on its pipe
                stream.write(decoder.decode(block))
                stream.flush()


def _cause_of_death(status: int, ended: bool) -> str:
    number = status - 128 if status > 128 else -status
    when = "while its models were being saved" if ended else "before its last line"
    if number not in set(signal.Signals):
        return f"Its process left with exit status {status} {when}, as os._exit does."
    hint = ", which often means that the machine ran out of memory" * (number == signal.SIGKILL)
    return f"Its process was ended by {signal.Signals(number).name} {when}{hint}."
