"""Turns edge rows that a runtime cannot compute into limits, for which the loader raises.

A limit is no cure for a wrong translation. The caller passes only rows on which the graph that the
target started from is right, and no limit may rule out an ordinary row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mlflow_export.comparison.edges import Trial, breaks
from mlflow_export.comparison.scales import magnitudes
from mlflow_export.records.manifest import Limit, Manifest, Recipe
from mlflow_export.runtime.runner import Tensors
from mlflow_export.samples.cases import Case

Finder = Callable[[Sequence[Case], Sequence[Case], Sequence[Case]], Iterator[Limit]]
"""From the failed, the passed and the ordinary rows to limits that may rule the first out."""

EMPTY_UNTRIED = "The export was not shown to give the source's answer for an axis of size 0."
"""The one reason without a warning, since nearly every model with a dynamic axis has it."""
_SOME_RAISE = "The source model raises an error for some values that are this far from the usual."
_INT32 = np.iinfo(np.int32)
_MARGIN = 30  # between the bound and the least magnitude that was seen to fail
_LEAST_ROOM = 3  # over the ordinary rows
_HUGE, _HUGE_MARGIN = 1e5, 1000  # times the ordinary rows; few rows are tried out there


def find_limits(
    failed: Sequence[Trial], trials: Sequence[Trial], ordinary: Sequence[Case], is_narrow: bool
) -> tuple[Limit, ...]:
    """`is_narrow`: the runtime computes 64-bit numbers in 32 bits."""
    passed = [trial.case for trial in trials if trial.state == "compared"]
    answered = [trial.case for trial in failed if trial.case.outputs]
    finders: list[Finder] = [_of_special_values, _of_sizes]
    finders += (
        [_of_int32, _of_whole_numbers, _of_signs, _of_magnitudes, _of_huge] if is_narrow else []
    )
    limits = _covering(answered, [*finders, _of_past_float64], passed, ordinary)
    # No one column explains why the source raises for these; an overflow in a product, say.
    rejected = [t.case for t in failed if not t.case.outputs and not t.breaks(limits)]
    finders = [_of_special_values, *[_of_int32] * is_narrow, _of_magnitudes]
    wider = _covering(rejected, finders, passed, ordinary)
    return (*limits, *(limit.model_copy(update={"reason": _SOME_RAISE}) for limit in wider))


def of_empty_axes(failed: Sequence[Trial]) -> tuple[Limit, ...]:
    """No translation is blamed for these rows, since ONNX leaves much about them open."""
    reason = "This target's runtime does not compute with an axis of size 0 as the source does."
    limits = (
        Limit(input=name, axis=axis, low=1, reason=reason)
        for trial in failed
        for name, array in trial.case.inputs.items()
        for axis, size in enumerate(array.shape)
        if size == 0
    )
    return tuple(dict.fromkeys(limits))


def _covering(
    left: Sequence[Case],
    finders: Sequence[Finder],
    passed: Sequence[Case],
    ordinary: Sequence[Case],
) -> list[Limit]:
    limits = []
    for finder in finders:
        for limit in list(finder(left, passed, ordinary)) if left else ():
            kept = [case for case in left if not breaks(case, [limit])]
            # The bounds on magnitudes hold together, since any column can be the large one.
            helps = len(kept) < len(left) or finder in (_of_magnitudes, _of_huge)
            if helps and not any(breaks(case, [limit]) for case in ordinary):
                limits.append(limit)
                left = kept
    return limits


def limit_warnings(limits: Sequence[Limit], has_loader: bool) -> list[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for limit in (limit for limit in limits if limit.reason != EMPTY_UNTRIED):
        by_reason.setdefault(limit.reason, {})[f"'{limit.input}'"] = None
    effect = (
        "The loader raises for such input" if has_loader else "The app must not pass such input"
    )
    return [
        f"Limit on {', '.join(list(names)[:8])}{', ...' * (len(names) > 8)}: {reason} {effect}; "
        "see `limits` in export.json."
        for reason, names in by_reason.items()
    ]


def refusal_warnings(manifest: Manifest) -> list[str]:
    """For the limits that the graph or the recipes keep to by themselves."""
    reasons = [guard.reason for guard in manifest.guards if guard.is_limit]
    for feature in (own for spec in manifest.graph_inputs or () for own in spec.features or ()):
        reasons += _refusals(feature)
    return [
        f"Limit: {reason} The export raises for such a row." for reason in dict.fromkeys(reasons)
    ]


def _refusals(recipe: Recipe) -> Iterator[str]:
    for step in recipe.steps:
        if min(step.get("results", [0])) < 0:
            yield f"Input '{recipe.input}': {step['reason']}"
        elif "other" in step:
            yield from _refusals(Recipe.model_validate(step["other"]))


def _inputs_of(cases: Sequence[Case], test: Callable[[np.ndarray], bool]) -> list[str]:
    """The inputs that pass `test`, first those of the rows in which few do."""
    found = sorted(([n for n, a in case.inputs.items() if test(a)] for case in cases), key=len)
    return list(dict.fromkeys(name for names in found for name in names))


def _of_special_values(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    for field, name, test in (("nan", "NaN", np.isnan), ("infinity", "infinity", np.isinf)):
        for own in _inputs_of(failed, lambda a, test=test: a.dtype.kind == "f" and test(a).any()):  # type: ignore[misc]
            reason = f"This target's runtime does not compute with {name} as the source does."
            yield Limit.model_validate({"input": own, "reason": reason, field: False})


def _of_sizes(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    """For sizes below all that work."""
    for name, array in ordinary[0].inputs.items():
        for axis in range(1, array.ndim):
            least = min(case.inputs[name].shape[axis] for case in (*passed, *ordinary))
            reason = f"This target's runtime needs a size of at least {least} on axis {axis}."
            yield Limit(input=name, reason=reason, axis=axis, low=least)


def _of_int32(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    reason = "This target's runtime computes whole numbers in 32 bits, so up to 2^31 - 1."
    for name in _inputs_of(failed, lambda a: a.dtype.kind in "iu" and a.max() > _INT32.max):
        yield Limit(input=name, reason=reason, low=int(_INT32.min), high=int(_INT32.max))


def _of_whole_numbers(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    """A product of numbers that fit 32 bits need not fit."""
    failed = [case for case in failed if case.origin in ("large", "large_integer")]
    for name in _inputs_of(failed, lambda array: array.dtype.kind in "iu"):
        wrong, right, usual = (
            [int(magnitudes(case.inputs[name]).max()) for case in own]
            for own in (failed, passed, ordinary)
        )
        if beyond := [size for size in wrong if size > max(usual)]:
            # A power of two, since the rows' own values may be private.
            passing = max([1, *(size for size in right if size < min(beyond) // 2)])
            bound = 1 << max(passing.bit_length() - 1, max(usual).bit_length())
            reason = f"This target's runtime computes in 32 bits, which holds up to {bound:,} here."
            yield Limit(input=name, reason=reason, low=-bound, high=bound)


def _of_signs(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    """The difference of two timestamps fits 32 bits only while both have one sign."""
    reason = "This target's runtime computes in 32 bits, which holds no value below 0 here."
    for name in _inputs_of(failed, lambda a: a.dtype.kind == "i" and a.min() < 0):
        if max(case.inputs[name].max() for case in ordinary) > _INT32.max // 2:
            yield Limit(input=name, reason=reason, low=0)


def is_past_float64(case: Case) -> bool:
    """ONNX Runtime sums whole numbers in float64, so a graph run with it proves nothing there."""
    return any(_is_past_float64(array) for array in case.inputs.values())


def _is_past_float64(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and bool(magnitudes(array).max(initial=0) >= 2**53)


def _of_past_float64(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    reason = "This target's runtime computes some whole numbers in float64, so up to 2^41 here."
    for name in _inputs_of(failed, _is_past_float64):
        yield Limit(input=name, reason=reason, low=-(2**41), high=2**41)


def _of_magnitudes(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    """Far from the ordinary rows, float32 may be too coarse to tell distances or sums apart."""
    answered = any(case.outputs for case in failed)
    narrowed = [np.float64] if answered else [np.float64, np.float32]
    usual, growth = _least_growth(failed, ordinary, narrowed)
    if growth and (room := max(growth / _MARGIN, _LEAST_ROOM)) <= growth / 2:
        reason = (
            "This target's runtime computes in float32, which is too coarse for values that large."
        )
        yield from _grown(usual, room, answered, reason)


def _of_huge(
    failed: Sequence[Case], passed: Sequence[Case], ordinary: Sequence[Case]
) -> Iterator[Limit]:
    """A float32 that is cast to a whole number may pass 2^31."""
    usual, growth = _least_growth(failed, ordinary, [np.float32])
    if growth >= _HUGE:
        reason = "This target's runtime computes in 32 bits, which do not hold values that large."
        yield from _grown(usual, growth / _HUGE_MARGIN, True, reason)


def _least_growth(
    failed: Sequence[Case], ordinary: Sequence[Case], narrowed: Sequence[type]
) -> tuple[Tensors, float]:
    """The usual magnitudes, and the least factor over them of a large row that failed, or 0."""
    usual = {
        name: np.max([_by_feature(case.inputs[name]) for case in ordinary], axis=0)
        for name, array in ordinary[0].inputs.items()
        if array.dtype in narrowed and len({c.inputs[name].shape[1:] for c in ordinary}) == 1
    }
    usual = {name: np.where(sizes > 0, sizes, 1) for name, sizes in usual.items()}
    growths = [
        max(float((_by_feature(c.inputs[n]) / own).max()) for n, own in usual.items())
        for c in failed
        if usual and c.origin == "large"
    ]
    return usual, min(growths, default=0)


def _grown(usual: Tensors, room: float, answered: bool, reason: str) -> Iterator[Limit]:
    for name, sizes in usual.items():
        # Past 2^24 float32 skips whole numbers, which the rows in between may not have shown.
        widest = np.maximum(_LEAST_ROOM * sizes, 2.0**24) if answered else np.inf
        bounds = 2.0 ** np.ceil(np.log2(np.minimum(room * sizes, widest)))
        for bound in np.unique(bounds).tolist():
            columns = tuple(np.flatnonzero(bounds == bound).tolist()) if len(bounds) > 1 else None
            yield Limit(input=name, reason=reason, columns=columns, low=-bound, high=bound)


def _by_feature(array: np.ndarray) -> np.ndarray:
    """The largest magnitude in each column of a table, or else in the whole input."""
    sizes = magnitudes(array)
    return np.atleast_1d(sizes.max(axis=0) if array.ndim == 2 else sizes.max())
