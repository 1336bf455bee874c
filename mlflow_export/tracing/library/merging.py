"""A left `merge` or `join` with a fitted table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.rules import function, method
from mlflow_export.tracing.following.state import current, really
from mlflow_export.tracing.following.values import Frame, Rows, traced_in
from mlflow_export.tracing.library import objects
from mlflow_export.tracing.library.keys import joint_position
from mlflow_export.tracing.library.tables import taken


@method("merge", Frame)
@function(pd.merge)
def _merge(left: Any, right: Any, how: str = "inner", on: Any = None, **settings: Any) -> Frame:
    if traced_in(right) or not isinstance(left, Frame):
        raise OtherRows(
            "Merging with the batch", "Merge the batch, on the left, with a fitted table."
        )
    if (
        how != "left"
        or settings.get("left_index")
        or settings.get("sort")
        or settings.get("indicator")
    ):
        raise OtherRows(f"Which rows a merge with how='{how}' gives", "Use how='left', on columns.")
    right = pd.DataFrame(right)
    shared = on or [label for label in left.labels if label in right.columns]
    ours = np.atleast_1d(settings.get("left_on") or shared).tolist()
    theirs = np.atleast_1d(settings.get("right_on") or shared).tolist()
    if settings.get("right_index"):
        keys = right.index.to_frame()
    else:
        keys = right.reset_index()[theirs] if set(theirs) - set(right.columns) else right[theirs]
    if keys.duplicated().any():
        raise Blocked(
            "The fitted table has a key twice, which adds rows", "Drop the duplicates in fit()."
        )
    # pandas names the columns itself, on a frame that has one of the keys.
    sample = pd.DataFrame([[0] * len(left.labels)], columns=list(left.labels))
    for label, key in zip(ours, keys, strict=True):
        sample[label] = keys[key].iloc[:1].array
    labels = really(sample.merge, right.iloc[:1], how, on, **settings).columns
    exprs = [left.cells[left.labels.index(label)].expr for label in ours]
    if len(exprs) == 1:
        place = objects.position(exprs[0], keys.iloc[:, 0].tolist())
    else:
        place = joint_position(exprs, list(keys.itertuples(index=False, name=None)))
    same = (
        set()
        if settings.get("right_index")
        else {b for a, b in zip(ours, theirs, strict=True) if a == b}
    )
    added = [taken(place, right[label]) for label in right.columns if label not in same]
    if len(labels) != len(left.cells) + len(added):
        raise Blocked("This merge cannot be followed", "Merge on columns of the same names.")
    rows = left.rows if settings.get("right_index") else Rows(left.rows.mask, renumbered=True)
    return Frame(tuple(labels), (*left.cells, *added), rows, left.dummies)


@method("join", Frame)
def _join(
    left: Frame, other: Any, on: Any = None, how: str = "left", lsuffix: str = "", rsuffix: str = ""
) -> Any:
    if traced_in(other) and on is None and not lsuffix + rsuffix:
        return current().call(
            pd.concat, [left, *(other if isinstance(other, list) else [other])], axis=1
        )
    if on is None:
        raise OtherRows("Joining on the index", "Pass on= with a column.")
    return _merge(left, other, how, left_on=on, right_index=True, suffixes=(lsuffix, rsuffix))
