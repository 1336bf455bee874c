import textwrap

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a new working folder, and returns its name."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)

    def write(name, text):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), "utf-8")
        return name

    return write
