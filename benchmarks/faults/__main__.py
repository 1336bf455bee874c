"""Prints the table of docs/check-faults.md: `python -m benchmarks.faults [WORD]... [--seed N]`.

Words choose the models whose names contain one of them. The seed chooses the faults.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow_export.system.telemetry import OPT_OUTS

if TYPE_CHECKING:
    from benchmarks.faults.trials import Trial

os.environ.update(OPT_OUTS)

ROOT = Path(__file__).parents[2]
LEAST_SHARE = 0.95
TABULAR = (
    "scaler + logistic, named classes",
    "MLP classifier",
    "k-NN regressor, weighted",
    "scaler + random forest",
    "imputer + extra trees",
    "histogram boosting, NaN",
    "calibrated SVM",
    "quantile transform + ridge",
    "bins + logistic",
    "splines + ridge",
    "log target",
    "XGBoost, binary, NaN",
    "LightGBM, linear leaves",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=ROOT / "build" / "faults")
    arguments = parser.parse_args()

    from benchmarks.faults.subject import Subject
    from benchmarks.faults.trials import run_trials
    from benchmarks.zoo import judge, networks, tabular

    models = {name: tabular.MODELS[name] for name in TABULAR} | networks.MODELS
    names = [n for n in models if any(word in n for word in arguments.words or [""])]
    if not names:
        parser.error(f"no model has such a name. There are: {'; '.join(models)}")
    trials: list[Trial] = []
    refused = {}
    for name in names:
        print(name, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            trained = models[name]()
            source = judge.save(trained, Path(folder, "source"))
            subject = Subject(source, trained.flavor, Path(folder))
            if subject.clean_verdict.refused:  # its faults would all count as caught
                refused[name] = subject.clean_verdict.problem
            else:
                trials += run_trials(name, subject, arguments.seed, arguments.cache)
    print(f"{len(names) - len(refused)} of {len(names)} clean graphs pass.\n")
    print(*(f"- {name}: {problem}\n" for name, problem in refused.items()), report(trials), sep="")
    verdicts = [trial.verdict.refused for trial in trials if trial.verdict]
    return int(bool(refused) or sum(verdicts) < LEAST_SHARE * len(verdicts))


def report(trials: Sequence[Trial]) -> str:
    groups = {
        kind: [t for t in trials if t.kind == kind] for kind in sorted({t.kind for t in trials})
    }
    lines = [
        "| Fault | Planted | Change an answer | Refused | Only by edge rows |",
        "|---" * 5 + "|",
    ]
    for kind, own in (groups | {"all": trials}).items():
        verdicts = [trial.verdict for trial in own if trial.verdict]
        refused, by_edges = sum(v.refused for v in verdicts), sum(bool(v.kinds) for v in verdicts)
        share = f" ({100 * refused / len(verdicts):.1f} %)" if verdicts else ""
        lines.append(f"| {kind} | {len(own)} | {len(verdicts)} | {refused}{share} | {by_edges} |")
    missed = [trial for trial in trials if trial.verdict and not trial.verdict.refused]
    lines += ["", "Missed:", ""] * bool(missed)
    return "\n".join([*lines, *(f"- {t.model}, {t.fault}. {t.witness}" for t in missed)])


if __name__ == "__main__":
    sys.exit(main())
