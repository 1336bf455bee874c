"""Package libraries as an Android archive, with no JDK or Android SDK."""

from __future__ import annotations

import io
import json
import shutil
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow_export.targets.tvm.interface import Interface, render
from mlflow_export.targets.tvm.platforms import ANDROID_API
from mlflow_export.targets.tvm.toolchain import NATIVE

# How the class files in native/java name what differs between models.
_TEMPLATE_PACKAGE = "mlflow_export/template"
_TEMPLATE_LIBRARY = b"@library@"

# From the Java Virtual Machine Specification, 4.4: the bytes that follow each constant's tag.
_UTF8, _LONG, _DOUBLE = 1, 5, 6
_CONSTANT_BYTES = {3: 4, 4: 4, _LONG: 8, _DOUBLE: 8, 7: 2, 8: 2, 9: 4, 10: 4, 11: 4, 12: 4}
_POOL_START = 10


def write_aar(
    path: Path,
    interface: Interface,
    libraries: Mapping[str, Path],
    metadata: Mapping[str, Any],
    asset: Path | None = None,
) -> None:
    """Write an AAR of `libraries`, by ABI. Equal content gives equal bytes."""
    package = interface.java_package
    assets = f"assets/mlflow_export/{interface.name}"
    files = {
        "AndroidManifest.xml": render(
            "java/AndroidManifest.xml.j2", package=package, api=ANDROID_API
        ),
        "proguard.txt": render("java/proguard.txt.j2", package=package),
        "R.txt": "",
        f"{assets}/labels.json": json.dumps(interface.labels),
        f"{assets}/meta_data.json": json.dumps(metadata, allow_nan=False),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(_entry(name), text)
        if asset is not None:
            archive.writestr(_entry(f"{assets}/{asset.name}"), asset.read_bytes())
        archive.writestr(_entry("classes.jar"), classes_jar(interface))
        for abi, library in libraries.items():
            # Weights hardly compress, and the app's build unpacks them anyway.
            entry = _entry(f"jni/{abi}/{library.name}", zipfile.ZIP_STORED)
            entry.file_size = library.stat().st_size
            with library.open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)


def classes_jar(interface: Interface) -> bytes:
    """Return the Java API for one model: the precompiled classes, moved to its package."""
    package = interface.java_package.replace(".", "/")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as jar:
        for template in sorted((NATIVE / "java" / _TEMPLATE_PACKAGE).glob("*.class")):
            renamed = _rename(template.read_bytes(), package.encode(), interface.name.encode())
            jar.writestr(_entry(f"{package}/{template.name}"), renamed)
    return content.getvalue()


def _entry(name: str, compression: int = zipfile.ZIP_DEFLATED) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, date_time=(1980, 2, 1, 0, 0, 0))
    entry.compress_type = compression
    entry.external_attr = 0o100644 << 16
    return entry


def _rename(class_file: bytes, package: bytes, library: bytes) -> bytes:
    """Rewrite the constant pool's strings. The rest of a class refers to them only by index."""
    (count,) = struct.unpack_from(">H", class_file, _POOL_START - 2)
    parts = [class_file[:_POOL_START]]
    position, index = _POOL_START, 1
    while index < count:
        tag = class_file[position]
        if tag == _UTF8:
            end = position + 3 + struct.unpack_from(">H", class_file, position + 1)[0]
            text = class_file[position + 3 : end].replace(_TEMPLATE_PACKAGE.encode(), package)
            text = library if text == _TEMPLATE_LIBRARY else text
            parts.append(struct.pack(">BH", _UTF8, len(text)) + text)
        else:
            end = position + 1 + _CONSTANT_BYTES[tag]
            parts.append(class_file[position:end])
        position = end
        index += 2 if tag in (_LONG, _DOUBLE) else 1
    return b"".join([*parts, class_file[position:]])
