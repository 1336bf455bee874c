import gc
import shutil

import numpy as np
import psutil
import pytest

from mlflow_export.errors import ExportError
from mlflow_export.targets.tvm.android.runners import android_runners
from tests.targets.tvm.exports import ABIS, NATIVE_ABI, classifier, export, graph

pytestmark = pytest.mark.slow

FOREIGN_ABI = "arm64-v8a" if NATIVE_ABI == "x86_64" else "x86_64"


def runner_for(abi, folder, manifest):
    manifest["details"]["abis"] = [abi]
    (runner,) = android_runners(folder, manifest, None, None)
    return runner


@pytest.mark.parametrize("fixture", ["android_classifier", "android_mixed"])
def test_the_twin_and_then_each_published_library_give_the_sources_answers(fixture, request):
    done = request.getfixturevalue(fixture)
    runners = android_runners(done.folder, done.manifest, done.job.scratch, None)

    assert runners[0].executed_on == "host-twin"
    assert [runner.title.split()[0] for runner in runners[1:]] == list(reversed(ABIS))
    for runner in runners:
        assert (runner.executed_on == "host") == runner.title.startswith(NATIVE_ABI)
        done.assert_agrees(runner, seed=1)
        done.assert_agrees(runner, seed=2)


def test_a_changed_weight_in_the_published_file_is_seen(android_mixed, tmp_path):
    folder = shutil.copytree(android_mixed.folder, tmp_path / "export")
    library = folder / "jni" / FOREIGN_ABI / "libmixed.so"
    inputs = android_mixed.sample()
    weight = android_mixed.answer(inputs)["vectors"][0, 0, 0]
    library.write_bytes(library.read_bytes().replace(weight.tobytes(), np.float32(9).tobytes()))

    outputs = runner_for(FOREIGN_ABI, folder, android_mixed.manifest).run(inputs)

    assert outputs["vectors"][0, 0, 0] == 9


def test_a_library_that_does_not_load_is_reported(android_mixed, tmp_path):
    folder = shutil.copytree(android_mixed.folder, tmp_path / "export")
    (folder / "jni" / FOREIGN_ABI / "libmixed.so").write_bytes(b"not a library" * 100)
    with pytest.raises(ExportError, match=f"{FOREIGN_ABI} under qemu.*invalid ELF header"):
        runner_for(FOREIGN_ABI, folder, android_mixed.manifest).run(android_mixed.sample())


def test_one_emulator_serves_every_row_and_ends_with_its_runner(android_mixed):
    gc.collect()
    before = set(psutil.Process().children())
    runner = runner_for(FOREIGN_ABI, android_mixed.folder, android_mixed.manifest)
    runner.run(android_mixed.sample())
    (emulator,) = set(psutil.Process().children()) - before
    runner.run(android_mixed.sample())
    assert set(psutil.Process().children()) - before == {emulator}

    del runner
    assert not emulator.is_running()


def test_the_emulator_gets_every_row_of_a_small_model_and_few_of_a_large_one(android_classifier):
    folder, manifest = android_classifier.folder, android_classifier.manifest
    assert runner_for(FOREIGN_ABI, folder, manifest).row_limit > 1000
    manifest["details"]["flops"] = 4e9
    assert runner_for(FOREIGN_ABI, folder, manifest).row_limit == 2
    manifest["details"]["flops"] = 2e10
    assert runner_for(FOREIGN_ABI, folder, manifest).row_limit == 1
    assert runner_for(NATIVE_ABI, folder, manifest).row_limit is None


def test_a_model_too_large_for_qemu_is_checked_on_its_twin_and_says_so(tmp_path):
    product = "(float[2500, 2500] x) => (float[2500, 2500] y) { y = MatMul(x, x) }"
    done = export(graph(product), "android", tmp_path, abis=[FOREIGN_ABI])

    (at_export,) = android_runners(done.folder, done.manifest, done.job.scratch, None)
    (at_verify,) = android_runners(done.folder, done.manifest, None, None)

    assert (at_export.executed_on, at_verify.executed_on) == ("host-twin", "qemu")
    assert "many minutes" in done.converted.warnings[0]


def test_without_qemu_the_check_ends_on_the_twin_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = export(classifier(), "android", tmp_path, abis=[FOREIGN_ABI, NATIVE_ABI])
    runners = android_runners(done.folder, done.manifest, done.job.scratch, None)

    assert [runner.executed_on for runner in runners] == ["host", "host-twin"]
    done.assert_agrees(runners[-1])
    (warning,) = done.converted.warnings
    assert FOREIGN_ABI in warning and "apt install qemu-user libc6-" in warning

    (published,) = android_runners(done.folder, done.manifest, None, None)
    assert f"{FOREIGN_ABI} did not run" in published.title
    with pytest.raises(ExportError, match=r"apt install qemu-user.*--device"):
        runner_for(FOREIGN_ABI, done.folder, done.manifest)
