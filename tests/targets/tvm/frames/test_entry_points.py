import json
import os
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy import special

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.android.harness import HarnessProcess
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.frames.planes import Frame, as_frame
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.toolchain import Toolchain
from tests.support import graphs
from tests.support.graphs import IMAGENET, MEAN, STD, images, run_onnx, standardized
from tests.support.inline import inline_workers
from tests.targets.tvm.exports import ABIS, FIXTURES, NATIVE_ABI, export, graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TIMM = {"input_size": [3, 16, 16], "mean": MEAN, "std": STD, "crop_pct": 0.85}
TIMM |= {"interpolation": "bicubic"}
LABELS = ["cat", "dog", "fish", "newt"]
FRAMES = {
    "yuv": as_frame(images(1, 61, 45)[0], "yuv", 90, padding=3, gap=1),
    "rgba": as_frame(images(1, 50, 37)[0], "rgba", 270, padding=12),
}
QUICK = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@pytest.fixture(scope="module")
def pets(module_store, tmp_path_factory):
    home = tmp_path_factory.mktemp("pets")
    options = {"name": "pets", "frames": "yuv,rgba", "embed": "postprocess", "abis": ABIS}
    with inline_workers():
        return graphs.export_to(
            home,
            graphs.classifier(home / "m.onnx"),
            "android",
            normalization=TIMM,
            labels=LABELS,
            options={"android": options},
        ).joinpath("android")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """It has a detector's interface, and always finds the same two boxes in its 16 x 16 pixels."""
    model = graph(
        """(uint8[1, 16, 16, 3] image)
            => (float[1, 3, 4] boxes, float[1, 3] scores, int64[1, 3] labels, int64[1] count)
            <int64[2] axes = {1, 2}> {
            values = Cast<to = 1>(image)
            scores = ReduceMean<keepdims = 0>(values, axes)
            boxes = Constant<value = float[1, 3, 4] {5, 4, 8, 12, 0, 0, 16, 16, 0, 0, 0, 0}>()
            labels = Constant<value = int64[1, 3] {1, 0, -1}>()
            count = Constant<value = int64[1] {2}>()
        }"""
    )
    metadata = {"preprocess": {"pad": 114}, "detection": {}, "in_graph": ["postprocess"]}
    metadata["labels"] = ["box", "disc"]
    folder = tmp_path_factory.mktemp("shapes")
    return export(
        model, "android", folder, "shapes", metadata, abis=NATIVE_ABI, frames="yuv"
    ).folder


@pytest.fixture(scope="module")
def home(pets, shapes, tmp_path_factory):
    home = tmp_path_factory.mktemp("camera")
    for name, folder in (("pets", pets), ("shapes", shapes)):
        archive = zipfile.ZipFile(folder / f"{name}.aar")
        (home / f"{name}.jar").write_bytes(archive.read("classes.jar"))
        (home / f"lib{name}.so").write_bytes(archive.read(f"jni/{NATIVE_ABI}/lib{name}.so"))
    write_aliases(Toolchain(host_platform(), home / "objects"), home)
    return home


@pytest.fixture(scope="module")
def app(home):
    """What Camera.java reports."""
    for name, frame in FRAMES.items():
        (home / name).write_bytes(frame.packed())
    said = subprocess.check_output(
        ["java", *QUICK, "-Xcheck:jni", "-cp", "pets.jar:shapes.jar", FIXTURES / "Camera.java"],
        env=os.environ | {"LD_LIBRARY_PATH": str(home)},
        cwd=home,
        text=True,
        timeout=300,
    )
    assert "WARNING" not in said
    return dict(line.split("\t") for line in said.splitlines())


@pytest.mark.parametrize("format", FRAMES)
def test_java_gets_the_sources_answer_after_the_training_transform(app, pets, format):
    image = Image.fromarray(FRAMES[format].upright()).resize((18, 24), Image.BICUBIC)
    rows = standardized(np.asarray(image.crop((1, 4, 17, 20)))[None])
    (logits,) = run_onnx(pets.parents[1] / "m.onnx", image=rows)["logits"]

    probabilities, label = json.loads(app[format])

    np.testing.assert_allclose(probabilities, special.softmax(logits), atol=1e-5)
    assert label == [logits.argmax()]
    assert format != "yuv" or app["label"] == LABELS[logits.argmax()]


def test_the_region_is_the_central_crop(app):
    want = [45 * 1 / 18, 61 * 4 / 24, 45 * 17 / 18, 61 * 20 / 24]
    np.testing.assert_allclose(json.loads(app["region"]), want, rtol=1e-6)


def test_boxes_are_in_the_upright_frame(app):
    boxes, _, labels, count = json.loads(app["boxes"])

    # 45 x 61 is letterboxed to 12 x 16, after 2 columns of padding.
    want = [3 * 45 / 12, 4 * 61 / 16, 6 * 45 / 12, 12 * 61 / 16, 0, 0, 45, 61, 0, 0, 0, 0]
    np.testing.assert_allclose(boxes, want, rtol=1e-6)
    assert (labels, count) == ([1, 0, -1], [2])


def test_java_allocates_nothing_for_a_frame(app):
    assert int(app["bytes for each frame"]) < 8  # the smallest object has 16


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        ("short plane", "IllegalArgument", "A plane ends before its last pixel"),
        ("empty plane", "IllegalArgument", "The V plane has 0 bytes"),
        ("heap plane", "IllegalArgument", "The V plane is not a direct buffer"),
        ("null plane", "IllegalArgument", "The V plane is not a direct buffer"),
        ("no outputs", "IllegalArgument", "one array or buffer for each"),
        ("short output", "IllegalArgument", "has 1 elements, and needs 4"),
        ("short stride", "IllegalArgument", "must leave room for a row"),
        ("rotation", "IllegalArgument", "with rotation 45"),
        ("no region", "IllegalArgument", "from 1 to 32768"),
        ("closed", "IllegalState", "closed"),
        ("other format", "UnsupportedOperation", "android.frames=rgba"),
    ],
)
def test_a_wrong_call_throws(app, case, error, message):
    assert app[case].startswith(f"{error}Exception: ")
    assert message in app[case]


def test_c_takes_nv21_and_has_a_status_for_each_misuse(home, pets):
    command = ["gcc", "-Wall", "-Werror", f"-I{pets / 'include'}", FIXTURES / "camera.c"]
    command += ["libpets.so", "-Wl,-rpath-link=.", "-Wl,--allow-shlib-undefined", "-o", "camera"]
    subprocess.run(command, cwd=home, check=True)

    said = subprocess.check_output(["./camera"], cwd=home, env={"LD_LIBRARY_PATH": str(home)})

    assert said.split() == b"0 0 1 1 1 11 1 10 198 92 128".split()


def test_other_pixels_than_the_references_fail_the_check(pets, monkeypatch):
    upright = Frame.upright
    monkeypatch.setattr(
        Frame, "upright", lambda own: upright(own)[:: -1 if own.rotation == 270 else 1]
    )

    result = mlflow_export.verify(pets)

    assert not result.ok
    assert "rotation 270" in result.error


def test_another_answer_under_the_emulator_fails_the_check(pets, monkeypatch):
    run_frame = HarnessProcess.run_frame

    def spoilt(process, frame):
        outputs = run_frame(process, frame)
        return outputs | {"label": outputs["label"] + ("qemu" in process._title)}

    monkeypatch.setattr(HarnessProcess, "run_frame", spoilt)

    assert "output 'label' of `run_frame`" in mlflow_export.verify(pets).error


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shapes": "image:1x48x64x3"}, "Leave out android.shapes"), ({"batch": 2}, "one frame")],
)
def test_options_that_contradict_frames_are_refused(tmp_path, options, message):
    result = mlflow_export.export(
        graphs.classifier(tmp_path / "m.onnx"),
        "android",
        normalization={"preprocess": IMAGENET},
        options={"android": {"frames": "rgba"} | options},
    )

    assert result["android"].status == "unsupported"
    assert message in result["android"].error


@pytest.mark.parametrize("options", [{"frames": "nv12"}, {"frames": "yuv", "runtime": "relax"}])
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(UsageError, match="frames"):
        mlflow_export.export("models:/any/1", "android", options={"android": options})


def test_a_grey_segmenter_of_any_size_gives_the_mask_of_a_frame(tmp_path):
    text = "g (float[N,1,H,W] image) => (float[N,3,H,W] out) { out = Conv(image, kernel, bias) }"
    kernel, bias = np.reshape([-1.0, 0, 1], (3, 1, 1, 1)), [0.399, 0, -0.599]
    out = graphs.export_to(
        tmp_path,
        graphs.save_graph(tmp_path / "m.onnx", text, kernel=kernel, bias=bias),
        "android",
        normalization={"preprocess": {"scale": 255, "size": [10, 12], "interpolation": "bilinear"}},
        options={"android": {"frames": "rgba", "embed": "postprocess", "abis": NATIVE_ABI}},
    )
    manifest = graphs.read_json(out / "android/export.json")
    (runner,) = android_runners(out / "android", manifest, None, None)
    picture = images(1, 13, 21)[0]

    got = runner.harness().run_frame(as_frame(picture, "rgba", 180))

    grey = np.asarray(Image.fromarray(picture).convert("L").resize((12, 10), Image.BILINEAR))
    assert got["mask"][0].tolist() == np.digitize(grey / 255, [0.399, 0.599]).tolist()
