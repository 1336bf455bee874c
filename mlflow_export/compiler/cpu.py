"""What the schedules and LLVM need to know about a processor."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from mlflow_export.errors import UnsupportedError, UsageError, suggest


@dataclass(frozen=True)
class Cpu:
    triple: str
    model: str
    """LLVM's name for the instruction set."""
    features: tuple[str, ...]
    """What the code needs of the processor, as /proc/cpuinfo spells it."""
    vector_bits: int
    registers: int
    """The number of vector registers."""
    multiplies_by_lane: bool = False
    """A multiply-add can take one factor from a lane of a register, as arm64's can."""
    cache_bytes: int = 512 << 10
    """The second-level cache that one core can count on."""
    extensions: tuple[str, ...] = ()
    """Beyond `model`, as LLVM spells them: avx512vnni, avxvnni, dotprod, i8mm, fullfp16."""
    family: Cpu | None = None
    """Where several processors share one copy of the weights, the one that decides their form."""
    computes_in_half: bool = False
    """Layers with float16 weights also multiply and add in float16."""

    @property
    def pointer_bits(self) -> int:
        return 32 if self.triple.startswith("armv7") else 64

    @property
    def flushes_subnormals(self) -> bool:
        """32-bit NEON takes subnormal numbers for zero; its scalar instructions do not."""
        return self.triple.startswith("armv7")

    @property
    def needs(self) -> tuple[str, ...]:
        """`features` and `extensions` together, as /proc/cpuinfo spells them."""
        return (*self.features, *(_IN_CPUINFO[name] for name in self.extensions))

    @property
    def name(self) -> str:
        """What a variant for this processor is called, such as `armv8-a+dotprod`."""
        base = {"aarch64": "armv8-a", "armv7a": "armv7-a"}.get(self.triple.split("-")[0])
        return "+".join((base or self.model, *self.extensions))

    def lanes(self, dtype: str = "float32") -> int:
        return self.vector_bits // (8 * np.dtype(dtype).itemsize)

    @property
    def c_flags(self) -> tuple[str, ...]:
        """What lets a C compiler use these vectors. On ARM the platform's own flags do."""
        return (f"-march={self.model}",) if self.triple.startswith("x86_64") else ()

    def tvm_target(self) -> dict[str, object]:
        """Return the argument of `tvm.target.Target` for this processor."""
        # TVM does not normalize triples. Without a vendor LLVM would miss Android's conventions:
        # x18 is reserved on arm64, and 32-bit code follows the EABI.
        triple = self.triple.replace("-linux-", "-unknown-linux-")
        target: dict[str, object] = {"kind": "llvm", "mtriple": triple, "mcpu": self.model}
        if self.triple.startswith("armv7"):
            # LLVM's "soft" is the calling convention; arithmetic still uses the hardware.
            target |= {"mattr": ["+neon"], "mfloat-abi": "soft"}
        elif self.triple.startswith("aarch64"):
            target["mattr"] = ["+neon", *(f"+{name}" for name in self.extensions)]
        elif self.extensions:
            target["mattr"] = [f"+{name}" for name in self.extensions]
        return target


_IN_CPUINFO = {
    "avx512vnni": "avx512_vnni",
    "avxvnni": "avx_vnni",
    "dotprod": "asimddp",
    "i8mm": "i8mm",
    "fullfp16": "asimdhp",
}
_INTEGER_EXTENSIONS = {
    "x86-64-v4": ("avx512vnni",),
    "x86-64-v3": ("avxvnni",),
    "generic": ("dotprod", "i8mm"),
}
"""By `model`. Each is of use only with those before it."""

_V2 = ("cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2")
_V3 = (*_V2, "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

X86_LEVELS = (
    Cpu("x86_64-linux-gnu", "x86-64-v4", _V4, 512, 32, cache_bytes=1 << 20),
    Cpu("x86_64-linux-gnu", "x86-64-v3", _V3, 256, 16),
    Cpu("x86_64-linux-gnu", "x86-64-v2", _V2, 128, 16),
    Cpu("x86_64-linux-gnu", "x86-64", (), 128, 16),
)
"""Best first."""

_ANDROID = {
    "arm64-v8a": Cpu("aarch64-linux-android24", "generic", ("asimd",), 128, 32, True),
    "armeabi-v7a": Cpu("armv7a-linux-androideabi24", "generic", ("neon",), 128, 16),
    "x86_64": Cpu("x86_64-linux-android24", "x86-64-v2", _V2, 128, 16),
}
_LINUX = {
    "aarch64": replace(_ANDROID["arm64-v8a"], triple="aarch64-linux-gnu"),
    "x86_64": X86_LEVELS[-1],
}


def host_cpu() -> Cpu:
    """Return this machine's processor."""
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        raise UnsupportedError(
            f"Cannot compile for this machine ({system} on {machine}). "
            "Export on Linux, on x86-64 or arm64."
        )
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    listed = (line for line in lines if line.startswith(("flags", "Features")))
    flags = set(next(listed, "").split())
    if machine == "aarch64":
        cpu = _LINUX["aarch64"]
    else:
        cpu = next(level for level in X86_LEVELS if flags.issuperset(level.features))
    known = _INTEGER_EXTENSIONS.get(cpu.model, ())
    return replace(cpu, extensions=tuple(takewhile(lambda n: _IN_CPUINFO[n] in flags, known)))


def android_cpu(abi: str) -> Cpu:
    """Return the least that Android promises for an ABI."""
    if abi not in _ANDROID:
        raise UsageError(f"'{abi}' is not an Android ABI. {suggest(abi, _ANDROID)}")
    return _ANDROID[abi]


def linux_cpu(machine: str) -> Cpu:
    """Return what every processor has that `uname -m` calls `machine`."""
    return _LINUX[machine]


def twin_cpu(of: str | Cpu) -> Cpu:
    """Return this machine's instruction set with the schedules of an ABI or of a processor."""
    cpu, host = android_cpu(of) if isinstance(of, str) else of, host_cpu()
    return replace(
        cpu,
        triple=host.triple,
        model=host.model,
        features=host.features,
        extensions=host.extensions,
        family=cpu.family and twin_cpu(cpu.family),
    )


def variants_of(plain: Cpu, *, integers: bool, halves: bool) -> list[Cpu]:
    """Return `plain` and the better processors of its architecture, the best last.

    `integers` adds the extensions for 8-bit layers, and `halves` arm64's float16 arithmetic.
    """
    if plain.triple.startswith("x86_64"):
        levels = [replace(level, triple=plain.triple) for level in X86_LEVELS[1::-1]]
        better = [own for level in levels for own in _with_integer_extensions(level, integers)]
        return [replace(own, family=levels[0]) for own in (plain, *better)]
    if not plain.triple.startswith("aarch64"):
        return [plain]
    ladder = _with_integer_extensions(plain, integers)
    if not halves:
        return ladder
    if "android" in plain.triple:
        # The Exynos 9810 reports float16 arithmetic that its big cores lack, but no dot product.
        ladder = ladder[1:] or [replace(plain, extensions=("dotprod",))]
    better = [
        replace(own, extensions=(*own.extensions, "fullfp16"), computes_in_half=True)
        for own in ladder
    ]
    return [replace(own, family=plain) for own in (plain, *better)]


def _with_integer_extensions(cpu: Cpu, wanted: bool) -> list[Cpu]:
    known = _INTEGER_EXTENSIONS[cpu.model] if wanted else ()
    return [replace(cpu, extensions=known[:count]) for count in range(len(known) + 1)]
