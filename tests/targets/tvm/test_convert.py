import json
import subprocess

import numpy as np
import pytest

from mlflow_export.errors import UnsupportedError
from mlflow_export.runtime.tvm_runner import TvmRunner
from mlflow_export.system.hashes import folder_hashes
from tests.targets.tvm.exports import ABIS, AWKWARD_TEXT, FIXTURES, classifier, export, graph

pytestmark = pytest.mark.slow


def test_tvm_export_has_its_files(host_classifier):
    assert set(folder_hashes(host_classifier.folder)) == {
        "libnet.so",
        "include/net.h",
        "labels.json",
    }
    assert json.loads((host_classifier.folder / "labels.json").read_text()) == []


def test_android_export_has_its_files(android_classifier):
    assert set(folder_hashes(android_classifier.folder)) == {
        *(f"jni/{abi}/libpet_net_v2.so" for abi in ABIS),
        "include/pet_net_v2.h",
        "pet_net_v2.aar",
        "labels.json",
    }
    labels = json.loads((android_classifier.folder / "labels.json").read_text())
    assert labels == android_classifier.job.metadata["labels"]
    assert android_classifier.converted.warnings == ()


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("g++", "-xc++", "-std=c++11")])
def test_a_program_needs_only_the_header_and_the_library(host_classifier, tmp_path, compiler):
    folder, inputs = host_classifier.folder, host_classifier.sample()
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{folder}/include"]
    libraries = [f"-L{folder}", "-lnet", f"-Wl,-rpath,{folder}"]
    program = tmp_path / "user"
    subprocess.run([*compiler, *flags, FIXTURES / "user.c", *libraries, "-o", program], check=True)

    said = subprocess.check_output([program], input=inputs["image"].tobytes())

    want = host_classifier.answer(inputs)["scores"]
    np.testing.assert_allclose(np.frombuffer(said[:20], "float32"), want[0], rtol=1e-4)
    assert said[20:] == b"image"


def test_a_tensors_name_stays_text_in_the_header(tmp_path):
    model = classifier()
    name = AWKWARD_TEXT.replace("\x00", "\x017")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    done = export(model, "tvm", tmp_path, name="net")
    build = ["gcc", "-std=c99", "-Werror", f"-I{done.folder}/include", FIXTURES / "user.c"]
    subprocess.run([*build, done.folder / "libnet.so", "-o", tmp_path / "user"], check=True)

    said = subprocess.check_output(
        [tmp_path / "user"], input=bytes(4 * 432), env={"LD_LIBRARY_PATH": done.folder}
    )

    assert said[20:].decode() == name


def test_an_open_size_is_answered_with_the_option_that_fixes_it(tmp_path):
    model = graph("(float[1, 3, h, w] image) => (float[1, 3, h, w] y) { y = Relu(image) }")
    with pytest.raises(UnsupportedError, match=r"--set android\.shapes=image:1x3xNxN"):
        export(model, "android", tmp_path)


def test_a_scalar_goes_in_and_comes_out(tmp_path):
    done = export(graph("(float x) => (float y) { y = Neg(x) }"), "tvm", tmp_path)
    done.assert_agrees(TvmRunner(done.folder, done.manifest))


def test_the_same_model_gives_the_same_bytes(android_classifier, tmp_path):
    job = android_classifier.job
    again = export(classifier(), "android", tmp_path, job.name, job.metadata, abis=ABIS)
    assert folder_hashes(again.folder) == folder_hashes(android_classifier.folder)
