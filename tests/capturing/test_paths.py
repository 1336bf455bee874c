from pathlib import Path

import pytest

from mlflow_export.capturing.call import parse_paths
from mlflow_export.capturing.inside.paths import Redirects
from mlflow_export.errors import UsageError

PATHS = {"/old/data": "/new", "/old/data/big": "/huge", "data": "/local", "C:\\in\\": "/win"}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'/old/data'", "/new"),
        ("'/old/data/' + 'a.csv'", "/new/a.csv"),
        ("'/old/data/big/a.csv'", "/huge/a.csv"),
        ("f'/old/data/{1}.csv'", "/new/1.csv"),
        ("r'C:\\in\\sub\\a.csv'", "/win/sub/a.csv"),
        ("{'data': 'data/a.csv'}['data']", "/local/a.csv"),
        ("'./data/a.csv'", "/local/a.csv"),
        ("'../data/a.csv'", "../data/a.csv"),
        ("'/old/database'", "/old/database"),
        ("'see /old/data'", "see /old/data"),
        ("f'/old/data{1}'", "/old/data1"),
        ("f'{1}data/a'", "1data/a"),
    ],
)
def test_only_whole_literals_and_path_prefixes_are_redirected(expression, expected):
    assert eval(Redirects(PATHS, Path()).compile(expression, "script", "eval")) == expected


def test_a_mapping_that_matched_nothing_is_known():
    redirects = Redirects({"/a": "/b", "/c": "/d"}, Path())
    redirects.compile("x = '/a/file'  # '/c'", "script")
    assert redirects.unmatched() == ["/c"]


def test_a_mapping_is_split_where_the_new_path_exists(tmp_path):
    assert parse_paths([f"/d/year=2024={tmp_path}"]) == {"/d/year=2024": str(tmp_path)}
    with pytest.raises(UsageError, match="OLD=NEW"):
        parse_paths(["/only/one"])
