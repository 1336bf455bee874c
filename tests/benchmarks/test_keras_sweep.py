"""The calls of the sweep that the default converters get wrong, through each of our targets."""

import pytest

from benchmarks.sweep.running import judge_here

pytestmark = pytest.mark.slow

FROM_TF2ONNX = (
    *("where(v>0,c/v,0)", "tf.where", "where bool", "floor_divide int32", "mod int32", "mod"),
    *("tf.truncatediv", "greater int32", "top_k int32", "cast(cast(x))", "arctan2"),
    *("log1p(x)/x", "expm1(x)/x", "log(erfc(x))", "log(sigmoid(x))", "a/sigmoid(b)", "tf.xlogy"),
    *("tf.one_hot", "tf.scatter_nd", "segment_max", "roll", "pad symmetric", "tf.cumprod"),
    *("searchsorted", "image.resize nearest any", "image.resize double", "image.resize area"),
    *("image.resize bicubic", "image.resize antialias", "tf.resize_nearest_neighbor True"),
    *("not(x>0)", "cond", "LSTM masked any", "right_shift int32"),
)
FROM_TFLITE = (
    *("softplus", "log(softplus(x))", "tf.l2_normalize", "x/sqrt(sum(x*x)+1e-4)", "isinf"),
    *("floor(x/7)", "x//41", "floor_divide", "sin", "tan", "sinh", "cosh", "arcsinh", "arccosh"),
    *(
        "arctanh",
        "arcsin",
        "arccos",
        "erf",
        "scatter_update",
        "(x-m)@w",
        "Rescaling far from zero",
        "log1p(x)/x",
        "fori_loop",
    ),
)


@pytest.fixture(scope="module")
def converting():
    from benchmarks.sweep.keras import converting

    return converting


@pytest.fixture(scope="module")
def probes(converting):
    calls = map(converting.trace, FROM_TF2ONNX)
    return [p for call in calls for p in converting.probes_of(call, converting.our_onnx(call))]


@pytest.mark.parametrize("target", ["onnx", "openvino", "tvm"])
def test_corrected_translations_give_keras_answers(probes, target):
    allowed = ["right"] if target == "onnx" else ["right", "limit"]
    verdicts = zip(probes, judge_here(probes, target), strict=True)
    assert {probe.call: v for probe, v in verdicts if v.status not in allowed} == {}


@pytest.mark.parametrize("name", FROM_TFLITE)
def test_rewrites_for_tflite_give_keras_answers(converting, name):
    call = converting.trace(name)
    verdict = converting.judge_tflite(call, converting.our_tflite(call))
    assert verdict.status == "right", verdict


def test_the_sweep_sees_the_default_converters_faults(converting):
    call = converting.trace("floor_divide int32")
    (verdict,) = judge_here(converting.probes_of(call, converting.default_onnx(call)), "onnx")
    assert "negatives" in verdict.kinds
    call = converting.trace("softplus")
    assert "large" in converting.judge_tflite(call, converting.default_tflite(call)).kinds


def test_the_sweep_calls_every_function_of_keras_ops(converting):
    from keras import ops

    called = {name.split()[0] for name in converting.CALLS}
    known = called | set(converting.functions.LEFT_OUT.split())
    assert {name for name in dir(ops) if not name.startswith("_")} - known == set()
