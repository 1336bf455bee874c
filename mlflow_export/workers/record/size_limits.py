"""Makes a limit of each bound and test of a size past which the graph is not shown to be right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mlflow_export.records.manifest import Limit
from mlflow_export.samples.cases import Case
from mlflow_export.samples.fit import has_rows
from mlflow_export.sources.contract import Adapter, Axes, SizeBound, SizeTest
from mlflow_export.workers.record.recorder import Recorder
from mlflow_export.workers.record.size_trials import Sizes, SizeTrials

_BRANCH = "The model's code branches on a size, and the export holds only the branch for sizes {}."
_REJECTED = "The source model raises an error for all but sizes {}."
_MOST_LISTED = 256
_MOST_NAMED = 6
_GRID = 256
_LONGEST_IF_OPTIONAL = 1024  # a size past this is tried only if the test fails at no smaller one
_CHANGES = ((1, 1), (2, 0), (3, 0))


def size_limits(
    adapter: Adapter, recorder: Recorder, graph: ir.Model, scratch: Path
) -> tuple[tuple[Limit, ...], list[Case]]:
    """Also returns the calls that the graph gets wrong, and that no limit can describe."""
    trials, bounds = SizeTrials(adapter, recorder, graph, scratch), adapter.size_bounds()
    limits: list[Limit] = []
    wrong: list[Case] = []
    for bound in bounds:
        if not trials.outcome(_sizes_past(bound, trials)).is_harmless:
            limits += _of_bound(bound)
    seen = set()
    for test in adapter.size_tests():
        for number, axes in enumerate(test.axes):
            holds = _holds_along(test, number, test.sizes)
            failing = _within(np.flatnonzero(~holds), test, axes, bounds)
            is_batch = has_rows(adapter.inputs) and axes[0][1] == 0
            # The check runs single rows anyway, and an export that cannot is of no use.
            failing = failing[failing > is_batch]
            others = _other_sizes(test)
            is_joint = any((_holds_along(test, number, own) != holds).any() for own in others)
            if not len(failing) or (key := (axes, is_joint, hash(failing.tobytes()))) in seen:
                continue
            seen.add(key)
            outcome = trials.outcome(_sizes_among(failing, test, number, trials))
            fields = _allowed(holds, test.sizes[number], is_batch)
            if is_joint and not outcome.is_harmless and (ratio := _ratio_limit(test)):
                limits.append(ratio)
            elif outcome.differing and (is_joint or not fields):
                wrong.append(outcome.differing)
            elif not outcome.is_harmless:
                limits += _limits(axes, fields, _BRANCH) if fields else []
            elif not is_joint and outcome.rejected and trials.graph_answers(outcome.rejected):
                # The check finds for itself the least and the greatest size that the source takes.
                limits += _limits(axes, fields, _REJECTED) if "excluded" in fields else []
    return tuple(dict.fromkeys(limits)), wrong


def _of_bound(bound: SizeBound) -> list[Limit]:
    if bound.area is None:
        return _limits(bound.axes, {"high" if bound.is_upper else "low": bound.size}, _BRANCH)
    (name, axis), (_, other) = bound.axes
    reason = _BRANCH.format(f"whose axis {axis} times axis {other} is up to {bound.area:,}")
    return [Limit(input=name, axis=axis, times_axis=other, high=bound.area, reason=reason)]


def _sizes_past(bound: SizeBound, trials: SizeTrials) -> Iterator[Sizes]:
    """Just past the bound and far past it."""
    lengths = (trials.base[name].shape[axis] for name, axis in bound.axes if axis)
    size, usual = bound.size, max(lengths, default=1)
    # `table[:length]` is bounded one short of the table, so the next size shows no branch. A
    # multiple of the usual size suits a model that takes only whole patches.
    above = (size + 2, (2 * size // usual + 1) * usual)
    for past in above if bound.is_upper else (size - 1, size // 2):
        yield from (dict.fromkeys(axes, past) for axes in trials.with_alike(bound.axes))


def _holds_along(test: SizeTest, number: int, sizes: Sequence[int]) -> np.ndarray:
    """For each size from 0 on of one group of axes, with the others at `sizes`."""
    return test.holds([*sizes[:number], np.arange(test.reach), *sizes[number + 1 :]])


def _other_sizes(test: SizeTest) -> Iterator[Sequence[int]]:
    """They show that `4 * rows * length % (16 * rows)` is a test of the length alone."""
    if len(test.sizes) > 1:
        yield from ([factor * size + more for size in test.sizes] for factor, more in _CHANGES)


def _within(
    sizes: np.ndarray, test: SizeTest, axes: Axes, bounds: Sequence[SizeBound]
) -> np.ndarray:
    for bound in (bound for bound in bounds if set(axes) <= set(bound.axes)):
        if bound.area is not None:
            held = zip(test.axes, test.sizes, strict=True)
            other = next((n for own, n in held if own != axes and own[0] in bound.axes), 1)
            sizes = sizes[sizes * other <= bound.area]
        else:
            sizes = sizes[sizes <= bound.size if bound.is_upper else sizes >= bound.size]
    return sizes


def _sizes_among(
    failing: np.ndarray, test: SizeTest, number: int, trials: SizeTrials
) -> Iterator[Sizes]:
    """The least, those next to the usual size, and a larger one."""
    usual = test.sizes[number]
    near = failing[failing <= max(_LONGEST_IF_OPTIONAL, failing[0])]
    above, far = np.searchsorted(near, (usual, 2 * usual + 1))
    chosen = near[np.clip([0, above - 1, above, above + 1, far], 0, len(near) - 1)]
    held = {place: size for axes, size in zip(test.axes, test.sizes, strict=True) for place in axes}
    for size in np.unique(chosen).tolist():
        yield from (held | dict.fromkeys(own, size) for own in trials.with_alike(test.axes[number]))


def _allowed(holds: np.ndarray, usual: int, is_batch: bool) -> dict[str, Any]:
    """The fields of a limit that lets through only sizes at which the test holds."""
    failing = np.flatnonzero(~holds[1:]) + 1
    if not is_batch:  # which the check and the loader cut into calls of any smaller size
        ends = failing[0] == 1 < len(failing) == failing[-1] or not holds[failing[0] :].any()
        if len(failing) <= _MOST_LISTED and not ends:
            return {"excluded": tuple(failing.tolist())}
        steps = failing[1 : _MOST_LISTED + 1] - failing[0] if not ends else ()
        for period in (int(step) for step in steps if 2 * step < len(holds)):
            if (holds[1 + period :] == holds[1:-period]).all():
                remainders = np.unique(failing % period)
                return {"period": period, "excluded": tuple(remainders.tolist())}
    below, above = failing[failing < usual], failing[failing > usual]
    if is_batch and len(below):
        return {}
    fields = {"low": int(below[-1]) + 1} if len(below) else {}
    return fields | ({"high": int(above[0]) - 1} if len(above) else {})


def _ratio_limit(test: SizeTest) -> Limit | None:
    """For a test of one input's proportions, such as `height > 3 * width`."""
    places = [place for axes in test.axes for place in axes]
    if len(test.axes) != 2 or len(places) != 2:
        return None
    (name, axis), (other_name, other) = places
    first, second = np.meshgrid(*[np.arange(1, _GRID + 1)] * 2)
    holds, ratios = test.holds([first, second]), first / second
    if name != other_name or not axis * other or holds.all():
        return None
    if any((test.holds([first * scale, second * scale]) != holds).any() for scale in (2, 1000)):
        return None
    usual, failing = test.sizes[0] / test.sizes[1], np.unique(ratios[~holds])
    below, above = (
        failing[failing < usual].max(initial=0),
        failing[failing > usual].min(initial=np.inf),
    )
    between = ratios[(below < ratios) & (ratios < above)]
    if len(failing) == 1:
        fields: dict[str, Any] = {"excluded": (float(failing[0]),)}
    elif len(between):
        fields = {"low": float(between.min())} if below else {}
        fields |= {"high": float(between.max())} if above < np.inf else {}
    else:
        return None
    words = f"whose axis {axis} over axis {other} is {_described(**fields)}"
    return Limit(input=name, axis=axis, over_axis=other, reason=_BRANCH.format(words), **fields)


def _limits(axes: Axes, fields: dict[str, Any], reason: str) -> list[Limit]:
    reason = reason.format(_described(**fields))
    return [Limit(input=name, axis=axis, reason=reason, **fields) for name, axis in axes]


def _described(
    low: float = 0, high: float = 0, excluded: Sequence[float] = (), period: int | None = None
) -> str:
    if not excluded:
        return " ".join([f"from {low:,.10g}"] * bool(low) + [f"up to {high:,.10g}"] * bool(high))
    listed = ", ".join(f"{own:.10g}" for own in excluded[:_MOST_NAMED]) + ", ..." * (
        len(excluded) > _MOST_NAMED
    )
    if period is None:
        return f"other than {listed}"
    if len(excluded) == period - 1 and 0 not in excluded:
        return f"that are multiples of {period}"
    return f"whose remainder by {period} is not {listed}"
