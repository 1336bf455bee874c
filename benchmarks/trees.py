"""500 boosted trees of depth 8: each export beside XGBoost itself, on one thread.

python -m benchmarks.trees [--work DIR]

With --work the model and its exports are kept, and a second run only times them.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mlflow_export.system.telemetry import OPT_OUTS

os.environ.update(OPT_OUTS)

TREES, DEPTH, FEATURES, BATCH = 500, 8, 30, 1000
ROUNDS, SECONDS_A_TURN = 5, 0.1


def table(rows: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)


def prepare(work: Path) -> None:
    import mlflow
    import xgboost

    import mlflow_export

    x = table(10_000, seed=0)
    settings = {"max_depth": DEPTH, "eta": 0.02, "max_bin": 64, "colsample_bytree": 0.3}
    booster = xgboost.train(settings, xgboost.DMatrix(x, np.sin(2 * x).sum(axis=1)), TREES)
    mlflow.set_tracking_uri(f"sqlite:///{work / 'mlflow.db'}")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("trees", str(work / "artifacts")))
    mlflow.xgboost.save_model(booster, work / "source", input_example=x[:5], pip_requirements=[])
    targets = ["onnx", "openvino", "tvm"]
    mlflow_export.export(work / "source", targets, output_dir=work).raise_for_status()
    booster.save_model(work / "booster.ubj")


def open_export(folder: Path) -> Callable[[np.ndarray], np.ndarray]:
    from mlflow_export.runtime.session import Session
    from mlflow_export.system import dotted

    manifest = json.loads((folder / "export.json").read_text("utf-8"))
    runner = dotted.load(f"mlflow_export.runtime.{manifest['runner']}")(folder, manifest, 1)
    session = Session(runner, manifest)
    return lambda rows: session.run({"input": rows})["output"]


def milliseconds(call: Callable[[], object]) -> float:
    times, end = [], time.perf_counter() + SECONDS_A_TURN
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1000


def report(work: Path) -> None:
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=work / "booster.ubj")
    booster.set_param({"nthread": 1})
    engines = {
        "XGBoost, `inplace_predict`": (booster.inplace_predict, work / "booster.ubj"),
        "`onnx`": (open_export(work / "onnx"), work / "onnx/model.onnx"),
        "`openvino`": (open_export(work / "openvino"), work / "openvino/model.bin"),
        "`tvm`": (open_export(work / "tvm"), next(work.glob("tvm/*.so"))),
    }
    rows = table(BATCH, seed=1)
    best = {(name, count): np.inf for name in engines for count in (1, BATCH)}
    for _ in range(ROUNDS):  # in turns, so that a slow moment of the machine hits all alike
        for name, count in best:
            call = functools.partial(engines[name][0], rows[:count])
            best[name, count] = min(best[name, count], milliseconds(call))
    nodes = sum(tree.count("\n") for tree in booster.get_dump())
    print(f"{nodes:,} nodes\n")
    print(
        f"| | 1 row, ms | {BATCH:,} rows, ms | bytes a node | largest error |\n" + "|---" * 5 + "|"
    )
    own = next(iter(engines))
    for name, (predict, file) in engines.items():
        times = (f"{best[name, n]:.3g} ({best[name, n] / best[own, n]:.2f}x)" for n in (1, BATCH))
        error = np.abs(predict(rows) - booster.inplace_predict(rows)).max()
        print(f"| {name} | {' | '.join(times)} | {file.stat().st_size / nodes:.0f} | {error:.0e} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path)
    with tempfile.TemporaryDirectory() as temporary:
        work = (parser.parse_args().work or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        if not (work / "booster.ubj").exists():
            prepare(work)
        report(work)


if __name__ == "__main__":
    main()
