"""Files in a framework's own format. Each is kept as it is, where MLflow's loader looks for it."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from mlflow_export.errors import UsageError
from mlflow_export.jobs.loose import FLAVORS, Format, LooseJob
from mlflow_export.workers.loose.definitions import Definitions
from mlflow_export.workers.loose.description import describe

_XGBOOST_CLASSES = {"classifier": "XGBClassifier", "regressor": "XGBRegressor", None: "XGBRanker"}


def lay_out(
    job: LooseJob, kind: Format, file: Path, warning: str | None = None, **known: str
) -> None:
    """`known` are settings of the flavor that need not be told from the file."""
    name, read = _FORMATS[kind]
    (copy := job.model / name).parent.mkdir(exist_ok=True)
    shutil.copyfile(file, copy)
    data = {"data": Path(name).parts[0]}
    describe(job, FLAVORS[kind], data | read(copy, job) | known, data, warning)


def lay_out_unpickled(job: LooseJob, model: Any, warning: str | None) -> bool:
    """For the models that MLflow's `sklearn` flavor is not meant for. False for any other."""
    library, name = type(model).__module__.partition(".")[0], type(model).__name__
    kind: Format
    known = {}
    if any(c.__module__.startswith("keras.") and c.__name__ == "Model" for c in type(model).mro()):
        kind = "keras"
    elif (library, name) == ("xgboost", "Booster"):
        kind, known = "xgboost_ubj", {"model_class": "xgboost.core.Booster"}
    elif (library, name) == ("lightgbm", "Booster"):
        kind = "lightgbm"
    elif library == "catboost":
        kind, known = "cbm", {"model_type": name}
    else:
        return False
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, Path(_FORMATS[kind][0]).name)
        (model.save if kind == "keras" else model.save_model)(str(path))
        lay_out(job, kind, path, warning, **known)
    return True


def _xgboost(path: Path, job: LooseJob) -> dict[str, Any]:
    """A file that an estimator wrote says so. Its `predict` gives labels, and stops early."""
    import xgboost

    booster = xgboost.Booster(model_file=path)
    note = json.loads(booster.attr("scikit_learn") or "{}")
    if name := _XGBOOST_CLASSES.get(note.get("_estimator_type", "")):
        getattr(xgboost, name)().load_model(path)
    return {"model_class": f"xgboost.sklearn.{name}" if name else "xgboost.core.Booster"}


def _lightgbm(path: Path, job: LooseJob) -> dict[str, Any]:
    import lightgbm

    # LightGBM loads some cut files without a word, and then lacks trees or its categories.
    text = path.read_bytes()
    if not re.match(rb"pandas_categorical:|end of parameters", text.rstrip().rpartition(b"\n")[2]):
        raise ValueError("it ends too soon")
    if b"\r\n" in text[:8]:  # its trees are found by their sizes in bytes
        path.write_bytes(text.replace(b"\r\n", b"\n"))
    lightgbm.Booster(model_file=path)
    return {"model_class": "lightgbm.basic.Booster"}


def _catboost(path: Path, job: LooseJob) -> dict[str, Any]:
    import catboost

    kind = path.suffix.lstrip(".")
    model = catboost.CatBoost().load_model(str(path), kind)
    for role in ("classifier", "regressor"):  # each takes only the losses of its kind
        with contextlib.suppress(catboost.CatBoostError):
            name = type(getattr(catboost, f"to_{role}")(model)).__name__
            return {"model_type": name, "save_format": kind}
    return {"model_type": "CatBoost", "save_format": kind}


def _keras(path: Path, job: LooseJob) -> dict[str, Any]:
    """Loaded in Keras's safe mode, as MLflow loads it."""
    import keras

    # An object that is not registered with Keras is named without its module.
    definitions = Definitions(job.scripts)
    custom: dict[str, Any] = {}
    for name in _custom_names(_keras_configuration(path, job), keras):
        if (found := definitions.find(name)) is not None:
            custom |= {name: found, keras.saving.get_registered_name(found): found}
    try:
        keras.saving.load_model(path, custom_objects=custom, compile=False)
    except (TypeError, ValueError) as error:
        if "safe_mode" in str(error):
            raise UsageError(
                f"{job.shown} holds Python code, in a Lambda layer, which Keras's safe mode does "
                "not load.\nGive the layer a named function, or run the script that builds the "
                "model with `mlflow-export capture`."
            ) from error
        unknown = r"(?:locate (?:class|function)|Unknown \w+(?: function)?:) '([^']+)'"
        if missing := re.findall(unknown, str(error)):
            raise UsageError(
                f"{job.shown} cannot be loaded: it needs '{missing[-1]}', which Keras lacks.\n"
                "Name the file that defines it with --set source.code_paths=FILE."
            ) from error
        raise
    if custom:
        path.with_name("custom_objects.cloudpickle").write_bytes(cloudpickle.dumps(custom))
    kind = path.suffix.lstrip(".")
    path.with_name("keras_module.txt").write_text("keras")
    path.with_name("save_format.txt").write_text(kind)
    return {"model_type": "keras", "keras_module": "keras", "save_format": kind}


def _keras_configuration(path: Path, job: LooseJob) -> Any:
    import h5py

    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("config.json"))
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise UsageError(
                f"{job.shown} holds weights or other arrays, and no model.\n"
                'Write the whole model with model.save("model.keras").'
            )
        return json.loads(file.attrs["model_config"])


def _custom_names(config: Any, keras: Any) -> Iterator[str]:
    """The classes and functions that a configuration names, but for Keras's own."""
    if isinstance(config, dict):
        is_function = config.get("class_name") == "function"
        if "module" in config:
            own = str(config["module"]).partition(".")[0] == "keras"
            names = [] if own else [config.get("config" if is_function else "class_name")]
        else:  # an .h5 file names no modules
            names = [config.get(key) for key in ("class_name", "activation", "function")]
            homes = (keras.layers, keras.activations, keras.initializers, keras.models)
            names = [name for name in names if not any(hasattr(h, str(name)) for h in homes)]
        yield from (name.rpartition(">")[2] for name in names if isinstance(name, str))
        config = [value for key, value in config.items() if key != "compile_config"]
    for value in config if isinstance(config, list) else ():
        yield from _custom_names(value, keras)


_FORMATS = {
    "xgboost_json": ("model.json", _xgboost),
    "xgboost_ubj": ("model.ubj", _xgboost),
    "lightgbm": ("model.lgb", _lightgbm),
    "cbm": ("model.cbm", _catboost),
    "catboost_json": ("model.json", _catboost),
    "keras": ("data/model.keras", _keras),
    "h5": ("data/model.h5", _keras),
}
