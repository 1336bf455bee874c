from __future__ import annotations

from collections.abc import Sequence

import click

from mlflow_export.cli.shared import json_option, print_json, samples_option, set_option


@click.command("bench")
@click.argument("model")
@samples_option
@set_option
@json_option
def command(model: str, samples: str | None, settings: Sequence[str], as_json: bool) -> None:
    """Measure MODEL and each of its exports here, side by side, and log the figures."""
    from mlflow_export.pipeline.request import parse_settings
    from mlflow_export.report import terminal, units
    from mlflow_export.tools.bench import bench

    rows = bench(model, samples=samples, options=parse_settings(settings))
    for row in rows:
        if row.note:
            terminal.say(f"{row.label} was not timed. {row.note}", "yellow")
    if as_json:
        print_json([row.model_dump() for row in rows])
        return
    terminal.print_table(
        ("model", "median latency", "p95 latency", "throughput, rows/s", "size"),
        [
            (
                row.label,
                units.milliseconds(row.latency_median_ms),
                units.milliseconds(row.latency_p95_ms),
                units.number(row.throughput_rows_per_s),
                units.size(row.size_bytes),
            )
            for row in rows
        ],
    )
