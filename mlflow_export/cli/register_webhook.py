from __future__ import annotations

import click


@click.command("register-webhook")
@click.argument("url")
@click.option(
    "--name", default="mlflow-export", help="A webhook of this name is updated, not doubled."
)
def command(url: str, name: str) -> None:
    """Have the MLflow server wake the watcher at URL, such as http://watcher:8765/webhook.

    The secret is read from MLFLOW_EXPORT_WEBHOOK_SECRET. MLflow sends webhooks for new versions
    and aliases; for stage transitions, give the server an export+ registry URI.
    """
    from mlflow_export.hooks.signing import required_secret

    if not url.startswith(("http://", "https://")):
        raise click.UsageError(f"'{url}' is not a URL. Write http://HOST:PORT/webhook.")
    secret = required_secret()

    from mlflow_export.report.terminal import say
    from mlflow_export.tracking.registry_webhook import register_webhook
    from mlflow_export.tracking.store import Store

    webhook = register_webhook(Store(), name, url, secret)
    click.echo(f"{'Registered' if webhook.is_new else 'Updated'} {name} ({webhook.webhook_id}).")
    if webhook.problem is not None:
        say(
            f"warning: The server's test delivery failed: {webhook.problem}\n  Check that the "
            "watcher runs with --listen and this secret, and that the URL ends in /webhook.",
            "yellow",
        )
