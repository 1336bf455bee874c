"""How large a file of samples may be. `textfile` limits the size and nesting of text."""

from __future__ import annotations

from mlflow_export.samples.cells import SampleError

MAX_ROWS = 10_000
"""The rows that are used. Those after them are not an error."""
MAX_ARRAY_BYTES = 2 << 30
MAX_WORKBOOK_BYTES = 256 << 20
MAX_CELLS = 25_000_000
MAX_COLUMNS = 200_000
MAX_ARRAYS = 10_000


def require_at_most(found: int, limit: int, unit: str) -> None:
    if found > limit:
        raise SampleError(
            f"it holds {found:,} {unit}, and the limit is {limit:,}. Save a part of it: a few "
            "hundred rows are enough."
        )
