"""Sorts the finished script's variables into models, arrays and the rest, and writes them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mlflow_export.capturing.inside import saved
from mlflow_export.capturing.inside.paths import is_local
from mlflow_export.capturing.layout import ARRAYS_FILE, ARRAYS_MARK, Collected, SavedModel
from mlflow_export.errors import ExportError, summarize
from mlflow_export.records.outcome import attempt
from mlflow_export.system.telemetry import OPT_OUTS

# A framework's module here is imported only if a variable is of one of its types. Keras comes
# first, because its models are also its back end's modules.
_FRAMEWORKS = {
    "keras": "keras_models",
    "tensorflow": "tf_modules",
    "torch": "torch_modules",
    "sklearn": "estimators",
    "xgboost": "boosters",
    "lightgbm": "boosters",
    "catboost": "boosters",
}


def collect_quietly(
    top_level: Mapping[str, Any], in_main: Mapping[str, Any], home: Path, folder: Path
) -> None:
    """`home` is the script's folder; everything is written below `folder`."""
    os.environ.update(OPT_OUTS)
    with _output_to(folder / "capture.log"):
        step = functools.partial(_collect, top_level, in_main, home, folder)
        attempt(step, folder / "outcome.json")


def _collect(
    top_level: Mapping[str, Any], in_main: Mapping[str, Any], home: Path, folder: Path
) -> Collected:
    own = {**top_level, **in_main}
    # A file may have the name of a variable that holds something else, such as its path.
    in_files = {f"{name}_file" if name in own else name: m for name, m in saved.models().items()}
    for variables in (top_level, own, own | in_files):
        values = {name: value for name, value in variables.items() if _is_data(name, value)}
        found = _find_models(values)
        if len(skipped := _skipped_models(found)) < len(found):
            break
    models: list[SavedModel] = []
    if found:
        _pickle_local_modules_by_value(home)
    for name, (model, framework) in found.items():
        if name not in skipped:
            models.append(
                _save(name, model, framework, variables, folder / "models" / str(len(models)))
            )
    rest = {name: value for name, value in values.items() if name not in found and name in own}
    collected = _store_arrays(rest, folder / ARRAYS_FILE)
    return collected.model_copy(update={"models": models, "skipped": skipped | collected.skipped})


def _is_data(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("__") or name == "_":
        return False
    is_code = inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    return not is_code and type(value).__module__ not in ("typing", "__future__")


def _find_models(values: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Each model with its framework's module, by variable."""
    homes = {base.__module__.partition(".")[0] for v in values.values() for base in type(v).__mro__}
    frameworks = [
        importlib.import_module(f"{__package__}.{module}")
        for package, module in _FRAMEWORKS.items()
        if package in homes
    ]
    found = {}
    for name, value in values.items():
        if framework := next((each for each in frameworks if each.is_model(value)), None):
            found[name] = framework.unwrap(value), framework
    return found


def _skipped_models(found: Mapping[str, tuple[Any, Any]]) -> dict[str, str]:
    skipped: dict[str, str] = {}
    names: dict[int, str] = {}
    parts: dict[str, set[int]] = {}
    for name, (model, framework) in found.items():
        try:
            if names.setdefault(id(model), name) != name:
                skipped[name] = f"it is the same model as '{names[id(model)]}'"
            elif reason := framework.why_skipped(model):
                skipped[name] = reason
            else:
                parts[name] = set(map(id, framework.parts(model)))
        except Exception as error:
            skipped[name] = f"it cannot be examined ({summarize(error, 150)})"
    for name, (model, _) in found.items():
        owners = [
            owner
            for owner, held in parts.items()
            if id(model) in held and id(found[owner][0]) not in parts.get(name, ())
        ]
        if owners and name != owners[0]:
            skipped[name] = f"it is a part of '{max(owners, key=lambda o: len(parts[o]))}'"
    return {name: skipped[name] for name in found if name in skipped}


def _pickle_local_modules_by_value(home: Path) -> None:
    """A logged model must load where the modules beside the script are not."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if inspect.ismodule(module) else None
        if name == getattr(module, "__name__", None) != "__main__" and is_local(file, home):
            cloudpickle.register_pickle_by_value(module)


def _save(
    name: str, model: Any, framework: Any, variables: Mapping[str, Any], folder: Path
) -> SavedModel:
    from mlflow_export.samples.stage import stage_samples

    folder.mkdir(parents=True)
    try:
        written = framework.save(model, folder / "model", variables)
    except Exception as error:
        traceback.print_exc()
        return SavedModel(name=name, error=f"It cannot be saved: {summarize(error, 400)}")
    samples, warnings = None, written.warnings
    try:
        samples = None if written.samples is None else stage_samples(written.samples, folder)
    except ExportError as error:
        warnings += (f"Its rows could not be kept, so it is checked on synthetic ones: {error}",)
    return SavedModel(
        name=name,
        folder=folder / "model",
        flavor=written.flavor,
        has_input=written.has_input,
        predicts=written.predicts,
        samples=samples,
        warnings=warnings,
    )


def _store_arrays(values: Mapping[str, Any], path: Path) -> Collected:
    import h5py

    from mlflow_export.capturing.inside import arrays

    skipped, metrics, warnings = {}, {}, []
    with h5py.File(path, "w", track_order=True) as file:
        for name, value in values.items():
            try:
                if warning := arrays.store(file, name, value):
                    warnings.append(f"{name}: {warning}.")
            except arrays.NotStorableError as error:
                skipped[name] = str(error)
            else:
                if (number := arrays.as_metric(value)) is not None:
                    metrics[name] = repr(number)
        stored = list(file)
        file.attrs[ARRAYS_MARK] = len(stored)
    return Collected(arrays=stored, metrics=metrics, skipped=skipped, warnings=warnings)


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Keep the frameworks' messages during saving out of the script's own output."""
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    streams = sys.stdout, sys.stderr  # the script may have closed or replaced them
    with log.open("ab") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
    # Left open, because a logging handler that is made meanwhile holds on to it.
    sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
