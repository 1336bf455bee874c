"""The entry point of each worker that serves every source and target; `routes` names the others.

Each is a function that takes one job and returns one result.
"""

_WORKERS = "mlflow_export.workers"

LAY_OUT = f"{_WORKERS}.loose.step:run"
RECORD = f"{_WORKERS}.record.step:run"
CHECK = f"{_WORKERS}.check.step:run"
DIAGNOSE = f"{_WORKERS}.diagnose.step:run"
INSPECT_SOURCE = f"{_WORKERS}.inspect.source:run"
INSPECT_EXPORT = f"{_WORKERS}.inspect.export:run"
TIME_SOURCE = f"{_WORKERS}.bench.source:time_source"
TIME_EXPORT = f"{_WORKERS}.bench.timing:time_export"
BUILD_ENVIRONMENT = f"{_WORKERS}.environment:build"
