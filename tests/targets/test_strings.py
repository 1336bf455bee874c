"""Models with string and date columns, from the logged model to each target's pyfunc."""

import json

import mlflow
import numpy as np
import onnx
import onnxruntime
import openvino
import pandas as pd
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import mlflow_export
from mlflow_export.records.manifest import Manifest, TensorSpec
from tests.support.classical import converted, open_runtime

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

PLANS, CITIES = ["free", "gold", "très cher"], ["Köln", "Oslo", "猫", "", np.nan]


def customers(count, seed, plans=(*PLANS, np.nan), cities=CITIES):
    rng = np.random.default_rng(seed)
    plan, city = (rng.integers(len(own), size=count) for own in (plans, cities))
    bill = rng.normal(size=count).round(2)
    texts = {"plan": np.array(plans, object)[plan], "city": np.array(cities, object)[city]}
    return pd.DataFrame(texts, dtype=object).assign(bill=bill), bill + plan - city / 2


def pipeline(last):
    features = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="constant", fill_value="free"), OneHotEncoder()),
            [0],
        ),
        (OneHotEncoder(handle_unknown="ignore"), [1]),
        remainder="passthrough",
        sparse_threshold=0,
    )
    return make_pipeline(features, last)


def exported(model, example, folder, targets, **more):
    settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
    mlflow.sklearn.save_model(model, folder / "source", input_example=example, **settings)
    result = mlflow_export.export(folder / "source", targets, output_dir=folder, **more)
    result.raise_for_status()


def test_categories_get_the_sources_answers_and_refusals_on_every_target(
    module_store, inline, tmp_path
):
    rows, score = customers(300, 0)
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    model = pipeline(forest).fit(rows, np.where(score > 0, "stays", "leaves"))
    exported(model, rows[:5], tmp_path, targets := ["onnx", "openvino", "tvm"])
    fresh, _ = customers(200, 1, cities=[*CITIES, "oslo", "Oslo ", None, "Oslo\0"])
    for target in targets:
        pyfunc = mlflow.pyfunc.load_model(tmp_path / target)
        np.testing.assert_array_equal(pyfunc.predict(fresh), model.predict(fresh))
        with pytest.raises(ValueError, match="OneHotEncoder rejects a category in 'plan'"):
            pyfunc.predict(fresh[:3].assign(plan=["free", "new", "gold"]))
        plan, city, bill = Manifest.read(tmp_path / target).column_rules
        assert (plan.categories, city.categories) == (tuple(PLANS), ("", "Köln", "Oslo", "猫"))
        assert (plan.missing, plan.fill, plan.unseen) == ("filled", "free", "rejected")
        assert (city.missing, city.unseen, bill.categories) == ("answered", "answered", None)

    # The IR alone, as a caller without the loader uses it.
    manifest = json.loads((tmp_path / "openvino/export.json").read_text())
    feed = {"bill": fresh[["bill"]].to_numpy()}
    for spec in (spec for spec in manifest["graph_inputs"] if spec["features"]):
        coding = spec["features"][0]["coding"]
        codes = {text: code for code, text in enumerate(coding["table"])} | {None: coding["none"]}
        own = [codes.get(t, coding["unseen" if t == t else "missing"]) for t in fresh[spec["name"]]]
        feed[spec["name"]] = np.array(own, np.int32)[:, None]
    config = manifest["details"]["config"]
    answer = openvino.Core().compile_model(tmp_path / "openvino/model.xml", "CPU", config)(feed)
    np.testing.assert_allclose(answer["probabilities"], model.predict_proba(fresh), atol=1e-6)
    assert not answer["mlflow_export_guard"].any()


def test_lower_precisions_and_packed_inputs_take_strings_too(module_store, inline, tmp_path):
    rows, score = customers(400, 0)
    model = pipeline(MLPRegressor(hidden_layer_sizes=(40,), max_iter=60, random_state=0)).fit(
        rows, score
    )
    options = {"openvino": {"precision": "int8", "inputs": "packed"}, "onnx": {"precision": "fp16"}}
    exported(model, rows[:5], tmp_path, list(options), options=options, samples=rows)
    fresh, _ = customers(100, 1)
    for label in ("openvino_int8", "onnx_fp16"):
        got = mlflow.pyfunc.load_model(tmp_path / label).predict(fresh)
        np.testing.assert_allclose(got, model.predict(fresh), atol=0.1)


@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_a_file_from_skl2onnx_with_a_matrix_of_strings_reaches_openvino(
    unknown, module_store, inline, tmp_path
):
    rows, score = customers(200, 0, PLANS, CITIES[:3])
    texts = rows[["plan", "city"]].to_numpy()
    model = make_pipeline(OneHotEncoder(handle_unknown=unknown), LogisticRegression())
    model.fit(texts, np.where(score > 0, "yes", "no"))
    types = [("texts", skl2onnx.common.data_types.StringTensorType([None, 2]))]
    graph = skl2onnx.to_onnx(model, initial_types=types, options={"zipmap": False})
    onnx.save(graph, path := tmp_path / "bare.onnx")
    samples = {"texts": texts.astype(str)}
    mlflow_export.export(path, "openvino", output_dir=tmp_path, samples=samples).raise_for_status()
    pyfunc = mlflow.pyfunc.load_model(tmp_path / "openvino")
    got = pyfunc.predict({"texts": texts.astype(str)})
    np.testing.assert_allclose(got["probabilities"], model.predict_proba(texts), atol=1e-5)
    unseen = {"texts": np.array([["Oslo", "free"]])}
    if unknown == "error":
        with pytest.raises(ValueError, match="not trained on"):
            pyfunc.predict(unseen)
    else:
        wanted = onnxruntime.InferenceSession(path).run(["probabilities"], unseen)[0]
        np.testing.assert_allclose(pyfunc.predict(unseen)["probabilities"], wanted, atol=1e-5)


@pytest.mark.parametrize("dtype", [str, np.int64, np.float64])
def test_a_column_with_many_categories_needs_no_matrix_of_rows_by_categories(dtype, tmp_path):
    known = np.random.default_rng(0).permutation(100_000)[:50_000] + 2**25 * (dtype is np.int64)
    rows = pd.DataFrame({"shop": known.astype(dtype)})
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = make_pipeline(encoder, Ridge()).fit(rows, known % 100_000 / 1000)
    run = converted(model, rows[:3], tmp_path, "openvino")
    asked = np.arange(known.min() - 2, known.max() + 3).astype(dtype)  # 20 GB in such a matrix
    wanted = model.predict(pd.DataFrame({"shop": asked}))
    np.testing.assert_allclose(run({"shop": asked[:, None]})["output"], wanted, atol=1e-4)


def test_other_lookups_and_comparisons_of_a_bare_graph_become_tables(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 3]>
    g (string[n] given) => (int64[n] number, string[n] renamed, bool[n] same) {
        number = ai.onnx.ml.CategoryMapper<
            cats_strings = ["a", "b"], cats_int64s = [4, 7], default_int64 = 1>(given)
        renamed = ai.onnx.ml.LabelEncoder<
            keys_strings = ["a", ""], values_strings = ["x", "y"], default_string = "z">(given)
        wanted = Constant<value = string[1] {"q"}>()
        same = Equal(given, wanted)
    }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "bare.onnx")
    specs = [TensorSpec(name="given", dtype="string", shape=(-1,))]
    rows = {"given": np.array(["a", "b", "q", "", "w"])}
    wanted, got = (open_runtime(own, path, tmp_path, specs)(rows) for own in ("onnx", "openvino"))
    assert {n: a.tolist() for n, a in got.items()} == {n: a.tolist() for n, a in wanted.items()}
