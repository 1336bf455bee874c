"""Writes the weights and the tables that tell the C driver which kernel to run on what."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from mlflow_export.compiler.cpu import Cpu
from mlflow_export.compiler.memory import aligned, plan_arena
from mlflow_export.compiler.views import Buffer
from mlflow_export.errors import UnsupportedError, UsageError

DRIVER = Path(__file__).with_name("driver")
_DRIVER_SOURCES = ("driver.c", "pool.c", "processor.c")
_MOST_BYTES = 2**31 - 2**24
"""Code reaches the weights by 32-bit relative addresses, and the tables hold 32-bit offsets."""


@dataclass(frozen=True)
class Step:
    """One call of a kernel."""

    symbol: str
    pointers: tuple[tuple[Buffer, int], ...]
    """Each is a buffer and an offset into it, in elements."""
    tasks: int
    """The number of independent pieces, which threads share out."""
    scratch_bytes: int
    label: str
    flops: int
    source: str = ""
    """The driver's C file that has the kernel, unless it is in TVM's object file."""

    @property
    def is_forest(self) -> bool:
        return self.source == "forest.c"


@dataclass(frozen=True)
class Variant:
    """The graph as one kind of processor runs it."""

    cpu: Cpu
    steps: tuple[Step, ...] = field(repr=False)
    block_steps: tuple[Step, ...] = field(default=(), repr=False)

    @property
    def schedules(self) -> dict[str, tuple[Step, ...]]:
        return {"call": self.steps, "block": self.block_steps}


@dataclass(frozen=True)
class Batching:
    """What `<name>_run_batch` needs."""

    rows: int
    """Those of `<name>_run`."""
    input_bytes: tuple[int, ...]
    output_bytes: tuple[int, ...]
    """Both for one row."""
    block_rows: int = 0
    """Those that a variant's `block_steps` answer at a time."""

    @property
    def padding_bytes(self) -> int:
        """The room in which the last rows are padded to a whole call."""
        rows = max(self.rows, self.block_rows)
        sizes = (*self.input_bytes, *self.output_bytes)
        return sum(aligned(rows * size) for size in sizes) if rows > 1 else 0


@dataclass(frozen=True)
class Program:
    """What to compile and link into a library."""

    objects: tuple[Path, ...]
    sources: tuple[Path, ...]
    """Freestanding C, and assembly that needs the C preprocessor and `include_dirs`."""
    include_dirs: tuple[Path, ...]
    arena_bytes: int
    """The working memory of a handle with one thread."""
    weight_bytes: int
    scratch_bytes: int = 0
    """What each further thread adds to the working memory."""
    winograd_bytes: int = 0
    """How much smaller the weights would be with direct convolutions."""
    variants: tuple[Variant, ...] = ()
    flags: tuple[str, ...] = ()
    """For compiling `sources`. They allow only what the first variant needs."""
    variant_sources: tuple[tuple[Path, tuple[str, ...]], ...] = ()
    """The C that later variants need compiled once more, each with its own flags."""
    batched: bool = False
    """It defines `<name>_run_batch`."""
    batch_bytes: int = 0
    """The part of `arena_bytes` that only `<name>_run_batch` touches."""

    @property
    def steps(self) -> tuple[Step, ...]:
        """Those of the first variant."""
        return self.variants[0].steps


def write_program(
    variants: Sequence[Variant],
    objects: tuple[Path, ...],
    directory: Path,
    name: str,
    batching: Batching | None = None,
) -> Program:
    """Write the generated sources into `directory`."""
    if not (name.isascii() and name.isidentifier()):
        raise UsageError(f"The name '{name}' is not a C identifier. Use letters, digits and _.")
    schedules = [steps for variant in variants for steps in (variant.steps, variant.block_steps)]
    every = [step for steps in schedules for step in steps]
    uses = _uses(every)
    weights = directory / "weights.bin"
    offsets, digest = _write_weights([b for buffers in uses for b in buffers], weights)
    # No buffer is in two schedules, so they all share the same bytes.
    arenas = [plan_arena(_uses(steps)) for steps in schedules]
    for arena in arenas:
        offsets |= arena.offsets
    arena_bytes = max(arena.size for arena in arenas)
    scratch_bytes = _scratch_bytes(every)
    total = arena_bytes + scratch_bytes + (batching.padding_bytes if batching else 0)
    of_run = max(arena.size for arena in arenas[::2])
    of_run += _scratch_bytes([step for variant in variants for step in variant.steps])
    in_c = sorted({step.source for step in every} - {""})
    forest = [DRIVER / "forest.c"] if any(step.is_forest for step in every) else []
    # forest.c is compiled for each instruction set, under names that end in its suffix.
    plainest = variants[0].cpu
    suffixes = {v.cpu.model: f"_{_c_name(v.cpu.model)}" for v in variants} | {plainest.model: ""}
    forest_flags = {
        (*cpu.c_flags, f"-DMLX_SUFFIX={suffixes[cpu.model]}"): None
        for cpu in (variant.cpu for variant in variants)
        if suffixes[cpu.model]
    }
    weight_bytes = weights.stat().st_size
    largest = max((b.size * b.itemsize for buffers in uses for b in buffers), default=0)
    for what, size in (("weights", weight_bytes), ("tensors", max(arena_bytes, largest))):
        if size > _MOST_BYTES:
            is_padded = what == "tensors" and "selection.c" in in_c
            raise UnsupportedError(
                f"The model's {what} take {size / 2**30:.1f} GiB, and a compiled library holds "
                "under 2 GiB. Use a smaller batch or model, or --to onnx."
                + " The option `bound` limits the room for what a mask selects."
                * is_padded
            )
    in_half = [variant for variant in variants[1:] if variant.cpu.computes_in_half]
    values = {
        "in_half": in_half,
        "watched": {step.symbol for own in in_half for step in (*own.steps, *own.block_steps)},
        "name": name,
        "variants": variants,
        "needs": [_needs(variant.cpu) for variant in variants],
        "suffixes": suffixes,
        "batching": batching,
        "kernels": {step.symbol: len(step.pointers) for step in every if not step.source},
        "most_operands": max(map(len, uses), default=0),
        "offsets": offsets,
        "arena_bytes": arena_bytes,
        "scratch_bytes": scratch_bytes,
        "digest": digest,
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DRIVER),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    generated = [directory / "model.c", directory / "weights.S"]
    for path in generated:
        path.write_text(templates.get_template(f"{path.name}.j2").render(values))
    return Program(
        objects=objects,
        sources=(*(DRIVER / name for name in (*_DRIVER_SOURCES, *in_c)), *generated),
        include_dirs=(DRIVER, directory),
        arena_bytes=total,
        weight_bytes=weight_bytes,
        scratch_bytes=scratch_bytes,
        variants=tuple(variants),
        flags=plainest.c_flags if forest else (),
        variant_sources=tuple((path, flags) for path in forest for flags in forest_flags),
        batched=batching is not None,
        batch_bytes=total - of_run,
    )


def _uses(steps: Sequence[Step]) -> list[list[Buffer]]:
    return [[buffer for buffer, _ in step.pointers] for step in steps]


def _scratch_bytes(steps: Sequence[Step]) -> int:
    return aligned(max((step.scratch_bytes for step in steps), default=0))


def _c_name(name: str) -> str:
    return name.replace("-", "_")


def _needs(cpu: Cpu) -> str:
    """Return a C expression, in the flags of processor.h."""
    level = [cpu.model] if cpu.model.startswith("x86-64-v") else []
    return " | ".join(f"MLX_{_c_name(name).upper()}" for name in (*level, *cpu.extensions)) or "0"


def _write_weights(buffers: Sequence[Buffer], path: Path) -> tuple[dict[Buffer, int], str]:
    """Store each distinct content once, in the order of use. Return the offsets and a hash."""
    offsets: dict[Buffer, int] = {}
    stored: dict[bytes, int] = {}
    with path.open("wb") as file:
        for buffer in buffers:
            if buffer.data is None or buffer in offsets:
                continue
            digest = hashlib.sha256(buffer.data.data).digest()
            if digest not in stored:
                stored[digest] = file.tell()
                file.write(buffer.data.data)
                file.write(bytes(aligned(file.tell()) - file.tell()))
            offsets[buffer] = stored[digest]
    return offsets, hashlib.sha256(b"".join(stored)).hexdigest()
