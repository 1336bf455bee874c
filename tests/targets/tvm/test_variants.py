"""One library for several processors: what it holds, what it chooses, and how each is checked."""

import platform
import shutil
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import mlflow_export
from mlflow_export.errors import ExportError
from mlflow_export.records.manifest import Manifest
from mlflow_export.runtime.tvm_runner import cpu_flags
from mlflow_export.targets.runners import open_runners
from mlflow_export.targets.tvm import building
from mlflow_export.targets.tvm.android import emulation
from mlflow_export.targets.tvm.android.emulation import AbiRunner, find_launcher
from mlflow_export.targets.tvm.variants import choices
from tests.support.graphs import export_to, read_json, save_graph

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("module_store", "inline"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="expects ARM to be emulated"),
]

ROWS = np.random.default_rng(1).random((120, 3, 6, 6), np.float32)
WEIGHTS = 3 * 9 * 48 + 9 * 48 + 48 * 256 + 256 * 64
ARM64_INT8 = ["armv8-a", "armv8-a+dotprod", "armv8-a+dotprod+i8mm"]
INT8 = {"android.precision": "int8", "check.rtol": 0.1, "check.agreement": 0}


def network(path):
    rng = np.random.default_rng(0)
    text = """g (float[N,3,6,6] x) => (float[N,64,1,1] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0)  b = Relu(a)
        c = Conv<group=48>(b, w1)  d = Relu(c)
        e = Conv(d, w2)  f = Relu(e)  p = GlobalAveragePool(f)  y = Conv(p, w3)
    }"""
    return save_graph(
        path,
        text,
        w0=rng.normal(0, 0.3, (48, 3, 3, 3)),
        w1=rng.normal(0, 0.3, (48, 1, 3, 3)),
        w2=rng.normal(0, 0.2, (256, 48, 1, 1)),
        w3=rng.normal(0, 0.1, (64, 256, 1, 1)),
    )


def exported(folder, options, target="android"):
    out = export_to(folder, network(folder / "net.onnx"), target, samples=ROWS, options=options)
    (found,) = (path.parent for path in out.glob("*/export.json"))
    return found, read_json(found / "export.json")


def names(manifest, system):
    return [variant["name"] for variant in manifest["details"]["variants"][system]]


def weight_bytes(library):
    with library.open("rb") as file:
        return ELFFile(file).get_section_by_name(".rodata").data_size


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("int8"), INT8 | {"android.abis": "arm64-v8a,x86_64"})


def test_every_int8_variant_is_checked_and_gives_the_same_bits(int8):
    folder, manifest = int8
    assert names(manifest, "arm64-v8a") == ARM64_INT8
    assert names(manifest, "x86_64")[:2] == ["x86-64-v2", "x86-64-v3"]
    assert ("x86-64-v4+avx512vnni" in names(manifest, "x86_64")) == ("avx512_vnni" in cpu_flags())
    every = [f"{abi} ({own})" for abi in ("x86_64", "arm64-v8a") for own in names(manifest, abi)]
    assert [" ".join(run.split()[:2]) for run in manifest["check"]["runs"][1:]] == every

    first, *others = open_runners(folder, Manifest.read(folder))

    for row in (ROWS[:1], ROWS[1:2] * 3 - 1):
        for runner in others:
            np.testing.assert_array_equal(runner.run({"x": row})["y"], first.run({"x": row})["y"])


def test_int8_variants_share_their_weights(int8):
    for library in int8[0].glob("jni/*/libnet.so"):
        assert WEIGHTS < weight_bytes(library) < 1.9 * WEIGHTS


@pytest.mark.parametrize(
    ("abi", "core", "chosen"),
    [
        ("arm64-v8a", "cortex-a53", 0),
        ("arm64-v8a", "cortex-a76", 1),
        ("arm64-v8a", "max", 2),
        ("x86_64", "Nehalem", 0),
        ("x86_64", "SandyBridge", 0),
        ("x86_64", "Haswell,-fma", 0),
        ("x86_64", "Haswell,-xsave", 0),
        ("x86_64", "Haswell", 1),
    ],
)
def test_a_library_takes_the_best_variant_that_the_cpu_can_run(int8, abi, core, chosen):
    folder, manifest = int8
    qemu = shutil.which("qemu-x86_64" if abi == "x86_64" else "qemu-aarch64")
    variants = choices(manifest, abi)

    def run(variant):
        launcher = replace(find_launcher(abi), emulator=(qemu, "-cpu", core), flags=variant.needs)
        return AbiRunner(folder, manifest, abi, launcher, variant).run({"x": ROWS[:1]})["y"]

    assert np.isfinite(run(variants[chosen])).all()
    with pytest.raises(ExportError, match="would not take the variant"):
        run(variants[0 if chosen else 1])


def test_verify_says_which_variant_it_cannot_run(int8, monkeypatch):
    monkeypatch.setattr(emulation, "_release", lambda _: (5, 2))

    result = mlflow_export.verify(int8[0])

    assert result.ok and any("(armv8-a) under qemu" in run for run in result.check.runs)
    assert all(any(f"{own} in" in text for text in result.warnings) for own in ARM64_INT8[1:])


def test_a_variant_that_cannot_be_run_is_left_out_and_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    _, manifest = exported(tmp_path, INT8)

    assert names(manifest, "arm64-v8a") == ARM64_INT8[:1]
    assert list(manifest["details"]["left_out"]["arm64-v8a"]) == ARM64_INT8[1:]
    assert any("no kernels for armv8-a+dotprod or" in text for text in manifest["warnings"])
    assert manifest["check"]["executed_on"] == "host-twin"


@pytest.mark.parametrize("is_faulty", [False, True])
def test_on_few_rows_an_emulated_variant_must_answer_as_the_twin(tmp_path, monkeypatch, is_faulty):
    monkeypatch.setattr(emulation, "_USUAL_WORK", 1)
    if is_faulty:  # One variant alone computes something else.
        from mlflow_export.compiler import lowering

        def lower(graph, cpu, plain=lowering.lower, **options):
            operations = plain(graph, cpu, **options)
            if "i8mm" in cpu.extensions:
                buffers = [view.buffer for own in operations for view in own.reads()]
                largest = max((b for b in buffers if b.data is not None), key=lambda b: b.size)
                largest.data[: largest.size // 2] = 0
            return operations

        monkeypatch.setattr(lowering, "lower", lower)

    source = network(tmp_path / "net.onnx")
    export = mlflow_export.export(source, "android", samples=ROWS, options=INT8, force=True)

    if is_faulty:
        assert export["android"].status == "mismatch"
        assert "different answers: arm64-v8a (armv8-a+dotprod+i8mm)" in export["android"].error
    else:
        runs = export["android"].check.runs
        assert [run.split(": ")[1] for run in runs] == ["60 rows, passed", *["2 rows, passed"] * 3]


def test_float16_arithmetic_is_kept_where_it_passes(tmp_path):
    options = {"tvm.precision": "fp16", "tvm.platform": "linux-aarch64"}
    options |= {"check.atol": 0.05, "check.skip": "large"}

    folder, manifest = exported(tmp_path, options, "tvm")

    assert names(manifest, "linux-aarch64") == ["armv8-a", "armv8-a+fullfp16"]
    assert any("in float16 (host-twin)" in run for run in manifest["check"]["runs"])
    assert 2 * WEIGHTS < weight_bytes(folder / "libnet.so") < 3 * WEIGHTS
    runners = open_runners(folder, Manifest.read(folder))
    for size, overflows in [(1, False), (60_000, True), (1e9, True), (1, False)]:
        single, half = (runner.run({"x": ROWS[:1] * np.float32(size)})["y"] for runner in runners)
        assert np.array_equal(single, half) if overflows else 1e-5 < abs(single - half).max() < 1e-2


@pytest.mark.parametrize(
    ("options", "why"), [({}, "% of the tolerance"), ({"check.atol": 0.05}, "check.skip=large")]
)
def test_float16_arithmetic_is_left_out_where_it_rounds_too_much(tmp_path, options, why):
    _, manifest = exported(tmp_path, {"android.precision": "fp16"} | options)

    assert names(manifest, "arm64-v8a") == ["armv8-a"]
    (reason,) = manifest["details"]["left_out"]["arm64-v8a"].values()
    assert why in reason and any(reason in own for own in manifest["warnings"])


def test_float16_arithmetic_is_left_out_where_ordinary_rows_overflow(tmp_path):
    text = "g (float[N,16] x) => (float[N,20] y) { y = MatMul(x, w) }"
    source = save_graph(tmp_path / "m.onnx", text, w=np.full((16, 20), 512.0))
    rows = np.random.default_rng(0).uniform(900, 1000, (50, 16)).astype(np.float32)

    out = export_to(
        tmp_path, source, "android", samples=rows, options={"android.precision": "fp16"}
    )

    left_out = read_json(out / "android_fp16/export.json")["details"]["left_out"]["arm64-v8a"]
    assert list(left_out.values()) == ["float16 arithmetic overflows on ordinary rows"]


def test_float16_arithmetic_is_left_out_where_it_blurs_values_around_an_offset(tmp_path):
    text = "g (float[N,16] x) => (float[N,20] y) { y = MatMul(x, w) }"
    source = save_graph(tmp_path / "m.onnx", text, w=np.full((16, 20), 1 / 16))
    rows = np.random.default_rng(0).normal(48.85, 0.04, (50, 16)).astype(np.float32)

    out = export_to(
        tmp_path, source, "android", samples=rows, options={"android.precision": "fp16"}
    )

    left_out = read_json(out / "android_fp16/export.json")["details"]["left_out"]["arm64-v8a"]
    (reason,) = left_out.values()
    assert "output 'y' varies little beside its size" in reason


def test_float16_arithmetic_is_left_out_where_it_loses_accuracy(tmp_path):
    """The classes' scores are so near that rounding within the tolerance reorders them."""
    rng = np.random.default_rng(0)
    weights = 1 + rng.integers(-2, 3, (16, 4)) / 1024
    text = "g (float[N,16] x) => (float[N,4] logits) { logits = MatMul(x, w) }"
    source, rows = save_graph(tmp_path / "m.onnx", text, w=weights), rng.random((200, 16), "f")
    samples = {"x": rows, "answer": (rows @ weights).argmax(1)}
    options = {"android.precision": "fp16", "check.truth": "answer", "check.max_drop": 0.01}

    out = export_to(tmp_path, source, "android", samples=samples, options=options)

    manifest = read_json(out / "android_fp16/export.json")
    (reason,) = manifest["details"]["left_out"]["arm64-v8a"].values()
    assert "check.max_drop" in reason and manifest["check"]["accuracy"]["drop"] == 0


def test_a_host_library_demands_an_extension_only_if_a_kernel_uses_it(tmp_path):
    needs = set(building.host_cpu().needs) - set(building.host_cpu().features)
    for precision, demanded in (("fp32", set()), ("int8", needs)):
        (folder := tmp_path / precision).mkdir()
        options = {"tvm.precision": precision, "check.agreement": 0}
        _, manifest = exported(folder, options, "tvm")
        assert needs & set(manifest["details"]["cpu_features"]) == demanded


@pytest.mark.parametrize(("precision", "size"), [("fp32", 4), ("fp16", 2), ("int8", 1)])
def test_a_library_for_servers_has_its_weights_once_and_runs_on_sse2(tmp_path, precision, size):
    options = {"tvm.platform": "linux-x86_64", "tvm.precision": precision}
    options |= {"check.agreement": 0} if precision == "int8" else {}
    folder, manifest = exported(tmp_path, options, "tvm")
    oldest = replace(
        find_launcher("x86_64"), emulator=(shutil.which("qemu-x86_64"), "-cpu", "qemu64")
    )

    got = AbiRunner(folder, manifest, "linux-x86_64", oldest).run({"x": ROWS[:1]})["y"]

    best = open_runners(folder, Manifest.read(folder))[-1]
    np.testing.assert_allclose(got, best.run({"x": ROWS[:1]})["y"], atol=1e-5)
    assert size * WEIGHTS <= manifest["details"]["weight_bytes"] < (size + 0.5) * WEIGHTS
