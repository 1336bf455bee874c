"""Code that reads dates from texts, through the whole export."""

import mlflow
import numpy as np
import pandas as pd

import mlflow_export
from mlflow_export.samples.dates import draw_date_texts
from tests.support.followed import assert_alike


def rows(count, seed):
    rng = np.random.default_rng(seed)
    start = pd.to_datetime(rng.integers(10**8, 17 * 10**8, count), unit="s")
    end = start + pd.to_timedelta(rng.integers(86_400, 4 * 10**8, count), unit="s")
    texts = {"start": start.strftime("%d/%m/%Y"), "end": end.strftime("%Y-%m-%dT%H:%M:%SZ")}
    return pd.DataFrame({**texts, "epoch": rng.integers(10**9, 3 * 10**9, count)})


def logged():
    def predict(model_input):
        start = pd.to_datetime(model_input["start"], format="%d/%m/%Y", utc=True)
        end = pd.to_datetime(model_input["end"], errors="coerce", utc=True)
        local, seen = end.dt.tz_convert("Europe/Berlin"), model_input["epoch"]
        return pd.DataFrame(
            {
                "days": (end - start).dt.days,
                "hours": (end - start).dt.total_seconds() / 3600,
                "year": start.dt.year,
                "week": start.dt.isocalendar().week.astype(float),
                "due": (start + pd.DateOffset(months=1)).dt.dayofyear,
                "hour": local.dt.hour,
                "weekday": local.dt.day_name(),
                "late": end > "2010-06-01 12:00:01",
                "second": pd.to_datetime(seen, unit="s").dt.second,
                "stamp": start.astype("int64") // 10**9,
            }
        )

    signature = mlflow.models.infer_signature(rows(3, 0))
    return mlflow.pyfunc.log_model(
        name="model", python_model=predict, signature=signature, pip_requirements=[]
    ).model_uri


def test_a_signature_alone_is_enough_and_32_bits_are_exact(store, inline):
    source, fresh = logged(), rows(3000, 2)
    (export,) = mlflow_export.export(source, to="openvino").exports
    export.raise_for_status()
    assert any("format='ISO8601'" in warning for warning in export.warnings)
    got, want = (mlflow.pyfunc.load_model(uri).predict(fresh) for uri in (export.model_uri, source))
    assert_alike(got, want, rtol=1e-6)


def test_synthetic_texts_have_the_layout_and_the_order_of_the_real_ones():
    real = {name: rows(5, 1)[[name]].to_numpy(str) for name in ("start", "end")}
    formats = {"start": "%d/%m/%Y", "end": None}
    drawn = draw_date_texts(formats, real, 200, np.random.default_rng(0), cautious=False)
    start = pd.to_datetime(drawn["start"].ravel(), format="%d/%m/%Y")
    end = pd.to_datetime(drawn["end"].ravel(), format="%Y-%m-%dT%H:%M:%SZ")
    assert (start < end).all()
    assert start.month.nunique() == 12 and end.hour.nunique() == 24
