import base64
import io
import json
import os
import re
import subprocess
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

from mlflow_export.compiler.program import DRIVER
from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import NATIVE, Toolchain
from tests.targets.tvm.exports import ABIS, FIXTURES, NATIVE_ABI

pytestmark = pytest.mark.slow

QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
QUICK_TOOL = [f"-J{option}" for option in QUICK_JVM]
CLASSES = ".:classifier.jar:mixed.jar"


def open_aar(done):
    return zipfile.ZipFile(next(done.folder.glob("*.aar")))


@pytest.fixture(scope="module")
def home(android_classifier, android_mixed, tmp_path_factory):
    """A folder with App.java compiled, and the jar and this CPU's library from each of two AARs."""
    home = tmp_path_factory.mktemp("app")
    for name, done in (("classifier", android_classifier), ("mixed", android_mixed)):
        archive = open_aar(done)
        (home / f"{name}.jar").write_bytes(archive.read("classes.jar"))
        (library,) = (path for path in archive.namelist() if f"/{NATIVE_ABI}/" in path)
        (home / library.rpartition("/")[2]).write_bytes(archive.read(library))
    write_aliases(Toolchain(host_platform(), home / "objects"), home)
    (home / "image").write_bytes(android_classifier.sample()["image"].tobytes())
    compile_app = ["javac", *QUICK_TOOL, "-cp", CLASSES, "-d", ".", FIXTURES / "App.java"]
    subprocess.run(compile_app, cwd=home, check=True)
    return home


def run_app(home, libraries, **variables):
    said = subprocess.check_output(
        ["java", *QUICK_JVM, "-Xcheck:jni", "-Xverify:all", "-cp", CLASSES, "App", "image"],
        env=os.environ | {"LD_LIBRARY_PATH": str(libraries)} | variables,
        cwd=home,
        text=True,
        timeout=300,
    )
    assert "WARNING" not in said
    return dict(line.split("\t") for line in said.splitlines())


@pytest.fixture(scope="module")
def app(home):
    """What App.java reports on a JVM."""
    return run_app(home, home)


def test_the_jni_code_is_clean_under_the_sanitizers(
    home, app, android_classifier, android_mixed, tmp_path
):
    for done in (android_classifier, android_mixed):
        built = done.job.scratch / NATIVE_ABI
        command = ["gcc", "-shared", "-fPIC", "-g", "-Wall", "-Wextra", "-Werror"]
        command += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        command += [f"-I{built}", f"-I{DRIVER}", NATIVE / "interface/jni.c", *DRIVER.glob("*.c")]
        command += [built / name for name in ("model.c", "weights.S", "kernels.o")]
        library = tmp_path / f"lib{done.converted.details['name']}.so"
        subprocess.run([*command, "-lm", "-o", library], check=True, timeout=300)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()

    # The JVM handles its own segmentation faults, and frees little at its exit.
    said = run_app(home, tmp_path, LD_PRELOAD=runtime, ASAN_OPTIONS="handle_segv=0:detect_leaks=0")

    assert said == app


def test_the_archive_has_what_gradle_reads(android_classifier):
    archive = open_aar(android_classifier)
    assets = "assets/mlflow_export/pet_net_v2"
    libraries = [f"jni/{abi}/libpet_net_v2.so" for abi in ABIS]
    assert sorted(archive.namelist()) == [
        "AndroidManifest.xml",
        "R.txt",
        f"{assets}/labels.json",
        f"{assets}/meta_data.json",
        "classes.jar",
        *libraries,
        "proguard.txt",
    ]
    for library in libraries:
        assert archive.read(library) == (android_classifier.folder / library).read_bytes()
    metadata = android_classifier.job.metadata
    assert json.loads(archive.read(f"{assets}/meta_data.json")) == metadata
    assert json.loads(archive.read(f"{assets}/labels.json")) == metadata["labels"]
    manifest = ElementTree.fromstring(archive.read("AndroidManifest.xml"))
    assert manifest.get("package") == "mlflow_export.pet_net_v2"
    assert list(manifest.find("uses-sdk").attrib.values()) == ["24"]
    assert b"-keep class mlflow_export.pet_net_v2.Model {" in archive.read("proguard.txt")


def test_two_archives_share_no_path_that_is_merged_into_an_app(android_classifier, android_mixed):
    def merged(done):
        archive = open_aar(done)
        jar = zipfile.ZipFile(io.BytesIO(archive.read("classes.jar")))
        return {*jar.namelist(), *(name for name in archive.namelist() if "/" in name)}

    assert merged(android_classifier).isdisjoint(merged(android_mixed))


def test_the_precompiled_classes_are_the_java_sources(tmp_path):
    sources = sorted((NATIVE / "java").glob("*.java"))
    subprocess.run(["javac", *QUICK_TOOL, "--release", "8", "-d", tmp_path, *sources], check=True)

    def listing(root):
        classes = sorted(root.rglob("*.class"))
        assert {path.read_bytes()[6:8] for path in classes} == {bytes([0, 52])}
        javap = ["javap", *QUICK_TOOL, "-c", "-p", "-constants", *classes]
        # Compilers number their constants differently.
        return re.sub(r"#\d+(,\s+\d+)?\s*", "", subprocess.check_output(javap, text=True))

    assert listing(NATIVE / "java") == listing(tmp_path), "Model.java says how to rebuild them"


@pytest.mark.parametrize(
    "case", ["arrays", "byte buffers", "float buffers at a position", "after misuse"]
)
def test_java_gets_the_sources_answer(app, android_classifier, case):
    want = android_classifier.answer(android_classifier.sample())["scores"]
    np.testing.assert_allclose(json.loads(app[case]), want, rtol=1e-4)


def test_java_sees_shapes_and_labels(app, android_classifier):
    assert app["input"] == "[[image, float32, [1, 3, 12, 12], 432]]"
    labels = base64.b64decode(app["labels"].strip("[]")).decode().split("|")
    assert labels == android_classifier.job.metadata["labels"]


def test_a_second_model_with_other_types_runs_in_the_same_app(app, android_mixed):
    ((vectors, *others),) = json.loads(app["another model"])
    inputs = android_mixed.sample() | {"ids": np.array([[0, 1, 2], [6, 5, 4]])}
    np.testing.assert_allclose(vectors, android_mixed.answer(inputs)["vectors"].ravel(), rtol=1e-6)
    assert others == [[2.25, 9], [False, True], [7, 255]]


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_java_runs_any_number_of_rows(app, android_mixed, rows):
    ((vectors, scaled),) = json.loads(app[f"{rows} rows"])
    want = [
        android_mixed.answer(android_mixed.sample() | {"ids": np.array([ids] * 2)})["vectors"][0]
        for ids in ([0, 1, 2], [6, 5, 4], [3, 3, 3])
    ]
    np.testing.assert_allclose(vectors, np.ravel(want[:rows]), rtol=1e-6)
    assert scaled == [2.25, 9, 16][:rows]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("short array", "Input 'image' (float32 [1, 3, 12, 12]) has 3 elements, and needs 432"),
        ("long output", "Output 'scores' (float32 [1, 5]) has 6 elements, and needs 5"),
        ("null array", "not null"),
        ("wrong array type", "takes a float[] or a direct buffer, not double[]"),
        ("wrong buffer type", "IntBuffer"),
        ("short buffer", "has 1724 bytes remaining, and needs 1728"),
        ("heap buffer", "is not a direct buffer"),
        ("big-endian buffer", "BIG_ENDIAN"),
        ("misaligned buffer", "not aligned"),
        ("read-only output", "is read-only"),
        ("overlap", "'scores' (float32 [1, 5]) shares memory"),
        ("no inputs", "one array or buffer for each"),
        ("negative threads", "0 or more"),
        ("shortcut", "Call run(inputs, outputs)"),
        ("bad index", "out of range"),
        ("two rows as 3", "has 6 elements, and needs 9"),
        ("two rows as -1", "0 or more"),
        ("two rows as 2147483647", "over 2 GB"),
    ],
)
def test_a_wrong_argument_throws(app, case, message):
    assert app[case].startswith("IllegalArgumentException: ")
    assert message in app[case]


@pytest.mark.parametrize("case", ["after close", "closed while running"])
def test_use_after_close_throws(app, case):
    assert "IllegalStateException: This model is closed" in app[case]
