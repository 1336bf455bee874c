import subprocess

import pytest

from mlflow_export.errors import ExportError
from mlflow_export.targets.tvm.android.elf_check import require_fit
from mlflow_export.targets.tvm.platforms import ANDROID
from mlflow_export.targets.tvm.toolchain import zig_folder

pytestmark = pytest.mark.slow

FIT = "int f(void) { return 1; }\n"


def build(folder, source="", compile_flags=(), link_flags=(), abi="arm64-v8a"):
    """Build without our toolchain, which would not let these faults through."""
    zig = zig_folder() / "zig"
    (folder / "a.c").write_text(FIT + source)
    clang = [zig, "clang", f"--target={ANDROID[abi].triple}", "-fPIC", *compile_flags]
    subprocess.run([*clang, "-c", "a.c"], cwd=folder, check=True)
    lld = [zig, "ld.lld", "-shared", "a.o", "-z", "max-page-size=16384"]
    other = ["-z", "notext", "--soname=libc++_shared.so", "-o", "cxx.so"]
    subprocess.run([*lld, *other], cwd=folder, check=True)
    subprocess.run([*lld, "--soname=liba.so", "-o", "liba.so", *link_flags], cwd=folder, check=True)
    return folder / "liba.so"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"source": "int sysconf(); int f2(void) { return sysconf(); }"}, "imports sysconf"),
        ({"source": "int extra;"}, "also exports extra"),
        ({"compile_flags": ["-fvisibility=hidden"]}, "does not export f"),
        (
            {"source": "__thread int t;", "compile_flags": ["-fno-emulated-tls"]},
            "thread-local storage",
        ),
        (
            {"source": '__asm__(".text; .p2align 3; .quad f");', "link_flags": ["-z", "notext"]},
            "text relocations",
        ),
        ({"link_flags": ["-z", "max-page-size=4096"]}, "not aligned to 16 KB"),
        ({"link_flags": ["--soname=other.so"]}, "SONAME is not liba.so"),
        ({"link_flags": ["-z", "execstack"]}, "executable stack"),
        ({"link_flags": ["--omagic"]}, "writable and executable"),
        ({"link_flags": ["cxx.so"]}, r"needs libc\+\+_shared.so"),
        ({"link_flags": ["-rpath", "/opt"]}, "DT_RUNPATH"),
        (
            {"source": "static int x; int *p = &x;", "link_flags": ["-zpack-relative-relocs"]},
            "RELR",
        ),
        ({"abi": "x86_64"}, "built for EM_X86_64"),
    ],
)
def test_a_planted_fault_is_found(fault, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        require_fit(build(tmp_path, **fault), ANDROID["arm64-v8a"], ["f"])


def test_the_hard_float_convention_is_refused_for_32_bit_arm(tmp_path):
    system = ANDROID["armeabi-v7a"]
    require_fit(build(tmp_path, abi=system.name), system, ["f"])
    hard = ["--target=armv7a-linux-gnueabihf"]
    with pytest.raises(ExportError, match="VFP registers"):
        require_fit(build(tmp_path, compile_flags=hard, abi=system.name), system, ["f"])
