"""Finds the outputs that give a class, and which of their classes each true answer means."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_export.comparison.compare import LABEL, SCORE_NAMES
from mlflow_export.errors import UsageError
from mlflow_export.jobs.accuracy import Truth
from mlflow_export.samples.cases import USER_ORIGIN, Case
from mlflow_export.samples.cells import is_missing, quoted
from mlflow_export.samples.columns import bare, fold, listed
from mlflow_export.samples.truth import class_text

NO_CLASS = -1

_LABEL_NAMES = (LABEL, "pred_label")
_CLASS_NAMES = (*_LABEL_NAMES, *SCORE_NAMES, "log_probabilities", "pred_score")
_ABOVE_CHANCE = 3  # standard errors
_MOST_UNSEEN = 0.05
"""The share of the samples whose answers may be such that no export could get them right."""
_WITHOUT = "Leave out check.truth and check.max_drop; check.rtol bounds the error of other outputs."

_Decide = Callable[[np.ndarray], np.ndarray]
"""From an output's values, rows by columns, to the index of each row's class."""


@dataclass(frozen=True)
class ClassOutput:
    name: str
    decide: _Decide
    truth: np.ndarray
    """The index of each sample's true class."""
    same_as: np.ndarray | None = None
    """For each class, the first that has its name: a list of labels may repeat one."""
    by_folder_order: bool = False

    def classes(self, rows: Sequence[Case]) -> np.ndarray:
        decided = self.decide(_values(self.name, rows))
        if self.same_as is None:
            return decided
        return np.where(decided == NO_CLASS, NO_CLASS, self.same_as[decided])

    def true_classes(self, rows: Sequence[Case]) -> np.ndarray:
        return np.concatenate([self.truth[c.first_row : c.first_row + c.rows] for c in rows])

    def accuracy(self, rows: Sequence[Case]) -> float:
        return float(np.mean(self.classes(rows) == self.true_classes(rows)))


def find_class_outputs(cases: Sequence[Case], truth: Truth, batched: bool) -> list[ClassOutput]:
    """The output that the true answers are about, and then those that give the same class.

    Names and indices can be read in several ways, as where the classes are named 1, 2 and 3. The
    reading counts under which the source is right most often; no export has a say in it.
    """
    samples = [case for case in cases if case.origin == USER_ORIGIN]
    if not samples:
        raise UsageError("No sample fits this export's shapes, so it has no accuracy to judge.")
    names = [name for name in samples[0].outputs if batched and _may_give_a_class(name, samples)]
    if not names:
        shapes = ", ".join(f"'{name}' {a.shape}" for name, a in samples[-1].outputs.items())
        raise UsageError(
            f"Accuracy has no meaning for this model: none of its outputs ({shapes}) is one class, "
            f"or one score for each class, for each row.\n{_WITHOUT}"
        )
    names.sort(key=lambda name: (name not in _LABEL_NAMES, name not in _CLASS_NAMES))
    best = [
        max(readings, key=lambda reading: reading.accuracy(samples))
        for name in names
        if (readings := list(_readings(name, cases, samples, truth)))
    ]
    if not best:
        raise UsageError(_unmatched(names[0], samples, truth))
    first = max(best, key=lambda output: output.accuracy(samples))
    named = [own for own in best if own.name in _CLASS_NAMES]
    alike = named if first.name in _CLASS_NAMES else [first]
    if not (chosen := [own for own in alike if _beats_chance(own, samples)]):
        raise UsageError(_at_chance(first, samples, truth))
    _require_in_order(chosen[0], samples, truth)
    return chosen


def _values(name: str, rows: Sequence[Case]) -> np.ndarray:
    return np.concatenate([case.outputs[name].reshape(case.rows, -1) for case in rows])


def _may_give_a_class(name: str, samples: Sequence[Case]) -> bool:
    shapes = {case.outputs[name].shape[1:] for case in samples}
    long = [size for size in next(iter(shapes)) if size != 1]
    is_float = samples[0].outputs[name].dtype.kind == "f"
    return len(shapes) == 1 and 0 not in long and len(long) <= is_float


def _readings(
    name: str, cases: Sequence[Case], samples: Sequence[Case], truth: Truth
) -> Iterator[ClassOutput]:
    values = _values(name, samples)
    if values.dtype.kind == "f" and name not in _LABEL_NAMES:
        decide = _by_best_score if values.shape[1] > 1 else _by_threshold(name, cases)
        yield from _with_truth(name, decide, max(values.shape[1], 2), truth)
        return
    if values.shape[1] > 1:
        return
    given = sorted({class_text(value) for value in values.ravel().tolist()})
    known = [own for own in (truth.own_labels, truth.labels) if own]
    for labels in known:
        for classes in (labels, [str(index) for index in range(len(labels))]):
            if _indices(given, classes) is not None:
                yield from _with_truth(name, _by_label(classes), len(classes), truth)
    if not known:
        # Nothing lists the classes, and the source may never give a rare one.
        others = [text for text in set(truth.answers) if _indices([text], given) is None]
        is_rare = np.isin(truth.answers, others).mean() <= _MOST_UNSEEN
        if is_rare and not any(map(is_missing, others)):
            classes = [*given, *sorted(others)]
            yield ClassOutput(name, _by_label(classes), np.array(_indices(truth.answers, classes)))
        elif truth.from_folders and all(_number(text).isdecimal() for text in given):
            count = max(len(set(truth.answers)), *(int(_number(text)) + 1 for text in given))
            if count == len(set(truth.answers)):
                yield from _with_truth(name, _by_label(list(map(str, range(count)))), count, truth)


def _with_truth(name: str, decide: _Decide, count: int, truth: Truth) -> Iterator[ClassOutput]:
    """Each way in which all the true answers are among `count` classes."""
    named = [own for own in (truth.own_labels, truth.labels) if len(own) == count]
    for labels in named:
        if (found := _indices(truth.answers, labels)) is not None:
            yield ClassOutput(name, decide, np.array(found), np.array(_indices(labels, labels)))
    numbered = [[str(index) for index in range(count)], *([["-1", "1"]] if count == 2 else [])]
    for numbers in numbered:
        if (found := _indices(truth.answers, numbers)) is not None:
            yield ClassOutput(name, decide, np.array(found))
    if truth.from_folders and not named and len(folders := sorted(set(truth.answers))) == count:
        found = _indices(truth.answers, folders)  # as torchvision and Keras number them
        yield ClassOutput(name, decide, np.array(found), by_folder_order=True)


def _by_best_score(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores).any(axis=1), NO_CLASS, scores.argmax(axis=1))


def _by_threshold(name: str, cases: Sequence[Case]) -> _Decide:
    """One score decides between two classes: a probability at 0.5, and a logit or margin at 0."""
    seen = np.concatenate([case.outputs[name].ravel() for case in cases])
    threshold = 0.0 if ((seen < 0) | (seen > 1)).any() else 0.5
    return lambda scores: np.where(np.isnan(scores), NO_CLASS, scores > threshold).ravel()


def _by_label(classes: Sequence[str]) -> _Decide:
    def decide(labels: np.ndarray) -> np.ndarray:
        texts = [class_text(value) for value in labels.ravel().tolist()]
        found = _lookup(texts, classes)
        return np.array([found.get(text, NO_CLASS) for text in texts])

    return decide


def _indices(texts: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    found = _lookup(texts, classes)
    return [found[text] for text in texts] if found.keys() == set(texts) else None


def _lookup(texts: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """Each text's class: spelled the same, else as a number, in another case, or loosely."""
    found: dict[str, int] = {}
    for key in (class_text, _number, _loosely):
        if not (left := set(texts) - found.keys()):
            break
        places = {key(label): index for index, label in reversed(list(enumerate(classes)))}
        found |= {text: places[key(text)] for text in left if key(text) in places}
    return found


def _number(text: str) -> str:
    """`007`, `7.0` and `7` are one class, and so are `True` and `1`."""
    text = {"true": "1", "false": "0"}.get(fold(text), fold(text))
    whole = re.fullmatch(r"([+-]?\d{1,18})([.,]0*)?", text)
    return str(int(whole[1])) if whole else text


def _loosely(text: str) -> str:
    return bare(text) if any(map(str.isalpha, text)) else text


def _chance(output: ClassOutput, samples: Sequence[Case]) -> float:
    """The accuracy that the source's classes would have, if they were dealt out at random."""
    given, true = (Counter(f(samples).tolist()) for f in (output.classes, output.true_classes))
    return sum(count * true[index] for index, count in given.items()) / true.total() ** 2


def _beats_chance(output: ClassOutput, samples: Sequence[Case]) -> bool:
    """Against answers that the source only guesses, a ruined export would lose nothing."""
    rows = sum(case.rows for case in samples)
    given, true = (Counter(f(samples).tolist()) for f in (output.classes, output.true_classes))
    chance = _chance(output, samples)
    skew = sum(n * true[c] * (n + true[c]) for c, n in given.items()) / rows**3
    error = math.sqrt(max(chance + chance**2 - skew, 0) / rows)  # as for Cohen's kappa
    return output.accuracy(samples) - chance > _ABOVE_CHANCE * error + 1e-9


def _require_in_order(output: ClassOutput, samples: Sequence[Case], truth: Truth) -> None:
    """Where classes have changed places, what an export loses on them would not count."""
    given, true = output.classes(samples), output.true_classes(samples)
    usual = {c: Counter(given[true == c].tolist()).most_common(1)[0] for c in set(true.tolist())}
    moved = {
        other: (own, count)
        for own, (other, count) in sorted(usual.items())
        if count >= max(4, 0.7 * np.sum(true == own)) and other not in usual.get(other, ())[:1]
    }
    if len(moved) > 1 and sum(count for _, count in moved.values()) > _MOST_UNSEEN * len(true):
        names = [truth.answers[int(np.argmax(output.truth == own))] for own, _ in moved.values()]
        raise UsageError(
            f"The source takes most samples of each of {listed(names)} for one other class, so "
            f"{quoted(truth.column)} seems to have the classes in another order than the model, "
            "and a loss on those would go unseen.\n"
            "Correct it, or give the classes' names in the model's order with --labels FILE."
        )


def _at_chance(output: ClassOutput, samples: Sequence[Case], truth: Truth) -> str:
    if len(set(output.true_classes(samples).tolist())) == 1:
        return (
            f"All the samples that are used have the class {quoted(truth.answers[0])}, so an "
            "export that gave no other would lose no accuracy.\nPass samples of every class."
        )
    return (
        f"By {quoted(truth.column)}, the source's output '{output.name}' is right for "
        f"{output.accuracy(samples):.1%} of the samples, and guessing for "
        f"{_chance(output, samples):.1%}, so even a ruined export would lose no accuracy.\n"
        "Check that these are the model's classes, in its order (--labels FILE), and that the "
        "samples are prepared as in training (--normalization FILE)."
    )


def _unmatched(name: str, samples: Sequence[Case], truth: Truth) -> str:
    values, column = _values(name, samples), quoted(truth.column)
    labels = truth.labels or truth.own_labels
    is_scores = values.dtype.kind == "f" and name not in _LABEL_NAMES
    count = max(values.shape[1], 2) if is_scores else len(labels)
    names = [*truth.labels, *truth.own_labels]
    if not count:
        names = [class_text(value) for value in values.ravel().tolist()]
    by_name, by_index = (_lookup(truth.answers, own) for own in (names, [*map(str, range(count))]))
    known = max(by_name, by_index, key=len)
    unknown = list(dict.fromkeys(text for text in truth.answers if text not in known))
    if missing := [text for text in unknown if is_missing(text)]:
        return (
            f"Row {truth.answers.index(missing[0])} of the samples has no true answer in {column}."
            "\nFill it in, or remove the row."
        )
    is_one_value = is_scores and values.shape[1] == 1 and not labels
    has_fractions = any(re.fullmatch(r"[+-]?\d*[.,]\d+(e.*)?", _number(t)) for t in unknown)
    if has_fractions or (is_one_value and len(set(truth.answers)) > 2):
        return (
            f"Accuracy has no meaning here: {column} has {len(set(truth.answers)):,} different "
            f"values, such as {quoted(unknown[0])}, which are not classes that output '{name}' "
            f"could give.\n{_WITHOUT}"
        )
    classes = f"the indices 0 to {count - 1}" if count else listed(sorted(set(names)))
    classes = f"{listed(labels)}, or {classes}" if labels else classes
    return (
        f"{column} has true answers that match no class of output '{name}': "
        f"{listed(unknown or sorted(set(truth.answers)))}. Its classes are {classes}.\n"
        "Correct them, or give the classes' names in the model's order with --labels FILE."
    )
