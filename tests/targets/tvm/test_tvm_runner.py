import gc
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest

from mlflow_export.runtime.batching import join_rows, take_rows
from mlflow_export.runtime.tvm_runner import TvmRunner

pytestmark = pytest.mark.slow


def test_two_libraries_of_one_name_run_in_one_process(host_classifier, host_mixed):
    exports = [host_classifier, host_mixed]
    runners = [TvmRunner(export.folder, export.manifest) for export in exports]
    for export, runner in zip(exports * 2, runners * 2, strict=True):
        export.assert_agrees(runner)


@pytest.mark.parametrize("first_is_kept", [True, False])
def test_a_new_export_in_the_same_folder_is_the_one_that_runs(
    host_classifier, host_mixed, tmp_path, first_is_kept
):
    folder = shutil.copytree(host_classifier.folder, tmp_path / "model")
    first = TvmRunner(folder, host_classifier.manifest)
    host_classifier.assert_agrees(first)
    if not first_is_kept:
        del first
    shutil.rmtree(folder)
    shutil.copytree(host_mixed.folder, folder)

    host_mixed.assert_agrees(TvmRunner(folder, host_mixed.manifest))


def test_threads_that_share_a_runner_get_their_own_answers(host_classifier):
    runner = TvmRunner(host_classifier.folder, host_classifier.manifest, threads=2)
    samples = [host_classifier.sample(seed) for seed in range(8)] * 50
    alone = [runner.run(sample)["scores"] for sample in samples]

    with ThreadPoolExecutor(8) as pool:
        together = [outputs["scores"] for outputs in pool.map(runner.run, samples)]

    np.testing.assert_array_equal(together, alone)


def test_a_forked_process_can_use_its_parents_runner(host_classifier):
    runner = TvmRunner(host_classifier.folder, host_classifier.manifest, threads=2)
    sample = host_classifier.sample()
    want = runner.run(sample)["scores"]
    child = get_context("fork").Process(
        target=lambda: os._exit(int(not np.array_equal(runner.run(sample)["scores"], want))),
        daemon=True,
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_dropped_runner_unloads_its_library(host_classifier, tmp_path):
    folder = shutil.copytree(host_classifier.folder, tmp_path / "model")
    runner = TvmRunner(folder, host_classifier.manifest, threads=3)
    runner.run(host_classifier.sample())

    def held():
        process = psutil.Process()
        files = [*process.memory_maps(), *process.open_files()]
        return sum(file.path == str(folder / "libnet.so") for file in files)

    assert held() == 2
    del runner
    gc.collect()
    assert held() == 0


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_any_number_of_rows_is_run_in_calls_of_the_librarys_batch(host_mixed, rows):
    parts = [host_mixed.sample(seed) for seed in range(3)]
    inputs, wanted = (
        take_rows(join_rows(tensors), slice(rows))
        for tensors in (parts, [host_mixed.answer(part) for part in parts])
    )
    runner = TvmRunner(host_mixed.folder, host_mixed.manifest)

    np.testing.assert_equal(runner.run(inputs), wanted)
    with pytest.raises(ValueError, match="'gain'"):
        runner.run(inputs | {"gain": np.zeros(rows + 2)})
    inputs["ids"][0] = 7
    with pytest.raises(ValueError, match="out of range"):
        runner.run(inputs)


def test_a_strided_input_is_read_by_value(host_classifier):
    runner = TvmRunner(host_classifier.folder, host_classifier.manifest)
    image = host_classifier.sample()["image"]
    got = runner.run({"image": np.asfortranarray(image)})["scores"]
    np.testing.assert_array_equal(got, runner.run({"image": image})["scores"])


@pytest.mark.parametrize("image", [np.zeros((1, 3, 2, 2), "f4"), np.zeros((1, 3, 12, 12), "u1")])
def test_a_buffer_of_another_size_never_reaches_the_library(host_classifier, image):
    runner = TvmRunner(host_classifier.folder, host_classifier.manifest)
    with pytest.raises(ValueError, match=r"compiled for float32 \[1, 3, 12, 12\]"):
        runner.run({"image": image})


def test_an_index_out_of_range_is_an_error(host_mixed):
    runner = TvmRunner(host_mixed.folder, host_mixed.manifest)
    with pytest.raises(ValueError, match="out of range"):
        runner.run(host_mixed.sample() | {"ids": np.full((2, 3), 10**9)})
    host_mixed.assert_agrees(runner)


@pytest.mark.parametrize(
    ("details", "message"),
    [({"cpu_features": ["avx9000"]}, "CPU with avx9000"), ({"machine": "s390x"}, "Linux on s390x")],
)
def test_a_machine_that_cannot_run_the_library_is_refused(host_classifier, details, message):
    manifest = host_classifier.manifest
    manifest["details"] |= details
    with pytest.raises(RuntimeError, match=f"{message}.*Export it again"):
        TvmRunner(host_classifier.folder, manifest)
