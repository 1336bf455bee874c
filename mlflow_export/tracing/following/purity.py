"""Sorts what code calls: its own functions are followed, and a library's are run if they are pure.

Pure means on the lists here. Any other call is not made, and its result is unknown.
"""

from __future__ import annotations

import re
import sys
import types
from collections.abc import Sequence
from typing import Any

from mlflow_export.tracing.blockers import Blocked

_PURE = {
    *("_bisect", "_collections", "_functools", "_heapq", "_operator", "_decimal", "abc", "bisect"),
    *("builtins", "calendar", "cmath", "collections", "contextlib", "copy", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "heapq", "inspect", "itertools"),
    *("json", "math", "numbers", "operator", "re", "statistics", "string", "types", "typing"),
    *("unicodedata", "warnings", "catboost", "keras", "lightgbm", "narwhals", "numpy", "packaging"),
    *("pandas", "scipy", "sklearn", "tensorflow", "tf_keras", "torch", "xgboost", "imblearn"),
}
_CAUSES = {
    "the clock": ("time", "timeit", "zoneinfo"),
    "chance": (
        "random",
        "_random",
        "secrets",
        "uuid",
        "numpy.random",
        "tensorflow.python.ops.random_ops",
    ),
    "the environment or files": ("os", "posix", "posixpath", "genericpath", "configparser"),
    "files": ("io", "_io", "pathlib", "glob", "shutil", "tempfile", "pickle", "_pickle", "joblib"),
    "the network or a database": (
        *("socket", "_socket", "http", "urllib", "urllib3", "requests", "httpx", "sqlite3"),
        *("_sqlite3", "sqlalchemy", "boto3", "botocore", "redis", "psycopg2", "pymongo", "grpc"),
    ),
    "the process": ("sys", "platform", "threading", "multiprocessing", "subprocess", "getpass"),
}
_NAMED_CAUSES = {
    "the clock": ("now", "utcnow", "today"),
    "the time zone of the machine": ("fromtimestamp", "astimezone", "timestamp"),
    "chance": ("rvs", "sample", "rand", "randn", "randint", "randperm", "rand_like", "randn_like",
               "dropout", "bernoulli", "multinomial", "normal", "shuffle", "resample", "poisson",
               "rsample", "gumbel_softmax", "randint_like", "uniform_", "normal_", "random_",
               "bernoulli_", "exponential_", "log_normal_", "cauchy_", "geometric_"),
    "files": ("open", "input", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "load_npz",
              "load_model", "load_weights", "Booster", "ExcelFile", "HDFStore", "dump"),
    "the process": ("id", "hash", "globals", "locals", "vars", "eval", "exec", "get_option"),
}  # fmt: skip
_LIBRARIES = {
    *sys.stdlib_module_names,
    *_PURE,
    *(name for names in _CAUSES.values() for name in names),
    *("cloudpickle", "loguru", "mlflow", "onnxruntime", "polars", "pyarrow", "pydantic"),
    *("statsmodels", "structlog", "tqdm", "transformers", "yaml"),
}
_DATE_READERS = ("Timestamp", "to_datetime", "datetime64", "Period", "date_range", "DatetimeIndex")
_TIME_OF_DAY = re.compile(r"\d\d?:[\d:.]+ ?([ap]m)?")
_STORE_IT = "Read it in fit() or load_context(), or pass it as a column or a param."


def is_own_function(function: Any) -> bool:
    if not isinstance(function, types.FunctionType):
        return False
    module = function.__globals__.get("__name__") or function.__module__ or ""
    return module.partition(".")[0] not in _LIBRARIES and not _is_ours(module)


def _is_ours(module: str) -> bool:
    return module.startswith("mlflow_export.")


def is_own_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in _LIBRARIES and not _is_ours(kind.__module__)


def module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if (
        isinstance(function, types.BuiltinMethodType | types.MethodWrapperType)
        and owner is not None
    ):
        if isinstance(owner, types.ModuleType):
            return str(function.__module__ or owner.__name__)
        kind = owner if isinstance(owner, type) else type(owner)
        return next(base.__module__ for base in kind.__mro__ if not is_own_class(base))
    function = getattr(function, "__objclass__", function)
    return str(getattr(function, "__module__", None) or type(function).__module__)


def name_of(function: Any) -> str:
    if type(function).__name__ == "ufunc" and not hasattr(function, "__qualname__"):
        return str(function.__name__)  # SciPy's do not know their module
    name = getattr(function, "__qualname__", None) or type(function).__name__
    root = module_of(function).partition(".")[0].lstrip("_")
    return str(name) if root == "builtins" or "." in name else f"{root}.{name}"


def is_silent(function: Any) -> bool:
    """It reports something, and gives nothing back."""
    root, name = module_of(function).partition(".")[0], getattr(function, "__name__", "")
    if root in ("logging", "loguru", "structlog"):
        return name in ("debug", "info", "warning", "warn", "error", "exception", "critical", "log")
    if root == "mlflow":
        return name.startswith(("log_", "set_tag"))
    return function is print or (root, name) in (("_warnings", "warn"), ("time", "sleep"))


def impurity(function: Any, args: Sequence[Any]) -> Blocked | None:
    module, name = module_of(function), getattr(function, "__name__", "")
    causes = [c for c, own in _CAUSES.items() if any(f"{module}.".startswith(f"{m}.") for m in own)]
    causes += [cause for cause, names in _NAMED_CAUSES.items() if name in names]
    causes += ["files"] * (name.startswith("read_") and module.startswith("pandas"))
    causes += ["the clock"] * (name in _DATE_READERS and _names_today(args))
    if (name, module.partition(".")[0]) == ("eval", "torch"):
        return None
    if module.startswith("mlflow.") and _only_reads(function, module, name):
        return None
    if name == "timestamp" and module.startswith("pandas"):
        return None
    if module == "mlflow.models.model_config" and name in ("get", "to_dict"):
        return None  # the settings are logged with the model
    if module == "posixpath" and name in ("join", "basename", "dirname", "splitext"):
        return None
    if causes:
        return Blocked(
            f"{name_of(function)} depends on {causes[0]} at the time of the call", _STORE_IT
        )
    if module.partition(".")[0] in _PURE or (module, name) == ("logging", "getLogger"):
        return None
    return Blocked(f"{name_of(function)} cannot be followed", _STORE_IT)


def _names_today(args: Sequence[Any]) -> bool:
    """Without a format, pandas also gives a bare time of day today's date."""
    items = (own for arg in args for own in (arg if isinstance(arg, list | tuple) else [arg]))
    words = {own.strip().lower() for own in items if isinstance(own, str)}
    is_bare_time = any(map(_TIME_OF_DAY.fullmatch, words)) and not any("%" in own for own in words)
    return is_bare_time or bool({"now", "today"} & words)


def _only_reads(function: Any, module: str, name: str) -> bool:
    """For a method of MLflow's: it gives what was loaded with the model."""
    if module == "mlflow.models.model_config":  # a path in its place is read at each call
        return isinstance(getattr(getattr(function, "__self__", None), "config", None), dict)
    getters = ("unwrap_python_model", "get_raw_model", "get_model_call_method")
    return module == "mlflow.types.schema" or name in getters or name.endswith("put_schema")


def outside_value(owner: types.ModuleType, name: str, value: Any) -> Blocked | None:
    """For a module's attribute, such as `os.environ` or `sys.argv`."""
    is_outside = owner.__name__ in ("os", "sys", "time") and name not in ("float_info", "maxsize")
    if not is_outside or callable(value) or isinstance(value, types.ModuleType):
        return None
    what = f"{owner.__name__}.{name} depends on the process and its environment"
    return Blocked(f"{what} at the time of the call", _STORE_IT)
