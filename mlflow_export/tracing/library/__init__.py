"""The rules for Python's, NumPy's and pandas' operations. Importing a module registers its own."""

import importlib
import pkgutil

import numpy as np
import pandas as pd
from packaging.version import Version

from mlflow_export.errors import UnsupportedError

# The rules keep NumPy 2's promotion of types. A model's own environment may have an older one.
if Version(np.__version__) < Version("2") or Version(pd.__version__) < Version("2.2"):
    raise UnsupportedError(
        f"The model has Python code of its own, which is followed from NumPy 2 and pandas 2.2 on; "
        f"its environment has {np.__version__} and {pd.__version__}.\n"
        "Export it with --env-manager local, or log it again with newer versions."
    )

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
