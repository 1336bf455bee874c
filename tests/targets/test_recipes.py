"""A source whose graph has recipes, guards and string outputs, through the whole pipeline."""

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from mlflow.models import Model, infer_signature

import mlflow_export
from mlflow_export import routes
from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import STRING, concat
from mlflow_export.graphs.onnx.recipes import derived
from mlflow_export.records.manifest import Blanks, Calling, Manifest
from mlflow_export.runtime import dates
from mlflow_export.runtime.blanks import RESERVED, spelled, unspelled
from mlflow_export.sources.contract import Adapter
from mlflow_export.sources.tabular.rules.tokens import numbered
from tests.graphs.onnx.text.graphs import SPELLINGS, graph_of
from tests.graphs.onnx.text.samples import step

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PRICES = {"free": 1, "gold": 20}
ROWS = pd.DataFrame(
    {
        "id": ["a1", "b2", "", "猫", "e5"],
        "plan": [" GOLD", "Free\t", "goldish", np.nan, ""],
        "code": ["EU-1", "us-22", "EU-", "eu-4444444", np.nan],
        "since": ["2024-02-29", "1969-12-31", "2021-02-30", np.nan, "unknown"],
    },
    dtype=object,
)


def answer(rows):
    if (rows["code"] == "void").any():
        raise ValueError("void")
    since = pd.to_datetime(rows["since"], errors="coerce", format="ISO8601", utc=True)
    features = [
        rows["plan"].astype("str").str.strip().str.lower().map(PRICES).fillna(0),
        rows["code"].astype("str").str.startswith("EU-"),
        rows["code"].astype("str").str.len() > 6,
        (since.dt.floor("D") - pd.Timestamp(0, tz="UTC")).dt.days.fillna(0),
    ]
    scores = np.column_stack(features).astype(np.float32)
    tier = np.where(scores[:, :1] > 5, "high", "low")
    return {"id_out": rows[["id"]].fillna("").to_numpy(str), "scores": scores, "tier": tier}


class Cleaning(Adapter):
    tabular = True
    prefix, longest = "EU-", 6

    def bind(self, inputs):
        return tuple(spec.model_copy(update={"blanks": Blanks(**SPELLINGS)}) for spec in inputs)

    def predict(self, inputs):
        columns = {name: unspelled(own, SPELLINGS).ravel() for name, own in inputs.items()}
        return answer(pd.DataFrame(columns, dtype=object))

    def calling(self):
        return Calling(returns="dict")

    def to_onnx(self, outputs, trace, opset, scratch):
        return graph_of(self._build, self.inputs)

    def _build(self, name, plan, code, since):
        builder = name.builder
        guards.require(builder, numbered(code, {"void": 1}, 0) > 0, "The code is void.")
        status, days = (
            derived(since, [step("date", part=p, utc=True)]) for p in ("status", "days")
        )
        guards.require(builder, status.equals(dates.UNKNOWN), "The date is not ISO.", is_limit=True)
        price = numbered(derived(plan, [step("strip"), step("lower")]), PRICES, 0)
        is_european = derived(code, [step("starts_with", text=self.prefix)])
        is_long = derived(code, [step("length")]) > self.longest
        return {
            "id_out": name.replace(numbered(name, dict.fromkeys(RESERVED.values(), 1), 0) > 0, ""),
            "scores": concat([own.cast(np.float32) for own in (price, is_european, is_long, days)]),
            "tier": builder.constant("low", STRING).replace(price > 5, "high"),
        }


@pytest.fixture
def source(module_store, inline, monkeypatch, tmp_path):
    route = routes.SourceRoute("cleaning", f"{__name__}:Cleaning", routes.Needs(), ())
    monkeypatch.setitem(routes.SOURCES, "cleaning", route)
    (folder := tmp_path / "source").mkdir()
    Model(signature=infer_signature(ROWS[:2])).add_flavor("cleaning").save(folder / "MLmodel")
    return folder


def test_recipes_guards_and_echoed_strings_reach_each_pyfunc(source, tmp_path):
    targets = ["onnx", "openvino", "tvm"]
    mlflow_export.export(source, targets, output_dir=tmp_path, samples=ROWS[:2]).raise_for_status()
    for target in targets:
        pyfunc, manifest = (
            mlflow.pyfunc.load_model(tmp_path / target),
            Manifest.read(tmp_path / target),
        )
        got = pyfunc.predict(ROWS)
        for name, wanted in answer(ROWS).items():
            np.testing.assert_array_equal(got[name], wanted)
        for column, text, reason in (
            ("code", "void", "The code is void"),
            ("since", "4 May 2021", "The date is not ISO"),
            ("plan", "İ", "lower"),
        ):
            with pytest.raises(ValueError, match=reason):
                pyfunc.predict(ROWS.assign(**{column: text}))
        assert any("The date is not ISO" in warning for warning in manifest.warnings)
        assert next(kind for kind in manifest.check.edges if kind.kind == "strings").limited
        rule = manifest.column_rules[1]
        assert (rule.categories, rule.cleaning) == (("free", "gold"), ("strip", "lower"))
    assert mlflow_export.verify(tmp_path / "openvino").status == "verified"
    feed = {name: spelled(ROWS[[name]], SPELLINGS) for name in ROWS}
    (scores,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(["scores"], feed)
    np.testing.assert_array_equal(scores, answer(ROWS)["scores"])


@pytest.mark.parametrize("fault", [{"prefix": "EU"}, {"longest": 7}])
def test_the_check_tries_texts_on_both_sides_of_a_test(fault, source, monkeypatch):
    for name, value in fault.items():
        monkeypatch.setattr(Cleaning, name, value)
    export = mlflow_export.export(source, samples=ROWS[:2])["onnx"]
    assert (export.status, "'strings'" in export.error) == ("mismatch", True)


def test_a_sample_that_the_export_cannot_answer_is_a_refusal(source):
    export = mlflow_export.export(source, samples=ROWS[:2].assign(since="20210304"))["onnx"]
    assert (export.status, "The date is not ISO" in export.error) == ("mismatch", True)


def test_the_loader_computes_for_onnx_what_has_no_operators(source, monkeypatch, tmp_path):
    def build(self, name, plan, code, since):
        same = derived(plan, [step("equals")], code).cast(np.float32)
        filled = derived(name, [step("fill", none="?", nan="?"), step("prepend", text="#")])
        return {"id_out": filled, "scores": same + derived(since, [step("length")])}

    def predict(self, inputs):
        name, plan, code, since = (
            pd.Series(unspelled(a, SPELLINGS).ravel()) for a in inputs.values()
        )
        scores = ((plan == code) & plan.notna()) + since.astype("str").str.len().fillna(0)
        texts = "#" + name.fillna("?")
        return {"id_out": texts.to_numpy(str)[:, None], "scores": scores.to_numpy("f4")[:, None]}

    monkeypatch.setattr(Cleaning, "_build", build)
    monkeypatch.setattr(Cleaning, "predict", predict)
    mlflow_export.export(source, output_dir=tmp_path, samples=ROWS[:2]).raise_for_status()
    got = mlflow.pyfunc.load_model(tmp_path / "onnx").predict(ROWS[:3].assign(code="goldish"))
    assert (got["id_out"].ravel().tolist(), got["scores"].ravel().tolist()) == (
        ["#a1", "#b2", "#"],
        [10, 10, 11],
    )
    manifest = Manifest.read(tmp_path / "onnx")
    assert [spec.name for spec in manifest.graph_inputs] == ["since", "plan.equals", "id.prepend"]
    assert "'plan.equals'" in manifest.notes[0]
