"""Options and output that several commands have."""

from __future__ import annotations

import json
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
to_option = click.option(
    "--to",
    multiple=True,
    default=["onnx"],
    metavar="TARGETS",
    help="From onnx (the default), openvino, android, tvm, tflite and tf_frozen, with commas.",
)
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="SCOPE.OPTION=VALUE",
    help="An option of a target, or of source, normalization, check or worker. Repeatable.",
)
samples_option = click.option(
    "--samples", metavar="FILE", help="Real rows to run: a table, arrays, or a folder of images."
)


def print_json(content: Any) -> None:
    click.echo(json.dumps(content, indent=2, allow_nan=False))
