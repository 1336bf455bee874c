"""CatBoost's categorical features: every category of training, and unseen ones."""

import json
from dataclasses import replace

import catboost
import mlflow
import numpy as np
import onnx_ir as ir
import onnxruntime
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import mlflow_export
from benchmarks.zoo import catboost_models as zoo
from benchmarks.zoo import judge
from benchmarks.zoo.tabular import own_answer
from mlflow_export.errors import UnsupportedError, UsageError
from mlflow_export.graphs.onnx.builder import STRING
from mlflow_export.records.manifest import TensorSpec
from mlflow_export.runtime.cityhash import category_hash
from mlflow_export.sources.tabular.rules.catboost_categories import hash_halves
from mlflow_export.sources.tabular.rules.graph import translate
from mlflow_export.targets.onnx.recipes import without_recipes
from tests.support.classical import checked_rows, disagreements

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X, SCORE = zoo.shoppers(600, seed=0)
FRESH = pd.concat([X, zoo.shoppers(600, seed=1, unseen=True)[0]], ignore_index=True)
EVERY_COUNTER = [
    "Borders:TargetBorderCount=3:Prior=0.3",
    "Buckets:TargetBorderCount=2",
    "BinarizedTargetMeanValue:TargetBorderCount=4",
    "Counter:CtrBorderCount=200",
]


def differences(model, x, fresh, folder):
    def answer(rows):
        return own_answer(model, rows)

    return disagreements(model, x[:5], fresh, answer, folder, ["onnx", "openvino"])


def dump(model, folder):
    model.save_model(str(folder / "dump.json"), format="json")
    return json.loads((folder / "dump.json").read_text())["features_info"]


def test_every_kind_of_counter_and_of_combination(tmp_path):
    counters = {"simple_ctr": EVERY_COUNTER, "combinations_ctr": EVERY_COUNTER}
    model = zoo.Regressor(cat_features=zoo.CATEGORIES, max_ctr_complexity=4, **counters)
    used = dump(model.fit(X, SCORE), tmp_path)["ctrs"]
    assert {ctr["ctr_type"] for ctr in used} == {name.split(":")[0] for name in EVERY_COUNTER}
    kinds = {element["combination_element"] for ctr in used for element in ctr["elements"]}
    assert kinds == {"cat_feature_value", "cat_feature_exact_value", "float_feature"}
    assert not differences(model, X, FRESH, tmp_path)


@pytest.mark.parametrize(
    "settings, columns",
    [
        ({"one_hot_max_size": 255}, list(X)),
        ({"grow_policy": "Depthwise", "max_ctr_complexity": 3, "nan_mode": "Max"}, list(X)),
        ({}, ["plan"]),
    ],
    ids=["one-hot alone", "Depthwise", "one column"],
)
def test_classes_from_categories(settings, columns, tmp_path):
    named = [name for name in zoo.CATEGORIES if name in columns]
    model = zoo.Classifier(iterations=15, cat_features=named, **settings)
    model.fit(X[columns], np.digitize(SCORE, [-1, 1]))
    assert not differences(model, X[columns], FRESH[columns], tmp_path)


def test_a_sum_of_folds_that_were_cut_short(tmp_path):
    settings = {"iterations": 15, "loss_function": "MultiClassOneVsAll"}
    y, folds = np.digitize(SCORE, [-1, 1]), []
    for start in (0, 1):
        folds.append(zoo.Classifier(cat_features=zoo.CATEGORIES, **settings))
        folds[-1].fit(X[start::2], y[start::2]).shrink(10)
    model = catboost.to_classifier(catboost.sum_models(folds, [0.7, 0.3]))
    assert not differences(model, X, FRESH, tmp_path)


def test_a_matrix_of_integers(tmp_path):
    x, fresh = (rows[["bill", "shop", "is member"]].to_numpy(np.int64) for rows in (X, FRESH))
    model = zoo.Regressor(iterations=15, cat_features=[1, 2]).fit(x, SCORE)
    fresh[:3, 1] = -(2**63), 2**63 - 1, 10**17
    assert not disagreements(model, x[:5], fresh, lambda r: [model.predict(r)], tmp_path, ["onnx"])


def test_categories_that_an_imputer_filled_in(tmp_path):
    x, fresh = (rows.assign(city=rows.city.mask(rows.index % 9 == 0)) for rows in (X, FRESH))
    model = zoo.imputed(zoo.Regressor(iterations=15, cat_features=[0, 1, 2])).fit(x, SCORE)
    assert not differences(model, x, fresh, tmp_path)


def test_categories_that_an_encoder_numbered(tmp_path):
    encoder = OrdinalEncoder(dtype=np.int32, handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer(
        (encoder, ["plan", "city"]), ("passthrough", ["bill"]), verbose_feature_names_out=False
    )
    booster = zoo.Regressor(iterations=15, cat_features=["plan", "city"])
    model = make_pipeline(columns.set_output(transform="pandas"), booster).fit(X, SCORE)
    assert not differences(model, X, FRESH, tmp_path)


def hashing(write, column):
    """Runs what `write` makes of a column through the hashes, and returns those."""
    spec = TensorSpec(name="x", dtype=column.dtype.name, shape=(-1, 1))
    draft = translate(StandardScaler().fit([[0], [1]]), [spec], 18, {})
    table = draft.translation.source
    low, high = hash_halves(None, table.of(write(table.columns[0].tensor()), 1), ["x"])
    draft = replace(draft, results={"output": low.cast(np.int64) + high.cast(np.int64) * 65536})
    model = draft.finish([spec], [TensorSpec(name="output", dtype="int64", shape=(-1,))])
    without_recipes(model, [spec])
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    return session.run(None, {"x": column[:, None]})[0].astype(np.int32).tolist()


@pytest.mark.parametrize(
    "write, given, texts",
    [
        (
            lambda x: x.replace(x.is_nan(), -1).cast(np.int64),
            [np.nan, -7.9, 1e12],
            [-1, -7, 10**12],
        ),
        (lambda x: (x * 10).cast(np.int64), [-100.0, 0.25, 999.9], [-1000, 2, 9999]),
        (lambda x: x > 0, [-1.0, 1.0], [0, 1]),
        (lambda x: (x > 0).cast(np.int64).look_up(["low", ""]), [-1.0, 1.0], ["low", ""]),
        (lambda x: x.cast(STRING), [-5, 2**62], [-5, 2**62]),
    ],
    ids=["filled and truncated", "arithmetic", "a flag", "a named band", "spelled"],
)
def test_computed_categories_are_hashed(write, given, texts):
    assert hashing(write, np.array(given)) == [category_hash(str(text)) for text in texts]


@pytest.mark.parametrize("number", [-1002, 9999, 2**40])
def test_a_computed_integer_outside_the_table_of_hashes_raises(number):
    with pytest.raises(Exception, match="only from -1000 to 9999"):
        hashing(lambda x: x + 1, np.array([0, number]))


def test_a_computed_text_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="feature 'x' is a text that an earlier step"):
        hashing(lambda x: x.cast(STRING), np.array([1.5]))


def test_the_check_meets_categories_that_its_example_lacks(tmp_path):
    answers = np.array(["No", "maybe", "Yes"])[np.digitize(SCORE, [-1, 1])]
    x = X[["shop"]].assign(shop=X.shop * 100, answer=answers)
    model = zoo.Regressor(iterations=15, cat_features=list(x)).fit(x, SCORE)
    _, cases = checked_rows(model, x[:1], tmp_path)
    met = {name: {v for case in cases for v in case.inputs[name].ravel().tolist()} for name in x}
    assert met["shop"] >= set(range(-300, 2000, 100)) and met["answer"] >= {"Yes", "No"}


def test_without_signature_or_rows_the_types_of_categories_are_asked_for(store, inline, tmp_path):
    model = zoo.Regressor(iterations=2, cat_features=zoo.CATEGORIES).fit(X, SCORE)
    mlflow.catboost.save_model(model, str(tmp_path / "model"), pip_requirements=[])
    with pytest.raises(UsageError, match="--samples"):
        mlflow_export.export(tmp_path / "model", ["onnx"]).raise_for_status()


def test_a_logged_model_is_exported_with_its_strings(store, inline, tmp_path):
    trained = zoo.train("CatBoost multiclass, categories")
    targets = ["onnx", "openvino", "tvm"]
    cells = judge.export_cells(trained, targets, tmp_path)
    assert cells == {target: {"status": "verified", "reason": ""} for target in targets}

    want = mlflow.pyfunc.load_model(tmp_path / "source").predict(trained.fresh)
    for target in targets:
        export = mlflow.pyfunc.load_model(tmp_path / "exports" / target)
        np.testing.assert_array_equal(export.predict(trained.fresh), want, strict=True)
        for missing in (None, np.nan):
            rows = trained.fresh[:2].assign(city=pd.Series(["Oslo", missing], dtype=object))
            with pytest.raises(ValueError, match="missing value in its categorical feature 'city'"):
                export.predict(rows)

    rows = trained.fresh[trained.fresh.plan != ""]  # a graph takes "" for a missing string
    session = onnxruntime.InferenceSession(tmp_path / "exports" / "onnx" / "model.onnx")
    (shares,) = session.run(["probabilities"], {name: rows[[name]].to_numpy() for name in rows})
    np.testing.assert_allclose(shares, trained.model.predict_proba(rows), rtol=1e-9)
