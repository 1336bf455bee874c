"""Benchmarks of the code generator. docs/compiler.md has the commands and their figures."""

import os

from mlflow_export.system.telemetry import OPT_OUTS

os.environ.update(OPT_OUTS)
