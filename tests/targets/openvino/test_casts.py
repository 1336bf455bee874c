"""Floats that become whole numbers, where OpenVINO has float32 and int32 only."""

import numpy as np
import pytest

from mlflow_export.graphs.onnx.splicing import NETWORK
from mlflow_export.runtime.guards import GUARD_OUTPUT
from mlflow_export.runtime.openvino_config import CONFIG
from mlflow_export.runtime.openvino_runner import import_openvino
from tests.support.graphs import save_graph

pytestmark = pytest.mark.slow

CASTING = "g (float[N] x) => (int64[N] y) {{ whole = Cast<to=7>(x)\n{} }}"


def repaired(tmp_path, text):
    from mlflow_export.targets.openvino.repairs import repair

    core = import_openvino().Core()
    model = core.read_model(save_graph(tmp_path / "m.onnx", text, zero=0, one=1, top=50))
    repair(model)
    request = core.compile_model(model, "CPU", CONFIG).create_infer_request()

    def run(x):
        request.start_async([np.asarray(x, np.float32)])
        request.wait()
        return [request.results[place] for place in range(len(model.outputs))]

    return run


@pytest.mark.parametrize(
    ("nodes", "formula"),
    [
        ("y = Clip(whole, zero, top)", lambda n: n.clip(0, 50)),
        ("a = Add(whole, one)\nb = Min(a, top)\ny = Max(b, zero)", lambda n: (n + 1).clip(0, 50)),
    ],
)
def test_a_cast_before_a_clamp_is_right_past_int32(tmp_path, nodes, formula):
    x = np.float32([-1e15, -3e9, -1.5, -0.5, 7.9, 50.5, 2.0**31, 3e9, 1e15])

    (y,) = repaired(tmp_path, CASTING.format(nodes))(x)

    assert y.tolist() == formula(x.astype(np.int64)).tolist()


@pytest.mark.parametrize(
    ("nodes", "formula", "overflows"),
    [
        ("y = Mod(whole, top)", lambda n: n % 50, [3e9]),
        ("y = Identity(whole)", lambda n: n, [-3e9]),
        ("y = Mul(whole, whole)", lambda n: n * n, [46_341.5]),
        ("y = CumSum(whole, zero)", np.cumsum, [1e6] * 3000),
    ],
)
def test_a_cast_float_is_exact_within_int32_and_raises_past_it(tmp_path, nodes, formula, overflows):
    run, x = repaired(tmp_path, CASTING.format(nodes)), np.float32([-46_340.5, 0.9, 12_345.5])

    assert run(x)[0].tolist() == formula(x.astype(np.int64)).tolist()
    with pytest.raises(RuntimeError, match="a whole number is too large"):
        run(overflows)


@pytest.mark.parametrize("operator", ["Mul", "Div"])
@pytest.mark.parametrize("factor", [0.7, 1.1, 0.29, 1 / 3, 1 / 49, 49.0, 2**0.5])
def test_a_scaled_size_is_rounded_as_in_float64(tmp_path, operator, factor):
    text = f"""g (float[N] x) => (double[M] low, double[M] high, int64[M] cut) {{
        shape = Shape(x)
        length = Squeeze(shape)
        start = Neg(top)
        sizes = Range(start, length, one)
        wide = Cast<to=11>(sizes)
        factor = Constant<value=double {{{factor!r}}}>()
        scaled = {operator}(wide, factor)
        low = Floor(scaled)
        high = Ceil(scaled)
        cut = Cast<to=7>(scaled)
    }}"""
    sizes = np.arange(-50, 80_000)
    scaled = sizes * factor if operator == "Mul" else sizes / factor

    found = repaired(tmp_path, text)(np.zeros(80_000))

    np.testing.assert_array_equal(found, [np.floor(scaled), np.ceil(scaled), np.trunc(scaled)])


def test_a_network_in_guarded_code_still_raises_for_an_overflow(tmp_path):
    text = f"""g (float[N] x) => (int64[N] y, int32[N] "{GUARD_OUTPUT}") {{
        whole = Cast<to=7>(x)
        ["{NETWORK}/square"] square = Mul(whole, whole)
        y = Add(square, one)
        "{GUARD_OUTPUT}" = Cast<to=6>(x)
    }}"""
    run = repaired(tmp_path, text)

    assert run([46_340])[0].tolist() == [46_340**2 + 1]
    with pytest.raises(RuntimeError, match="a whole number is too large"):
        run([46_341])
