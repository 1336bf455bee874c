from __future__ import annotations

import click


@click.command("download")
@click.argument("model")
@click.option("--target", required=True, metavar="LABEL", help="Such as onnx or openvino_fp16.")
@click.option("--output-dir", required=True, metavar="DIR")
def command(model: str, target: str, output_dir: str) -> None:
    """Put an export of MODEL in DIR/<label>/."""
    from mlflow_export.api import download

    click.echo(download(model, target, output_dir))
