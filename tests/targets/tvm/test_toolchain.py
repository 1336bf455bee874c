import json
import sys

import numpy as np
import pytest

from mlflow_export.errors import ExportError, UnsupportedError
from mlflow_export.targets.tvm.android.emulation import AbiRunner, find_launcher
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.platforms import ANDROID
from mlflow_export.targets.tvm.toolchain import (
    Toolchain,
    find_ndk_compiler,
    interface_symbols,
    zig_folder,
)
from tests.targets.tvm.exports import ABIS, FIXTURES, classifier, export, write_program

pytestmark = pytest.mark.slow

COUNT = 1 << 16


def arithmetic_cases():
    """Return inputs for native/arithmetic.c, and NumPy's answers."""
    random = np.random.default_rng(0)
    a, b = random.integers(-(2**63), 2**63, (2, COUNT)) >> random.integers(0, 64, (2, COUNT))
    a[:4] = 2**63 - 1, -(2**63) + 1, 2**60 + 2**36 + 1, 2**60 + 2**36
    b[b.astype("i4") == 0] = 3
    real = random.uniform(-1, 1, COUNT) * 2.0 ** random.integers(-3, 62, COUNT)
    half = np.arange(COUNT, dtype="u2").view("f2")
    # Every float16, and the points half-way to the next, where rounding is decided.
    small = half.astype("f8") + np.spacing(half).astype("f8") * random.choice([0, 0.5, 0.51], COUNT)
    small[:5] = 65519.9, 65520, -np.inf, 1e-30, 2.5

    answers = []
    for dtype in ("i8", "u8", "i4", "u4"):
        x, y = a.astype(dtype), b.astype(dtype)
        answers += [(x - np.fmod(x, y)) // y, np.fmod(x, y)]
    answers += [x.astype(dtype) for x in (a, a.astype("u8")) for dtype in ("f4", "f8")]
    answers += [real.astype("i8"), real.astype("f4").astype("i8"), (abs(real) * 3).astype("u8")]
    answers += [small.astype("f2"), small.astype("f4").astype("f2"), half.astype("f4")]
    return [a, b, real, small, half], [*answers, np.rint(small)]


@pytest.mark.parametrize("abi", ABIS)
def test_arithmetic_that_needs_helpers_agrees_with_numpy(abi, tmp_path):
    with np.errstate(all="ignore"):
        inputs, answers = (dict(enumerate(arrays)) for arrays in arithmetic_cases())
    toolchain = Toolchain(ANDROID[abi], tmp_path)
    code = toolchain.compile(FIXTURES / "arithmetic.c", defines={"COUNT": COUNT})
    library = tmp_path / "jni" / abi / "libarithmetic.so"
    toolchain.link_library([code], library, interface_symbols("arithmetic"))
    sizes = dict.fromkeys(["flops", "weight_bytes", "arena_bytes"], 0)
    manifest = {
        key: [{"name": n, "dtype": x.dtype.name, "shape": x.shape} for n, x in arrays.items()]
        for key, arrays in (("inputs", inputs), ("outputs", answers))
    }
    manifest["details"] = {"name": "arithmetic", "runtime": "standalone", **sizes}
    manifest["calling"] = {"batched": False}

    outputs = AbiRunner(tmp_path, manifest, abi, find_launcher(abi)).run(inputs)

    for index, want in answers.items():
        np.testing.assert_array_equal(outputs[index], want, f"output {index}", strict=True)


@pytest.mark.parametrize("function", ["sysconf", "__errno_location", "getrandom"])
def test_a_function_outside_the_list_for_bionic_does_not_link(function, tmp_path):
    (tmp_path / "a.c").write_text(f"int {function}(); int f(void) {{ return {function}(); }}")
    toolchain = Toolchain(ANDROID["arm64-v8a"], tmp_path)
    with pytest.raises(UnsupportedError, match=f"calls {function}"):
        toolchain.link_library([toolchain.compile(tmp_path / "a.c")], tmp_path / "a.so", ["f"])


def test_building_needs_no_home_folder_and_no_programs_on_the_path(tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", "")
    done = export(classifier(), "android", tmp_path)
    assert (done.folder / "some_model.aar").is_file()
    assert not (tmp_path / "home").exists()


def mock_ndk(home, program, mode):
    """Stand in for the NDK with ziglang's clang driver, which also does the linking. Log calls."""
    zig, folder = str(zig_folder() / "zig"), home / "toolchains/llvm/prebuilt/linux-x86_64/bin"
    start = f"import json, os, sys\nzig = {zig!r}\n"
    write_program(folder / "ld.lld", f"{start}os.execv(zig, [zig, 'ld.lld', *sys.argv[1:]])")
    fixed = ["clang", mode, f"-B{folder}", f"-isystem{zig_folder()}/lib/include"]
    log = f"print(json.dumps(sys.argv), file=open({str(home / 'log')!r}, 'a'), flush=True)\n"
    return write_program(
        folder / program, f"{start}{log}os.execv(zig, [zig, *{fixed!r}, *sys.argv[1:]])"
    )


@pytest.mark.parametrize(
    ("variable", "program", "mode"),
    [
        ("ANDROID_NDK_HOME", "clang", "--driver-mode=gcc"),
        ("TVM_NDK_CC", "aarch64-linux-android24-clang++", "--driver-mode=g++"),
    ],
)
def test_the_ndks_compiler_builds_when_it_is_named(variable, program, mode, tmp_path, monkeypatch):
    compiler = mock_ndk(tmp_path / "ndk", program, mode)
    monkeypatch.setenv(variable, str(compiler if variable == "TVM_NDK_CC" else tmp_path / "ndk"))

    done = export(classifier(), "android", tmp_path, name="net")

    calls = [json.loads(line) for line in (tmp_path / "ndk/log").read_text().splitlines()]
    assert all("--target=aarch64-linux-android24" in call for call in calls)
    assert any(word.endswith("driver.c") for call in calls for word in call)
    assert calls[-1][-1] == str(done.folder / "jni/arm64-v8a/libnet.so")
    assert done.converted.details["ndk"] is True
    done.assert_agrees(android_runners(done.folder, done.manifest, None, None)[-1])


@pytest.mark.parametrize("variable", ["TVM_NDK_CC", "ANDROID_NDK_HOME"])
def test_a_variable_that_names_no_compiler_is_an_error(variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path / "nothing"))
    with pytest.raises(ExportError, match=f"{variable} is .*the NDK is not needed"):
        find_ndk_compiler()


def test_a_missing_compiler_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(ExportError, match=r"mlflow-export\[tvm\]"):
        zig_folder()
