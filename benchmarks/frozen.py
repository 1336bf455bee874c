"""A frozen SavedModel beside the one that it was made from, both loaded and timed in turns.

python -m benchmarks.frozen [--models mobilenet_v2,lstm]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import keras
import mlflow
import numpy as np
import tensorflow as tf

import mlflow_export
from mlflow_export.records.manifest import Manifest

RNG = np.random.default_rng(0)


def mobilenet_v2():
    """Its batch norms are given statistics; without them every input has the same answer."""
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
    model(RNG.normal(size=(4, 224, 224, 3)) * RNG.uniform(0.3, 2, (4, 1, 1, 3)), training=True)
    return model


def lstm():
    return keras.Sequential([keras.Input((50, 16)), keras.layers.LSTM(64), keras.layers.Dense(4)])


def in_turns(calls, rounds):
    """The median milliseconds of each call."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times]


def measure(build, folder):
    (model := build()).export(str(source := folder / "source"), verbose=False)
    mlflow_export.export(source, to="tf_frozen", output_dir=folder).raise_for_status()
    paths = [str(source), str(folder / "tf_frozen/saved_model")]
    loaded = [tf.saved_model.load(path) for path in paths]
    row = tf.constant(RNG.normal(size=(1, *model.input_shape[1:])), tf.float32)
    details = Manifest.read(folder / "tf_frozen").details
    calls = [lambda m=m: m.signatures["serving_default"](row) for m in loaded]
    return {
        "nodes": [details[when]["nodes"] for when in ("before", "after")],
        "size (kB)": [details[when]["size_bytes"] / 1000 for when in ("before", "after")],
        "load (ms)": in_turns([lambda p=p: tf.saved_model.load(p) for p in paths], 3),
        "latency (ms)": in_turns(calls, 40),
    }


def main():
    builders = {build.__name__: build for build in (mobilenet_v2, lstm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(builders))
    names = parser.parse_args().models.split(",")
    with tempfile.TemporaryDirectory() as scratch:
        mlflow.set_tracking_uri(f"sqlite:///{scratch}/mlflow.db")
        experiment = mlflow.create_experiment("frozen", f"{scratch}/artifacts")
        mlflow.set_experiment(experiment_id=experiment)
        print("| Model | Figure | SavedModel | Frozen | Ratio |\n|---|---|--:|--:|--:|")
        for name in names:
            for figure, (before, after) in measure(builders[name], Path(scratch, name)).items():
                print(
                    f"| {name} | {figure} | {before:,.1f} | {after:,.1f} | {after / before:.2f} |"
                )


if __name__ == "__main__":
    main()
