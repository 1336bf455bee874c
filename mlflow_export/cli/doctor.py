from __future__ import annotations

import shutil

import click

_PROGRAMS = {
    "qemu-aarch64": (
        "checks the arm64 library itself, not its host twin",
        "apt-get install qemu-user libc6-arm64-cross",
    ),
    "qemu-arm": ("checks the armeabi-v7a library", "apt-get install qemu-user libc6-armel-cross"),
    "adb": ("verify --device", "apt-get install adb"),
    "uv": ("--env-manager uv", "pip install uv"),
}


@click.command("doctor")
def command() -> None:
    """Show what is installed, which routes work, and how to get the rest."""
    from mlflow_export.report.terminal import print_table
    from mlflow_export.routes import SOURCES, TARGETS, SourceRoute, TargetRoute
    from mlflow_export.system.versions import installed_versions

    def versions(packages: tuple[str, ...]) -> str:
        return ", ".join(f"{n} {v}" for n, v in installed_versions(packages).items())

    def state(route: SourceRoute | TargetRoute) -> tuple[str, str]:
        if route.needs.missing():
            return "missing", route.needs.install_command
        return "ready", versions(route.packages)

    def reach(source: SourceRoute) -> str:
        working = (t for t in TARGETS.values() if t.form in source.forms and not t.needs.missing())
        return "-" if source.needs.missing() else ", ".join(target.name for target in working)

    click.echo(versions(("mlflow-export", "mlflow")) + "\n")
    print_table(
        ("source", "state", "packages", "exports to"),
        [(flavor, *state(route), reach(route)) for flavor, route in SOURCES.items()],
    )
    click.echo()
    print_table(("target", "state", "packages"), [(n, *state(r)) for n, r in TARGETS.items()])
    click.echo()
    print_table(
        ("program", "state", "used for", "how to get it"),
        [
            (name, "ready", use, "") if shutil.which(name) else (name, "missing", use, how)
            for name, (use, how) in _PROGRAMS.items()
        ],
    )
