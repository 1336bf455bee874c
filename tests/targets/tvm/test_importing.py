import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from mlflow_export.targets.tvm.android import runners
assert "tvm" not in sys.modules, "the check does not need TVM"
from mlflow_export.targets.tvm import convert, importing
importing.import_tvm()
print("tvm.relax" in sys.modules, "torch" in sys.modules)
"""


def test_tvm_is_imported_only_to_compile_and_then_without_torch():
    assert (
        subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "True False"
    )
