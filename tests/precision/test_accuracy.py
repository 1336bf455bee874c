"""`check.truth` and `check.max_drop`, from the call to the report."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.hooks.rules import read_rules
from mlflow_export.precision import search
from mlflow_export.tracking import tags
from tests.support.graphs import read_json, run_onnx, save_graph

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]

TARGETS = ["onnx", "openvino"]
NAMES = np.array(["<b>zero</b>", *(f"digit {n}" for n in range(1, 10))])


@pytest.fixture(scope="module")
def digits():
    """A linear classifier of scikit-learn's digits, other rows, and their classes."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    rows, classes = load_digits(return_X_y=True)
    rows = (rows / 16).astype(np.float32)
    model = LogisticRegression(max_iter=300).fit(rows[:900], classes[:900])
    return model, rows[900:1500], classes[900:1500]


def coarse(path, digits, gain, layers="y = Gemm(x, w, b)", **weights):
    """The model and its samples. One column in other units leaves the rest few of the 256 steps."""
    model, rows, classes = digits
    gains = np.where(np.arange(64) == 20, gain, 1).astype(np.float32)
    text = f"g (float[N,64] x) => (float[N,10] y) {{ {layers} }}"
    w = model.coef_.T / gains[:, None]
    source = save_graph(path / "m.onnx", text, w=w, b=model.intercept_, **weights)
    return source, {"x": rows * gains, "digit": classes}


def export(source, samples, target="onnx", precision="int8", max_drop=0.05, truth="digit", **more):
    options = {f"{target}.precision": precision, "check.truth": truth, "check.max_drop": max_drop}
    options |= more.pop("options", {})
    return mlflow_export.export(source, target, samples=samples, options=options, **more)


def held_out(count):
    return np.random.default_rng(8).permutation(count)[count // 2 :]


@pytest.mark.parametrize("target", TARGETS)
def test_an_export_that_agreement_refuses_passes_by_its_accuracy(tmp_path, digits, target):
    source, samples = coarse(tmp_path, digits, gain=120)
    options = {f"{target}.precision": "int8"}
    refused = mlflow_export.export(source, target, samples=samples["x"], options=options)[target]
    assert refused.status == "mismatch"
    assert "check.truth=COLUMN" in refused.error

    result = export(source, samples, target, output_dir=tmp_path / "out")

    result.raise_for_status()
    folder, rows = tmp_path / "out" / f"{target}_int8", held_out(600)
    x, true = samples["x"][rows], samples["digit"][rows]
    before = run_onnx(source, x=x)["y"].argmax(1) == true
    after = mlflow.pyfunc.load_model(str(folder)).predict({"x": x})["y"].argmax(1) == true
    stored = read_json(folder / "export.json")["check"]["accuracy"]
    assert (stored["rows"], stored["source"], stored["export"]) == (
        300,
        before.mean(),
        after.mean(),
    )
    assert stored["low"] < stored["drop"] < stored["high"]
    assert stored["agreement"] < 0.99
    report = mlflow.artifacts.load_text(f"runs:/{result.run_id}/report.html")
    assert f"{100 * stored['low']:.2f} to {100 * stored['high']:.2f}" in report
    assert mlflow_export.verify(folder).ok
    assert export(source, samples, target)[target].check.accuracy == result[target].check.accuracy


def test_the_estimate_decides_and_the_interval_warns(tmp_path, digits):
    source, samples = coarse(tmp_path, digits, gain=300)
    loose = export(source, samples, max_drop=0.5)["onnx"]
    drop = loose.check.accuracy.drop
    assert loose.ok
    assert drop > 0.01
    assert any("write 0.5%" in warning for warning in loose.warnings)
    assert not any("may lose more" in warning for warning in loose.warnings)

    close, short = (export(source, samples, max_drop=bar)["onnx"] for bar in (drop, drop - 0.001))

    assert close.ok
    assert any("may lose more" in warning for warning in close.warnings)
    assert (short.status, short.model_uri) == ("mismatch", None)
    assert f"loses {100 * drop:.2f} points" in short.error


def test_agreement_holds_too_where_it_is_asked_for(tmp_path, digits):
    source, samples = coarse(tmp_path, digits, gain=120)

    entry = export(source, samples, options={"check.agreement": 0.999})["onnx"]

    assert entry.status == "mismatch"
    assert "check.agreement asks for 99.9%" in entry.error


def test_an_agreement_of_zero_waives_it(tmp_path, digits):
    source, samples = coarse(tmp_path, digits, gain=1000)
    options = {"onnx.precision": "int8", "check.agreement": 0}

    result = mlflow_export.export(source, samples=samples["x"], labels=[*NAMES], options=options)

    assert result.ok
    assert result["onnx"].check.outputs[0].agreement < 0.8
    assert any("waives agreement" in warning for warning in result["onnx"].warnings)
    assert mlflow_export.verify(result["onnx"].model_uri).ok


@pytest.mark.parametrize(("max_drop", "in_float"), [(0.02, 1), (0.9, 0)])
def test_the_search_aims_at_the_bar(tmp_path, digits, max_drop, in_float):
    layers = "[first] a = Gemm(x, w, b)  c = MatMul(a, turn)  y = MatMul(c, back)"
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 10)))[0]
    source, samples = coarse(tmp_path, digits, 1000, layers, turn=turn.T, back=turn)

    export(source, samples, max_drop=max_drop, output_dir=tmp_path).raise_for_status()

    assert (
        len(read_json(tmp_path / "onnx_int8/export.json")["details"]["kept_in_float"]) == in_float
    )


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_search_sees_no_row_that_judges(tmp_path, digits, precision, monkeypatch):
    source, samples = coarse(tmp_path, digits, gain=1)
    seen, run = set(), search._Trials._run

    def watched(self, cases):
        own = [case for case in cases if case.origin == "samples"]
        seen.update(case.first_row + row for case in own for row in range(case.rows))
        return run(self, cases)

    monkeypatch.setattr(search._Trials, "_run", watched)

    entry = export(source, samples, precision=precision)["onnx"]

    assert (entry.ok, entry.check.accuracy.rows) == (True, 300)
    assert seen == set(range(600)) - set(held_out(600))
    assert mlflow_export.verify(entry.model_uri).ok


def test_other_outputs_keep_their_own_rule(tmp_path, digits):
    model, rows, classes = digits
    gains = np.where(np.arange(64) == 20, 120, 1).astype(np.float32)
    text = """g (float[N,64] x) => (float[N,10] y, float[N,1] margin) {
        y = Gemm(x, w, b)  margin = MatMul(x, v)
    }"""
    w = model.coef_.T / gains[:, None]
    source = save_graph(tmp_path / "m.onnx", text, w=w, b=model.intercept_, v=w[:, :1])

    entry = export(source, {"x": rows * gains, "digit": classes}, max_drop=0.2)["onnx"]

    assert [output.name for output in entry.check.outputs if not output.passed] == ["margin"]


def test_a_recheck_and_verify_on_samples_judge_by_accuracy(tmp_path, digits, module_store):
    source, samples = coarse(tmp_path, digits, gain=120)
    first = export(source, samples, max_drop=0.04)["onnx"]
    module_store.set_logged_model_tags(first.model_uri.split("/")[1], {tags.REVISION: "1"})

    again = export(source, samples, max_drop=0.04)["onnx"]
    on_all = mlflow_export.verify(first.model_uri, samples=samples)

    assert (again.reused, again.check.accuracy) == (True, first.check.accuracy)
    assert again.check.revision > 1
    assert (on_all.ok, on_all.check.accuracy.rows) == (True, 600)
    with pytest.raises(UsageError, match="names the column 'digit'"):
        mlflow_export.verify(first.model_uri, samples={"x": samples["x"]})


def test_a_frame_of_named_classes_is_neither_fed_nor_stored(tmp_path, digits):
    from sklearn.neural_network import MLPClassifier

    _, rows, classes = digits
    frame = pd.DataFrame(rows.astype(float)).add_prefix("p")
    model = MLPClassifier((32,), random_state=0, learning_rate_init=0.02, tol=0.01)
    model.fit(frame[:300], NAMES[classes[:300]])
    uri = mlflow.sklearn.log_model(
        model, name="digits", serialization_format="cloudpickle", pip_requirements=[]
    ).model_uri
    samples = frame[300:].assign(**{"<i>digit": np.char.upper(NAMES[classes[300:]])})
    more = {"options": {"check.golden": "samples"}, "output_dir": tmp_path}

    result = export(uri, samples, truth="<i>digit", **more)

    result.raise_for_status()
    rows = 300 + held_out(300)
    expected = model.score(frame.iloc[rows], NAMES[classes[rows]])
    assert result["onnx"].check.accuracy.source == expected
    assert len(read_json(tmp_path / "onnx_int8/export.json")["inputs"]) == 64
    for path in filter(lambda path: path.is_file(), (tmp_path / "onnx_int8").rglob("*")):
        assert not any(("DIGIT 3".encode(c) in path.read_bytes()) for c in ("utf-8", "utf-32-le"))
    report = mlflow.artifacts.load_text(f"runs:/{result.run_id}/report.html")
    assert "&lt;i&gt;digit" in report
    assert "<i>" not in report
    assert "<b>" not in report


@pytest.mark.parametrize("embed", ["", "preprocess,postprocess"])
def test_folders_give_the_classes_of_images(tmp_path, digits, embed):
    model, rows, classes = digits
    text = "g (float[N,1,8,8] x) => (float[N,10] y) { f = Flatten(x)  y = Gemm(f, w, b) }"
    source = save_graph(tmp_path / "m.onnx", text, w=model.coef_.T, b=model.intercept_)
    for number, (row, digit) in enumerate(zip(rows[:200], classes, strict=False)):
        (folder := tmp_path / "images" / "abcdefghij"[digit]).mkdir(parents=True, exist_ok=True)
        Image.fromarray((row.reshape(8, 8) * 255).astype(np.uint8)).save(folder / f"{number}.png")
    more = {"normalization": {"preprocess": {"scale": 255}}, "options": {"onnx.embed": embed}}

    entry = export(source, tmp_path / "images", truth="folders", **more)["onnx"]

    entry.raise_for_status()
    assert entry.check.accuracy.rows == 100
    assert entry.check.accuracy.source > 0.85
    assert any("folders in sorted order" in warning for warning in entry.warnings)


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_score_decides_between_two_classes(tmp_path, digits, last):
    from sklearn.linear_model import LogisticRegression

    _, rows, classes = digits
    model = LogisticRegression().fit(rows, odd := classes % 2 == 1)
    text = f"g (float[N,64] x) => (float[N,1] y) {{ z = Gemm(x, w, b)  y = {last}(z) }}"
    source = save_graph(tmp_path / "m.onnx", text, w=model.coef_.T, b=model.intercept_)

    entry = export(source, {"x": rows, "digit": odd})["onnx"]

    assert entry.ok
    assert entry.check.accuracy.source == model.score(rows[held_out(600)], odd[held_out(600)])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tflite_is_judged_by_accuracy_too(digits, precision):
    keras = pytest.importorskip("keras")
    model, rows, classes = digits
    network = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, "softmax")])
    network.set_weights([model.coef_.T, model.intercept_])
    uri = mlflow.keras.log_model(network, name="digits", pip_requirements=[]).model_uri

    entry = export(uri, {"x": rows, "digit": classes}, "tflite", precision)["tflite"]

    entry.raise_for_status()
    assert entry.check.accuracy.source == model.score(rows[held_out(600)], classes[held_out(600)])


def test_too_few_rows_are_refused(tmp_path, digits):
    source, samples = coarse(tmp_path, digits, gain=1)

    with pytest.raises(UsageError, match="at least 40 different rows, and there are 39"):
        export(source, {name: values[np.arange(400) % 39] for name, values in samples.items()})


def test_copies_of_rows_and_a_rare_class_get_warnings(tmp_path, digits):
    source, samples = coarse(tmp_path, digits, gain=1)
    rows = np.r_[np.resize(np.flatnonzero(samples["digit"] == 0), 580), :20]

    entry = export(source, {name: values[rows] for name, values in samples.items()})["onnx"]

    assert any("samples are different rows" in warning for warning in entry.warnings)
    assert any("always gave the commonest class" in warning for warning in entry.warnings)


def test_an_fp32_export_only_leaves_the_column_out(tmp_path, digits):
    source, samples = coarse(tmp_path, digits, gain=1)

    entry = export(source, samples, precision="fp32")["onnx"]

    assert (entry.ok, entry.check.accuracy) == (True, None)
    assert any("check.max_drop has no effect" in warning for warning in entry.warnings)
    assert mlflow_export.verify(entry.model_uri, samples=samples["x"]).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check.truth": "y"}, "check.truth needs check.max_drop"),
        ({"check.max_drop": 0.01}, "check.max_drop needs check.truth"),
        ({"check.truth": "y", "check.max_drop": 1}, "write 0.01 or 1%"),
        ({"check.truth": "y", "check.max_drop": 0.01}, "there are no samples"),
    ],
)
def test_options_that_cannot_be_used_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        mlflow_export.export("models:/any/1", options=options)


def test_a_rule_takes_the_options(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n1,0\n")
    (tmp_path / "rules.yaml").write_text(
        "version: 1\nrules:\n- model: a\n  when: {alias: a}\n  to: onnx\n"
        "  samples: rows.csv\n  set:\n"
        "    onnx.precision: int8\n    check.truth: y\n    check.max_drop: 1.5%\n"
    )

    (rule,) = read_rules(tmp_path / "rules.yaml")

    assert (rule.request.check.truth, rule.request.check.max_drop) == ("y", 0.015)


@pytest.mark.parametrize("has_silence", [False, True])
def test_a_keyword_spotter_that_is_far_off_on_silence_gets_a_warning(tmp_path, has_silence):
    """Silence is far below every log energy of speech, so calibration's range cuts it off."""
    rng = np.random.default_rng(0)
    text = """g (float[N,16] energy) => (float[N,4] probabilities) {
        e = Abs(energy)  f = Add(e, floor)  l = Log(f)  z = Gemm(l, w, b)
        probabilities = Softmax(z)
    }"""
    words = np.kron(np.eye(3), np.ones((5, 1))) - 1 / 3
    w = np.c_[np.r_[words, np.zeros((1, 3))], np.full(16, -0.1)]
    source = save_graph(tmp_path / "m.onnx", text, floor=1e-4, w=w, b=[0.0, 0, 0, -6])
    said = rng.integers(3, size=200)
    rows = np.exp(rng.normal(0, 0.3, (200, 16)) + w.T[said]).astype(np.float32)
    rows[::10] *= not has_silence
    options = {"onnx.precision": "int8"}

    entry = mlflow_export.export(source, samples=rows, options=options)["onnx"]

    silence = {"energy": np.zeros((1, 16), np.float32)}
    got = mlflow.pyfunc.load_model(entry.model_uri).predict(silence)["probabilities"]
    error = np.abs(got - run_onnx(source, **silence)["probabilities"]).max()
    said = f"zeros (all values are zero), up to {error:.0%} off and another class in 1 of 1 rows"
    assert (error > 0.75) != has_silence
    assert any(said in warning for warning in entry.warnings) != has_silence
    assert any("zeros (all" in warning for warning in entry.warnings) != has_silence
