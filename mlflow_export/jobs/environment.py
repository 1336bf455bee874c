"""What the calling process and the worker that builds a model's environment exchange."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from mlflow_export.records.manifest import Record

READY_FILE = "environment.json"
# Held at this environment's versions, which are those that the worker's code is written for.
CONVERTERS = ("onnx-ir", "onnxscript", "skl2onnx", "tf2onnx")


class Environment(Record):
    python: Path
    departures: tuple[str, ...] = ()
    """A sentence on each way in which it is not the logged environment."""


class EnvironmentPlan(Record):
    folder: Path
    model: Path
    manager: str
    python: tuple[int, int] | None
    requirements: tuple[str, ...]
    additions: tuple[str, ...]

    def ready(self) -> Environment | None:
        try:
            environment = Environment.model_validate_json((self.folder / READY_FILE).read_bytes())
        except (OSError, ValueError):
            return None
        return environment if environment.python.exists() else None


def files_named(model: Path, requirements: Sequence[str]) -> list[Path]:
    """The constraints files and wheels that are logged with the model."""
    words = {word.removeprefix("./") for line in requirements for word in line.split()}
    return [
        p for p in sorted(model.rglob("*")) if str(p.relative_to(model)) in words and p.is_file()
    ]
