"""Writes the weights and the tables that tell the C driver which kernel to run on what."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from mlflow_export.compiler.memory import aligned, plan_arena
from mlflow_export.compiler.views import Buffer
from mlflow_export.errors import UnsupportedError, UsageError

DRIVER = Path(__file__).with_name("driver")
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
    steps: tuple[Step, ...] = field(default=(), repr=False)


def write_program(steps: Sequence[Step], kernels: Path, name: str) -> Program:
    """Write the generated sources beside the object file `kernels`."""
    if not (name.isascii() and name.isidentifier()):
        raise UsageError(f"The name '{name}' is not a C identifier. Use letters, digits and _.")
    directory = kernels.parent
    uses = [[buffer for buffer, _ in step.pointers] for step in steps]
    arena = plan_arena(uses)
    weights = directory / "weights.bin"
    offsets, digest = _write_weights([b for buffers in uses for b in buffers], weights)
    offsets |= arena.offsets
    scratch_bytes = aligned(max((step.scratch_bytes for step in steps), default=0))
    weight_bytes = weights.stat().st_size
    largest = max((b.size * b.itemsize for buffers in uses for b in buffers), default=0)
    for what, size in (("weights", weight_bytes), ("tensors", max(arena.size, largest))):
        if size > _MOST_BYTES:
            raise UnsupportedError(
                f"The model's {what} take {size / 2**30:.1f} GiB, and a compiled library holds "
                "under 2 GiB. Use a smaller batch or model, or --to onnx."
            )
    values = {
        "name": name,
        "steps": steps,
        "kernels": {step.symbol: len(step.pointers) for step in steps},
        "offsets": offsets,
        "arena_bytes": arena.size,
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
        objects=(kernels,) if steps else (),
        sources=(DRIVER / "driver.c", DRIVER / "pool.c", *generated),
        include_dirs=(DRIVER, directory),
        arena_bytes=arena.size + scratch_bytes,
        weight_bytes=weight_bytes,
        scratch_bytes=scratch_bytes,
        steps=tuple(steps),
    )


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
