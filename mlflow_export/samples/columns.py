"""Decides which of a table's columns, or of a set of arrays, are a model's inputs."""

from __future__ import annotations

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mlflow_export.records.manifest import DYNAMIC, TensorSpec
from mlflow_export.samples.cells import SampleError, is_number, is_word, quoted

Peek = Callable[[int], Sequence[Any]]
"""Returns the first cells of the column at a position."""

PEEKED_ROWS = 200
TEXT_NAMES = {"text", "texts", "sentence", "sentences", "review", "reviews", "input", "inputs"}
TEXT_NAMES |= {"prompt", "content", "message", "comment", "document", "body", "query", "question"}
TEXT_NAMES |= {"tweet", "description"}
_INDEX_NAMES = {"index", "idx", "id", "row", "rowid", "rownames", "level0", "sampleid", "nr"}
_LABEL_NAMES = {"label", "labels", "target", "targets", "y", "ytrue", "ytest", "ytrain", "class"}
_LABEL_NAMES |= {"classes", "outcome", "truth", "groundtruth", "response", "prediction"}
_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__")


def fold(name: Any) -> str:
    """A name without its case, its padding and the way in which its accents are stored."""
    return unicodedata.normalize("NFKC", str(name)).casefold().strip().strip("\ufeff\u200b")


def bare(name: Any) -> str:
    """Also without spaces and punctuation, so that `Petal Width` is `petal_width`."""
    return re.sub(r"[\W_]+", "", fold(name)) or fold(name)


def is_label_name(name: str) -> bool:
    return bare(name) in _LABEL_NAMES


def is_usual_name(name: str) -> bool:
    """Whether it is a header's word wherever it stands, and so tells nothing of the data."""
    return bare(name) in TEXT_NAMES | _LABEL_NAMES | _INDEX_NAMES or name == "0"


def may_be_name(text: str) -> bool:
    """False for a sentence or an address, which a file without a header has in its first line."""
    return len(text.split()) <= 3 and not re.search(r"@|://|[.!]$", text)


def positions_as_names(count: int) -> list[str]:
    """What pandas and MLflow call columns that have no names."""
    return [str(position) for position in range(count)]


def wanted_columns(inputs: Sequence[TensorSpec]) -> dict[str, str]:
    """The type of each column that the inputs name. Empty for a single tensor."""
    if any(spec.columns for spec in inputs):
        return {n: _column_type(spec) for spec in inputs for n in spec.columns or (spec.name,)}
    return {spec.name: spec.dtype for spec in inputs} if len(inputs) > 1 else {}


def _column_type(spec: TensorSpec) -> str:
    """`boolean` is a bool that may be missing."""
    if spec.unit is not None:
        return f"datetime64[{spec.unit}]"
    return "boolean" if spec.nullable == "boolean" else spec.dtype


def takes_one_text(inputs: Sequence[TensorSpec]) -> bool:
    return len(inputs) == 1 and inputs[0].dtype == "string" and _row_size(inputs[0]) == 1


def match_names(names: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """Find each wanted name's position: spelled the same, else in another case, else loosely."""
    wanted = list(wanted)
    found: dict[str, int] = {}
    for key in (str, fold, bare):
        taken = set(found.values())
        free: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            if position not in taken:
                free.setdefault(key(name), []).append(position)
        for name in wanted:
            positions = [] if name in found else free.pop(key(name), [])
            if len(positions) > 1:
                raise SampleError(
                    f"{listed(names[p] for p in positions)} could each be the input "
                    f"{quoted(name)}. Remove or rename all but one."
                )
            if positions:
                found[name] = positions[0]
        if len(found) == len(wanted):
            break
    return {name: found[name] for name in wanted if name in found}


def choose_columns(
    names: Sequence[str], peek: Peek, inputs: Sequence[TensorSpec] | None
) -> list[tuple[str, int]]:
    """Return the name to use and the position of each column that the model takes, in its order."""
    named = [p for p, name in enumerate(names) if not _UNNAMED.fullmatch(fold(name))]
    candidates = list(range(named[0] if named else 0, len(names)))  # less an index to the left
    if inputs is None:
        if len(candidates) > 1 and _is_reset_index(names[candidates[0]], peek(candidates[0])):
            del candidates[0]
        return [(names[p], p) for p in candidates]
    wanted = list(wanted_columns(inputs))
    found = match_names(names, wanted or [inputs[0].name])
    unnamed_model = wanted in ([], positions_as_names(len(wanted)))
    unnamed_table = [names[p] for p in candidates] == positions_as_names(len(candidates))
    if wanted and len(found) == len(wanted) and not (unnamed_model and unnamed_table):
        return list(found.items())
    if found and not wanted and (_row_size(inputs[0]) == 1 or _holds_rows(peek(*found.values()))):
        return list(found.items())
    if takes_one_text(inputs):
        return [((wanted or [inputs[0].name])[0], _text_column(names, peek, candidates))]
    if not unnamed_model and not unnamed_table:
        raise lacking("columns", [name for name in wanted if name not in found], names)
    numeric = all(spec.dtype != "string" and spec.unit is None for spec in inputs)
    count = len(wanted) or _row_size(inputs[0])
    if not wanted and len(rows := [p for p in candidates if _holds_rows(peek(p))]) >= 1:
        candidates, count = rows, 1
    chosen = _in_numbered_order(names, _without_extras(names, peek, candidates, count, numeric))
    return list(zip(wanted or [names[p] for p in chosen], chosen, strict=True))


def lacking(kind: str, missing: Sequence[str], present: Sequence[str]) -> SampleError:
    present = [name if may_be_name(name) else "(a text)" for name in present]
    close = difflib.get_close_matches(missing[0], present[:1000], n=1, cutoff=0.7)
    fix = f"If {quoted(close[0])} is {quoted(missing[0])}, rename it." if close else "Add them."
    return SampleError(
        f"the model takes the {kind} {listed(missing)}, which are not among "
        f"{listed(present)}. {fix}"
    )


def listed(names: Iterable[Any]) -> str:
    names = list(names)
    shown = ", ".join(map(quoted, names[:12]))
    return f"{shown} and {len(names) - 12:,} more" if len(names) > 12 else shown or "none"


def _row_size(spec: TensorSpec) -> int | None:
    return None if DYNAMIC in spec.shape[1:] else math.prod(spec.shape[1:])


def _holds_rows(cells: Sequence[Any]) -> bool:
    """Whether each cell is a whole row of a tensor, or the JSON text of one."""
    if len(cells) and isinstance(cells[0], str):
        return re.match(r"\s*\[[\[\s]*[-+.\d]", cells[0]) is not None
    return len(cells) > 0 and (isinstance(cells[0], list | tuple) or _has_axes(cells[0]))


def _has_axes(cell: Any) -> bool:
    return getattr(cell, "ndim", 0) > 0


def _is_text(cells: Sequence[Any]) -> bool:
    return sum(map(is_word, cells)) > sum(map(is_number, cells))


def _counts_rows(cells: Sequence[Any]) -> bool:
    spelled = [re.sub(r"[.,]0*$", "", str(cell).strip()) for cell in cells]
    return any(spelled == [str(n) for n in range(start, start + len(cells))] for start in (0, 1))


def _is_reset_index(name: str, cells: Sequence[Any]) -> bool:
    return fold(name) == "index" and _counts_rows(cells)


def _text_column(names: Sequence[str], peek: Peek, candidates: list[int]) -> int:
    tests: tuple[Callable[[int], bool], ...] = (
        lambda p: bare(names[p]) not in _LABEL_NAMES | _INDEX_NAMES,
        lambda p: _is_text(peek(p)),
        lambda p: bare(names[p]) in TEXT_NAMES,
    )
    for test in tests:
        candidates = [p for p in candidates if test(p)] or candidates
    if len(candidates) > 1:
        raise SampleError(
            f"the model takes one text, and it could be in any of the columns "
            f"{listed(names[p] for p in candidates)}. Name that one 'text', or remove the rest."
        )
    return candidates[0]


def _without_extras(
    names: Sequence[str], peek: Peek, candidates: list[int], count: int | None, numeric: bool
) -> list[int]:
    """Leave out an index and a label, but only where that leaves exactly what the model takes."""
    first = candidates[0]
    extras: list[Callable[[int], bool]] = [
        lambda p: bare(names[p]) in _INDEX_NAMES,
        lambda p: is_label_name(names[p]) and not _is_coordinate(names, p),
        lambda p: numeric and _is_text(peek(p)),
    ]
    if count is not None:
        extras.append(lambda p: p == first and len(peek(p)) > 3 and _counts_rows(peek(p)))
    kept = candidates
    for is_extra in extras:
        if count is None or len(kept) > count:
            kept = [p for p in kept if not is_extra(p)]
    if kept and count in (None, len(kept)):
        return kept
    shown = f"{len(candidates):,} columns ({listed(names[p] for p in candidates)})"
    if count is None or len(candidates) < count or len(kept) < count:
        raise SampleError(
            f"there are {shown}, of which {len(kept):,} can be inputs, and the model takes "
            f"{count or 'some'} values a row. Give each value a column."
        )
    raise SampleError(
        f"there are {shown}, and the model takes {count:,} values a row, without names, so it is "
        "not clear which to leave out. Remove the others, or name them 'label' and 'index'."
    )


def _is_coordinate(names: Sequence[str], position: int) -> bool:
    """`y` between `x` and further columns is more likely a feature than the label."""
    before = fold(names[position - 1]) if position else ""
    return fold(names[position]) == "y" and before == "x" and position < len(names) - 1


def _in_numbered_order(names: Sequence[str], chosen: list[int]) -> list[int]:
    """Put `x2, x0, x1` back in order. `x1, x10, x2` is sorted, and may be the training order."""
    spelled = [fold(names[p]) for p in chosen]
    parts = [match for name in spelled if (match := re.fullmatch(r"(\D*)(\d{1,9})", name))]
    if len(parts) < len(chosen) or len({m[1] for m in parts}) > 1 or spelled == sorted(spelled):
        return chosen
    return [p for _, p in sorted(zip((int(m[2]) for m in parts), chosen, strict=True))]
