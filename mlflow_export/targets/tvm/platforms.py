"""The systems that a library is built for, and the functions that it may import from them."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mlflow_export.errors import UnsupportedError

ANDROID_API = 24
PAGE_BYTES = 16384
"""Android 15 devices may have pages of this size, and Google Play requires the alignment."""

# Each of these is in bionic at API 24 on every ABI, and in glibc with the same arguments.
# `sysconf` and errno are left out on purpose: their constants and symbols differ between the two,
# so a run under qemu, on glibc, would say nothing about a phone.
_LIBC = """
    abort calloc clock_gettime free ldexp madvise malloc memalign memcmp memcpy memmove memset mmap
    munmap nanosleep posix_memalign sched_getaffinity sched_yield strlen strtod syscall
    pthread_attr_destroy pthread_attr_init pthread_attr_setstacksize
    pthread_cond_broadcast pthread_cond_destroy pthread_cond_init pthread_cond_signal
    pthread_cond_wait pthread_create pthread_getspecific pthread_join pthread_key_create
    pthread_key_delete pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock
    pthread_mutex_unlock pthread_once pthread_setspecific
    close getauxval getpid open read sched_setaffinity
"""
_LIBM_DOUBLE = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1
    fabs floor fma fmax fmin fmod hypot log log10 log1p log2 nearbyint nextafter pow remainder
    rint round sin sincos sinh sqrt tan tanh trunc
"""
LIBC = frozenset(_LIBC.split())
LIBM = frozenset(name + suffix for name in _LIBM_DOUBLE.split() for suffix in ("", "f")) | {
    "ldexpf"
}
BIONIC: Mapping[str, frozenset[str]] = {"libc.so": LIBC, "libm.so": LIBM}


@dataclass(frozen=True)
class Platform:
    name: str
    """An Android ABI, or a value of `tvm.platform`."""
    triple: str
    machine: str
    """As ELF headers and pyelftools name it."""
    libraries: Mapping[str, frozenset[str]]
    """What a library may import, by the SONAME that supplies it."""
    flags: tuple[str, ...] = ()
    page_bytes: int = PAGE_BYTES

    @property
    def is_android(self) -> bool:
        return self.name in ANDROID


# Without this flag, atomics call helpers that only a compiler's run-time library has.
_ARM64_FLAGS = ("-mno-outline-atomics",)
_ARM_FLAGS = ("-march=armv7-a", "-mfpu=neon", "-mfloat-abi=softfp")

ANDROID: Mapping[str, Platform] = {
    system.name: system
    for system in (
        Platform(
            "arm64-v8a", f"aarch64-linux-android{ANDROID_API}", "EM_AARCH64", BIONIC, _ARM64_FLAGS
        ),
        Platform(
            "armeabi-v7a", f"armv7a-linux-androideabi{ANDROID_API}", "EM_ARM", BIONIC, _ARM_FLAGS
        ),
        Platform("x86_64", f"x86_64-linux-android{ANDROID_API}", "EM_X86_64", BIONIC),
    )
}

# LLVM knows that glibc has these, and rewrites calls to memcmp and pow into them. Before 2.34 the
# threads were a library of their own, which later releases keep as an empty one.
_GLIBC: Mapping[str, frozenset[str]] = {
    "libc.so.6": LIBC | {"bcmp"},
    "libm.so.6": LIBM | {"exp10", "exp10f"},
    "libpthread.so.0": frozenset(),
}
# Imports name no symbol version, and each is in glibc 2.17. Some arm64 servers have 64 KB pages.
LINUX: Mapping[str, Platform] = {
    system.name: system
    for system in (
        Platform("linux-aarch64", "aarch64-linux-gnu", "EM_AARCH64", _GLIBC, _ARM64_FLAGS, 65536),
        Platform("linux-x86_64", "x86_64-linux-gnu", "EM_X86_64", _GLIBC),
    )
}


def host_platform() -> Platform:
    """Return this machine's platform."""
    libc, _ = platform.libc_ver()
    machine = platform.machine()
    if libc != "glibc" or machine not in ("x86_64", "aarch64"):
        raise UnsupportedError(
            f"Compiled libraries are built and checked on Linux with glibc, on x86_64 or aarch64, "
            f"and this is {platform.system()} on {machine}. Export from such a machine or "
            "container, or use --to onnx."
        )
    return replace(LINUX[f"linux-{machine}"], name="host")
