"""Chooses a graph's faults, and puts those that change an answer to the check."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks.faults.planting import Facts, Fault, possible_faults
from benchmarks.faults.search import Search
from benchmarks.faults.slips import SLIPS
from benchmarks.faults.subject import Subject, Verdict

_A_KIND = 6
_FEWER = {"zeroed channel": 1}  # every graph has many places for it, and it is easy to catch
_SEARCH_FILES = ("planting.py", "rows.py", "search.py", "slips.py")


@dataclass(frozen=True)
class Trial:
    model: str
    kind: str
    fault: str
    witness: str | None
    """A row whose answer the fault changes; None where the search found none."""
    verdict: Verdict | None


def chosen_faults(graph: onnx.ModelProto, seed: int) -> Iterator[Fault]:
    def place(fault: Fault) -> bytes:
        return hashlib.sha256(f"{seed} {fault.key}".encode()).digest()

    for kind, faults in possible_faults(graph, SLIPS).items():
        distinct = {fault.key: fault for fault in faults}.values()
        yield from sorted(distinct, key=place)[: _FEWER.get(kind, _A_KIND)]


def run_trials(name: str, subject: Subject, seed: int, cache: Path) -> list[Trial]:
    """The search's findings are kept in `cache`, for this graph and this code."""
    digests = Facts(subject.clean).digests
    parts = [digests[output.name] for output in subject.clean.graph.output]
    parts += [Path(__file__).with_name(own).read_text("utf-8") for own in _SEARCH_FILES]
    path = cache / f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}.json"
    witnesses = json.loads(path.read_text("utf-8")) if path.exists() else {}
    search, trials = Search(subject), []
    for fault in chosen_faults(subject.clean, seed):
        faulty = fault.plant(subject.clean)
        if fault.key not in witnesses:
            found = search.witness(faulty)
            witnesses[fault.key] = found and str(found)
        verdict = subject.check(faulty) if (witness := witnesses[fault.key]) else None
        trials.append(Trial(name, fault.kind, str(fault), witness, verdict))
    cache.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(witnesses, indent=1), "utf-8")
    return trials
