"""CatBoost's hash of a category: in Python against CatBoost, and in ONNX against Python."""

import json
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from mlflow_export.graphs.onnx.builder import Builder
from mlflow_export.graphs.onnx.text.hashes import character_bytes, hashed
from mlflow_export.runtime.cityhash import category_hash

_RNG = np.random.default_rng(0)
TEXTS = [
    "".join(alphabet[n] for n in _RNG.integers(len(alphabet), size=size))
    for alphabet in ("abcXYZ 019", "a\0\x7f\x80é\u07ff\u0800東\uffff🏙\U0010ffff")
    for size in range(200)
]


def session(write):
    value = ir.val("texts", ir.DataType.STRING, ["rows"])
    opsets = {"": 18, "com.microsoft": 1}
    graph = ir.Graph([value], [], nodes=[], opset_imports=opsets, name="hash")
    for result in write(Builder(graph).wrap(value)):
        graph.outputs.append((flat := result.reshape(-1)).value)
        flat.value.shape = ir.Shape(["rows"])
    onnx.checker.check_model(proto := ir.to_proto(ir.Model(graph, ir_version=8)))
    opened = onnxruntime.InferenceSession(proto.SerializeToString())
    return lambda texts: opened.run(None, {"texts": np.array(texts, object)})


@pytest.mark.slow
def test_the_hash_is_catboosts_for_texts_of_every_size(tmp_path):
    import catboost

    pool = catboost.Pool([[text] for text in TEXTS], np.arange(len(TEXTS)), cat_features=[0])
    model = catboost.CatBoostRegressor(1, verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(pool).save_model(str(path := tmp_path / "model.json"), "json", pool=pool)
    listed = json.loads(path.read_text("utf-8"))["features_info"]["cat_features_hash"]
    assert {category_hash(text) % 2**32 for text in TEXTS} == {own["hash"] for own in listed}


def test_a_graph_hashes_alike_whatever_else_is_in_the_batch():
    run = session(lambda texts: [hashed(texts)])
    for batch in (TEXTS, *([text] for text in TEXTS[::8])):
        assert run(batch)[0].astype(np.int32).tolist() == [category_hash(t) for t in batch]


def test_the_bytes_of_every_character_are_recovered():
    codes = (*range(0xD800), *range(0xE000, sys.maxunicode + 1))
    characters = ["", *map(chr, codes)]
    packed, counts = session(character_bytes)(characters)
    encoded = [character.encode() for character in characters]
    assert np.array_equal(counts, [len(own) for own in encoded])
    assert np.array_equal(packed, np.array(encoded, "S4").view("<u4"))
