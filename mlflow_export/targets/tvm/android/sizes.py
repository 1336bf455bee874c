"""How large each Android library is, and how much of that is Winograd's doing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from mlflow_export.compiler import Program
from mlflow_export.jobs.convert import Converted
from mlflow_export.records.manifest import LibrarySize


def with_sizes(
    converted: Converted, libraries: Mapping[str, Path], programs: Sequence[Program]
) -> Converted:
    sizes = tuple(
        LibrarySize(abi=abi, size_bytes=path.stat().st_size, winograd_bytes=program.winograd_bytes)
        for (abi, path), program in zip(libraries.items(), programs, strict=True)
    )
    notes = converted.notes
    if grown := [f"{own.growth:.1f} times as large for {own.abi}" for own in sizes if own.growth]:
        notes += (
            f"Winograd convolutions make the library {', and '.join(grown)}. "
            "--set android.winograd=false gives a smaller, slower one.",
        )
    return converted.model_copy(update={"libraries": sizes, "notes": notes})
