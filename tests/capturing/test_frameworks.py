"""One script for each framework. Each saves its models' own answers, for the exports to give."""

import io
import textwrap
import zipfile
from types import SimpleNamespace

import h5py
import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest

from mlflow_export.capturing.api import capture
from tests.support.inline import inline_workers

pytestmark = pytest.mark.slow

SKLEARN = """
    import numpy as np, pandas as pd, pickle
    from sklearn.compose import ColumnTransformer
    from sklearn.ensemble import RandomForestRegressor, VotingRegressor
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler

    rng = np.random.default_rng(0)
    df = pd.DataFrame({
        "age": rng.integers(18, 80, 300),
        "income": rng.normal(5e4, 1e4, 300),
        "plan": pd.Categorical(rng.choice(["basic", "größer"], 300)),
    })
    encode = ColumnTransformer([
        ("n", StandardScaler(), ["age", "income"]), ("c", OneHotEncoder(), ["plan"])
    ])
    head = LogisticRegression()
    churn = make_pipeline(encode, head).fit(df, df.age > 40)
    best = churn
    unused = LogisticRegression()
    X = rng.normal(size=(60, 7))
    scaler = StandardScaler()
    scaled = scaler.fit_transform(X)
    forest = RandomForestRegressor(3, random_state=0).fit(scaled, X[:, 0])
    vote = VotingRegressor([("forest", forest), ("ridge", Ridge())]).fit(scaled, X[:, 0])
    loaded = pickle.loads(pickle.dumps(Ridge().fit(X[:, :3], X[:, 0])))
    codes = LabelEncoder().fit(df.plan)
    pickled_plainly = b"mlflow_export" not in pickle.dumps(churn)
    labels, numbers = churn.predict(df), forest.predict(scaled)
    accuracy = churn.score(df, df.age > 40)
"""

IN_MAIN = """
    import sys, warnings
    import catboost, lightgbm, numpy as np, pandas as pd, sklearn, xgboost
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def fit(estimator, rows, target):
        inner = estimator.fit(rows, target)
        return inner

    def train():
        sklearn.set_config(transform_output="pandas")
        rng = np.random.default_rng(0)
        df = pd.DataFrame({"day": pd.date_range("2020", periods=90), "x": rng.normal(size=90)})
        df["plan"], y = pd.Categorical(rng.choice(["a", "b"], 90)), df.x ** 2
        names = "x", "standardscaler__x"
        by_name = [make_column_transformer((StandardScaler(), [name])) for name in names]
        dated = fit(make_pipeline(*by_name, Ridge()), df, y)
        wrapped = fit(xgboost.XGBRegressor(n_estimators=2), df[["x"]], y)
        part, rows = wrapped.get_booster(), df[["x", "plan"]]
        xgb = xgboost.train({}, matrix := xgboost.DMatrix(rows, y, enable_categorical=True), 2)
        lgb = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, y), 2)
        text = lightgbm.train({}, lightgbm.Dataset(df[["x"]].values, y), 2).model_to_string()
        loaded = lightgbm.Booster(model_str=text)
        quiet = {"iterations": 2, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
        cat = catboost.CatBoostRegressor(**quiet).fit(catboost.Pool(piece := df[["x"]], y))
        step = catboost.CatBoostRegressor(**quiet)
        piped = make_pipeline(StandardScaler(), step).fit(df[["x"]], y)
        answers = [dated.predict(df), xgb.predict(matrix), lgb.predict(rows), cat.predict(piece)]
        notes = open(__file__ + ".txt", "w")
        notes.write("never closed")
        warnings.simplefilter("error")

    if __name__ == "__main__":
        sys.exit(train())
"""

TORCH = """
    import copy, pathlib, sys, torch
    from torch import nn
    sys.path.append(str(pathlib.Path(__file__).parents[1]))
    from blocks import Block

    class Net(nn.Module):
        def __init__(self, body):
            super().__init__()
            self.body, self.drop, self.out = body, nn.Dropout(0.5), nn.Linear(4, 2)
        def forward(self, x):
            return self.out(self.drop(self.body(x).mean((2, 3))))

    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(20, 3)
        def forward(self, ids, weights, scale=1.0):
            return (self.embed(ids) * weights[..., None]).sum(1) * scale

    class Steps(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(2, 3, batch_first=True)
        def forward(self, x, state=None):
            return self.gru(x, state)[1][0]

    steps, state = Steps(), None
    for _ in range(3):
        state = steps(torch.ones(5, 2, 2), state)[None]
    torch.manual_seed(0)
    body = Block()
    net, pair, loss = Net(body), Pair(), nn.CrossEntropyLoss()
    mystery, plain, lazy = nn.Conv2d(3, 2, 3), nn.Sequential(nn.Linear(5, 2)), nn.LazyLinear(3)
    images, optimizer = torch.randn(10, 1, 6, 9), torch.optim.SGD(net.parameters(), 0.1)
    for batch in images.split(4):
        loss(net(batch), torch.zeros(len(batch), dtype=torch.long)).backward()
        optimizer.step()
    for length in (5, 8):
        ids, weights = torch.randint(20, (3, length)), torch.rand(3, length)
        pooled = pair(ids, weights=weights)
    scores = net.eval()(images)
    best = copy.deepcopy(net.train())
"""

BLOCKS = """
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(1, 4, 3)
        def forward(self, x):
            return self.conv(x).relu()
"""

TENSORFLOW = """
    import keras, numpy as np, tensorflow as tf

    class Doubled(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    class Line(tf.Module):
        def __init__(self):
            self.w = tf.Variable(tf.random.normal((6, 2)))
        def __call__(self, x):
            return x @ self.w if tf.reduce_sum(self.w) > -1e9 else -x @ self.w

    class Traced(tf.Module):
        def __init__(self):
            self.w = tf.Variable(3.0)
        @tf.function
        def predict(self, a, b):
            return a * self.w + b

    X = np.random.default_rng(0).normal(size=(20, 6))
    hidden = keras.layers.Dense(4, activation="tanh")
    model = keras.Sequential([hidden, Doubled(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(tf.data.Dataset.from_tensor_slices((X, X[:, 0])).batch(8), verbose=0)
    anonymous = keras.Sequential([keras.Input((6,)), keras.layers.Lambda(lambda x: x + 1)])
    unbuilt = keras.Sequential([keras.layers.Dense(1)])
    line, traced, X32 = Line(), Traced(), X.astype("float32")
    from_line = tf.function(lambda x: line(x))(X32)
    from_traced = traced.predict(tf.constant(X32), tf.constant(X32))
    from_model, from_anonymous = model(X), anonymous(X)
    pooling = keras.Sequential([keras.layers.Dense(2), keras.layers.GlobalMaxPooling1D()])
    short, long = pooling(X32.reshape(-1, 2, 3)), pooling(X32.reshape(-1, 4, 3))
    ends = keras.Input((6,)), keras.Input((6,))
    gap = keras.Model(ends, keras.layers.Dense(1)(ends[0] - ends[1]))
"""


def run(folder, script, **arguments):
    (home := folder / "scripts").mkdir()
    (home / "train.py").write_text(textwrap.dedent(script), "utf-8")
    (home / "yaml.py").write_text("raise SystemExit('capture is not to import this')")
    (folder / "blocks.py").write_text(textwrap.dedent(BLOCKS), "utf-8")
    with inline_workers():
        result = capture(home / "train.py", output_dir=folder / "out", **arguments)
    assert result.error is None, result.error
    with h5py.File(folder / "out" / "arrays.h5") as file:
        arrays = {name: item[()] for name, item in file.items() if isinstance(item, h5py.Dataset)}

    def answer(variable, *inputs):
        result[variable].raise_for_status()
        session = onnxruntime.InferenceSession(folder / "out" / variable / "onnx" / "model.onnx")
        names = [spec.name for spec in session.get_inputs()]
        return session.run(None, dict(zip(names, inputs, strict=True)))[0]

    return SimpleNamespace(result=result, folder=folder, arrays=arrays, answer=answer)


@pytest.fixture(scope="module")
def classical(module_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sklearn")
    return run(folder, SKLEARN, register="churn", zip_file=folder / "all.zip")


@pytest.fixture(scope="module")
def networks(module_store, tmp_path_factory):
    return run(tmp_path_factory.mktemp("torch"), TORCH)


@pytest.fixture(scope="module")
def graphs(module_store, tmp_path_factory):
    return run(tmp_path_factory.mktemp("tensorflow"), TENSORFLOW)


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def test_fitted_estimators_are_exported_and_the_rest_listed(classical):
    classical.result.raise_for_status()
    assert list(classical.result.models) == ["churn", "scaler", "forest", "vote", "loaded", "codes"]
    assert {n: classical.result.skipped[n] for n in ("encode", "head", "best", "unused")} == {
        "encode": "it is a part of 'churn'",
        "head": "it is a part of 'churn'",
        "best": "it is the same model as 'churn'",
        "unused": "it is not fitted",
    }
    assert classical.arrays["pickled_plainly"]


def test_exports_give_the_scripts_own_answers(classical):
    arrays, result = classical.arrays, classical.result
    with h5py.File(classical.folder / "out" / "arrays.h5") as file:
        frame = pd.read_feather(io.BytesIO(file["df/.arrow"][()])).astype({"plan": str})

    def predict(variable, rows):
        return mlflow.pyfunc.load_model(result[variable]["onnx"].model_uri).predict(rows)

    assert list(predict("churn", frame)) == list(arrays["labels"])
    close(predict("scaler", arrays["X"]), arrays["scaled"])
    close(predict("forest", arrays["scaled"]), arrays["numbers"])
    assert list(predict("codes", np.array(["größer", "basic"]))) == [1, 0]
    assert predict("loaded", arrays["X"][:, :3]).shape == (60,)


def test_models_and_scalars_are_logged_to_one_run(classical, module_store):
    result = classical.result
    run = module_store.get_run(result.run_id)
    names = {module_store.get_logged_model(out.model_id).name for out in run.outputs.model_outputs}
    assert (run.info.status, names) == ("FINISHED", set(result.models))
    assert run.data.metrics == {"accuracy": classical.arrays["accuracy"]}
    assert mlflow.sklearn.load_model(f"runs:/{result.run_id}/scaler").n_features_in_ == 7


def test_the_registered_version_points_to_its_export(classical, module_store):
    version = module_store.get_model_version("churn", "1")
    assert version.tags["mlflow_export_onnx"] == classical.result["churn"]["onnx"].model_uri


def test_the_scripts_rows_are_checked_on_but_not_published(classical):
    export = classical.folder / "out" / "scaler" / "onnx"
    assert classical.result["scaler"]["onnx"].check.rows > len(classical.arrays["X"])
    with np.load(export / "golden" / "inputs.npz") as golden:
        assert not np.isin(golden[golden.files[0]], classical.arrays["X"]).any()
    assert not list(export.glob("*example*"))
    source = mlflow.models.get_model_info(classical.result["scaler"].source.uri)
    assert source.saved_input_example_info is None


def test_the_zip_holds_the_output_folder(classical):
    out = classical.folder / "out"
    with zipfile.ZipFile(classical.folder / "all.zip") as archive:
        packed = {n: archive.read(n) for n in archive.namelist() if not n.endswith("/")}
    assert packed == {
        str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()
    }
    assert "churn/onnx/golden/inputs.npz" in packed


def test_a_main_functions_pipelines_and_boosters_are_exported(module_store, tmp_path):
    done = run(tmp_path, IN_MAIN)
    done.result.raise_for_status()
    assert list(done.result.models) == ["dated", "wrapped", "xgb", "lgb", "loaded", "cat", "piped"]
    assert (tmp_path / "scripts" / "train.py.txt").read_text() == "never closed"
    assert done.result.skipped["part"] == "it is a part of 'wrapped'"
    assert done.result.skipped["step"] == "it is a part of 'piped'"
    with h5py.File(tmp_path / "out" / "arrays.h5") as file:
        rows = pd.read_feather(io.BytesIO(file["rows/.arrow"][()])).astype({"plan": str})
    for name, want in zip(("dated", "xgb", "lgb", "cat"), done.arrays["answers"], strict=True):
        close(mlflow.pyfunc.load_model(tmp_path / "out" / name / "onnx").predict(rows), want)


def test_torch_modules_take_what_they_were_fed(networks):
    arrays = networks.arrays
    close(networks.answer("net", arrays["images"]), arrays["scores"])
    close(networks.answer("best", arrays["images"]), arrays["scores"])
    close(networks.answer("pair", arrays["ids"], arrays["weights"]), arrays["pooled"])
    assert networks.answer("pair", arrays["ids"][:1, :3], arrays["weights"][:1, :3]).shape == (1, 3)
    assert networks.answer("steps", np.ones((7, 2, 2), "float32")).shape == (7, 3)
    assert networks.answer("plain", np.ones((7, 5), "float32")).shape == (7, 2)


def test_a_model_with_an_unknown_input_is_reported_and_the_others_go_on(networks):
    export = networks.result["mystery"]["onnx"]
    assert export.status == "unsupported" and "input is unknown" in export.error
    assert networks.result["mystery"].source.uri in export.error
    assert not networks.result.ok


def test_torch_parts_losses_and_lazy_modules_are_skipped(networks):
    skipped = networks.result.skipped
    assert (skipped["body"], skipped["loss"]) == ("it is a part of 'net'", "it is a loss")
    assert "not fitted" in skipped["lazy"]


def test_keras_models_with_own_layers_and_lambdas_are_exported(graphs):
    close(graphs.answer("model", graphs.arrays["X32"]), graphs.arrays["from_model"])
    close(graphs.answer("anonymous", graphs.arrays["X32"]), graphs.arrays["from_anonymous"])
    assert graphs.result.skipped["hidden"] == "it is a part of 'model'"
    assert "not fitted" in graphs.result.skipped["unbuilt"]


def test_keras_inputs_keep_their_layers_names_and_a_size_that_varied_stays_open(graphs):
    close(graphs.answer("pooling", graphs.arrays["X32"].reshape(-1, 4, 3)), graphs.arrays["long"])
    assert graphs.result["gap"].ok and not graphs.result["gap"]["onnx"].warnings


def test_tf_modules_are_exported_with_or_without_tf_function(graphs):
    rows = graphs.arrays["X32"]
    close(graphs.answer("line", rows), graphs.arrays["from_line"])
    close(graphs.answer("traced", rows, rows), graphs.arrays["from_traced"])
