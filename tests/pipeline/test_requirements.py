import ast
import sys
from pathlib import Path

from mlflow_export import runtime
from mlflow_export.pipeline.requirements import write_environment
from mlflow_export.routes import TARGETS

# Beside NumPy and pandas. The `needs` of a `transformers` adapter name the packages of these.
OF_ADAPTERS = {"tokens": {"tokenizers", "transformers"}, "pixels": {"PIL", "transformers"}}


def imports_of(path):
    """Wherever in the file they are."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def test_the_loader_imports_only_what_an_export_requires():
    required = OF_ADAPTERS | {
        route.runner.partition(":")[0]: {name.replace("-", "_") for name in route.runtime_packages}
        for route in TARGETS.values()
        if route.runner
    }
    for path in Path(runtime.__file__).parent.glob("*.py"):
        assert imports_of(path) - {"numpy", "pandas"} == required.get(path.stem, set()), path.name


def test_a_package_that_only_the_sources_environment_had_is_still_required(tmp_path):
    write_environment(tmp_path, ["onnxruntime", "not-installed-here"])
    *pins, last = (tmp_path / "requirements.txt").read_text().split()
    names = [pin[: pin.index("==")] for pin in pins]
    assert names == ["mlflow-skinny", "numpy", "pandas", "onnxruntime"]
    assert last == "not-installed-here"
