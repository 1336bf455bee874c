"""Inspect a library for what Android's loader would refuse, which a run on glibc does not show."""

from __future__ import annotations

import bisect
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from mlflow_export.errors import ExportError
from mlflow_export.targets.tvm.platforms import PAGE_BYTES, Platform

_DF_TEXTREL = 0x4
_EF_ARM_ABI_FLOAT_HARD = 0x400
_EXIDX_CANTUNWIND = 1
_INDEX_START = 12
"""The bytes of .eh_frame_hdr before its pairs of a function and its table."""
# Android reads these tables only from API 28 or 30, and warns of the paths.
_UNSUPPORTED_TAGS = ("DT_RELR", "DT_ANDROID_RELR", "DT_RPATH", "DT_RUNPATH")


def require_fit(
    library: Path,
    platform: Platform,
    exports: Collection[str],
    optional_imports: Collection[str] = (),
) -> None:
    """Raise unless `library` would load on `platform` and exports exactly `exports`."""
    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        imports = set(optional_imports).union(*platform.libraries.values())
        problems = [
            *_header_problems(elf, platform),
            *_segment_problems(elf),
            *_unwind_problems(elf),
            *_dynamic_problems(elf, library.name, platform.libraries),
            *_symbol_problems(elf, exports, imports),
        ]
    if problems:
        raise ExportError(
            f"{library.name} for {platform.name} is not fit to publish: {'; '.join(problems)}. "
            "If TVM_NDK_CC or ANDROID_NDK_HOME is set, unset it and export again; if not, this is "
            "a fault in mlflow-export, so please report it."
        )


def _header_problems(elf: Any, platform: Platform) -> Iterator[str]:
    if elf["e_type"] != "ET_DYN":
        yield "it is not a shared library"
    if elf["e_machine"] != platform.machine:
        yield f"it is built for {elf['e_machine']}"
    elif platform.machine == "EM_ARM" and elf["e_flags"] & _EF_ARM_ABI_FLOAT_HARD:
        yield "it passes floats in VFP registers, and Android does not"


def _segment_problems(elf: Any) -> Iterator[str]:
    loaded = list(elf.iter_segments("PT_LOAD"))
    if any(
        s["p_align"] < PAGE_BYTES or (s["p_vaddr"] - s["p_offset"]) % PAGE_BYTES for s in loaded
    ):
        yield "its segments are not aligned to 16 KB"
    if any(s["p_flags"] & P_FLAGS.PF_W and s["p_flags"] & P_FLAGS.PF_X for s in loaded):
        yield "a segment is both writable and executable"
    if any(elf.iter_segments("PT_TLS")):
        yield "it has thread-local storage"
    stacks = list(elf.iter_segments("PT_GNU_STACK"))
    if not stacks or stacks[0]["p_flags"] & P_FLAGS.PF_X:
        yield "it asks for an executable stack"


def _unwind_problems(elf: Any) -> Iterator[str]:
    """Without these tables, a crash report or a profile ends at the library's first frame."""
    if not any(elf.iter_segments("PT_ARM_EXIDX" if _is_arm(elf) else "PT_GNU_EH_FRAME")):
        yield "it has no unwind tables"
    elif lacking := _kernels(elf) - _unwindable(elf):
        yield f"{len(lacking)} of its kernels have no unwind table"


def _is_arm(elf: Any) -> bool:
    return bool(elf["e_machine"] == "EM_ARM")


def _kernels(elf: Any) -> set[int]:
    symbols = (own for table in elf.iter_sections("SHT_SYMTAB") for own in table.iter_symbols())
    return {own["st_value"] for own in symbols if own.name.startswith("mlx_kernel_")}


def _unwindable(elf: Any) -> set[int]:
    """Return the kernels' addresses that an unwinder's index leads from."""
    name = ".ARM.exidx" if _is_arm(elf) else ".eh_frame_hdr"
    section = elf.get_section_by_name(name)
    data, start = section.data(), section["sh_addr"]
    if not _is_arm(elf):
        return {start + offset for offset, _ in struct.iter_unpack("<2i", data[_INDEX_START:])}
    # An entry holds until the next one. It starts with a signed offset of 31 bits.
    entries = [
        (start + 8 * number + (offset ^ 1 << 30) - (1 << 30), how)
        for number, (offset, how) in enumerate(struct.iter_unpack("<2I", data))
    ]
    return {
        address
        for address in _kernels(elf)
        if entries[bisect.bisect(entries, (address + 1,)) - 1][1] != _EXIDX_CANTUNWIND
    }


def _dynamic_problems(elf: Any, soname: str, allowed: Collection[str]) -> Iterator[str]:
    tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
    by_kind = {tag["d_tag"]: tag for tag in tags}
    if "DT_SONAME" not in by_kind or by_kind["DT_SONAME"].soname != soname:
        yield f"its SONAME is not {soname}"
    for tag in tags:
        if tag["d_tag"] == "DT_NEEDED" and tag.needed not in allowed:
            yield f"it needs {tag.needed}"
        elif tag["d_tag"] in _UNSUPPORTED_TAGS:
            yield f"it has a {tag['d_tag']} entry"
    flags = by_kind["DT_FLAGS"]["d_val"] if "DT_FLAGS" in by_kind else 0
    if "DT_TEXTREL" in by_kind or flags & _DF_TEXTREL:
        yield "it has text relocations"


def _symbol_problems(elf: Any, exports: Collection[str], allowed: set[str]) -> Iterator[str]:
    imported: set[str] = set()
    exported: set[str] = set()
    for section in elf.iter_sections("SHT_DYNSYM"):
        for symbol in section.iter_symbols():
            if symbol["st_info"]["bind"] != "STB_LOCAL":
                (imported if symbol["st_shndx"] == "SHN_UNDEF" else exported).add(symbol.name)
    for verb, names in (
        ("imports", imported - allowed),
        ("also exports", exported - set(exports)),
        ("does not export", set(exports) - exported),
    ):
        if names:
            yield f"it {verb} {', '.join(sorted(names))}"
