from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from mlflow_export.cli.shared import json_option, print_json, samples_option, set_option, to_option


@click.command("convert")
@click.argument("model")
@to_option
@samples_option
@click.option("--normalization", metavar="FILE", help="Pre- and post-processing metadata.")
@click.option("--labels", metavar="FILE", help="The names of the classes.")
@set_option
@click.option(
    "--env-manager",
    type=click.Choice(["local", "uv", "virtualenv"]),
    help="Load the model here (the default), or in an environment built from its requirements.",
)
@click.option("--output-dir", metavar="DIR", help="Also leave each export in DIR/<label>/.")
@click.option("--force", is_flag=True, help="Convert even if the same export is published.")
@click.option(
    "--register",
    metavar="NAME",
    help="Also register each verified export. NAME may hold {name} and {label}.",
)
@click.option(
    "--no-publish", is_flag=True, help="Convert and check afresh, and write nothing to MLflow."
)
@json_option
def command(
    model: str,
    to: Sequence[str],
    samples: str | None,
    normalization: str | None,
    labels: str | None,
    settings: Sequence[str],
    env_manager: str | None,
    output_dir: str | None,
    force: bool,
    register: str | None,
    no_publish: bool,
    as_json: bool,
) -> None:
    """Convert MODEL, check the exports against it, and log them, linked.

    MODEL is an MLflow model URI (models:/name/3, models:/name@alias, runs:/id/name, ...), a model
    folder, a SavedModel, or a model file, here or in a run: a pickle, .joblib, .skops, .keras,
    .pt, .ckpt, .safetensors, .onnx, .tflite, or a booster's own.
    """
    if env_manager is not None:
        settings = [*settings, f"source.env_manager={env_manager}"]
    convert(
        model,
        to,
        samples,
        normalization,
        labels,
        settings,
        output_dir,
        force,
        as_json,
        publish=not no_publish,
        register=register,
    )


def convert(
    model: str,
    to: Sequence[str],
    samples: str | None,
    normalization: str | None,
    labels: str | None,
    settings: Sequence[str],
    output_dir: str | None = None,
    force: bool = False,
    as_json: bool = False,
    run_id: str | None = None,
    publish: bool = True,
    register: str | None = None,
) -> None:
    from mlflow_export.jobs import steps
    from mlflow_export.pipeline.address_name import name_for
    from mlflow_export.pipeline.request import make_request, parse_settings
    from mlflow_export.processes import Crew
    from mlflow_export.report import terminal
    from mlflow_export.system.scratch import scratch_folder

    # Standard output is for the result alone, whatever a store's plugin prints.
    with scratch_folder() as work, contextlib.redirect_stdout(sys.stderr):
        request = make_request(work, to, samples, normalization, labels, parse_settings(settings))
        name = name_for(request, register, publish)
        with Crew(work, request.worker) as crew:
            # Importing MLflow takes seconds, here and in the source worker. So it comes after the
            # call is known to be right, and in both at once.
            if request.source.env_manager == "local" and (os.cpu_count() or 1) > 1:
                crew.prepare(steps.RECORD)
            from mlflow_export.pipeline.run import run_pipeline
            from mlflow_export.pipeline.trial import run_trial

            publishing = functools.partial(run_pipeline, force=force, run_id=run_id, register=name)
            result = (publishing if publish else run_trial)(
                model,
                request,
                work,
                output_dir=None if output_dir is None else Path(output_dir).expanduser().absolute(),
                progress=terminal.StageLines(),
                crew=crew,
            )
    terminal.print_diagnostics(result.exports)
    if not publish:
        terminal.say("Nothing was written to MLflow (--no-publish).")
    if as_json:
        print_json(result.to_dict())
    else:
        terminal.print_exports(result.exports)
    sys.exit(0 if result.ok else 1)
