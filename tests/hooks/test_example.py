import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "hooks" / "promote.py"


@pytest.mark.slow
def test_the_example_promotes_a_model_and_loads_its_export(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert "The source says [0 1 2] and the export [0 1 2]" in done.stdout, done.stderr
