"""What the calling process and the checking worker exchange."""

from __future__ import annotations

from pathlib import Path

from mlflow_export.jobs.accuracy import AccuracyBar
from mlflow_export.jobs.check_options import Rule
from mlflow_export.records.manifest import Check, Limit, Precision, Record, Tolerance
from mlflow_export.records.picture import Picture


class CheckJob(Record):
    folder: Path
    """The export, with its manifest."""
    rule: Rule
    precision: Precision = "fp32"
    onnx: Path | None = None
    """The graph that the target started from, which shows whether its runtime is at fault."""
    tolerance: Tolerance
    accuracy: AccuracyBar | None = None
    cases: Path | None = None
    """The source's recorded answers. Without them, the export's golden data is used."""
    golden: Path | None = None
    """The cases from which to write the export's golden data."""
    published: bool = False
    """The export is judged as it stands: nothing is written to it, and it gets no new limits."""
    scratch: Path | None = None
    device: str | None = None
    calibrated_on_samples: bool = True
    """False for rows that an int8 export has never seen, all of which then judge it."""
    every_row: bool = False
    """Even an emulator runs every row, however long that takes."""


class Checked(Record):
    check: Check
    limits: tuple[Limit, ...] = ()
    """The limits that the export needs in order to pass."""
    not_run: tuple[str, ...] = ()
    """Sentences on the builds that this machine cannot run."""
    latency_ms: float | None = None
    """A rough figure for the smallest call. None for an emulator or a stand-in build."""
    picture: Picture | None = None
