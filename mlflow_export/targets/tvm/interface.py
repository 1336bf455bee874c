"""A library as its callers see it, and the C that is generated from that: header and JNI tables."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np

from mlflow_export.errors import UnsupportedError
from mlflow_export.normalization.resizing import Resizing
from mlflow_export.records.manifest import Record, TensorSpec
from mlflow_export.system.literals import c_bytes, c_string
from mlflow_export.targets.tvm.frames.planes import FORMATS
from mlflow_export.targets.tvm.toolchain import NATIVE, Toolchain, interface_symbols

_C_TYPES = {
    "bool": "uint8_t",
    "float16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "string": "const char *",
    **{f"{u}int{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
_JNI_METHODS = ("nativeDescribe", "nativeCreate", "nativeRun", "nativeReason", "nativeDestroy")
_FRAME_FUNCTIONS = ("run_frame", "prepare_frame", "frame_region")
_FRAME_METHODS = ("nativeRunFrame", "nativeRegion")
_MAX_BUFFER_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Text:
    """The tokenizer in a library, and how its tokens fill the inputs."""

    inputs: tuple[str, ...]
    length: int
    max_tokens: int
    pad_id: int
    pairs: str
    tables: bytes = field(repr=False)


class Frames(Record):
    """How a library takes a camera's frames. It is in the manifest's `details`."""

    formats: tuple[str, ...]
    resizing: Resizing
    finds_boxes: bool
    """It is a detector, whose boxes are moved to the frame."""


@dataclass(frozen=True)
class Interface:
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    labels: tuple[str, ...]
    gives_reasons: bool = False
    """It has a front (`front.py`), and so the function `<name>_reason`."""
    rows: int = 0
    """The rows of `<name>_run`, if they are independent; it then has `<name>_run_batch`."""
    text: Text | None = None
    """With it, there are `<name>_tokenize` and `<name>_run_text`."""
    frames: Frames | None = None

    def __post_init__(self) -> None:
        for tensor in self.inputs + self.outputs:
            if tensor.dtype not in _C_TYPES or (
                tensor.dtype == "string" and tensor in self.outputs
            ):
                raise UnsupportedError(
                    f"'{tensor.name}' has the type {tensor.dtype}, which a compiled library cannot "
                    "take or return. Use --to onnx, or give the model numbers."
                )
            if _byte_count(tensor) > _MAX_BUFFER_BYTES:
                raise UnsupportedError(
                    f"'{tensor.name}' has the shape {list(tensor.shape)}, which needs a buffer of "
                    "over 2 GB. Export a smaller batch or shape."
                )

    @property
    def c_symbols(self) -> tuple[str, ...]:
        reason = [f"{self.name}_reason"] if self.gives_reasons else []
        text = [f"{self.name}_tokenize", f"{self.name}_run_text"] if self.text else []
        frames = [f"{self.name}_{own}" for own in _FRAME_FUNCTIONS if self.frames]
        return (*interface_symbols(self.name, self.rows > 0), *frames, *reason, *text)

    @property
    def java_package(self) -> str:
        return f"mlflow_export.{self.name}"

    @property
    def jni_prefix(self) -> str:
        return f"Java_{self.java_package.replace('_', '_1').replace('.', '_')}_Model_"

    @property
    def jni_symbols(self) -> tuple[str, ...]:
        text = ["nativeTokenize"] if self.text else []
        frames = _FRAME_METHODS if self.frames else ()
        return tuple(self.jni_prefix + method for method in (*_JNI_METHODS, *text, *frames))


def write_header(interface: Interface, folder: Path) -> None:
    """Write `folder/<name>.h`."""
    folder.mkdir(parents=True, exist_ok=True)
    text = render("interface/header.h.j2", prefix=interface.name.upper(), **vars(interface))
    (folder / f"{interface.name}.h").write_text(text)


def compile_jni(interface: Interface, toolchain: Toolchain) -> Path:
    """Return the object file that defines `interface.jni_symbols`."""
    tables = render(
        "interface/jni_tables.h.j2",
        jni_prefix=interface.jni_prefix,
        description=_describe(interface),
        **vars(interface),
    )
    (toolchain.work / "jni_tables.h").write_text(tables)
    return toolchain.compile(NATIVE / "interface" / "jni.c", [toolchain.work])


def render(template: str, **values: object) -> str:
    """Fill in a template below native/. Users' text must go through the filter `c_string`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(NATIVE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        c_string=c_string,
        c_bytes=c_bytes,
        c_integer=lambda number: "INT64_MIN" if number == -(2**63) else number,
        c_type=lambda tensor: _C_TYPES[tensor.dtype],
        element_count=lambda tensor: math.prod(tensor.shape),
        item_size=_item_size,
        byte_count=_byte_count,
    )
    return environment.get_template(template).render(values)


def _item_size(tensor: TensorSpec) -> int:
    """Java gives each string a place that holds any ABI's pointer."""
    return 8 if tensor.dtype == "string" else np.dtype(tensor.dtype).itemsize


def _byte_count(tensor: TensorSpec) -> int:
    return math.prod(tensor.shape) * _item_size(tensor)


def _describe(interface: Interface) -> bytes:
    """Return the tensors and labels in the form that Model.java reads."""

    def integers(*values: int) -> bytes:
        return struct.pack(f">{len(values)}i", *values)

    def string(text: str) -> bytes:
        encoded = text.encode("utf-8", "replace")
        return integers(len(encoded)) + encoded

    def strings(texts: Sequence[str] | None) -> bytes:
        return integers(len(texts or ())) + b"".join(map(string, texts or ()))

    parts = []
    for tensors in (interface.inputs, interface.outputs):
        parts.append(integers(len(tensors)))
        for tensor in tensors:
            parts += [string(tensor.name), string(tensor.dtype)]
            parts.append(integers(_item_size(tensor), len(tensor.shape), *tensor.shape))
            parts += [string(tensor.unit or ""), strings(tensor.columns)]
            has_labels = tensors is interface.outputs and not tensor.echoes
            parts.append(strings(tensor.categories if has_labels else None))
    tokens = (interface.text.max_tokens, interface.text.pad_id) if interface.text else (0, 0)
    formats = sum(FORMATS[own] for own in interface.frames.formats) if interface.frames else 0
    numbers = integers(interface.rows, formats, *tokens)
    return b"".join([*parts, strings(interface.labels), numbers])
