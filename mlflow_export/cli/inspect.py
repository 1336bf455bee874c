from __future__ import annotations

from typing import Any

import click

from mlflow_export.cli.shared import json_option, print_json, samples_option, set_option


@click.command("inspect")
@click.argument("model")
@click.option("--golden", metavar="DIR", help="Write inputs.npz and outputs.npz to this folder.")
@samples_option
@click.option(
    "--fill",
    type=click.Choice(["seeded", "ones"]),
    default="seeded",
    help="The golden inputs where there are no samples: seeded values (the default), or all ones.",
)
@set_option
@json_option
def command(
    model: str,
    golden: str | None,
    samples: str | None,
    fill: Any,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Print the inputs and outputs of MODEL, a source or an export."""
    from mlflow_export.pipeline.request import parse_settings
    from mlflow_export.report import terminal
    from mlflow_export.tools.inspect import inspect_model

    options = parse_settings(settings)
    found = inspect_model(model, golden=golden, samples=samples, fill=fill, options=options)
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        terminal.print_table(
            ("", "name", "shape", "type", "quantization"),
            [
                (
                    role,
                    spec.name,
                    str(list(spec.shape)),
                    spec.dtype,
                    f"scale {q.scale:.8g}, zero point {q.zero_point}"
                    if (q := spec.quantization)
                    else "-",
                )
                for role, specs in (("input", found.inputs), ("output", found.outputs))
                for spec in specs
            ],
        )
    if golden:
        terminal.say(f"Wrote inputs.npz and outputs.npz to {golden}.")
