"""What the workers need to judge an fp16 or int8 export by the accuracy that it loses."""

from __future__ import annotations

from pathlib import Path

from mlflow_export.records.manifest import Record


class Truth(Record):
    """The samples' true answers. They stay in the call's scratch folder."""

    column: str
    answers: tuple[str, ...]
    """By the index of the sample."""
    from_folders: bool = False
    own_labels: tuple[str, ...] = ()
    """The classes as the model itself names them, in the order of its scores."""
    labels: tuple[str, ...] = ()
    """The same as `meta_data.json` names them."""

    @classmethod
    def read(cls, path: Path) -> Truth:
        return cls.model_validate_json(path.read_bytes())


class AccuracyBar(Record):
    truth: Path
    """A file with a `Truth`."""
    max_drop: float
    agreement: float = 0
    """The share of rows that must also keep the source's class, if the user asks for one."""
