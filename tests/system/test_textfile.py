import os
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mlflow_export.errors import UsageError
from mlflow_export.system.textfile import read_text

TEXT = "city;note\nZürich;“5 €”\n"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "a.txt").write_bytes(data)
        return read_text(tmp_path / "a.txt", "the text")

    return read


# Starts that an encoding detector takes for a declaration, an escape or another format.
STARTS = [
    "",
    "# coding: cp1252\n",
    "# coding: utf-16\n",
    '<meta charset="utf-16">',
    "\x1b$B",
    "+/v8",
]
STARTS += ["%PDF-", "GIF89a", "PAR1", "MZ", "ID3", "Ã©", '<?xml encoding="windows-1252"?>']


@settings(max_examples=400)
@given(
    st.sampled_from(STARTS), st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))
)
@example("", "a\x07")
def test_valid_utf_8_always_reads_as_utf_8(read, start, text):
    assert read((start + text).encode()) == start + text


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
)
def test_other_encodings_and_line_ends_give_the_same_text(read, encoding):
    assert read(TEXT.replace("\n", "\r\n").encode(encoding)) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain", [(1 << 18) - 12, 3 << 20])
def test_the_first_accent_may_come_late(read, encoding, plain):
    text = "1" * plain + TEXT * 40_000
    assert read(text.encode(encoding)) == text


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, TEXT.encode("cp1252"))
    os.close(writing)
    with os.fdopen(reading, "rb"):
        assert read_text(Path(f"/dev/fd/{reading}"), "the text") == TEXT


@pytest.mark.parametrize(
    ("data", "cause"), [(b"a,b\n1,2\n3\0,4\n", "line 3 has a NUL"), (bytes(range(256)), "not text")]
)
def test_what_is_not_text_is_refused(read, data, cause):
    with pytest.raises(UsageError, match=cause):
        read(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_the_part_that_is_examined_may_end_inside_a_character(read, encoding, shift):
    text = "a" * shift + "a,b\n" * 50 + "\N{GRINNING FACE}" * 200_000
    assert read(text.encode(encoding)) == text
