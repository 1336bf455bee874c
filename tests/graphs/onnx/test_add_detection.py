import numpy as np
import onnx_ir as ir
import pytest

from mlflow_export.graphs.onnx.add_detection import embed_detection
from mlflow_export.normalization.detection import output_specs
from mlflow_export.normalization.preprocess import resolve
from mlflow_export.records.manifest import TensorSpec
from tests.support.candidates import SELECTIONS, scattered
from tests.support.graphs import run_onnx, save_graph


@pytest.mark.parametrize(("rule", "kinds"), [*((own, 1) for own in SELECTIONS), (SELECTIONS[2], 5)])
def test_the_graph_chooses_the_references_boxes_in_each_row(rule, kinds, tmp_path):
    text = f"""g (float[N,{kinds * 160 + 200}] x) => (float[N,K,P,4] b, float[N,C,P] s) {{
        flat_b, flat_s = Split<axis=1>(x, sizes)
        b = Reshape(flat_b, b_shape)
        s = Reshape(flat_s, s_shape)
    }}"""
    shapes = {"sizes": [kinds * 160, 200], "b_shape": [0, kinds, 40, 4], "s_shape": [0, 5, 40]}
    model = ir.load(save_graph(path := tmp_path / "m.onnx", text, **shapes))
    plan = resolve({}, [TensorSpec(name="x", dtype="float32", shape=(-1, 3, 90, 80))])
    rows = [scattered(np.random.default_rng(seed), kinds) for seed in range(30)]
    rows[3].scores[:] = 0

    ir.save(embed_detection(model, rule, (kinds, 5, 40), plan, output_specs(-1, rule.most)), path)

    got = run_onnx(path, x=np.stack([np.r_[c.boxes.ravel(), c.scores.ravel()] for c in rows]))
    for row, candidates in enumerate(rows):
        want = rule.apply(candidates).padded(rule.most)
        want["boxes"] = want["boxes"].clip(0, [80, 90, 80, 90])
        for name, values in want.items():
            np.testing.assert_array_equal(got[name][row], values[0])
    assert got["count"][3] == 0 < got["count"][4]
