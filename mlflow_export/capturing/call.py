"""A `capture` call's arguments, validated before the script starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_export.capturing.layout import ARRAYS_FILE, SavedModel
from mlflow_export.capturing.outputs import Outputs
from mlflow_export.errors import UsageError, suggest
from mlflow_export.pipeline.request import Request, make_request
from mlflow_export.tracking.store import Store

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Registration:
    name: str
    variable: str | None

    def choose(self, models: Sequence[SavedModel]) -> str:
        """The variable that is named, else the only model, else the only one that predicts."""
        names = [model.name for model in models]
        if (wanted := self.variable or self.name) in names:
            return wanted
        predictors = [model.name for model in models if model.predicts]
        for candidates in (names, predictors) if self.variable is None else ():
            if len(candidates) == 1:
                return candidates[0]
        if self.variable is not None or not names:
            problem = f"no model '{self.variable}'" if self.variable else "no model"
            raise UsageError(
                f"Nothing is registered as '{self.name}': {problem} was captured. "
                + (suggest(wanted, names) if names else "See the skipped variables.")
            )
        raise UsageError(
            f"Nothing is registered as '{self.name}': the script made {', '.join(names)}. "
            f"Choose one, as in --register {self.name}={(predictors or names)[-1]}."
        )


@dataclass(frozen=True)
class Call:
    script: str
    arguments: tuple[str, ...]
    paths: dict[str, str]
    to: tuple[str, ...]
    options: Mapping[str, Any] | None
    registration: Registration | None
    outputs: Outputs
    upload_arrays: bool

    @property
    def notice(self) -> str | None:
        """What becomes of the script's data. It is said before the script starts."""
        if self.upload_arrays:
            return (
                f"{ARRAYS_FILE} will be uploaded to MLflow, with the arrays and tables in the "
                "script's variables, which can hold training data. To keep it local, use "
                "--no-upload-arrays (upload_arrays=False)."
            )
        if not self.outputs.wanted:
            return f"{ARRAYS_FILE} will not be uploaded. To keep it, add --output-dir or --zip."
        return None

    def request(self, work: Path, samples: Any) -> Request:
        return make_request(work, self.to, samples, options=self.options)


def make_call(
    work: Path,
    script: PathLike,
    to: str | Iterable[str],
    arguments: Iterable[Any],
    paths: Mapping[PathLike, PathLike] | None,
    register: str | None,
    options: Mapping[str, Any] | None,
    output_dir: PathLike | None,
    zip_file: PathLike | None,
    upload_arrays: bool = True,
) -> Call:
    if not isinstance(upload_arrays, bool):  # "false" would upload
        raise UsageError(f"`upload_arrays` is True or False, and this is {upload_arrays!r}.")
    if isinstance(arguments, str):
        raise UsageError('The script\'s arguments are a list, such as ["--epochs", "3"].')
    if not isinstance(paths or {}, Mapping):
        raise UsageError('The paths are a mapping, such as {"/old/data": "/new/data"}.')
    call = Call(
        script=_existing_script(script),
        arguments=tuple(map(str, arguments)),
        paths={str(old): _expanded(new) for old, new in (paths or {}).items()},
        to=(to,) if isinstance(to, str) else tuple(to),
        options=options,
        registration=None if register is None else _registration(register),
        outputs=Outputs(_absolute(output_dir), _absolute(zip_file)),
        upload_arrays=upload_arrays,
    )
    if not all(call.paths) or not all(call.paths.values()):
        raise UsageError("A path to map is empty. Write OLD=NEW, such as /old/data=./data.")
    call.request(work, samples=[0])  # each model will bring its own rows
    call.outputs.require_writable()
    return call


def parse_paths(mappings: Iterable[str]) -> dict[PathLike, PathLike]:
    """Split `--map` values."""
    paths: dict[PathLike, PathLike] = {}
    for mapping in mappings:
        old, new = _split_mapping(mapping)
        if not old or not new:
            raise UsageError(
                f"Cannot read --map '{mapping}'. Write OLD=NEW, such as /old/data=./data."
            )
        if paths.setdefault(old, new) != new:
            raise UsageError(f"--map names '{old}' twice. Keep one.")
    return paths


def _split_mapping(mapping: str) -> tuple[str, str]:
    """Split at the first `=` that an existing path follows: a folder may be `year=2024`."""
    splits = [(mapping[:n], mapping[n + 1 :]) for n, sign in enumerate(mapping) if sign == "="]
    existing = (split for split in splits if os.path.lexists(_expanded(split[1])))
    return next(existing, splits[0] if splits else (mapping, ""))


def _existing_script(script: Any) -> str:
    if not isinstance(script, str | os.PathLike):
        raise UsageError(f"A script is named by its path, and this is a {type(script).__name__}.")
    path = Path(_expanded(script))
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on an overlong name
        siblings = [p.name for p in path.parent.glob("*.py")]
        hint = suggest(path.name, siblings) if siblings else "Check the path."
        raise UsageError(f"There is no script {path}. {hint}")
    if path.suffix == ".ipynb":
        raise UsageError(f"{path} is a notebook. Run `jupyter nbconvert --to script` on it first.")
    if not os.access(path, os.R_OK):
        raise UsageError(f"Cannot read the script {path}. Check its permissions.")
    return _expanded(script)


def _registration(text: str) -> Registration:
    name, equals, variable = (part.strip() for part in str(text).partition("="))
    if not name or (equals and not variable.isidentifier()) or {"/", ":"} & set(name):
        raise UsageError(
            f"Cannot register as '{text}'. Write NAME or NAME=VARIABLE, with no / or : in the name."
        )
    Store().service.require_name(name)
    return Registration(name, variable or None)


def _expanded(path: PathLike) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 - a Path would spoil URLs and a final slash


def _absolute(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser().absolute()
