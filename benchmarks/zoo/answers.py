"""Compares the pyfunc of an export with that of its source, whatever form their answers take."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.zoo.entry import ATOL, RTOL, Custom
from mlflow_export.errors import summarize

_KINDS = {"mixed-integer-float": "floating"}


def parts(answer: Any, place: str = "answer") -> Iterator[tuple[str, np.ndarray]]:
    """Each array in an answer, and its place, which names the containers, keys and columns."""
    place = f"{place} {type(answer).__name__}"
    if isinstance(answer, pd.DataFrame):
        yield f"{place}.index", answer.index.to_numpy()
        for name, column in answer.items():
            yield f"{place}[{name!r}]", _array(column.tolist())
    elif isinstance(answer, pd.Series):
        yield f"{place}.index", answer.index.to_numpy()
        yield f"{place} named {answer.name!r}", _array(answer.tolist())
    elif isinstance(answer, dict):
        for key, value in answer.items():
            yield from parts(value, f"{place}[{key!r}]")
    elif isinstance(answer, list) and answer and isinstance(answer[0], dict):
        for key in answer[0]:
            yield from parts([record[key] for record in answer], f"{place} of dicts[{key!r}]")
    else:
        yield place, _array(answer)


def _array(values: Any) -> np.ndarray:
    return np.atleast_1d(np.array(values, dtype=object))


def _form(answer: Any) -> list[tuple[str, tuple[int, ...], str]]:
    kinds = ((p, a.shape, pd.api.types.infer_dtype(a[~pd.isna(a)])) for p, a in parts(answer))
    return [(place, shape, _KINDS.get(kind, kind)) for place, shape, kind in kinds]


def difference(got: Any, want: Any) -> str:
    """The first way in which `got` is not `want`, or nothing."""
    if _form(got) != _form(want):
        return f"The answer is {_form(got)}, and the source's is {_form(want)}."
    for (place, ours), (_, theirs), (*_, kind) in zip(
        parts(got), parts(want), _form(want), strict=True
    ):
        same, both = pd.isna(ours) & pd.isna(theirs), ~pd.isna(ours) & ~pd.isna(theirs)
        if kind == "floating":
            mine, right = ours[both].astype(float), theirs[both].astype(float)
            scale = np.abs(right[np.isfinite(right)]).max(initial=0)
            same[both] = np.isclose(mine, right, RTOL, ATOL * scale)
        else:
            same[both] = ours[both] == theirs[both]
        if (rows := np.flatnonzero(~same.reshape(len(same), -1).all(axis=1))).size:
            return (
                f"{rows.size} of {len(same)} fresh rows differ in {place}: answered row {rows[0]} "
                f"has {ours[rows[0]]}, and the source's has {theirs[rows[0]]}."
            )
    return ""


class Reference:
    """The source's answers to a member's fresh rows, and the rows for which it raises."""

    def __init__(self, member: Custom, source: Any) -> None:
        self._member = member
        everything = list(range(len(member.fresh)))
        self.raising = self._raising(source, everything)
        self.answered = [row for row in everything if row not in self.raising]
        if len(self.answered) < len(everything) / 2:
            raise ValueError(f"The source raises for {len(self.raising)} fresh rows.")
        self._answers = [(p, self.call(source, self.answered, p)) for p in (None, *member.params)]
        self._alone = self.call(source, self.answered[:1])

    def call(self, model: Any, rows: list[int], params: Any = None) -> Any:
        given = self._member.given_as(self._member.fresh.iloc[rows].reset_index(drop=True))
        with warnings.catch_warnings(action="ignore"):
            return model.predict(given, params=params and dict(params))

    def _raising(self, model: Any, rows: list[int]) -> list[int]:
        try:
            self.call(model, rows)
        except Exception:
            if len(rows) == 1:
                return rows
            half = len(rows) // 2
            return self._raising(model, rows[:half]) + self._raising(model, rows[half:])
        return []

    def judge(self, export: Any) -> dict[str, str]:
        """`wrong` for another answer than the source's; `raises` where the source has an answer."""
        for row in self.raising:
            if not self._raising(export, [row]):
                values = self._member.fresh.iloc[row].to_dict()
                return _cell("wrong", f"It answers a row for which the source raises: {values}.")
        cell = _cell("verified", "")
        for params, want in self._answers:
            called = f"With the params {params}: " if params else ""
            try:
                got = self.call(export, self.answered, params)
            except Exception as error:
                cell = _cell("raises", called + summarize(error, 400))
                continue
            if found := difference(got, want):
                return _cell("wrong", called + found)
        if cell["status"] == "verified":
            got, want = _form(self.call(export, self.answered[:1])), _form(self._alone)
            if got != want:
                return _cell("wrong", f"The answer to one row is {got}; the source's is {want}.")
        return cell


def _cell(status: str, reason: str) -> dict[str, str]:
    return {"status": status, "reason": reason}
