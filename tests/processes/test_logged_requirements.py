from importlib import metadata

import pytest

from mlflow_export.processes.logged_requirements import differences, newer_mlflow, read_logged
from mlflow_export.processes.model_environment import plan_environment


def logged(folder, requirements, flavor="sklearn: {}"):
    folder.mkdir(exist_ok=True)
    (folder / "MLmodel").write_text(f"flavors:\n  {flavor}\n")
    (folder / "requirements.txt").write_text(requirements)
    return read_logged(folder)


def test_only_a_frameworks_difference_matters_until_the_model_fails(tmp_path):
    found = logged(tmp_path, "mlflow==2.9\nscikit_learn==1.3.2  # old\nnumpy==1.26.4\nno-such==1")
    installed = metadata.version("scikit-learn")
    assert differences(found, True) == [f"scikit-learn 1.3.2 ({installed} is installed)"]
    assert [line.split()[0] for line in differences(found, False)] == [
        "scikit-learn",
        "numpy",
        "no-such",
    ]


@pytest.mark.parametrize(("version", "is_noted"), [("3.100.0", True), ("2.9", False), ("x", False)])
def test_only_a_newer_mlflow_is_named_as_a_cause(tmp_path, version, is_noted):
    (tmp_path / "MLmodel").write_text(f"mlflow_version: {version}")
    assert (f"by MLflow {version}" in str(newer_mlflow(read_logged(tmp_path)))) == is_noted


def test_a_patch_release_is_no_difference(tmp_path):
    minor = metadata.version("scikit-learn").rpartition(".")[0]
    assert differences(logged(tmp_path, f"scikit-learn=={minor}.99"), False) == []


def test_the_flavor_gives_the_version_that_the_requirements_leave_out(tmp_path):
    found = logged(tmp_path, "", "pytorch: {pytorch_version: 2.1.0+cpu}")
    assert (found.lines, found.pins) == (("torch==2.1.0",), {"torch": "2.1.0"})


def test_an_old_models_requirements_are_in_its_conda_file(tmp_path):
    (tmp_path / "conda.yaml").write_text("dependencies:\n- python=3.8\n- pip: [xgboost==1.7.6]")
    assert read_logged(tmp_path).pins == {"xgboost": "1.7.6"}


@pytest.mark.parametrize("text", ["", "==", "-c constraints.txt", "a==1.*", "a==1; os_name=='x'"])
def test_lines_that_pin_nothing_are_no_difference(text, tmp_path):
    assert differences(logged(tmp_path, text), False) == []


def test_models_share_an_environment_unless_what_they_install_differs(tmp_path):
    def folder(name, requirements, constraints="scipy<2"):
        found = logged(tmp_path / name, f"{requirements}\n-c constraints.txt")
        (tmp_path / name / "constraints.txt").write_text(constraints)
        return plan_environment(tmp_path / name, found, "sklearn", "uv", tmp_path).folder

    first = folder("a", "mlflow==2.9\nnumpy==1.26.4")
    assert folder("b", "numpy==1.26.4\nmlflow==2.20") == first
    assert folder("c", "numpy==1.26.3") != first
    assert folder("d", "numpy==1.26.4", "scipy<1.12") != first
