"""Builds and keeps a virtual environment with a model's requirements and the worker's."""

from __future__ import annotations

import fcntl
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mlflow_export.errors import ExportError
from mlflow_export.jobs.environment import (
    CONVERTERS,
    READY_FILE,
    Environment,
    EnvironmentPlan,
    files_named,
)
from mlflow_export.system.versions import package_of

_OLDEST_PYTHON = (3, 11)
_KEPT = "installed-first.txt"
_DTYPES = "ml-dtypes"
# Pins that give way where they rule the converters out. None of them computes a model's answer.
_TOOLING = (
    *("click", "importlib-metadata", "packaging", "protobuf", "pydantic", "pydantic-core"),
    *("pyyaml", "requests", "sympy", "typing-extensions", *CONVERTERS),
)


def build(plan: EnvironmentPlan) -> Environment:
    """The folder counts as ready only once it is complete, so a killed build is started again."""
    try:
        plan.folder.parent.mkdir(parents=True, exist_ok=True)
        lock = plan.folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise ExportError(
            f"Cannot keep environments in {plan.folder.parent}: {error.strerror}.\n"
            "Set XDG_CACHE_HOME to a folder that you can write."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (ready := plan.ready()) is not None:
            return ready
        try:
            departures = (*_create(plan), *_install(plan))
        except BaseException:
            shutil.rmtree(plan.folder, ignore_errors=True)
            raise
        environment = Environment(python=_python(plan), departures=departures)
        (plan.folder / READY_FILE).write_text(environment.model_dump_json(), "utf-8")
    return environment


def _create(plan: EnvironmentPlan) -> list[str]:
    def made_with(python: str) -> str | None:
        shutil.rmtree(plan.folder, ignore_errors=True)
        if plan.manager == "uv":
            return _failure([_uv(), "venv", "--no-project", "--python", python, plan.folder], plan)
        return _failure([python, "-m", "venv", plan.folder], plan)

    departures = []
    if plan.python is not None and plan.python != sys.version_info[:2]:
        version = "{}.{}".format(*plan.python)
        python = version if plan.manager == "uv" else shutil.which(f"python{version}")
        if plan.python >= _OLDEST_PYTHON and python and made_with(python) is None:
            return []
        reason = (
            "was not found" if plan.python >= _OLDEST_PYTHON else "the converters do not run on"
        )
        departures.append(
            f"The model was logged under Python {version}, which {reason}, so its requirements "
            f"were installed for Python {sys.version_info[0]}.{sys.version_info[1]}."
        )
    if failure := made_with(sys.executable):
        raise ExportError(
            f"Cannot create an environment with {plan.manager}: {failure}\n"
            "Try the other --env-manager."
        )
    return departures


def _install(plan: EnvironmentPlan) -> list[str]:
    """One resolution for both lists, so that the converters cannot move a pin of the model's."""
    if (failure := _failure_to_install(plan, (*plan.requirements, *plan.additions))) is None:
        return []
    tooling = [line for line in plan.requirements if package_of(line) in _TOOLING]
    opened = [str(package_of(line)) if line in tooling else line for line in plan.requirements]
    if tooling and _failure_to_install(plan, (*opened, *plan.additions)) is None:
        return [f"The converters need other versions than the model's {', '.join(tooling)}."]
    if _installs_with_newer_dtypes(plan, opened):
        return [f"The converters need a newer {_DTYPES} than the model's framework asks for."]
    raise ExportError(
        f"The model's requirements cannot be installed beside the converters: {failure}\n"
        "Correct them with mlflow.models.update_model_requirements, or use --env-manager local."
    )


def _installs_with_newer_dtypes(plan: EnvironmentPlan, requirements: Sequence[str]) -> bool:
    """TensorFlow up to 2.18 caps ml-dtypes below what ONNX needs, and runs with a later one.

    An installer heeds no cap of what is already installed, so the converters come in a second step.
    """
    if _failure_to_install(plan, requirements) is not None:
        return False
    folders = [str(path) for path in plan.folder.glob("lib/*/site-packages")]
    found = {package_of(d.name): d.version for d in importlib.metadata.distributions(path=folders)}
    if found.pop(_DTYPES, None) is None:
        return False
    kept = (f"{n}=={v}\n" for n, v in found.items() if n == "protobuf" or n not in _TOOLING)
    (plan.folder / _KEPT).write_text("".join(kept), "utf-8")
    additions = [line for line in plan.additions if package_of(line) not in found]
    return _failure_to_install(plan, [f"-c {_KEPT}", *additions]) is None


def _failure_to_install(plan: EnvironmentPlan, requirements: Sequence[str]) -> str | None:
    for path in files_named(plan.model, requirements):
        if path.suffix == ".txt" and path.parent == plan.model:  # `-c` is relative to the list
            shutil.copyfile(path, plan.folder / path.name)
    # With one hash in the list, the installers demand one for each of the additions too.
    lines = [line.partition(" --hash")[0] for line in requirements]
    (listed := plan.folder / "all-requirements.txt").write_text("\n".join(lines) + "\n", "utf-8")
    if plan.manager == "uv":
        return _failure([_uv(), "pip", "install", "--python", _python(plan), "-r", listed], plan)
    pip: list[str | Path] = [
        _python(plan),
        "-m",
        "pip",
        "--disable-pip-version-check",
        "--no-input",
    ]
    return _failure([*pip, "install", "--no-compile", "--prefer-binary", "-r", listed], plan)


def _failure(command: Sequence[str | Path], plan: EnvironmentPlan) -> str | None:
    """Run a command in the model's folder, to which its paths refer. Return how a failure ended."""
    done = subprocess.run(
        command, cwd=plan.model, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    print(*command, f"\n{done.stdout}{done.stderr}")
    return " ".join((done.stderr or done.stdout).split())[-600:] if done.returncode else None


def _python(plan: EnvironmentPlan) -> Path:
    return plan.folder / "bin" / "python"


def _uv() -> str:
    if importlib.util.find_spec("uv") is not None:
        import uv

        return str(uv.find_uv_bin())
    if (found := shutil.which("uv")) is None:
        raise ExportError(
            "--env-manager uv needs uv, which was not found.\n"
            "Install it with: pip install uv. Or use --env-manager virtualenv."
        )
    return found
