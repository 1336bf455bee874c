import base64
import hmac
import json
import time

import pytest
import requests

from mlflow_export import UsageError
from mlflow_export.hooks.receiver import bind, receiving

SECRET = "s3cret"
EVENT = json.dumps({"entity": "model_version", "data": {"name": "fraud", "version": "3"}}).encode()


@pytest.fixture(scope="module")
def receiver():
    listener, woken = bind("0"), []
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with receiving(listener, SECRET, woken.append, lambda: {"status": "ok"}):
        yield url, woken


@pytest.fixture
def post(receiver):
    url, woken = receiver

    def post(body, headers):
        woken.clear()
        return requests.post(f"{url}/webhook", body, headers=headers).status_code, list(woken)

    return post


def as_mlflow(body, secret=SECRET, age=0, timestamp=None):
    timestamp = timestamp or str(int(time.time() - age))
    digest = hmac.digest(secret.encode(), f"d1.{timestamp}.".encode() + body, "sha256")
    return {
        "X-MLflow-Delivery-Id": "d1",
        "X-MLflow-Timestamp": timestamp,
        "X-MLflow-Signature": "v1," + base64.b64encode(digest).decode(),
    }


def as_databricks(secret=SECRET, age=0):
    event = {
        "event": "MODEL_VERSION_TRANSITIONED_STAGE",
        "model_name": "churn",
        "version": "8",
        "to_stage": "Production",
        "event_timestamp": int((time.time() - age) * 1000),
    }
    body = json.dumps(event).encode()
    return body, {"X-Databricks-Signature": hmac.digest(secret.encode(), body, "sha256").hex()}


def test_a_signed_webhook_says_which_model_to_look_at(post):
    assert post(EVENT, as_mlflow(EVENT)) == (200, ["fraud"])
    assert post(*as_databricks()) == (200, ["churn"])


@pytest.mark.parametrize(
    "body", [b"{}", b'{"data": {"name": 7}}', b'{"data": {"name": "\\ud800"}}']
)
def test_a_payload_without_a_usable_name_asks_for_a_sweep(post, body):
    assert post(body, as_mlflow(body)) == (200, [None])


def test_a_wrong_or_missing_signature_wakes_nothing(post):
    for body, headers in (
        (EVENT, {}),
        (EVENT, as_mlflow(EVENT, secret="another")),
        (EVENT + b" ", as_mlflow(EVENT)),
        (EVENT, as_mlflow(EVENT) | {"X-MLflow-Delivery-Id": "d2"}),
        (EVENT, as_mlflow(EVENT) | {"X-MLflow-Signature": "v1,é"}),
        as_databricks(secret="another"),
    ):
        assert post(body, headers) == (401, [])


def test_a_stale_or_unreadable_timestamp_is_refused(post):
    for headers in (
        as_mlflow(EVENT, age=400),
        as_mlflow(EVENT, age=-400),
        as_mlflow(EVENT, timestamp="nan"),
        as_mlflow(EVENT, timestamp="today"),
    ):
        assert post(EVENT, headers) == (401, [])
    assert post(*as_databricks(age=400)) == (401, [])


@pytest.mark.parametrize("body", [b"", b"[1]", b"\xff\xfe\xfd", b"[" * 100_000], ids=len)
def test_a_body_that_is_no_json_object_is_refused(post, body):
    assert post(body, as_mlflow(body)) == (400, [])


def test_a_body_over_1_mb_is_refused_whether_or_not_it_declares_its_length(post):
    largest, larger = EVENT.ljust(1_000_000), EVENT.ljust(1_000_001)
    assert post(largest, as_mlflow(largest)) == (200, ["fraud"])
    assert post(larger, as_mlflow(larger)) == (413, [])
    assert post(iter([larger] * 3), as_mlflow(larger * 3)) == (413, [])


def test_health_needs_no_signature(receiver):
    assert requests.get(f"{receiver[0]}/health").json() == {"status": "ok"}


@pytest.mark.parametrize("address", ["0", ":0", "127.0.0.1:0"])
def test_the_receiver_binds_to_loopback_unless_told_otherwise(address):
    with bind(address) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("address", ["", "localhost", "http://127.0.0.1:80", "127.0.0.1:70000"])
def test_an_unreadable_address_is_refused(address):
    with pytest.raises(UsageError, match="HOST:PORT"):
        bind(address)


def test_a_port_in_use_is_refused(receiver):
    with pytest.raises(UsageError, match="already in use"):
        bind(receiver[0].removeprefix("http://"))
