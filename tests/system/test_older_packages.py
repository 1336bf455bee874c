import os
from pathlib import Path

import pytest
from mlflow import environment_variables

from mlflow_export.errors import UsageError
from mlflow_export.system import switches
from mlflow_export.system.versions import if_taken
from tests.floors import selection


def test_a_keyword_is_passed_only_to_a_function_that_names_it():
    assert if_taken(lambda a, **others: None, a=1, b=2) == {"a": 1}


@pytest.mark.parametrize("switch", [switches.CODE, switches.PICKLES])
def test_a_switch_is_refused_only_if_it_is_off_and_mlflow_lacks_it(monkeypatch, switch):
    monkeypatch.setenv(switch, "False")
    switches.require_enforced()
    monkeypatch.delattr(environment_variables, switch)
    with pytest.raises(UsageError, match="has no such setting"):
        switches.require_enforced()
    os.environ[switch] = "1"
    switches.require_enforced()


def test_the_tests_chosen_for_the_floors_exist():
    for chosen in (*selection.ROUTES, *selection.DETAILS):
        file, _, name = chosen.partition("[")[0].partition("::")
        path = Path(__file__).parents[1] / file
        assert f"def {name}(" in path.read_text() if name else path.exists(), chosen
