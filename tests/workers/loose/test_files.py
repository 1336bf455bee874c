"""Loose model files as MODEL: each is logged as a model that MLflow loads, with its own answers."""

import json
import pickle
import subprocess
import sys
import textwrap

import catboost
import cloudpickle
import joblib
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, StandardScaler

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve.model import find_folder
from mlflow_export.processes import Crew
from mlflow_export.tools.inspect import inspect_model
from mlflow_export.tracking.store import Store
from tests.support.commands import cli

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
X, FRESH = (pd.DataFrame(rng.normal(size=(80, 3)) * s, columns=list("abc")) for s in (1, 3))
Y = (X.a + X.b > 0).astype(int)
FOREST = RandomForestClassifier(3, max_depth=3, random_state=0).fit(X, Y)
SCALER = StandardScaler().fit(X)


@pytest.fixture
def lay_out(tmp_path, inline):
    def lay_out(path, **options):
        with Crew(tmp_path) as crew:
            return find_folder(path, SourceOptions(**options), Store(), crew, tmp_path)

    return lay_out


def answers(folder):
    return mlflow.pyfunc.load_model(str(folder)).predict(FRESH)


def dump(value, path, how=pickle, **keywords):
    with path.open("wb") as file:
        how.dump(value, file, **keywords)
    return path


@pytest.mark.parametrize(
    ("name", "how", "keywords"),
    [
        ("m.pkl", pickle, {}),
        ("m.pickle", pickle, {"protocol": 0}),
        ("m", cloudpickle, {}),
        ("m.skops", skops.io, {}),
        ("m.sav", joblib, {}),
        *(("m.joblib", joblib, {"compress": c}) for c in ("zlib", "bz2", "xz", "lzma")),
        ("m.pkl.gz", joblib, {"compress": "gzip"}),
    ],
)
def test_every_way_to_pickle_loads_and_keeps_its_version(lay_out, tmp_path, name, how, keywords):
    folder = lay_out(dump(FOREST, tmp_path / name, how, **keywords))
    np.testing.assert_array_equal(answers(folder), FOREST.predict(FRESH))
    assert f"scikit-learn=={sklearn.__version__}\n" in (folder / "requirements.txt").read_text()


def boosters():
    stopped = xgboost.XGBRegressor(n_estimators=30, learning_rate=1, early_stopping_rounds=2)
    quiet = {"iterations": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return {
        "xgb": xgboost.train({}, xgboost.DMatrix(X, Y), 3),
        "xgb classifier": xgboost.XGBClassifier(n_estimators=3).fit(X, Y),
        "xgb stopped": stopped.fit(X, Y, eval_set=[(X, X.a)], verbose=False),
        "xgb ranker": xgboost.XGBRanker(n_estimators=2).fit(X, Y, qid=np.arange(80) // 20),
        "lgb": lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, Y), 3),
        "lgb stopped": lightgbm.train(
            {"verbose": -1, "num_threads": 1, "early_stopping_round": 2},
            lightgbm.Dataset(X, Y),
            valid_sets=[lightgbm.Dataset(X, -X.a)],
            keep_training_booster=True,
        ),
        "lgb classifier": lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(X, Y),
        "cat classifier": catboost.CatBoostClassifier(**quiet).fit(X, Y.map({0: "no", 1: "yes"})),
        "cat regressor": catboost.CatBoostRegressor(loss_function="Poisson", **quiet).fit(X, Y),
        "cat": catboost.CatBoost({"loss_function": "Logloss", **quiet}).fit(X, Y),
    }


BOOSTERS = boosters()


@pytest.mark.filterwarnings("ignore:.*UBJSON")
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("xgb", name) for name in ("m.json", "m.ubj", "m.bst", "m.model", "m.bin", "m.pkl")),
        *((f"xgb {kind}", "m.json") for kind in ("classifier", "stopped", "ranker")),
        *(("lgb", name) for name in ("m.txt", "m.model", "m.json")),
        *((f"cat {kind}", "m.cbm") for kind in ("classifier", "regressor")),
        ("cat classifier", "catboost.json"),
        *((kind, None) for kind in BOOSTERS),
    ],
)
def test_a_booster_answers_as_it_did_from_its_own_file_or_a_pickle(lay_out, tmp_path, kind, name):
    model, path = BOOSTERS[kind], tmp_path / (name or "m.joblib")
    keywords = {"format": "json"} if name == "catboost.json" else {}
    model.save_model(str(path), **keywords) if name else joblib.dump(model, path)
    wanted = model.predict(xgboost.DMatrix(FRESH) if kind == "xgb" else FRESH)
    np.testing.assert_array_equal(answers(lay_out(path)), wanted)


@pytest.mark.parametrize("how", [joblib, skops.io])
def test_the_one_model_in_a_container_is_taken(lay_out, tmp_path, how):
    bundle = {"best": (FOREST, 0.9), "names": LabelEncoder().fit(["a"]), "columns": list(X)}
    folder = lay_out(dump(bundle, tmp_path / "bundle", how))
    np.testing.assert_array_equal(answers(folder), FOREST.predict(FRESH))


def test_a_scaler_beside_the_model_is_not_dropped_unasked(lay_out, tmp_path):
    path = dump({"scaler": SCALER, "model": FOREST, "rows": X}, tmp_path / "m.pkl")
    with pytest.raises(UsageError, match=r"'scaler' \(StandardScaler\), 'model' \(Random"):
        lay_out(path)
    with pytest.raises(UsageError, match="Did you mean 'model'"):
        lay_out(path, submodule="modle")
    np.testing.assert_array_equal(answers(lay_out(path, submodule="model")), FOREST.predict(FRESH))


def own_file(kind, path):
    BOOSTERS[kind].save_model(str(path))
    return path.read_bytes()


BAD = {
    "empty.joblib": (lambda path: b"", "it is empty"),
    "text.pkl": (lambda path: b"cannot open the file\n", "it is not a pickle"),
    "pointer.pkl": (lambda path: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "cut.pkl": (lambda path: pickle.dumps(FOREST)[:900], "cannot be loaded"),
    "cut.joblib": (lambda path: dump(FOREST, path, joblib, compress=3).read_bytes()[:900], "whole"),
    "cut.skops": (lambda path: skops.io.dumps(FOREST)[:900], "not a skops file, or is damaged"),
    "cut.json": (lambda path: own_file("xgb", path)[:900], "cannot be loaded"),
    "cut.txt": (lambda path: own_file("lgb", path)[:900], "ends too soon"),
    "cut.cbm": (lambda path: own_file("cat", path)[:900], "cannot be loaded"),
    "metrics.json": (lambda path: b'{"auc": 0.9}', "not an XGBoost or CatBoost model"),
    "dump.json": (lambda path: json.dumps(BOOSTERS["lgb"].dump_model()).encode(), "save_model"),
    "old.model": (lambda path: b"binf" + bytes(200), "old binary format"),
    "rows.csv": (lambda path: b"a,b\n1,2\n", "format is unknown"),
    "rows.pkl": (lambda path: pickle.dumps({"rows": X}), "holds no model"),
    "unfitted.pkl": (lambda path: pickle.dumps(make_pipeline(SCALER, Ridge())), "not fitted"),
    "pickle.skops": (lambda path: pickle.dumps(FOREST), "is a pickle, and its name says"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_nothing_is_logged(module_store, inline, tmp_path, name):
    content, message = BAD[name]
    (path := tmp_path / name).write_bytes(content(path))
    with pytest.raises(UsageError, match=message) as raised:
        mlflow_export.export(path, samples=X)
    assert str(raised.value).startswith(str(path)) and len(str(raised.value)) < 700
    assert mlflow.search_logged_models(output_format="list") == [] and mlflow.search_runs().empty


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("switch", ["PICKLE_DESERIALIZATION", "MODEL_CODE_EXECUTION"])
def test_mlflows_switches_keep_a_pickle_shut(store, lay_out, tmp_path, monkeypatch, switch):
    path = dump(Marker(marker := tmp_path / "opened"), tmp_path / "m.pkl")
    assert mlflow_export.list_exports(path) == []
    monkeypatch.setenv(f"MLFLOW_ALLOW_{switch}", "false")
    for file in (path, dump(FOREST, tmp_path / "m.skops", skops.io)):
        with pytest.raises(UsageError, match=f"MLFLOW_ALLOW_{switch} forbids"):
            mlflow_export.export(file)
    assert not marker.exists()
    own_file("lgb", path := tmp_path / "m.txt")
    assert inspect_model(path, samples=X).flavor == "lightgbm"


def test_skops_trusts_only_model_libraries_unasked(lay_out, tmp_path):
    model = make_pipeline(FunctionTransformer(np.nan_to_num), Ridge()).fit(X, Y)
    path = dump(model, tmp_path / "m.skops", skops.io)
    with pytest.raises(UsageError, match=r"source.trusted_types=numpy.nan_to_num"):
        lay_out(path)
    folder = lay_out(path, trusted_types="numpy.nan_to_num")
    np.testing.assert_array_equal(answers(folder), model.predict(FRESH))


def test_a_file_in_a_run_is_logged_once_and_linked(store, inline, tmp_path):
    path = dump({"model": FOREST, "threshold": 0.3}, tmp_path / "model.joblib", joblib)
    with mlflow.start_run() as run:
        mlflow.log_artifact(path, "out")
        own = mlflow.sklearn.log_model(SCALER, name="model", pip_requirements=[])
    root = f"runs:/{run.info.run_id}"
    first = mlflow_export.export(f"{root}/out/model.joblib", samples=X)
    first.raise_for_status()
    assert any("(threshold)" in warning for warning in first["onnx"].warnings)
    np.testing.assert_array_equal(answers(first["onnx"].model_uri), FOREST.predict(FRESH))
    assert store.get_logged_model(first.source.model_id).source_run_id == run.info.run_id
    assert mlflow.models.get_model_info(f"{root}/model").model_id == own.model_id

    again = mlflow_export.export(path, samples=X)
    assert again["onnx"].reused and again.source.uri == first.source.uri
    assert [found.model_uri for found in mlflow_export.list_exports(path)] == [
        first["onnx"].model_uri
    ]
    assert mlflow_export.verify(first["onnx"].model_uri, samples=FRESH).status == "verified"
    store.log_artifact(run.info.run_id, dump(SCALER, tmp_path / "scaler"))
    for is_reused in (False, True):
        assert mlflow_export.export(f"{root}/scaler")["onnx"].reused == is_reused
    assert [row.label for row in mlflow_export.bench(path)] == ["source", "onnx"]
    for wrong in (f"{root}/out", f"{root}/model.joblib", root):
        with pytest.raises(UsageError, match=f"model files: {root}/out/model.joblib$"):
            mlflow_export.export(wrong)
    with pytest.raises(UsageError, match=f"model files: {path}$"):
        mlflow_export.export(tmp_path)


def test_another_scikit_learns_pickle_is_logged_unchanged_with_a_warning(store, inline, tmp_path):
    model = LogisticRegression().fit(X, Y)
    older = pickle.dumps(model).replace(sklearn.__version__.encode(), b"1.0.2")
    (path := tmp_path / "m.pkl").write_bytes(older)
    with pytest.warns(sklearn.exceptions.InconsistentVersionWarning):
        result = mlflow_export.export(path, samples=X)
    assert any("scikit-learn 1.0.2" in warning for warning in result["onnx"].warnings)
    with open(mlflow.artifacts.download_artifacts(result.source.uri) + "/model.pkl", "rb") as file:  # noqa: PTH123
        assert file.read() == older


TRAIN = """
    import sys, joblib, numpy as np
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from team.steps import Scaled

    X = np.load(sys.argv[1])
    LIMITS = dict(low=-1)

    class Clipped(Ridge):
        def predict(self, X):
            return np.maximum(super().predict(X), LIMITS["low"])

    model = make_pipeline(Scaled(), Clipped()).fit(X, X[:, 0])
    joblib.dump(model, "model.joblib", compress=3)
    joblib.dump(Scaled().fit(X), "scaled.joblib")
    np.save("wanted.npy", model.predict(3 * X))
"""


def test_the_users_code_is_asked_for_and_kept_with_the_model(store, lay_out, tmp_path):
    (project := tmp_path / "project").joinpath("team").mkdir(parents=True)
    (project / "train.py").write_text(textwrap.dedent(TRAIN))
    (project / "team" / "steps.py").write_text(
        "from sklearn.preprocessing import StandardScaler\nclass Scaled(StandardScaler): pass\n"
    )
    np.save(project / "rows.npy", X.to_numpy())
    subprocess.run([sys.executable, "train.py", "rows.npy"], cwd=project, check=True)
    path = project / "model.joblib"
    assert "needs the module 'team'" in cli("convert", path, status=2).stderr
    try:
        with pytest.raises(UsageError, match="needs 'Clipped', which the script"):
            lay_out(path, code_paths=[project / "team"])
        folder = lay_out(path, code_paths=[project])
    finally:
        for name in ("team", "team.steps"):
            sys.modules.pop(name, None)
    assert not list(folder.rglob("*.npy"))
    project.rename(project := tmp_path / "moved")
    check = f"""
        import sys, mlflow.sklearn, numpy as np
        model = mlflow.sklearn.load_model({str(folder)!r})
        assert (model.predict(3 * np.load("moved/rows.npy")) == np.load("moved/wanted.npy")).all()
        assert not any(name.startswith("mlflow_export.workers") for name in sys.modules)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(check)], cwd=tmp_path, check=True)


def test_other_code_makes_another_source_and_list_finds_the_newest(store, inline, tmp_path):
    path, code = dump(FOREST, tmp_path / "m.pkl"), tmp_path / "unused.py"
    results = []
    for text in ("A = 1", "A = 2"):
        code.write_text(text)
        results.append(mlflow_export.export(path, samples=X, options={"source.code_paths": code}))
    assert results[0].source.uri != results[1].source.uri
    assert [e.model_uri for e in mlflow_export.list_exports(path)] == [results[1]["onnx"].model_uri]
    with pytest.raises(UsageError, match="does not exist"):
        mlflow_export.export(path, options={"source.code_paths": "nowhere"})
