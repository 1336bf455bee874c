"""Opens a checkpoint as `convert` does, without converting it. Use it with `inline`."""

import mlflow

from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve.model import find_folder
from mlflow_export.processes import Crew
from mlflow_export.tracking.store import Store


def laid_out(path, work, **options):
    with Crew(work) as crew:
        return find_folder(path, SourceOptions(**options), Store(), crew, work)


def metadata_of(folder):
    return mlflow.models.Model.load(folder).metadata or {}
