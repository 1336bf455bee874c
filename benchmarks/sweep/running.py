"""Takes probes through a target, in a child process that may crash, and remembers the verdicts."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import mlflow_export
from benchmarks.sweep.probes import Arrays, Feed, Probe, Verdict, judge, merged
from benchmarks.sweep.targets import ALL, Target
from mlflow_export.errors import summarize

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "mlflow-export-sweep")

_MOST_SECONDS = 300
_CHUNK = 120


def fingerprint(*folders: str) -> str:
    """A hash of the product's code in these folders."""
    root, digest = Path(mlflow_export.__file__).parent, hashlib.sha256()
    for path in sorted(path for folder in folders for path in (root / folder).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def judge_all(
    probes: Sequence[Probe], target: str, cache: Path, keep_right: bool = False
) -> list[Verdict]:
    """A verdict for each probe; `target` is a key of `targets.ALL`.

    The file `cache` answers for a probe that it has seen with the same code of the target's, and,
    with `keep_right`, for one that was right with any.
    """
    code = fingerprint(*ALL[target].code)
    known = json.loads(cache.read_text()) if cache.exists() else {}
    keys = [f"{target} {probe.digest()}" for probe in probes]
    due = [
        (key, probe)
        for key, probe in dict(zip(keys, probes, strict=True)).items()
        if key not in known
        or not (known[key][0] == code or (keep_right and known[key][1] == "right"))
    ]
    cache.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(_Child()) as child:
        for start in range(0, len(due), _CHUNK):
            chunk = dict(due[start : start + _CHUNK])
            for key, verdict in zip(chunk, child.judge([*chunk.values()], target), strict=True):
                known[key] = [code, *dataclasses.astuple(verdict)]
            cache.write_text(json.dumps(known))
    return [Verdict(known[key][1], tuple(known[key][2]), known[key][3]) for key in keys]


def judge_here(probes: Sequence[Probe], name: str) -> list[Verdict]:
    """The same in this process, and with no cache: for tests."""
    target, verdicts = ALL[name], {}
    groups: dict[int, list[int]] = {}
    for index, probe in enumerate(probes):
        try:
            if target.screen:
                with _scratch() as folder:
                    target.screen(probe.graph, probe.feeds[0], folder)
        except Exception as error:
            verdicts[index] = Verdict("refused", detail=summarize(error, 200))
        else:
            opset = max(o.version for o in probe.graph.opset_import if not o.domain)
            groups.setdefault(opset, []).append(index)
    for group in groups.values():
        for start in range(0, len(group), target.batch):
            batch = group[start : start + target.batch]
            verdicts.update(zip(batch, _together([probes[i] for i in batch], target), strict=True))
    return [verdicts[index] for index in range(len(probes))]


def _together(probes: Sequence[Probe], target: Target) -> list[Verdict]:
    """Run them as one graph; if that raises, run each half."""
    feeds = [_joined(probes, turn) for turn in range(max(len(probe.feeds) for probe in probes))]
    answers: list[Arrays | Exception] = []
    try:
        with _scratch() as folder:
            run = target.open(merged([probe.graph for probe in probes]), feeds[0], folder)
            for feed in feeds:
                try:
                    answers.append(run(feed.inputs))
                except Exception as error:
                    if len(probes) > 1 or not answers:
                        raise
                    answers.append(error)
    except Exception as error:
        if len(probes) == 1:
            return [Verdict("refused", detail=summarize(error, 200))]
        half = len(probes) // 2
        return _together(probes[:half], target) + _together(probes[half:], target)
    verdicts, start = [], 0
    for probe in probes:
        own = slice(start, start := start + len(probe.graph.graph.output))
        parts = [a if isinstance(a, Exception) else a[own] for a in answers[: len(probe.feeds)]]
        verdicts.append(judge(probe.feeds, parts, target.limits))
    return verdicts


def _joined(probes: Sequence[Probe], turn: int) -> Feed:
    feeds = [probe.feeds[turn % len(probe.feeds)] for probe in probes]
    return Feed("", [a for f in feeds for a in f.inputs], [a for f in feeds for a in f.wanted])


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _judge_in_time(probes: Sequence[Probe], target: str) -> list[Verdict]:
    signal.alarm(_MOST_SECONDS)
    try:
        return judge_here(probes, target)
    finally:
        signal.alarm(0)


class _Child:
    def __init__(self) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__])
        self._pool = ProcessPoolExecutor(1, self._context)

    def judge(self, probes: Sequence[Probe], target: str) -> list[Verdict]:
        try:
            return self._pool.submit(_judge_in_time, probes, target).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1, self._context)
        if len(probes) == 1:
            return [Verdict("refused", detail="The runtime crashes or hangs.")]
        half = len(probes) // 2
        return self.judge(probes[:half], target) + self.judge(probes[half:], target)

    def close(self) -> None:
        self._pool.shutdown()
