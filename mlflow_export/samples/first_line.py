"""A first line that may be a header or a sample, in a table of texts for a model with no signature.

A column's name is published as the input's, so a sample must not be taken for one. The reader
leaves such a table unnamed, and the worker, which can ask the model, may name it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from statistics import median

import pandas as pd

from mlflow_export.samples import columns

_DOUBT = "first_line"
_PROSE_WORDS = 4


def unnamed_in_doubt(frame: pd.DataFrame, is_lines: bool = False) -> pd.DataFrame:
    """`is_lines` is for a `.txt` file, whose first line is a sample however short it is."""
    names = [str(name) for name in frame.columns]
    if any(dtype.kind != "O" for dtype in frame.dtypes):
        return frame
    if names[0] in columns.TEXT_NAMES or (not is_lines and any(map(columns.is_usual_name, names))):
        return frame
    below = [frame.iloc[: columns.PEEKED_ROWS, n].tolist() for n in range(len(names))]
    is_sample = is_lines or any(map(_is_like, names, below))
    if not is_sample and (len(names) > 1 or _is_name_above_prose(names[0], below[0])):
        return frame
    # What may well be a header is left out, since the model may reject it as a value.
    first = [names] if is_sample or not columns.may_be_name(names[0]) else []
    positions = columns.positions_as_names(len(names))
    unnamed = pd.DataFrame([*first, *frame.to_numpy().tolist()], columns=positions, dtype=object)
    unnamed.attrs[_DOUBT] = names, len(first)
    return unnamed


def named_for_model(
    frame: pd.DataFrame, reads_by_name: Callable[[pd.DataFrame], bool], trained: Sequence[str]
) -> pd.DataFrame:
    """The first line is a header after all if the model asks for its names."""
    if _DOUBT not in frame.attrs:
        return frame
    names, skipped = frame.attrs.pop(_DOUBT)
    named = frame[skipped:].set_axis(names, axis=1).reset_index(drop=True)
    if len(named) and reads_by_name(named):
        return named
    return frame.set_axis(list(trained), axis=1) if len(trained) == len(names) else frame


def _is_like(name: str, cells: Sequence[object]) -> bool:
    words = (len(name.split()), median(len(str(cell).split()) for cell in cells))
    return name in cells or min(words) >= _PROSE_WORDS


def _is_name_above_prose(name: str, cells: Sequence[object]) -> bool:
    is_prose = len(cells) > 1 and all(" " in str(cell) for cell in cells)
    return is_prose and re.fullmatch(r"[^\W\d]\w*", name) is not None
