import base64
import html
import json
import logging
import os
import textwrap
import traceback
from urllib.parse import quote

import mlflow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlflow_export
from mlflow_export import redaction
from mlflow_export.errors import StoreError, summarize
from mlflow_export.redaction import redact
from mlflow_export.system.outlets import redacting
from mlflow_export.tracking.store import Store
from tests.support import tiny

S3 = "X-Amz-Credential={0}&X-Amz-Expires=60&X-Amz-Security-Token={0}&X-Amz-Signature={0}"


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("request to http://{}@host:5000/api failed", "ann:hunter2"),
        ("postgresql+psycopg2://{}@db/mlflow", "ann:p%40ss%2Fword"),
        ("export+mysql://{}@db:3306/mlflow", "ann@server:p@ss:w/o#r?d"),
        ("'sftp://{}@files.example/models' is gone", "ann:two words"),
        ("http://{}@host/ was asked by ann@example.com", "ann:a@b c"),
        ("https://{}@host/mlflow", "ghp_token"),
        ("https://{}@host", "ghp_token:"),
        ("http://{}@[::1]:5000", ":1234"),
        ("http://{}@host", "ann:1234#5"),
        ("http://{}... (cut short)", "ann:hunt"),
        ("cut short: http://{}", "ann:hunt"),
        ("http://{}@host:5000", "ann:hun-\n  ter2"),
        ("/login?next=https%3A%2F%2F{}%40host", "ann%3Ahunter2"),
        ("postgresql://db/mlflow?user=ann&password={}&sslmode=require", "hunter2"),
        ("mssql://?odbc=UID=ann;PWD={};", "{hunter 2}"),
        ("AccountName=a;AccountKey={};", "aGk+/=="),
        (f"https://bucket.s3.amazonaws.com/m.onnx?{S3}", "ab%2F12"),
        (f"Max retries exceeded with url: /m.onnx?{S3} (Caused by", "ab%2F12"),
        ("/m?AWSAccessKeyId={0}&amp;Signature={0}&amp;Expires=1", "ab%3D"),
        ("/m?X-Goog-Credential={0}&X-Goog-Signature={0}: 403", "ab12"),
        ("https://a.blob.core.windows.net/c/m?sv=2024&sig={}.", "ab%2B"),
        ("{{'Authorization': 'Basic {}', 'Accept': '*/*'}}", "YW5uOmh1bnRlcjI="),
        ("Authorization: Bearer {}\nAccept: */*", "abc"),
        ("Invalid header value b'Bearer {}\\n'", "eyJhbGciOi.eyJzdWIi.c2ln"),
        ('{{"user": "ann", "password": "{}"}}', "two words"),
        ("train.py --db-password {0} --token={0} --epochs 3", "hunter2"),
    ],
)
def test_what_has_the_form_of_a_secret_is_hidden(form, secret):
    assert redact(form.format(secret)) == form.format("***") == redact(form.format("***"))


@pytest.mark.parametrize(
    "text",
    [
        "models:/fraud@champion",
        "Cannot reach http://host:5000 for models:/fraud@champion, ann@example.com",
        "http://host:5000/#/models/fraud@champion and http://[::1]:80/a@b",
        "Set it to http://HOST:PORT/webhook.",
        "Cannot download http://host: ask ann@example.com",
        "(http://host:5000), 'http://host:5000', http://host:5000...",
        "s3://bucket/a:b@c sqlite:////tmp/a:b@c.db file:///C:/a@b",
        "wasbs://container@account.blob.core.windows.net/m databricks://scope:prefix",
        "postgresql://mlflow@db:5432/mlflow ssh://git@host:22",
        "pad_token=[PAD], max_tokens=5, signature=None, key=3, token: 'a', password == given",
        "/api/2.0/mlflow/runs/get?run_id=1&max_results=5",
        "The bearer of a secret needs no authorization: ask.",
    ],
)
def test_ordinary_text_is_left_alone(text, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "postgresql://mlflow:mlflow@db/mlflow")
    monkeypatch.setenv("PGPASSWORD", "champion")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "max_tokens")
    assert redact(text) == text


def test_the_values_of_credential_variables_are_hidden_anywhere(monkeypatch):
    long = "".join(f"{n}x" for n in range(400))
    values = {"HF_TOKEN": "hf_abcdefgh12", "MLFLOW_TRACKING_PASSWORD": "swordfish"}
    values |= {"MLFLOW_TRACKING_TOKEN": long, "AWS_SECRET_ACCESS_KEY": "wJalr/K7+bPxRf"}
    for name, value in (values | {"MLFLOW_TRACKING_USERNAME": "ann"}).items():
        monkeypatch.setenv(name, value)
    for value in (*values.values(), base64.b64encode(b"ann:swordfish").decode()):
        assert redact(f"Refused ({value}).") == "Refused (***)."
    assert redact("Refused hf_abcdefg...") == "Refused ***..."


def test_a_name_that_is_also_a_password_stays_whole(store, inline, monkeypatch, tmp_path):
    monkeypatch.setattr(redaction, "_names", set(redaction._names))
    model, alias, variant, column = words = ("fraud-prod", "challenger", "postgres", "customer")
    for number, word in enumerate((*words, "mlflow-export", "not-a-name")):
        monkeypatch.setenv(f"DB{number}_PASSWORD", word)
    uri = tiny.log(tiny.network(names=(column, "left", "right"))).model_uri
    client = mlflow.MlflowClient()
    client.set_registered_model_alias(model, alias, mlflow.register_model(uri, model).version)

    keywords = {"options": {"onnx.variant": variant}, "output_dir": tmp_path, "register": "served"}
    result = mlflow_export.export(f"models:/{model}@{alias}", **keywords)
    result.raise_for_status()
    assert result.source.uri == f"models:/{model}/1"
    assert "***" not in (tmp_path / f"onnx_{variant}/export.json").read_text()
    assert "***" not in mlflow.artifacts.load_text(f"runs:/{result.run_id}/report.html")
    assert "***" not in str(client.get_registered_model("served"))
    kept = " ".join((*words, "mlflow-export"))
    assert redact(f"{kept} not-a-name mysql://ann:{model}@db") == f"{kept} *** mysql://***@db"


def test_a_password_that_is_a_keyword_uncovers_no_other(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "password")
    assert redact("/mlflow?password=hunter2") == "/mlflow?password=***"


@pytest.mark.parametrize("password", ["hun[ter2]", "hun[ter2", "hun\uff0fter2"])
def test_a_uri_that_cannot_be_split_is_refused_without_its_password(password, monkeypatch):
    monkeypatch.setattr(mlflow, "get_tracking_uri", lambda: f"http://ann:{password}@localhost")
    with pytest.raises(StoreError, match="percent-encoded") as caught:
        Store()
    assert "ter2" not in "".join(traceback.format_exception(caught.value))


def test_the_parts_that_a_parser_takes_for_host_or_port_are_hidden(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://ann:hunter2/x@yz@db/mlflow")
    assert redact("no host \"yz@db\", no port 'hunter2'") == "no host \"***@db\", no port '***'"
    assert redact("'ann:hunter2' is not a valid host") == "'***' is not a valid host"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "ann:pw@host:5000")
    assert redact("unsupported URI 'ann:pw@host:5000'") == "unsupported URI '***@host:5000'"


def test_tags_parameters_and_logs_are_redacted_as_they_are_stored(store, tmp_path):
    signed, clean = (f"https://host/m.onnx?sig={value}" for value in ("abc", "***"))
    (log := tmp_path / "logs" / "source.log").parent.mkdir()
    log.write_bytes(b"\xff " + signed.encode())
    client, experiment = Store().client, os.environ["MLFLOW_EXPERIMENT_ID"]
    run = client.create_run(experiment, tags={"first": signed}).info.run_id
    client.set_tag(run, "second", signed)
    client.log_artifacts(run, str(log.parent))
    model = client.create_logged_model(experiment, params={"third": signed})
    tags = store.get_run(run).data.tags
    assert tags["first"] == tags["second"] == model.params["third"] == clean
    (stored,) = (tmp_path / "artifacts").rglob("source.log")
    assert stored.read_bytes() == b"\xff " + clean.encode()


_SIGNS = st.lists(st.text("@:/#? %&\"'\\<é=+.1", max_size=2), min_size=4, max_size=4)
_WAYS = (str, repr, json.dumps, html.escape, lambda text: textwrap.fill(text, 30))


@settings(max_examples=150)
@given(_SIGNS, st.sampled_from(["https", "postgresql"]), st.booleans(), st.sampled_from(_WAYS))
def test_no_part_of_the_stores_password_is_left(signs, scheme, encoded, written):
    password = "{}QZ{}XJ{}KW{}".format(*signs)
    uri = f"{scheme}://ann:{quote(password, safe='') if encoded else password}@host:5000"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        clean = redact(written(f"No answer from {uri}/api for models:/fraud@champion"))
        assert not set("QZXJKW") & set(clean)
        assert "***@host:5000/apiformodels:/fraud@champion" in "".join(clean.split())
        assert redact(clean) == clean


_PIECES = ["http://", "a", ":", "@", "/", " ", '"', "'", "\\", "\n", "?sig=", "password=", "é"]
_TEXTS = st.lists(st.sampled_from([*_PIECES, "Authorization: Basic "]), max_size=12).map("".join)


@settings(max_examples=300)
@given(st.lists(_TEXTS, max_size=3))
def test_json_stays_valid(texts):
    assert len(json.loads(redact(json.dumps(texts, indent=2)))) == len(texts)


@pytest.mark.parametrize("piece", ["a", "://", "://a:", "@", "?a", "pwd={", " ", "%3A%2F%2F", "--"])
def test_a_long_text_of_near_misses_ends(piece, monkeypatch):
    """In quadratic time, each would take many minutes."""
    monkeypatch.setenv("HF_TOKEN", "aaaaaaa-b")
    assert redact("http://a:" + piece * (200_000 // len(piece)) + " end").startswith("http://")


def test_a_message_is_redacted_before_it_is_cut():
    assert summarize(OSError("see https://ghp_token@host"), 16) == "OSError: see https://***@..."


def test_a_traceback_and_other_libraries_logs_hold_no_secret(caplog):
    uri = "http://ann:" + "hunter2@host"
    with pytest.raises(StoreError) as raised, redacting():
        try:
            try:
                raise FileNotFoundError(2, "No file", uri)
            except OSError:
                logging.getLogger("library.pool").warning("Retrying %s", uri, exc_info=True)
                raise KeyError("harmless")  # noqa: B904
        except KeyError as error:
            raise StoreError(f"Cannot reach {uri}") from error
    printed = "".join(traceback.format_exception(raised.value))
    assert "FileNotFoundError: [Errno 2] No file: 'http://***@host'" in printed
    assert isinstance(raised.value.__cause__, KeyError)
    assert "Retrying http://***@host" in caplog.text
    assert "hunter2" not in printed + caplog.text
