import pytest

from mlflow_export.errors import UsageError
from mlflow_export.normalization.labels import read_labels


@pytest.mark.parametrize("names", [("Action|Comedy", "Drama|War"), ("x; y", "z; w")])
@pytest.mark.parametrize("form", ["0,{}\n1,{}\n", "{},0\n{},1\n"])
def test_marks_inside_numbered_names_are_kept(tmp_path, form, names):
    (path := tmp_path / "labels.csv").write_text(form.format(*names))
    assert read_labels(path) == names


def test_on_one_line_commas_win_a_tie(tmp_path):
    (path := tmp_path / "labels.txt").write_text("a|b,c|d,e")
    assert read_labels(path) == ("a|b", "c|d", "e")


def test_names_that_are_wider_than_their_header_are_not_cut(tmp_path):
    (path := tmp_path / "labels.csv").write_text("name\nSmith, J\nSmith, A\n")
    with pytest.raises(UsageError, match="unclear which column"):
        read_labels(path)
