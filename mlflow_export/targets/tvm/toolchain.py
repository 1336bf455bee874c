"""Compile and link freestanding C, with the clang and lld inside ziglang or with the NDK's.

`zig clang` and `zig ld.lld` are the bare tools. Unlike `zig cc` they build no run-time library
and keep no cache, so nothing is written outside the work folder and a first call costs no more
than a later one. The few helpers that compiled code expects are in native/link/builtins.c.
"""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mlflow_export.compiler import Program
from mlflow_export.compiler.program import DRIVER
from mlflow_export.errors import ExportError, UnsupportedError
from mlflow_export.targets.tvm.platforms import Platform

NATIVE = Path(__file__).parent / "native"

_COMPILE = (
    "-O2",
    "-fPIC",
    "-ffreestanding",
    "-fno-stack-protector",
    "-fasynchronous-unwind-tables",
    "-ffunction-sections",
    "-fdata-sections",
)
_LINK = (
    *("-z", "defs", "-z", "text", "-z", "noexecstack", "-z", "relro", "-z", "now"),
    *("--gc-sections", "--hash-style=both", "--build-id=sha1", "--eh-frame-hdr", "--strip-debug"),
)
_FIXED_OBJECTS: dict[tuple[str, ...], bytes] = {}
"""By command, the objects that are the same for every model: most of a small library's build."""


def find_ndk_compiler() -> Path | None:
    """Return the clang that `TVM_NDK_CC` or `ANDROID_NDK_HOME` names, if either is set."""
    if named := os.environ.get("TVM_NDK_CC"):
        if found := shutil.which(named):
            return Path(found).absolute()
        raise ExportError(
            f"TVM_NDK_CC is '{named}', which is not a program. Set it to the NDK's clang, or "
            "unset it: the NDK is not needed."
        )
    if home := os.environ.get("ANDROID_NDK_HOME"):
        for candidate in sorted(Path(home).glob("toolchains/llvm/prebuilt/*/bin/clang")):
            return candidate.absolute()
        raise ExportError(
            f"ANDROID_NDK_HOME is '{home}', which has no toolchains/llvm/prebuilt/*/bin/clang. "
            "Set it to an NDK of release 23 or later, or unset it: the NDK is not needed."
        )
    return None


def zig_folder() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise ExportError(
            "The C compiler (the package ziglang) is not installed. "
            "Install it with: pip install 'mlflow-export[tvm]'"
        )
    return Path(spec.origin).parent


class Toolchain:
    """Builds for one platform, keeping its intermediate files in the folder `work`."""

    def __init__(self, platform: Platform, work: Path, ndk: Path | None = None) -> None:
        self.platform = platform
        self.work = work.absolute()
        self.work.mkdir(parents=True, exist_ok=True)
        self._ndk = ndk
        self._objects = 0

    def compile(
        self,
        source: Path,
        include_dirs: Sequence[Path] = (),
        defines: Mapping[str, object] | None = None,
        flags: Sequence[str] = (),
    ) -> Path:
        """Return the object file for a C or assembly source. No C library's header is visible."""
        self._objects += 1
        output = self.work / f"{self._objects}-{source.stem}.o"
        if self._ndk:
            command = [str(self._ndk), "-nostdlibinc"]
        else:
            zig = zig_folder()
            command = [str(zig / "zig"), "clang", "-nostdinc", "-isystem", f"{zig}/lib/include"]
        command += [f"--target={self.platform.triple}", *self.platform.flags, *flags, *_COMPILE]
        command += [f"-I{folder.absolute()}" for folder in include_dirs]
        command += [f"-D{key}={value}" for key, value in (defines or {}).items()]
        if source.suffix == ".c":
            # TVM_NDK_CC usually names clang++.
            command += ["-x", "c", "-std=gnu11"]
        command += ["-c", str(source.absolute())]
        is_fixed = _is_shipped(source) and not include_dirs
        if is_fixed and (built := _FIXED_OBJECTS.get(tuple(command))):
            output.write_bytes(built)
            return output
        self._call([*command, "-o", str(output)])
        if is_fixed:
            _FIXED_OBJECTS[tuple(command)] = output.read_bytes()
        return output

    def compile_program(self, program: Program) -> list[Path]:
        """Return the object files that together define a program's C interface."""
        compiled = [
            self.compile(
                source, () if _is_shipped(source) else program.include_dirs, flags=program.flags
            )
            for source in program.sources
        ]
        compiled += [self.compile(source, flags=flags) for source, flags in program.variant_sources]
        return [*program.objects, *compiled]

    def link_library(
        self,
        objects: Sequence[Path],
        output: Path,
        exports: Iterable[str],
        wrap: Iterable[str] = (),
    ) -> None:
        """Link a shared library whose SONAME is its file name and which exports only `exports`.

        Calls to a function in `wrap` go to `__wrap_<function>`.
        """
        script = self.work / "exports.map"
        script.write_text(f"{{ global: {''.join(f'{name}; ' for name in exports)}local: *; }};\n")
        options = ["-shared", "-Bsymbolic", f"--soname={output.name}", f"--version-script={script}"]
        options += [f"--wrap={function}" for function in wrap]
        self._link(options, objects, self.platform.libraries, output)

    def link_executable(
        self,
        objects: Sequence[Path],
        output: Path,
        interpreter: str,
        libraries: Mapping[str, frozenset[str]],
    ) -> None:
        """Link a program from objects that define `_start`."""
        self._link(["-pie", f"--dynamic-linker={interpreter}"], objects, libraries, output)

    def link_alias(self, output: Path, needs: Iterable[str]) -> None:
        """Link an empty library that only loads the libraries named in `needs`."""
        stubs = [self._stub(soname, frozenset()) for soname in needs]
        self._run_linker(["-shared", f"--soname={output.name}"], stubs, output)

    def _link(
        self,
        options: Sequence[str],
        objects: Sequence[Path],
        libraries: Mapping[str, frozenset[str]],
        output: Path,
    ) -> None:
        stubs = [self._stub(soname, symbols) for soname, symbols in libraries.items()]
        builtins = self.compile(NATIVE / "link" / "builtins.c")
        page = self.platform.page_bytes
        pages = ("-z", f"max-page-size={page}", "-z", f"common-page-size={page}")
        self._run_linker([*options, *_LINK, *pages], [*objects, builtins, *stubs], output)

    def _stub(self, soname: str, symbols: frozenset[str]) -> Path:
        """Return a library that stands for a system's own at link time: its names, and no code."""
        folder = self.work / "stubs"
        folder.mkdir(exist_ok=True)
        table = "".join(f"STUB({symbol})" for symbol in sorted(symbols))
        stub = self.compile(NATIVE / "link" / "stub.c", defines={"SYMBOLS": table})
        self._run_linker(["-shared", f"--soname={soname}"], [stub], folder / soname)
        return folder / soname

    def _run_linker(self, options: Sequence[str], inputs: Sequence[Path], output: Path) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        if self._ndk:
            command = [str(self._ndk), f"--target={self.platform.triple}", "-nostdlib"]
            command += ["-fuse-ld=lld", "-Xlinker", "--no-as-needed"]
            for option in options:
                command += [option] if option in ("-shared", "-pie") else ["-Xlinker", option]
        else:
            command = [str(zig_folder() / "zig"), "ld.lld", *options]
        files = [str(path.absolute()) for path in inputs]
        self._call([*command, *files, "-o", str(output.absolute())])

    def _call(self, command: Sequence[str]) -> None:
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise ExportError(f"Cannot start the compiler {command[0]}: {error}.") from None
        if done.returncode == 0:
            return
        if missing := re.findall(r"undefined (?:hidden )?symbol: (\S+)", done.stderr):
            raise UnsupportedError(
                f"The code compiled for {self.platform.name} calls {', '.join(missing)}, which "
                "is not among the system functions that a library may import. "
                "Use --to onnx for this model."
            )
        if "out of range" in done.stderr or "output file too large" in done.stderr:
            raise UnsupportedError(
                f"The weights are too large for one {self.platform.name} library, which holds "
                "about 2 GB. Use --to onnx for this model."
            )
        advice = " Unset TVM_NDK_CC and ANDROID_NDK_HOME to build without the NDK."
        raise ExportError(
            f"{command[0]} failed with status {done.returncode} while building for "
            f"{self.platform.name}: {done.stderr.strip()[-2000:]}{advice if self._ndk else ''}"
        )


def interface_symbols(name: str, batched: bool = False) -> tuple[str, ...]:
    """Return the functions of the C interface of the library `name`."""
    run_batch = [f"{name}_run_batch"] if batched else []
    return f"{name}_create", f"{name}_run", f"{name}_destroy", *run_batch


def build_library(program: Program, name: str, platform: Platform, directory: Path) -> Path:
    """Build `directory/lib<name>.so`, with the C interface only."""
    toolchain = Toolchain(platform, directory / "objects")
    library = directory / f"lib{name}.so"
    exports = interface_symbols(name, program.batched)
    toolchain.link_library(toolchain.compile_program(program), library, exports)
    return library


def _is_shipped(source: Path) -> bool:
    """Whether it is a file of this package, and so the same for every model."""
    return source.is_relative_to(NATIVE) or source.is_relative_to(DRIVER)
