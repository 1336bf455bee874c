"""Converts each operator, runs it through the targets, and writes the counts to the docs."""

from __future__ import annotations

import argparse
import functools
import logging
import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from benchmarks.sweep.probes import Probe, Verdict, worst
from benchmarks.sweep.running import CACHE, fingerprint, judge_all
from benchmarks.sweep.table import counts, write_section
from benchmarks.sweep.targets import ALL, DEFAULTS

_BATCH = 12

Converted = dict[str, list[Probe] | str]
"""By operator: its probes, or why none of its calls converts."""


@functools.cache
def _operators() -> dict[str, Any]:
    from benchmarks.sweep.pytorch import catalogue

    return catalogue.operators()


def _convert(calls: Mapping[str, Sequence[Any]], route: str) -> Converted:
    """As one model; if that fails, by halves, and at last each call alone."""
    from benchmarks.sweep.pytorch.calls import probes_of

    flat = [call for own in calls.values() for call in own]
    try:
        probes = probes_of(flat, "torch.export" if route == "ours" and len(calls) > 1 else route)
        return {name: [probe for probe in probes if probe.operator == name] for name in calls}
    except Exception as error:
        reason = " ".join(str(error.__cause__ or error).split())[:200]
    items = list(calls.items())
    if half := len(items) // 2:
        return _convert(dict(items[:half]), route) | _convert(dict(items[half:]), route)
    name = items[0][0]
    each = [_convert({name: [call]}, route)[name] for call in flat] if len(flat) > 1 else []
    return {name: [probe for own in each if not isinstance(own, str) for probe in own] or reason}


def converted(route: str, pattern: str, keep: bool) -> Converted:
    """An operator is converted again once our code or torch has changed, unless `keep`."""
    stamp = version("torch") + version("onnxscript")
    stamp += fingerprint("sources/torch") if route == "ours" else ""
    known, others = _load(route), _load("default")
    names = [
        name for name in (known if keep and known else _operators()) if re.search(pattern, name)
    ]
    due = [name for name in names if name not in known or not (keep or known[name][0] == stamp)]
    # What failed before would only spoil a batch.
    alone = [name for name in due if isinstance((others | known).get(name, [0, 0])[1], str)]
    rest = [name for name in due if name not in alone]
    batches = [rest[start : start + _BATCH] for start in range(0, len(rest), _BATCH)]
    for batch in (*batches, *([name] for name in alone)):
        from benchmarks.sweep.pytorch.catalogue import calls_of

        print(f"{route}: converting {', '.join(batch)}", flush=True)
        calls = {name: own for name in batch if (own := calls_of(name, _operators()[name]))}
        found = _convert(calls, route) if calls else {}
        known |= {name: (stamp, found.get(name, [])) for name in batch}
        (CACHE / f"torch-{route}.pickle").write_bytes(pickle.dumps(known))
    return {name: known[name][1] for name in names if known[name][1]}


def _load(route: str) -> dict[str, Any]:
    path = CACHE / f"torch-{route}.pickle"
    return pickle.loads(path.read_bytes()) if path.exists() else {}


def _verdicts(found: Converted, target: str, keep_right: bool) -> dict[str, Verdict]:
    probes = [probe for own in found.values() if not isinstance(own, str) for probe in own]
    verdicts = judge_all(probes, target, CACHE / f"torch-{target}.json", keep_right)
    each = {
        name: [Verdict("refused", (), own)] for name, own in found.items() if isinstance(own, str)
    }
    for probe, verdict in zip(probes, verdicts, strict=True):
        each.setdefault(probe.operator, []).append(verdict)
        if verdict.status != "right":
            print(
                target,
                verdict.status,
                probe.operator,
                probe.call,
                *verdict.kinds,
                verdict.detail,
                sep=" | ",
            )
    return {name: worst(own) for name, own in each.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the operators' names")
    parser.add_argument("--to", nargs="*", default=list(ALL), choices=list(ALL))
    parser.add_argument("--keep-graphs", action="store_true", help="though our code has changed")
    parser.add_argument("--keep-right", action="store_true", help="though a target has changed")
    parser.add_argument("--write", action="store_true", help="put the results in docs/coverage.md")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    CACHE.mkdir(parents=True, exist_ok=True)
    results = {}
    for target in options.to:
        route = "default" if target in DEFAULTS else "ours"
        found = converted(route, options.only, options.keep_graphs)
        results[target] = _verdicts(found, target, options.keep_right)
    print(counts(results))
    if options.write and not options.only:
        write_section("python -m benchmarks.sweep.pytorch", results)


if __name__ == "__main__":
    main()
