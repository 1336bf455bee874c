"""Takes the true answers out of the samples, before anything else looks at their columns."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mlflow_export.errors import UsageError, suggest
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.samples import columns
from mlflow_export.samples.cells import SampleError, quoted, tidy

FOLDERS = "folders"

_Cells = TypeVar("_Cells")


@dataclass
class TruthColumn:
    """What `check.truth` names. A reader hands it the columns, and goes on with the others."""

    name: str
    required: bool = True
    """False where no export is judged by it, so that it only has to be kept from the model."""
    cells: Sequence[Any] | None = None
    """One for each row, once it is found."""
    from_folders: bool = False

    def take(
        self,
        names: Sequence[str],
        by_column: Sequence[_Cells],
        inputs: Sequence[TensorSpec] | None,
    ) -> tuple[list[str], list[_Cells]]:
        """Keep the column's cells, and return the names and the cells of the others."""
        position = columns.match_names(names, [self.name]).get(self.name)
        if position is None:
            if self.required:
                raise SampleError(self._absent(names))
            return list(names), list(by_column)
        taken = list(columns.wanted_columns(inputs or ())) or [spec.name for spec in inputs or ()]
        if len(names) == 1 or position in columns.match_names(names, taken).values():
            raise SampleError(
                f"check.truth names {quoted(names[position])}, which the model takes as input. "
                "Name the column of true answers."
            )
        self.cells = np.atleast_1d(_as_cells(by_column[position])).tolist()
        others = [p for p in range(len(names)) if p != position]
        return [names[p] for p in others], [by_column[p] for p in others]

    def out_of_arrays(
        self, arrays: Mapping[str, _Cells], inputs: Sequence[TensorSpec] | None
    ) -> dict[str, _Cells]:
        return dict(zip(*self.take(list(arrays), list(arrays.values()), inputs), strict=True))

    def out_of_frame(
        self, frame: pd.DataFrame, inputs: Sequence[TensorSpec] | None
    ) -> pd.DataFrame:
        by_column = [column for _, column in frame.items()]
        return pd.concat(self.take([str(name) for name in frame], by_column, inputs)[1], axis=1)

    def take_folders(self, folder: Path, images: Sequence[Path]) -> None:
        """An image's class is the name of the folder, directly below `folder`, that holds it."""
        if not self.required:
            return
        if columns.fold(self.name) != FOLDERS:
            raise UsageError(
                f"The samples {folder} are images, which have no column {quoted(self.name)}.\n"
                f"Put each class in a folder of its own, and set check.truth={FOLDERS}."
            )
        if loose := next((path for path in images if path.parent == folder), None):
            raise UsageError(
                f"check.truth={FOLDERS} takes an image's class from its folder, and {loose} is in "
                "none.\nPut each class in a folder of its own."
            )
        self.cells = [path.relative_to(folder).parts[0] for path in images]
        self.from_folders = True

    def require_found(self) -> None:
        if self.required and self.cells is None:
            raise SampleError(
                f"check.truth names the column {quoted(self.name)}, and these are bare values. "
                "Give a table, or the inputs and the true answers as named arrays (.npz or a dict)."
            )

    def answers(self, rows: int) -> list[str]:
        """Each row's class as a text; "" where it is missing. One-hot rows give their index."""
        assert self.cells is not None
        if len(self.cells) != rows:
            raise UsageError(
                f"The samples have {rows:,} rows, and {quoted(self.name)} has "
                f"{len(self.cells):,} true answers.\nGive one for each row."
            )
        return [self._as_text(cell, row) for row, cell in enumerate(self.cells)]

    def _as_text(self, cell: Any, row: int) -> str:
        if isinstance(cell, list | tuple | np.ndarray):
            values = np.array(cell, object).ravel().tolist()
            if len(values) == 1:
                return class_text(values[0])
            if values.count(1) != 1 or values.count(0) != len(values) - 1:
                raise UsageError(
                    f"Accuracy needs one class for each row, and row {row} of {quoted(self.name)} "
                    f"has {len(values)} values that are not one-hot.\nGive a class's name or "
                    "index, or leave out check.truth and check.max_drop."
                )
            return str(values.index(1))
        return class_text(cell)

    def _absent(self, names: Sequence[str]) -> str:
        if columns.fold(self.name) == FOLDERS:
            return (
                f"check.truth={FOLDERS} is for a folder of images. Name the column of true "
                f"answers, one of {columns.listed(names)}."
            )
        likely = [name for name in names if columns.is_label_name(name)]
        hint = f"Did you mean {quoted(likely[0])}?" if likely else suggest(self.name, names[:1000])
        return f"check.truth names the column {quoted(self.name)}, and there is none. {hint}"


def class_text(value: Any) -> str:
    """One spelling for a class, however it was stored: 1.0 is `1`, and a missing one is empty."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return "" if value in RESERVED.values() else tidy(value)
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, numbers.Real) and not isinstance(value, int) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def _as_cells(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    items = list(values) if isinstance(values, list | tuple | pd.Series) else [values]
    return np.fromiter(items, object, len(items))
