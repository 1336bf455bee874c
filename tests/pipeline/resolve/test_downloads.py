import hashlib
import time

import pytest

from mlflow_export.errors import UsageError
from mlflow_export.pipeline.resolve import downloads
from tests.support.file_server import serving_files

CONTENT = bytes(range(256)) * 40
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return downloads.cache_folder()


def get(url, sha256=None):
    with downloads.download(url, sha256) as path:
        return path.read_bytes()


def sending(blocks, length=None, pause=0):
    def answer(handler):
        handler.send_response(200)
        if length is not None:
            handler.send_header("Content-Length", str(length))
        handler.end_headers()
        for block in blocks:
            handler.wfile.write(block)
            time.sleep(pause)

    return answer


@pytest.mark.parametrize("sha256", [None, DIGEST])
def test_a_file_is_fetched_once_and_serves_when_the_server_is_away(sha256):
    with serving_files({"/m": CONTENT}) as server:
        assert get(f"{server.url}/m", sha256) == get(f"{server.url}/m", sha256) == CONTENT
    assert get(f"{server.url}/m", sha256) == CONTENT
    assert server.requests == ["/m"]


def test_a_changed_file_or_a_damaged_copy_is_fetched_again(cache):
    with serving_files(files := {"/m": b"old"}) as server:
        get(url := f"{server.url}/m")
        files["/m"] = CONTENT
        assert get(url) == CONTENT
        (cache / DIGEST).write_bytes(CONTENT[:9])
        assert get(url) == CONTENT


@pytest.mark.parametrize(
    ("answer", "sha256", "limits", "reason"),
    [
        (sending([CONTENT[:99]], len(CONTENT)), None, {}, "broke off"),
        (CONTENT[:99], DIGEST, {}, f"{DIGEST} was expected"),
        (lambda handler: handler.send_error(404), None, {}, "status 404"),
        (CONTENT, None, {downloads.SIZE_LIMIT: "0.001"}, "larger than 0.001 MB"),
        (sending([CONTENT]), None, {downloads.SIZE_LIMIT: "0.001"}, "larger than 0.001 MB"),
        (sending([b"x"] * 9999, pause=0.02), None, {downloads.TIME_LIMIT: "0.3"}, "more than 0.3"),
        (CONTENT, None, {downloads.TIME_LIMIT: "soon"}, "positive number"),
    ],
    ids=["cut", "hash", "missing", "declared size", "endless", "dripping", "bad limit"],
)
def test_a_failed_download_leaves_nothing_and_names_no_secret(
    cache, answer, sha256, limits, reason
):
    with serving_files(files := {"/m": answer}) as server:
        url = f"{server.url}/m?token=secret"
        with pytest.MonkeyPatch.context() as patch, pytest.raises(UsageError, match=reason) as why:
            for name, value in limits.items():
                patch.setenv(name, value)
            get(url, sha256)
        assert "secret" not in str(why.value) and not list(cache.iterdir())
        files["/m"] = CONTENT
        assert get(url, sha256) == CONTENT


def test_a_file_that_its_reader_rejects_is_not_cached(cache):
    with serving_files({"/m": sending([CONTENT[:99]])}) as server:
        with pytest.raises(KeyboardInterrupt), downloads.download(f"{server.url}/m", None):
            raise KeyboardInterrupt
        assert not list(cache.iterdir())
