"""From a detector's candidates to the boxes in the caller's image: the NumPy reference."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mlflow_export.records.manifest import Record, TensorSpec
from mlflow_export.runtime.runner import Tensors

NO_LABEL = -1


@dataclass(frozen=True)
class Candidates:
    """What a network proposes for one image, before any box is dropped."""

    boxes: np.ndarray
    """(1 or classes, places, 4): x1, y1, x2, y2 in the pixels of the network's input."""
    scores: np.ndarray
    """(classes, places)."""

    def boxes_at(self, classes: np.ndarray, places: np.ndarray) -> np.ndarray:
        return np.asarray(self.boxes[classes % len(self.boxes), places], np.float64)


@dataclass(frozen=True)
class Found:
    """One image's boxes, the best first."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, outputs: Tensors, row: int) -> Found:
        count = max(int(outputs["count"][row]), 0)
        boxes, scores = (outputs[n][row, :count].astype(np.float64) for n in ("boxes", "scores"))
        return cls(boxes, scores, outputs["labels"][row, :count])

    def padded(self, most: int) -> Tensors:
        """As one row of an export's outputs."""
        spare = most - len(self.scores)
        labels = np.pad(self.labels.astype(np.int64), (0, spare), constant_values=NO_LABEL)
        return {
            "boxes": np.pad(self.boxes, ((0, spare), (0, 0))).astype(np.float32)[None],
            "scores": np.pad(self.scores, (0, spare)).astype(np.float32)[None],
            "labels": labels[None],
            "count": np.array([len(self.scores)], np.int64),
        }


class Selection(Record):
    """Which candidates become detections."""

    score: float
    overlap: float
    """The IoU above which a better box of the same class suppresses a box. 1 suppresses none."""
    most: int
    top: int | None = None
    per: Literal["place", "class", "level"] = "level"
    """Only the `top` scores of each place, class or level take part. A place keeps one."""
    levels: tuple[int, ...] = ()
    """The number of places in each level of a feature pyramid. Empty for a single level."""
    first_label: int = 0
    """1 where label 0 is the background, which has no row of scores."""
    clips: bool = True
    """Boxes end at the image's edges."""

    def spans(self, places: int) -> list[tuple[int, int]]:
        return list(itertools.pairwise([0, *itertools.accumulate(self.levels or (places,))]))

    def rivals(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each score: whether it is among the `top`, and the score across that cut from it."""
        if self.per == "place":
            inside, rivals = _cut(scores.T, 1)
            return inside.T, rivals.T
        top = self.top or scores.size
        if self.per == "class":
            return _cut(scores, top)
        parts = [_cut(scores[:, a:b].reshape(1, -1), top) for a, b in self.spans(scores.shape[1])]
        inside, rivals = (
            np.hstack([own.reshape(len(scores), -1) for own in kind])
            for kind in zip(*parts, strict=True)
        )
        return inside, rivals

    def apply(self, candidates: Candidates) -> Found:
        """The boxes stay in the pixels of the network's input."""
        inside, _ = self.rivals(candidates.scores)
        classes, places = np.nonzero(inside & (candidates.scores > self.score))
        boxes, scores = candidates.boxes_at(classes, places), candidates.scores[classes, places]
        alive, kept = np.ones(len(scores), bool), list[int]()
        for best in np.argsort(-scores, kind="stable"):
            if len(kept) == self.most:
                break
            if alive[best]:
                kept.append(best)
                alike = slice(*np.searchsorted(classes, [classes[best], classes[best] + 1]))
                alive[alike] &= overlaps(boxes[best][None], boxes[alike])[0] <= self.overlap
        chosen = np.array(kept, int)
        return Found(boxes[chosen], scores[chosen], classes[chosen] + self.first_label)


def _cut(groups: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    if top >= groups.shape[1]:
        return np.ones(groups.shape, bool), np.full(groups.shape, -np.inf)
    order = np.argsort(-groups, axis=1, kind="stable")
    inside = np.zeros(groups.shape, bool)
    np.put_along_axis(inside, order[:, :top], True, axis=1)
    last, next_best = np.take_along_axis(groups, order[:, top - 1 : top + 1], axis=1).T
    return inside, np.where(inside, next_best[:, None], last[:, None])


class View(Record):
    """Where the caller's image lies in the network's input."""

    height: int
    width: int
    placed: tuple[int, int, int, int]
    """Its top, left, height and width there."""

    def to_image(self, boxes: np.ndarray, clips: bool) -> np.ndarray:
        top, left, rows, columns = self.placed
        size = np.array([self.width, self.height] * 2)
        moved = (boxes - [left, top] * 2) * size / ([columns, rows] * 2)
        return np.asarray(moved.clip(0, size) if clips else moved)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each of `first` with each of `second`; 0 where there is no area."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    union = sum((own[..., 2:] - own[..., :2]).prod(axis=-1) for own in (a, b)) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=union > 0))


def output_specs(batch: int, most: int) -> tuple[TensorSpec, ...]:
    return (
        TensorSpec(name="boxes", dtype="float32", shape=(batch, most, 4)),
        TensorSpec(name="scores", dtype="float32", shape=(batch, most)),
        TensorSpec(name="labels", dtype="int64", shape=(batch, most)),
        TensorSpec(name="count", dtype="int64", shape=(batch,)),
    )


def as_basis(candidates: Candidates, selection: Selection, view: View) -> Tensors:
    """One row of a `Case.basis`. What is far below the least score is zeroed, to compress well."""
    scores = np.where(candidates.scores < selection.score / 2 - 0.02, 0, candidates.scores)
    used = (scores if len(candidates.boxes) > 1 else scores.max(axis=0, keepdims=True)) > 0
    return {
        "boxes": np.where(used[..., None], candidates.boxes, 0).astype(np.float32)[None],
        "scores": scores.astype(np.float32)[None],
        "selection": np.array([selection.model_dump_json()]),
        "view": np.array([view.model_dump_json()]),
    }


def from_basis(basis: Tensors, row: int) -> tuple[Candidates, Selection, View]:
    return (
        Candidates(basis["boxes"][row], basis["scores"][row].astype(np.float64)),
        Selection.model_validate_json(str(basis["selection"][row])),
        View.model_validate_json(str(basis["view"][row])),
    )


def count_boxes(outputs: Sequence[Tensors]) -> int:
    return sum(int(own["count"].sum()) for own in outputs)
