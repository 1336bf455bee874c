"""What keeps imports off an export's critical path."""

import os
import subprocess
import sys

import pytest

from mlflow_export.errors import ExportError
from mlflow_export.jobs import steps
from mlflow_export.processes import Crew
from mlflow_export.records.manifest import Record
from mlflow_export.routes import target_route
from tests.support.stores import wait_for

STEP = """
import os
from pathlib import Path
from mlflow_export.records.manifest import Record

print("imported")
with Path(__file__).with_name("pids").open("a") as file:
    print(os.getpid(), file=file)

def run(job: Record) -> Record:
    print("ran")
    return job
"""


@pytest.fixture
def pids(tmp_path, monkeypatch):
    """The processes that have imported the step `early:run`."""
    (tmp_path / "early.py").write_text(STEP)
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "pids").touch()
    return lambda: list(map(int, path.read_text().split()))


def test_prepared_worker_takes_the_job_and_keeps_an_earlier_steps_log(tmp_path, pids):
    with Crew(tmp_path) as crew:
        crew.prepare("early:run")
        wait_for(pids, "the import")
        crew.logs.mkdir()
        (log := crew.logs / "source.log").write_text("earlier\n")
        crew.start("early:run", "source").run(Record(), Record)
    assert len(pids()) == 1
    assert log.read_text().split() == ["imported", "earlier", "ran"]


def test_prepared_worker_without_a_job_ends_and_leaves_no_log(tmp_path, pids):
    with Crew(tmp_path) as crew:
        crew.prepare("early:run")
        wait_for(pids, "the import")
    with pytest.raises(ProcessLookupError):
        os.kill(pids()[0], 0)
    assert not crew.logs.exists()
    with pytest.raises(ExportError, match="interrupted"):
        crew.start("early:run", "source")


@pytest.mark.parametrize(
    ("step", "unneeded"),
    [
        (steps.CHECK, {"mlflow", "onnx", "onnx_ir", "pandas"}),
        (target_route("onnx").convert, {"mlflow", "pandas"}),
    ],
)
def test_worker_imports_no_slow_library_that_most_jobs_do_without(step, unneeded):
    program = f"import sys, {step.partition(':')[0]}; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numpy" in imported
    assert not imported & unneeded
