"""Pickles, joblib's files and skops files: finds the model in one, and lets MLflow load it.

The model is never pickled again, which would stamp it with this environment's versions.
"""

from __future__ import annotations

import importlib
import io
import operator
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import mlflow.sklearn

from mlflow_export.errors import UsageError, suggest
from mlflow_export.jobs.loose import CODE_FOLDER, LooseJob
from mlflow_export.workers.loose import native
from mlflow_export.workers.loose.definitions import script_module
from mlflow_export.workers.loose.description import describe

_MODEL_LIBRARIES = (
    "sklearn",
    "xgboost",
    "lightgbm",
    "catboost",
    "category_encoders",
    "feature_engine",
)
_PLAIN_TYPES = ("collections.OrderedDict", "collections.defaultdict", "numpy.dtype")
_DEEPEST = 3

Keys = tuple[Any, ...]


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def lay_out(job: LooseJob) -> None:
    data = job.file.read_bytes()
    settings: dict[str, Any] = {"pickled_model": "model.pkl", "serialization_format": "cloudpickle"}
    as_it_is: dict[str, Any] | None = None
    if job.format == "skops":
        content, loading, trusted = _from_skops(data, job)
        if "skops" in mlflow.sklearn.SUPPORTED_SERIALIZATION_FORMATS:
            as_it_is = {"pickled_model": "model.skops", "serialization_format": "skops"}
            as_it_is["skops_trusted_types"] = trusted
    else:
        content, loading = _load(joblib.load, (io.BytesIO(data),), job)
        if data.startswith(b"\x80") and b"joblib.numpy_pickle" not in data:
            as_it_is = settings
    keys, model = _choose(content, job)
    warning = _left_out(content, keys)
    if native.lay_out_unpickled(job, model, warning):
        return
    if as_it_is and not keys and not isinstance(loading, _InScript):
        settings = as_it_is
    else:  # MLflow reads plain pickles alone, so this one holds the file and the way to open it
        for key in keys:
            loading = _Call(operator.getitem, loading, key)
        data = cloudpickle.dumps(loading, pickle.DEFAULT_PROTOCOL)
    (job.model / settings["pickled_model"]).write_bytes(data)
    pyfunc = {"model_path": settings["pickled_model"], "predict_fn": "predict"}
    describe(job, "sklearn", settings, pyfunc if hasattr(model, "predict") else None, warning)


class _InScript(_Call):
    """Loads a file with `names` as the content of `__main__`."""

    def __init__(self, load: Callable[..., Any], arguments: Keys, names: dict[str, Any]) -> None:
        super().__init__(_with_main(), load, arguments, types.SimpleNamespace(**names))


def _with_main() -> Callable[..., Any]:
    """An inner function pickles by value, so the logged model loads without this package."""

    def load_with_main(load: Callable[..., Any], arguments: Any, main: Any) -> Any:
        real, sys.modules["__main__"] = sys.modules["__main__"], main
        try:
            return load(*arguments)
        finally:
            sys.modules["__main__"] = real

    return load_with_main


def _load(load: Callable[..., Any], arguments: Keys, job: LooseJob) -> tuple[Any, _Call]:
    """What `load` gives, and a call that gives it again."""
    names: dict[str, Any] = {}
    content = _with_main()(load, arguments, script_module(job, names))
    for stream in arguments:
        if isinstance(stream, io.BytesIO):
            stream.seek(0)
    return content, _InScript(load, arguments, names) if names else _Call(load, *arguments)


def _from_skops(data: bytes, job: LooseJob) -> tuple[Any, _Call, list[str]]:
    import skops.io

    named = skops.io.get_untrusted_types(data=data)
    if others := [name for name in named if not _is_trusted(name, job)]:
        raise UsageError(
            f"{job.shown} holds types that skops does not trust: {', '.join(others)}.\nIf they are "
            "your own code, say where it is with --set source.code_paths=FILE_OR_FOLDER. If you "
            f"trust the others, add --set source.trusted_types={','.join(others)}."
        )
    return *_load(skops.io.loads, (data, named), job), named


def _is_trusted(name: str, job: LooseJob) -> bool:
    """What the user vouches for, and the model libraries' own classes and functions."""
    module, _, member = name.rpartition(".")
    if name in (*job.options.trusted_types, *_PLAIN_TYPES):
        return True
    if module == "__main__":
        return bool(job.scripts)
    place = job.model.joinpath(CODE_FOLDER, *module.split("."))
    is_given = Path(f"{place}.py").is_file() or (place / "__init__.py").is_file()
    if (package := module.partition(".")[0]) not in _MODEL_LIBRARIES and not is_given:
        return False
    # A module also has the names that it imported, such as `os.system`.
    home = getattr(getattr(importlib.import_module(module), member), "__module__", None)
    return str(home).partition(".")[0] == package


def _choose(content: Any, job: LooseJob) -> tuple[Keys, Any]:
    found = {_dotted(keys): (keys, model) for keys, model in _models_in(content, ())}
    listed = ", ".join(f"'{name}' ({type(model).__name__})" for name, (_, model) in found.items())
    if not found:
        raise UsageError(
            f"{job.shown} holds no model: nothing in its {type(content).__name__} has predict or "
            "transform.\nName the file of a fitted estimator, a booster or a Keras model."
        )
    if (wanted := job.options.submodule) is not None:
        if wanted not in found:
            hint = "It is one model; leave that out." if "" in found else suggest(wanted, found)
            raise UsageError(f"{job.shown} has no model '{wanted}' for source.submodule. {hint}")
        keys, model = found[wanted]
    else:
        # A LabelEncoder names the answers. A scaler beside a model is a step that it needs.
        models = [pair for pair in found.values() if type(pair[1]).__name__ != "LabelEncoder"]
        if len(models) > 1:
            raise UsageError(
                f"{job.shown} holds several models: {listed}.\nIf one feeds another, save them as "
                "one Pipeline. To export one alone, add --set source.submodule=NAME."
            )
        keys, model = (models or list(found.values()))[0]
    _require_fitted(model, job)
    return keys, model


def _models_in(value: Any, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    if isinstance(value, Mapping | list | tuple) and not hasattr(type(value), "predict"):
        for key, item in _items(value) if len(keys) < _DEEPEST else ():
            yield from _models_in(item, (*keys, key))
    elif any(callable(getattr(value, name, None)) for name in ("predict", "transform")):
        is_table = type(value).__module__.partition(".")[0] == "pandas"
        if not is_table and not isinstance(value, type):
            yield keys, value


def _require_fitted(model: Any, job: LooseJob) -> None:
    """Only the libraries' own estimators can be told; a user's may need no fitting."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    while isinstance(getattr(model, "steps", None), list):
        model = model.steps[-1][1]
    if type(model).__module__.startswith(("sklearn.", "xgboost.sklearn", "lightgbm.sklearn")):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise UsageError(
                f"{job.shown} holds a {type(model).__name__} that is not fitted.\n"
                "Save the model after calling fit."
            ) from None


def _left_out(content: Any, keys: Keys) -> str | None:
    others = []
    for depth, own in enumerate(keys):
        others += [_dotted((*keys[:depth], key)) for key, _ in _items(content) if key != own]
        content = content[own]
    if not others:
        return None
    return (
        f"Of the file, only the model '{_dotted(keys)}' is exported. If your code applies any of "
        f"the rest ({', '.join(others[:12])}{', ...' * (len(others) > 12)}), it still must."
    )


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))
