"""`mlflow run`, and installed copies of the package."""

import json
import platform
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import mlflow
import numpy as np
import pytest

import mlflow_export
from tests.support import tiny
from tests.support.commands import run

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def copy_of_project(folder):
    shutil.copytree(
        ROOT / "mlflow_export",
        folder / "mlflow_export",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name in "pyproject.toml README.md LICENSE MLproject conda.yaml constraints.txt".split():  # noqa: SIM905
        shutil.copy(ROOT / name, folder)
    shutil.copy(ROOT / ".gitignore", folder)
    return folder


def test_mlflow_run_uses_its_own_run_and_the_callers_paths(store, tmp_path):
    tiny.log(register="it's tiny")
    np.save(tmp_path / "my rows.npy", tiny.ROWS)
    parameters = {
        "model_uri": "models:/it's tiny/1",
        "samples": "my rows.npy",
        "options": "openvino.variant=edge check.rtol=0.0005",
    }
    done = run(
        *("mlflow", "run", ROOT, "-e", "openvino", "--env-manager", "local"),
        *(f"-P{name}={value}" for name, value in parameters.items()),
        cwd=tmp_path,
        MLFLOW_TRACKING_URI="sqlite:///mlflow.db",
    )
    project_run = store.get_run(re.search(r"ID '(\w+)'", done.stderr)[1])
    (entry,) = mlflow_export.list_exports(parameters["model_uri"])
    assert [f"models:/{made.model_id}" for made in project_run.outputs.model_outputs] == [
        entry.model_uri
    ]
    assert (entry.label, entry.check.tolerance.rtol) == ("openvino_edge", 0.0005)
    assert entry.check.rows == 64 + len(tiny.ROWS)
    assert (project_run.info.status, len(mlflow.search_runs())) == ("FINISHED", 2)


def test_mlflow_run_builds_its_environment_from_conda_yaml(store, tmp_path):
    """The frameworks' extras are left out of the copy: they are several gigabytes."""
    project = copy_of_project(tmp_path / "project")
    text = (project / "conda.yaml").read_text()
    text = re.sub(r"python=[\d.]+", f"python={platform.python_version()}", text)  # it is at hand
    (project / "conda.yaml").write_text(re.sub(r"\.\[[a-z,]+\]", ".", text))
    uri = tiny.log().model_uri
    run(
        *("mlflow", "run", project, "--env-manager", "uv", f"-Pmodel_uri={uri}"),
        cwd=tmp_path,
        MLFLOW_ENV_ROOT=str(tmp_path / "environments"),
    )
    assert list(tmp_path.glob("environments/*/bin/mlflow-export"))
    tiny.assert_answers(mlflow_export.list_exports(uri)[0].model_uri)


@pytest.mark.parametrize(("form", "targets"), [("wheel", "onnx,android"), ("git", "onnx")])
def test_installed_package_does_the_main_job_outside_the_checkout(store, tmp_path, form, targets):
    project = copy_of_project(tmp_path / "project")
    if form == "wheel":
        run("uv", "build", "--wheel", "--python", sys.executable, cwd=project)
        (requirement,) = project.glob("dist/*.whl")
    else:
        run("git", "init", "-q", cwd=project)
        run("git", "add", ".", cwd=project)
        run(
            "git",
            "-c",
            "user.name=t",
            "-c",
            "user.email=t@localhost",
            "commit",
            "-qm.",
            cwd=project,
        )
        requirement = f"git+file://{project}"
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    python = environment / "bin" / "python"
    run("uv", "pip", "install", "--python", python, "--no-deps", requirement, cwd=tmp_path)
    shutil.rmtree(project)
    # The dependencies are borrowed. A path added this way does not bring the editable install.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = run(python, "-c", "import mlflow_export as m; print(m.__file__)", cwd=tmp_path)
    assert where.stdout.startswith(str(environment))

    command = [environment / "bin" / "mlflow-export", "convert", tiny.log().model_uri, "--json"]
    exports = json.loads(run(*command, "--to", targets, cwd=tmp_path).stdout)["exports"]
    assert [entry["label"] for entry in exports] == targets.split(",")
    tiny.assert_answers(exports[0]["model_uri"])
