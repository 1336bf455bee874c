import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.errors import UsageError
from mlflow_export.pipeline.resolve.catalog import BareModel, read_catalog


def test_a_spreadsheets_file_is_read_and_paths_count_from_its_folder(tmp_path):
    text = f"Name,URL,SHA256\r\n\r\n# mine\r\na, models/a.tflite,\r\nb,s3://x/b,{'AB' * 32}\r\n"
    (path := tmp_path / "zoo.csv").write_text(text, "utf-8-sig")
    assert read_catalog(path) == {
        "a": BareModel("a", str(tmp_path / "models/a.tflite")),
        "b": BareModel("b", "s3://x/b", "ab" * 32),
    }


@pytest.mark.parametrize(
    ("line", "reason"),
    [("b", "write name,url"), ("b,c,123", "64 hex"), ("a,other", "twice"), ("b,c,,d", "write")],
)
def test_a_bad_line_is_named(tmp_path, line, reason):
    (path := tmp_path / "zoo.csv").write_text(f"a,first\n{line}\n")
    with pytest.raises(UsageError, match=f"line 2: .*{reason}"):
        read_catalog(path)


@given(st.lists(st.from_regex(r'[a-zé][a-z ,"]{0,8}[a-z]', fullmatch=True), unique=True))
def test_any_name_that_a_csv_writer_writes_comes_back(tmp_path, names):
    csv.writer(text := io.StringIO()).writerows((name, "s3://x/m") for name in names)
    (path := tmp_path / "zoo.csv").write_text(text.getvalue(), "utf-8")
    assert list(read_catalog(path)) == names


@pytest.mark.parametrize(
    "text",
    [
        "a;s3://x/a,1;{hash}",
        "# Ours\nsep=;\na;s3://x/a,1;{hash}",
        "sep=;\na;s3://x/a,1;{hash}\n;;",
        "Our models, 2027\n\nname\turl\tsha256\na\ts3://x/a,1\t{hash}",
        'checksum,url,notes,name\n{hash},"s3://x/a,1",small,a',
        'name,url\na,"s3://x/a,1",{hash}',
        'a,"s3://x/a,1#sha256={hash}"',
    ],
)
def test_other_separators_titles_and_orders_give_the_same_entry_and_its_hash(tmp_path, text):
    (path := tmp_path / "zoo.csv").write_text(text.format(hash="ab" * 32))
    assert read_catalog(path) == {"a": BareModel("a", "s3://x/a,1", "ab" * 32)}


@pytest.mark.parametrize("separator", ";\t|")
def test_the_commas_of_a_url_are_no_separators(tmp_path, separator):
    url = "https://example.com/w_1,h_2,v_3/a.onnx"
    (path := tmp_path / "zoo.csv").write_text(f"a{separator}{url}\nb{separator}{url}\n")
    assert read_catalog(path) == {name: BareModel(name, url) for name in "ab"}
