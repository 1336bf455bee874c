"""Tree ensembles on one core: each export's pyfunc beside the source's, and beside TL2cgen.

python -m benchmarks.trees [MODEL...] [--work DIR] [--to tvm ...] [--frames] [--cpu-time]

With --work the models and their exports are kept, and a second run only times them. TL2cgen is not
among the project's requirements. To include it, with gcc on PATH:

    pip install --no-deps --target tl2cgen-folder tl2cgen treelite
    PYTHONPATH=tl2cgen-folder python -m benchmarks.trees
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.system.telemetry import OPT_OUTS

os.environ.update(OPT_OUTS)

FEATURES, CATEGORICAL, MANY = 30, 5, 10_000
ROUNDS, SECONDS_A_TURN = 5, 0.1
TARGETS = {"tvm": "`tvm`", "onnx": "`onnx`, in ONNX Runtime", "openvino": "`openvino`"}
MODELS = {
    "lightgbm": "LightGBM, 300 trees of 63 leaves",
    "xgboost": "XGBoost, 300 trees of depth 6",
    "categories": "LightGBM as above, with 5 features of 20 categories",
    "catboost": "CatBoost, 300 trees of depth 6",
    "sklearn": "scikit-learn, a forest of 30 trees at full depth",
}
Predict = Callable[[Any], Any]


def table(name: str, seed: int, as_frame: bool) -> Any:
    """One value in fifty is missing."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((MANY, FEATURES), np.float32)
    if name == "categories":
        x[:, :CATEGORICAL] = random.integers(0, 20, (MANY, CATEGORICAL))
    x[random.random(x.shape) < 0.02] = np.nan
    return pd.DataFrame(x, columns=[f"x{n}" for n in range(FEATURES)]) if as_frame else x


def train(name: str, x: Any) -> Any:
    y = np.nansum(np.sin(2 * np.asarray(x)), axis=1)
    if name in ("lightgbm", "categories"):
        import lightgbm

        coded = list(range(CATEGORICAL if name == "categories" else 0))
        rows = lightgbm.Dataset(x, y, categorical_feature=coded or "auto")
        return lightgbm.train({"num_leaves": 63, "verbose": -1}, rows, 300)
    if name == "xgboost":
        import xgboost

        return xgboost.train({"max_depth": 6, "eta": 0.1}, xgboost.DMatrix(x, y), 300)
    if name == "catboost":
        from catboost import CatBoostRegressor

        return CatBoostRegressor(300, depth=6, verbose=0, allow_writing_files=False).fit(x, y)
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(30, max_features=0.3, random_state=0).fit(x, y)


def prepare(name: str, folder: Path, targets: Sequence[str], as_frame: bool) -> None:
    import mlflow

    import mlflow_export

    if not (source := folder / "source").exists():
        model = train(name, x := table(name, 0, as_frame))
        pickled = {"serialization_format": "cloudpickle"} if name == "sklearn" else {}
        getattr(mlflow, "lightgbm" if name == "categories" else name).save_model(
            model, source, input_example=x[:50], pip_requirements=[], **pickled
        )
    if missing := [target for target in targets if not (folder / target).exists()]:
        with tempfile.TemporaryDirectory() as store:
            mlflow.set_tracking_uri(f"sqlite:///{store}/mlflow.db")
            mlflow.set_experiment(experiment_id=mlflow.create_experiment("trees", store))
            mlflow_export.export(source, missing, output_dir=folder).raise_for_status()


def open_pyfunc(folder: Path) -> Predict:
    import mlflow

    from mlflow_export.runtime.onnx_runner import open_session

    model = mlflow.pyfunc.load_model(str(folder))
    if folder.name == "onnx":  # ONNX Runtime moves its threads to other cores than the process's.
        model.get_raw_model().session = open_session(folder / "model.onnx", threads=1)
    return model.predict


def open_tl2cgen(name: str, folder: Path) -> Predict | None:
    """Its own Python API, since it has no pyfunc. Its compile time allows only the boosters."""
    if name not in ("lightgbm", "xgboost") or importlib.util.find_spec("tl2cgen") is None:
        return None
    import mlflow
    import tl2cgen
    import treelite

    if not (library := folder / "tl2cgen.so").exists():
        booster = getattr(mlflow, name).load_model(str(folder / "source"))
        model = getattr(treelite.frontend, f"from_{name}")(booster)
        tl2cgen.export_lib(model, "gcc", library, params={"parallel_comp": 8, "quantize": 1})
    predictor = tl2cgen.Predictor(library, nthread=1)
    dtype = predictor.threshold_type
    return lambda x: predictor.predict(tl2cgen.DMatrix(np.ascontiguousarray(x, dtype), dtype=dtype))


def milliseconds(call: Callable[[], object], clock: Callable[[], float]) -> float:
    times, end = [], clock() + SECONDS_A_TURN
    while (start := clock()) < end:
        call()
        times.append(clock() - start)
    return float(np.median(times)) * 1000


def report(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    titles = {"source": "its own pyfunc", **{target: TARGETS[target] for target in arguments.to}}
    engines = {title: open_pyfunc(folder / own) for own, title in titles.items()}
    if (compiled := open_tl2cgen(name, folder)) is not None:
        engines["TL2cgen, without a pyfunc"] = compiled
    rows = table(name, 1, arguments.frames)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    answers = {title: np.ravel(predict(rows)) for title, predict in engines.items()}
    best = {(title, count): np.inf for title in engines for count in (1, MANY)}
    for _ in range(ROUNDS):  # in turns, so that a slow moment of the machine hits all alike
        for title, count in best:
            call = functools.partial(engines[title], rows[:count])
            best[title, count] = min(best[title, count], milliseconds(call, clock))
    own = titles["source"]
    for title in engines:
        times = (f"{best[title, n]:.3g} ({best[title, n] / best[own, n]:.2f}x)" for n in (1, MANY))
        error = np.abs(answers[title] - answers[own]).max()
        model, error = (MODELS[name], "") if title == own else ("", f"{error:.0e}")
        print(f"| {model} | {title} | {' | '.join(times)} | {error} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "models", nargs="*", default=["lightgbm", "xgboost"], help=", ".join(MODELS)
    )
    parser.add_argument("--work", type=Path)
    parser.add_argument("--to", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--frames", action="store_true", help="DataFrames, in place of arrays")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine with other work")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(unknown)}")
    os.environ["OMP_NUM_THREADS"] = "1"  # A pyfunc takes no number of threads.
    if importlib.util.find_spec("tl2cgen") is None:
        print("TL2cgen is not installed, and is left out. --help says how to get it.")
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.work or Path(temporary)).absolute()
        folders = {n: work / f"{n}{'-frames' * arguments.frames}" for n in arguments.models}
        for name, folder in folders.items():
            folder.mkdir(parents=True, exist_ok=True)
            prepare(name, folder, arguments.to, arguments.frames)
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(f"\n| model | | 1 row, ms | {MANY:,} rows, ms | largest error |\n" + "|---" * 5 + "|")
        for name, folder in folders.items():
            report(name, folder, arguments)


if __name__ == "__main__":
    main()
