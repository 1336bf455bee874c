"""Says how far off an int8 export is on edge rows, whose range its calibration did not see."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mlflow_export.comparison.boxes import has_boxes
from mlflow_export.comparison.compare import unlike_in_form
from mlflow_export.comparison.edges import Trial
from mlflow_export.comparison.scales import Scales, magnitudes
from mlflow_export.jobs.check_options import EDGE_KINDS

_FAR = 0.25  # of the output's size
_CLEAR_LEAD = 0.1  # of the same; a class that leads by less may lose to rounding
_MOST_DESCRIBED = 4


def far_off_warnings(trials: Sequence[Trial], scales: Scales) -> list[str]:
    """Kinds are in the order of `EDGE_KINDS`, which starts with those that occur most."""
    found = {}
    for kind in EDGE_KINDS:
        own = [_distance(t, scales) for t in trials if t.case.origin == kind and _is_answered(t)]
        error, changed = max((e for e, _ in own), default=0), sum(c for _, c in own)
        facts = [f"up to {error:.0%} off"] if error >= _FAR else []
        facts += [f"another class in {changed} of {len(own)} rows"] if changed else []
        if facts:
            found[kind] = f"{kind} ({EDGE_KINDS[kind]}), {' and '.join(facts)}"
    if not found:
        return []
    parts = list(found.values())[:_MOST_DESCRIBED]
    parts += [f"also {', '.join(rest)}"] if (rest := list(found)[_MOST_DESCRIBED:]) else []
    return [
        f"int8 is far off on rows unlike the samples: {'; '.join(parts)}. If such rows occur, as "
        "silence or a black frame does, add some to the samples, or use precision=fp16."
    ]


def _is_answered(trial: Trial) -> bool:
    case, answer = trial.case, trial.answer
    if answer is None or not case.outputs or trial.state == "limited" or has_boxes(case):
        return False
    return not unlike_in_form([case], [answer])


def _distance(trial: Trial, scales: Scales) -> tuple[float, bool]:
    """The largest error over its output's size, and whether a clearly best class has lost."""
    assert trial.answer is not None
    error, changed = 0.0, False
    for name, scale in scales.items():
        got, want = (own[name].astype(np.float64) for own in (trial.answer, trial.case.outputs))
        if not (size := max(scale.whole, float(magnitudes(want).max(initial=0)))):
            continue
        with np.errstate(invalid="ignore"):
            errors = np.where(np.isfinite(want) & ~np.isfinite(got), size, magnitudes(got - want))
            error = max(error, float(errors.max(initial=0)) / size)
            if want.ndim == 2 and want.shape[1] > 1:
                chosen = np.take_along_axis(want, got.argmax(axis=1)[:, None], 1)[:, 0]
                changed |= bool((want.max(axis=1) - chosen > _CLEAR_LEAD * size).any())
    return error, changed
