import pytest

from mlflow_export.errors import UsageError
from mlflow_export.workers.loose.definitions import Definitions

USER = "def limit(X):\n    return min(X, LIMIT[0])\n"


def find(tmp_path, *texts):
    files = [tmp_path / f"script{number}.py" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    return Definitions(files).find("limit")


@pytest.mark.parametrize(
    "rest",
    [
        "LIMIT = [4]\nX = open('missing')\nraise SystemExit",
        "import math\nBASE: int = 16\nLIMIT = list([math.sqrt(BASE)])",
        "from math import *\nif __name__ == '__main__':\n    LIMIT = (sqrt(16),)\n    train()",
    ],
)
def test_a_definition_comes_with_its_constants_and_nothing_else_runs(tmp_path, rest):
    assert find(tmp_path, USER + rest)(9) == 4


@pytest.mark.parametrize(
    "rest",
    [
        "import random\nLIMIT = [random.random()]",
        "import sys\nLIMIT = [float(sys.argv[1])]",
        "LIMIT = [4]\nLIMIT = [5]",
        "LIMIT = [4]\nLIMIT[0] = 5",
        "LIMIT = []\nLIMIT.append(5)",
        "LIMIT = [4]\nif True:\n    LIMIT = [5]",
        "def main():\n    global LIMIT\n    LIMIT = [5]",
    ],
)
def test_a_value_that_the_script_computed_is_not_guessed(tmp_path, rest):
    with pytest.raises(UsageError, match=r"needs 'LIMIT'.*script0.py, line \d"):
        find(tmp_path, USER + rest)


def test_two_definitions_are_not_chosen_between(tmp_path):
    with pytest.raises(UsageError, match=r"script0.py and in .*script1.py"):
        find(tmp_path, USER, USER)
