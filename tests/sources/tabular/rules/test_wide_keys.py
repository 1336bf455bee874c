import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from mlflow_export.graphs.onnx.builder import Builder
from mlflow_export.sources.tabular.rules.wide_keys import KeyTable, limbs_of


@pytest.mark.parametrize("size", [0, 1, 5, 70_000])
def test_a_key_is_found_in_its_own_group_and_nothing_else_is(size):
    rng = np.random.default_rng(size)
    keys = rng.integers(1 << 64, size=size, dtype=np.uint64)
    ends = np.array([0, 1, 1 << 16, 1 << 32, 1 << 63, (1 << 64) - 1], np.uint64)
    groups = [keys, np.concatenate([ends, keys[: size // 2]]), keys[:0]]
    one_bit_off = (keys[:20, None] ^ (np.uint64(1) << np.arange(64, dtype=np.uint64))).ravel()
    asked = np.concatenate([keys, ends, one_bit_off])

    table = KeyTable.of(groups)
    value = ir.val("sums", ir.DataType.FLOAT, ["rows", 3, 4])
    graph = ir.Graph([value], [], nodes=[], opset_imports={"": 18}, name="keys")
    graph.outputs.append(table.positions(Builder(graph).wrap(value)).value)
    session = onnxruntime.InferenceSession(
        ir.to_proto(ir.Model(graph, ir_version=8)).SerializeToString()
    )
    part = rng.integers(1 << 64, size=len(asked), dtype=np.uint64)  # so that limbs carry
    sums = limbs_of(part).astype(np.float32) + limbs_of(asked * table.factor - part)
    (found,) = session.run(None, {"sums": np.repeat(sums[:, None], 3, axis=1)})

    for group, own in zip(groups, found.T, strict=True):
        places = {key: place for place, key in enumerate(group.tolist())}
        assert own.tolist() == [places.get(key, len(group)) for key in asked.tolist()]
