"""Each language's names for the types of a tensor's values."""

from __future__ import annotations

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

C_TYPES = {
    **{name: f"{name}_t" for name in _INTEGERS},
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "string": "text",
}
OPENVINO_TYPES = {
    **{name: name[0].upper() + name.partition("int")[2] for name in _INTEGERS},
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "bool": "OV_BOOLEAN",
}
JS_ARRAYS = {
    **{name: f"{'Big' * name.endswith('64')}{name.capitalize()}Array" for name in _INTEGERS},
    "float16": "Uint16Array",
    "float32": "Float32Array",
    "float64": "Float64Array",
    "bool": "Uint8Array",
    "string": "Array",
}
JAVA_TYPES = {
    "int8": "byte",
    "uint8": "byte",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float32": "float",
    "float64": "double",
    "bool": "boolean",
    "string": "String",
}
