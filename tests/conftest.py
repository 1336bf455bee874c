import gc
import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from mlflow_export.system.telemetry import OPT_OUTS

# Before MLflow is imported; and no test may reach a store that the developer's shell names.
for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ.update(OPT_OUTS)
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "true"
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # a spinning thread takes the other test's core
gc.set_threshold(50_000)  # as in a worker: collections among the frameworks' objects are slow
# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def empty_database(request):
    """A migrated SQLite store to copy: creating one takes seconds."""
    from tests.support.stores import make_empty_database

    return make_empty_database(request.config.cache.mkdir("mlflow"))


@pytest.fixture
def store(empty_database, tmp_path):
    """An `MlflowClient` on a new SQLite store, which MLflow and child processes are set to."""
    yield from _new_store(empty_database, tmp_path)


@pytest.fixture(scope="module")
def module_store(empty_database, tmp_path_factory):
    """Like `store`, for tests that share models and exports."""
    yield from _new_store(empty_database, tmp_path_factory.mktemp("store"))


def _new_store(empty_database, folder):
    from tests.support.stores import using_store

    shutil.copyfile(empty_database, folder / "mlflow.db")
    with using_store(f"sqlite:///{folder / 'mlflow.db'}", str(folder / "artifacts")) as client:
        yield client


@pytest.fixture
def inline():
    """Steps run in this process; see `tests.support.inline`."""
    from tests.support.inline import inline_workers

    with inline_workers():
        yield
