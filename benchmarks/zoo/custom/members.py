"""How a model with custom code joins the zoo, and how it is saved."""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import joblib
import mlflow
import pandas as pd

from benchmarks.zoo.custom import data
from benchmarks.zoo.entry import Custom

SCRIPTS = Path(__file__).parent / "scripts"
CHURNLIB = Path(__file__).parent / "code" / "churnlib"
EXAMPLE_ROWS = 10
MODELS: dict[str, Callable[[], Custom]] = {}


def member(name: str) -> Callable[[Callable[[], Custom]], Callable[[], Custom]]:
    def register(build: Callable[[], Custom]) -> Callable[[], Custom]:
        def quietly() -> Custom:
            with warnings.catch_warnings(action="ignore"):
                return build()

        MODELS[f"custom {name}"] = quietly
        return build

    return register


@contextlib.contextmanager
def by_value(module: str = __package__) -> Iterator[None]:
    """Pickle classes as a notebook's are, so that a worker need not import their module."""
    cloudpickle.register_pickle_by_value(sys.modules[module])
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[module])


def churnlib(module: str) -> ModuleType:
    """A module of the package that some members log with `code_paths`."""
    sys.path.insert(0, str(CHURNLIB.parent))
    try:
        return importlib.import_module(f"churnlib.{module}")
    finally:
        sys.path.remove(str(CHURNLIB.parent))


def estimator(model: Any, columns: list[str], target: str = "churn", **logging: Any) -> Custom:
    """Fit `model`, to be saved in the sklearn flavor."""
    rows, y = data.training(columns, target)
    model.fit(rows.copy(), y)
    settings = {"serialization_format": "cloudpickle", "pip_requirements": [], **logging}

    def save(path: Path) -> None:
        with by_value():
            mlflow.sklearn.save_model(model, path, input_example=rows[:EXAMPLE_ROWS], **settings)

    return Custom(save, data.fresh(columns))


def pyfunc(
    model: Any,
    columns: list[str],
    artifacts: Mapping[str, Any] | None = None,
    params: Sequence[dict[str, Any]] = (),
    given_as: Callable[[pd.DataFrame], Any] = pd.DataFrame.copy,
    example: pd.DataFrame | None = None,
    **logging: Any,
) -> Custom:
    """`artifacts` are by file name, and keyed by its stem. The first of `params` is the default."""
    logged = given_as(data.training(columns)[0][:EXAMPLE_ROWS] if example is None else example)

    def save(path: Path) -> None:
        with by_value(), tempfile.TemporaryDirectory() as folder:
            files = {Path(n).stem: _write(a, Path(folder, n)) for n, a in (artifacts or {}).items()}
            mlflow.pyfunc.save_model(
                path,
                python_model=str(model) if isinstance(model, Path) else model,
                artifacts=files or None,
                input_example=(logged, params[0]) if params else logged,
                pip_requirements=[],
                **logging,
            )

    return Custom(save, data.fresh(columns), params[1:], given_as)


def _write(artifact: Any, path: Path) -> str:
    if path.suffix == ".joblib":
        joblib.dump(artifact, path)
    elif path.suffix == ".pkl":
        path.write_bytes(cloudpickle.dumps(artifact))
    elif callable(artifact):
        artifact(str(path))
    else:
        path.write_text(json.dumps(artifact), "utf-8")
    return str(path)
