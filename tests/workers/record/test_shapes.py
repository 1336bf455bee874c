import mlflow
import numpy as np
import pytest

from tests.support import graphs

pytestmark = pytest.mark.slow


def test_the_advised_shapes_of_a_state_are_enough(module_store, inline, tmp_path):
    batch = 3
    text = """g (float[N,5,2] x, float[1,N,4] h) => (float[1,N,4] state) {
        steps = Transpose<perm=[1,0,2]>(x)
        y, state = GRU<hidden_size=4>(steps, w, r, "", "", h)
    }"""
    rng = np.random.default_rng(0)
    weights = {"w": rng.normal(0, 0.5, (1, 12, 2)), "r": rng.normal(0, 0.5, (1, 12, 4))}
    source = graphs.save_graph(tmp_path / "m.onnx", text, **weights)

    options = {"tvm.shapes": f"h:1x{batch}x4", "tvm.batch": batch}
    out = graphs.export_to(tmp_path, source, "tvm", options=options)

    shapes = {"x": (batch, 5, 2), "h": (1, batch, 4)}
    given = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    got = mlflow.pyfunc.load_model(str(out / "tvm")).predict(given)
    np.testing.assert_allclose(got["state"], graphs.run_onnx(source, **given)["state"], atol=1e-5)
