"""Columns of dates through the whole pipeline, with a source that is a function of a DataFrame."""

import datetime
import json

import mlflow
import numpy as np
import onnx_ir as ir
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import mlflow_export
from mlflow_export.records.manifest import Calling
from mlflow_export.runtime.dates import NOT_A_TIME
from mlflow_export.samples.frames import as_series
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.tabular import adapter as tabular
from tests.support.graphs import save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

STARTS = pd.date_range("2023-05-01", periods=12, freq="9D")
ROWS = pd.DataFrame({"start": STARTS, "end": STARTS + pd.to_timedelta(np.arange(12) + 40, "D")})
DAY = 86_400 * 10**9
CONSTANTS = {"day": DAY, "due": pd.Timestamp("2031-08-09").value, "thousand": 1000}
FLOORED = "d = Sub(end, start) r = Mod(d, day) w = Sub(d, r) y = Div(w, day)"


def days(frame):
    return (frame.end - frame.start).dt.days.astype("int64")


@pytest.fixture
def export(tmp_path, monkeypatch):
    def run(function, body, example=ROWS, signature=None, **keywords):
        used = {name: np.int64(value) for name, value in CONSTANTS.items() if name in body}
        text = f"g (int64[N,1] start, int64[N,1] end) => (int64[N,1] y) {{ {body} }}"
        graph = save_graph(tmp_path / "graph.onnx", text, **used)

        class Dated(Adapter):
            tabular = True

            def predict(self, inputs):
                frame = pd.DataFrame({s.name: as_series(inputs[s.name], s) for s in self.inputs})
                return {"y": function(frame).to_numpy(np.int64)[:, None]}

            def calling(self):
                return Calling()

            def to_onnx(self, *_):
                return ir.load(graph)

        monkeypatch.setattr(tabular, "SklearnAdapter", Dated)
        mlflow.sklearn.save_model(
            DummyRegressor().fit(ROWS, np.ones(12)),
            tmp_path / "source",
            input_example=example,
            signature=signature,
            serialization_format="cloudpickle",
            pip_requirements=[],
        )
        return mlflow_export.export(tmp_path / "source", output_dir=tmp_path, **keywords)["onnx"]

    return run


def test_the_pyfunc_takes_dates_of_any_kind_and_raises_for_nat_as_the_source(export, tmp_path):
    entry = export(days, FLOORED)
    assert (entry.status, entry.warnings) == ("verified", ())
    assert {edge.kind for edge in entry.check.edges} <= {"dates", "boundary"}
    manifest = json.loads((tmp_path / "onnx/export.json").read_text())
    assert [(spec["dtype"], spec["unit"]) for spec in manifest["inputs"]] == [("int64", "ns")] * 2
    assert [limit["excluded"] for limit in manifest["rejected"]] == [[NOT_A_TIME]] * 2
    model = mlflow.pyfunc.load_model(tmp_path / "onnx")
    for given in (ROWS, ROWS.astype("datetime64[s]"), ROWS.map(datetime.datetime.date)):
        assert model.predict(given).ravel().tolist() == days(ROWS).tolist()
    with pytest.raises(ValueError, match="for a missing date"):
        model.predict(ROWS.assign(end=pd.NaT))


def test_without_a_signature_the_samples_give_the_unit(export, tmp_path):
    scaled = FLOORED.replace("d = Sub(end, start)", "u = Sub(end, start) d = Mul(u, thousand)")
    entry = export(days, scaled, example=None, samples=ROWS)
    assert "kind 'dates'" in entry.error  # nanoseconds do not reach the year 9999


def test_an_export_made_from_a_frame_is_verified_on_a_csv_file(export, tmp_path):
    rows = ROWS.astype("datetime64[ns]")
    assert export(days, FLOORED, example=None, samples=rows).status == "verified"
    ROWS.to_csv(path := tmp_path / "rows.csv")
    assert mlflow_export.verify(tmp_path / "onnx", samples=path).error is None


def test_an_example_without_a_signature_has_its_dates_back(export):
    body = "d = Sub(end, start) c = Greater(d, thousand) y = Cast<to=7>(c)"

    def longer(frame):
        """It raises for NaT, as `days` does."""
        return (frame.end - frame.start > pd.Timedelta(1000, "us")) + 0 * days(frame)

    assert export(longer, body, signature=False).status == "verified"


def test_a_difference_that_is_cut_instead_of_floored_is_caught(export):
    assert "kind 'dates'" in export(days, "d = Sub(end, start) y = Div(d, day)").error


def test_rows_are_aimed_at_a_date_that_the_graph_compares_with(export):
    entry = export(
        lambda frame: frame.end >= "2031-08-09", "c = Greater(end, due) y = Cast<to=7>(c)"
    )
    assert "kind 'boundary'" in entry.error


def test_dates_past_the_end_of_a_models_calendar_raise(export, tmp_path):
    def within_calendar(frame):
        if (frame.end > "2030-01-01").any():
            raise KeyError("no such day")
        return days(frame)

    assert export(within_calendar, FLOORED).status == "verified"
    model, last = mlflow.pyfunc.load_model(tmp_path / "onnx"), pd.Timestamp("2030-01-01")
    assert model.predict(ROWS.assign(start=last, end=last)).max() == 0
    with pytest.raises(ValueError, match="dates after 2030-01-01"):
        model.predict(ROWS.assign(end=last + pd.Timedelta(1, "s")))
