"""Programs for the report that run one export on its golden rows, in several languages.

A template puts a user's text only in a string literal, through the filter for its language.
"""

from __future__ import annotations

import functools
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from mlflow_export.records.golden_json import REQUEST_FILE, ROWS_FILE, holds_prepared_items
from mlflow_export.records.manifest import Manifest
from mlflow_export.report.snippets.types import C_TYPES, JAVA_TYPES, JS_ARRAYS, OPENVINO_TYPES
from mlflow_export.routes import target_route
from mlflow_export.runtime.runner import GUARD_OUTPUT
from mlflow_export.system.literals import c_string

_EXAMPLE_FILE = "serving_input_example.json"


@dataclass(frozen=True)
class _Kind:
    title: str
    types: Mapping[str, Any]
    """By the dtypes that its template can pass."""
    computes_features: bool = False
    """What it calls takes strings and dates as they are, whatever the graph takes."""


_KINDS = {
    "onnx.mjs": _Kind("Node.js, with ONNX Runtime", JS_ARRAYS),
    "onnx.c": _Kind("C, with ONNX Runtime", C_TYPES),
    "onnx.py": _Kind("Python, with ONNX Runtime alone", C_TYPES),
    "openvino.c": _Kind("C, with OpenVINO", OPENVINO_TYPES),
    "openvino.py": _Kind("Python, with OpenVINO alone", OPENVINO_TYPES),
    "library.c": _Kind("C", C_TYPES, computes_features=True),
    "android.java": _Kind("Java, for an Android app", JAVA_TYPES, computes_features=True),
    "tflite.py": _Kind("Python, with LiteRT alone", OPENVINO_TYPES),
    "tf_frozen.py": _Kind("Python, with TensorFlow alone", OPENVINO_TYPES),
}


@dataclass(frozen=True)
class Snippet:
    name: str
    title: str
    source: str


@dataclass(frozen=True)
class Snippets:
    download: str
    """The command that puts the export where the snippets look for it."""
    items: tuple[Snippet, ...]
    cautions: tuple[str, ...]
    """What the loader does and the files do not, and why a snippet is left out."""


def snippets_for(folder: Path, manifest: Manifest, uri: str) -> Snippets:
    names = target_route(manifest.target).snippets
    obstacle = _obstacle(folder, manifest, names)
    items, cautions = ([], [obstacle]) if obstacle else _on_the_files(folder, manifest, names)
    if manifest.runner is not None:
        template = _templates().get_template("serve.sh.j2")
        source = template.render(
            folder=manifest.label,
            has_request=(folder / REQUEST_FILE).exists(),
            has_example=(folder / _EXAMPLE_FILE).exists(),
        )
        items.append(Snippet("serve.sh", "HTTP, with mlflow models serve and curl", source))
    download = shlex.join(["mlflow", "artifacts", "download", "-u", uri, "-d", manifest.label])
    return Snippets(download, tuple(items), tuple(cautions))


def _on_the_files(
    folder: Path, manifest: Manifest, names: Sequence[str]
) -> tuple[list[Snippet], list[str]]:
    """The snippets that need no loader, and the cautions."""
    calls = json.loads((folder / ROWS_FILE).read_text())["calls"]
    tensors = [tensor for call in calls for side in call.values() for tensor in side]
    dtypes = sorted({tensor["dtype"] for tensor in tensors})
    duties = _duties(manifest, any(tensor["name"] == GUARD_OUTPUT for tensor in tensors))
    items, left_out = [], []
    for name in names:
        kind = _KINDS[name]
        if lacking := [dtype for dtype in dtypes if dtype not in kind.types]:
            left_out.append(f"The snippet '{kind.title}' is left out: it has no {lacking[0]}.")
            continue
        template = _templates().get_template(f"{name}.j2")
        source = template.render(
            calls[0],
            manifest=manifest,
            folder=manifest.label,
            duties=duties,
            dtypes=dtypes,
            types=kind.types,
            has_files=any("file" in tensor for tensor in tensors),
        )
        items.append(Snippet(name, kind.title, source))
    return items, [*duties, *left_out]


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # JSON's strings, in ASCII, are also JavaScript's and Java's.
    templates.filters.update(c=c_string, js=json.dumps, java=json.dumps, py=ascii)
    templates.globals.update(c_types=C_TYPES)
    return templates


def _obstacle(folder: Path, manifest: Manifest, names: Sequence[str]) -> str | None:
    """Why no program is offered that runs the files without the loader."""
    if not (folder / ROWS_FILE).exists():
        return "There is no snippet that runs the files directly: the export has no golden rows."
    if manifest.details.get("runtime") == "relax":
        return "There is no snippet: this module is for an app that embeds TVM's runtime."
    has_features = any(spec.features for spec in manifest.graph_inputs or ())
    if has_features and not all(_KINDS[name].computes_features for name in names):
        return (
            "There is no snippet that runs the files directly: the graph does not take your "
            "strings and dates, but values that the loader computes from them. Serve the export, "
            f"or repeat the steps of graph_inputs in export.json and test them with {ROWS_FILE}."
        )
    return None


def _duties(manifest: Manifest, has_guard_output: bool) -> list[str]:
    """What is left to a program without the loader. These go in comments, so quote no user."""
    inputs, outputs, calling = manifest.inputs_by_column, manifest.outputs, manifest.calling
    is_prepared = holds_prepared_items(calling)
    is_text = is_prepared and calling.settings.get("text") is not None
    batch = inputs[0].shape[0] if calling.batched else -1
    duties = {
        "The model takes tokens, not text. The loader tokenizes as tokenizer/ says, and makes its "
        "answer from these outputs; with other tokens the answers are wrong.": is_text,
        "The model takes prepared pixels, not an image file. The loader resizes and normalizes as "
        "preprocessor_config.json says; with other pixels the answers are wrong.": (
            is_prepared and not is_text
        ),
        "For input outside `limits` in export.json the model may answer wrongly, with no error. "
        "Only the loader refuses it, so test your input against them.": manifest.limits,
        "The source raises an error for the input that `rejected` in export.json describes. The "
        "files may answer it, so test your input first.": manifest.rejected,
        f"A row has no answer unless its value in {GUARD_OUTPUT} is 0.": has_guard_output,
        "Pass a table's columns in the order of each input's `columns` in export.json.": any(
            len(spec.columns or ()) > 1 for spec in manifest.inputs
        ),
        "Spell empty and missing strings as each input's `blanks` in export.json says.": any(
            spec.blanks for spec in inputs
        ),
        "A date is a count of its input's `unit` in export.json since 1970, and the lowest int64 "
        "if it is missing.": any(spec.unit for spec in inputs),
        "Labels are indices into their output's `categories` in export.json.": any(
            spec.categories for spec in outputs
        ),
        "A tensor with `quantization` in export.json stands for scale * (value - zero_point).": any(
            spec.quantization for spec in (*inputs, *outputs)
        ),
        "The source returns the logarithm of the output.": calling.log,
        f"A call takes exactly {batch} rows: fill the last one up with copies of a row.": batch > 1,
    }
    return [duty for duty, applies in duties.items() if applies]
