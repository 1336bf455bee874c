import keras
import mlflow
import numpy as np
import onnx
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from keras import layers
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import Schema, TensorSpec

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.records.manifest import Manifest
from mlflow_export.sources.tensorflow.models import KerasModel
from tests.support import tensorflow_models as models
from tests.support.tensorflow_models import assert_same, exported, logged, normal, sequential

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]
EVERY_KIND = ["onnx", "tflite", "tf_frozen"]


def assert_like_source(uri, data, to=EVERY_KIND, **keywords):
    want = mlflow.pyfunc.load_model(uri).predict(data)
    for pyfunc in exported(uri, to, **keywords).values():
        assert_same(pyfunc.predict(data), want)


def test_normalization_and_gelu_convert_with_one_float32_input_at_the_opset_asked_for(tmp_path):
    rows = normal(50, 4).astype("float64") * 10 + 100
    (scale := layers.Normalization()).adapt(rows)
    uri = logged(sequential((4,), scale, layers.Dense(3, "gelu")), input_example=rows[:3])
    assert_like_source(uri, rows, "onnx", options={"onnx.opset": 21}, output_dir=tmp_path)
    graph = onnx.load(tmp_path / "onnx/model.onnx")
    assert [(i.name, i.type.tensor_type.elem_type) for i in graph.graph.input] == [("Features", 1)]
    assert [o.version for o in graph.opset_import if not o.domain] == [21]


def test_integer_and_boolean_inputs_of_attention_are_bound_by_name(tmp_path):
    tokens = keras.Input((5,), dtype="int32", name="Token IDs")
    kept = keras.Input((5,), dtype="bool", name="a_mask")
    embedded = layers.Embedding(6, 8)(tokens)
    attended = layers.MultiHeadAttention(2, 4)(embedded, embedded, attention_mask=kept[:, None])
    pooled = layers.GlobalAveragePooling1D()(layers.LayerNormalization()(attended))
    heads = [layers.Dense(2, name="z")(pooled), layers.Dense(2, name="b")(pooled)]
    rng = np.random.default_rng(0)
    rows = {"a_mask": rng.random((9, 5)) < 0.8, "Token IDs": rng.integers(0, 6, (9, 5))}
    uri = logged(keras.Model([tokens, kept], heads), signature=infer_signature(rows))
    assert_like_source(uri, rows, output_dir=tmp_path)
    assert models.names(tmp_path / "onnx") == (["a_mask", "Token IDs"], ["z", "b"])


def test_inputs_of_one_shape_are_not_swapped_and_an_unused_one_is_kept():
    inputs = {name: keras.Input((3,), name=f"layer_{name}") for name in ("z", "unused", "a")}
    outputs = {"second": inputs["z"] - 2 * inputs["a"], "first": layers.Dense(3)(inputs["a"])}
    rows = {name: normal(4, 3, seed=seed) for seed, name in enumerate(inputs)}
    assert_like_source(logged(keras.Model(inputs, outputs)), rows)


def test_recurrent_layers_of_fixed_length_are_unrolled_and_keep_a_dynamic_batch(tmp_path):
    stack = layers.LSTM(3, return_sequences=True), layers.Bidirectional(layers.GRU(2))
    uri = logged(sequential((4, 2), *stack))
    assert_like_source(uri, normal(11, 4, 2), output_dir=tmp_path)
    assert "Loop" not in {n.op_type for n in onnx.load(tmp_path / "onnx/model.onnx").graph.node}


def test_masked_recurrent_layers_and_time_distributed_take_any_batch_and_length():
    both_ways = layers.Bidirectional(
        layers.LSTM(2, return_sequences=True),
        backward_layer=layers.GRU(2, return_sequences=True, go_backwards=True),
    )
    tagger = layers.TimeDistributed(layers.Dense(3))
    model = sequential((None,), layers.Embedding(4, 3, mask_zero=True), both_ways, tagger)
    rows = np.random.default_rng(0).integers(0, 4, (3, 13)).astype("float32")
    to, options = [*EVERY_KIND, "openvino", "tvm"], {"tvm.shapes": {"Features": (1, 13)}}
    for pyfunc in exported(logged(model), to, options=options).values():
        assert_same(pyfunc.predict(rows), model(rows).numpy())


def test_attention_takes_any_length_and_a_convolution_any_image_size():
    steps, image = keras.Input((None, 4), name="steps"), keras.Input((None, None, 1), name="image")
    attended = layers.MultiHeadAttention(2, 2)(steps, steps, use_causal_mask=True)
    smaller = layers.Conv2D(2, 3, strides=2, padding="same")(image)
    model = keras.Model({"steps": steps, "image": image}, {"steps out": attended, "map": smaller})
    rows = {"steps": normal(1, 5, 4), "image": normal(1, 9, 6, 1)}
    options = {"tvm.shapes": {name: array.shape for name, array in rows.items()}}
    assert_like_source(logged(model), rows, ["onnx", "openvino", "tvm"], options=options)


@pytest.mark.parametrize(
    ("shape", "masking"),
    [((6,), layers.Embedding(4000, 2, mask_zero=True)), ((6, 2), layers.Masking(-1))],
)
def test_an_export_that_has_lost_its_mask_is_caught(shape, masking, monkeypatch):
    def call(self, inputs):
        """Hides the mask from the pooling, but leaves its comparison in the graph."""
        steps = self.model.layers[0](inputs["Features"])
        mask = tf.cast(self.model.layers[0].compute_mask(inputs["Features"]), tf.float32)
        return tf.reduce_mean(steps, 1) + 1e-9 * mask[:, :1]

    uri = logged(sequential(shape, masking, layers.GlobalAveragePooling1D()))
    monkeypatch.setattr(KerasModel, "call", call)
    entry = mlflow_export.export(uri, samples=np.full((2, *shape), 1000))["onnx"]
    assert entry.status == "mismatch" and "padded" in entry.error


def test_lookups_multi_hot_encodings_and_argmax_become_plain_operators():
    codes = keras.Input((2,), dtype="int64")
    indices = layers.IntegerLookup(vocabulary=[7, 2, -5])(codes)
    counts, hot = (layers.CategoryEncoding(4, mode)(indices) for mode in ("count", "multi_hot"))
    zeros = keras.ops.argmax((hot - 0.5) * (counts - counts), -1)  # 0 beats -0
    model = keras.Model(codes, [layers.Embedding(4, 2)(indices), counts, hot, zeros])
    rows = np.array([[7, 8], [-5, -6], [2, 2], [10**6, -(10**6)]])
    assert_like_source(logged(model), rows)


def test_a_model_without_a_signature_answers_a_frame_with_a_frame():
    uri = logged(sequential((2,), layers.Dense(3)))
    frame = pd.DataFrame(normal(3, 2), index=[7, 8, 9], columns=["a", "b"])
    want = mlflow.pyfunc.load_model(uri).predict(frame)
    pd.testing.assert_frame_equal(exported(uri, "onnx")["onnx"].predict(frame), want, atol=1e-5)


def test_the_sizes_that_built_a_sequential_model_do_not_fix_the_exports(tmp_path):
    (model := keras.Sequential([layers.Dense(1)]))(normal(8, 5, 6))
    open_sizes = ModelSignature(Schema([TensorSpec(np.dtype("float32"), (-1, -1, -1))]))
    for signature, shape in ((None, (-1, 5, 6)), (open_sizes, (-1, -1, 6))):
        exported(logged(model, signature=signature), "onnx", output_dir=tmp_path)
        assert Manifest.read(tmp_path / "onnx").inputs[0].shape == shape


@keras.saving.register_keras_serializable()
class Subclassed(keras.Model):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.dense = layers.Dense(2)

    def call(self, inputs):
        return self.dense(inputs["b"]), inputs["a"] + 1


def test_a_subclassed_model_takes_its_dict_and_returns_its_tuple():
    rows = {"b": normal(3, 4), "a": normal(3, 4, seed=1)}
    (model := Subclassed())(rows)
    assert_like_source(logged(model, signature=infer_signature(rows)), rows, "onnx")


@pytest.mark.parametrize("as_saved_model", [False, True])
def test_the_keras_flavor_stacks_several_outputs_as_its_own_pyfunc_does(as_saved_model):
    given, rows = keras.Input((3,)), normal(4, 3)
    model = keras.Model(given, [layers.Dense(2)(given), layers.Dense(2)(given)])
    with mlflow.start_run():
        uri = mlflow.keras.log_model(
            model,
            name="model",
            save_exported_model=as_saved_model,
            signature=infer_signature(rows),
            pip_requirements=[],
        ).model_uri
    assert_like_source(uri, rows, "onnx")


def test_a_module_is_called_as_its_pyfunc_calls_it_unless_a_signature_is_chosen():
    module, right, left = models.TwoSignatures(), normal(3, 4), normal(3, 2)
    uri = logged(module, input_example=right, saved_model_kwargs={"signatures": module.served})
    assert_like_source(uri, right)
    chosen = exported(uri, "onnx", options={"source.signature_key": "compare"})["onnx"]
    want = {name: tensor.numpy() for name, tensor in module.compare(right, left).items()}
    assert_same(chosen.predict({"left": left, "right": right}), want)


def test_a_logged_estimator_returns_lists_and_frames_as_its_pyfunc_does(tmp_path):
    module = models.TwoSignatures()
    tf.saved_model.save(module, str(tmp_path / "tfmodel"), signatures=module.served)
    graph = {"saved_model_dir": "tfmodel", "meta_graph_tags": ["serve"]}
    flavors = {
        "tensorflow": graph | {"signature_def_key": "compare"},
        "python_function": {"loader_module": "mlflow.tensorflow"},
    }
    (tmp_path / "MLmodel").write_text(yaml.safe_dump({"flavors": flavors}))
    rows = {"left": normal(3, 2), "right": normal(3, 4)}
    assert_like_source(str(tmp_path), rows, "onnx")


def test_a_bare_tensorflow_1_model_is_chosen_by_tags_and_signature(tmp_path):
    rows, want = models.tensorflow_1_model(path := tmp_path / "old")
    for pyfunc in exported(path, EVERY_KIND, options={"source.signature_key": "score"}).values():
        assert_same(pyfunc.predict({"Image": rows}), {"class scores": want})
    doubled = exported(path, "onnx", options={"source.tags": "eval,cpu"})["onnx"]
    assert_same(doubled.predict(rows), {"y": 2 * rows})
    tables = exported(path, ["onnx", "tf_frozen"], options={"source.signature_key": "index"})
    for pyfunc in tables.values():
        assert pyfunc.predict(np.array(["42", "other"]))["index"].tolist() == [2, -1]
    for options, listed in (
        ({"source.tags": "train"}, "serve; cpu,eval"),
        ({"source.signature_key": "scores"}, "index, score"),
        ({}, "index, score"),
    ):
        with pytest.raises(UsageError, match=f"one of: {listed}"):
            mlflow_export.export(path, options=options)


def test_a_saved_model_among_a_runs_artifacts_is_found(tmp_path):
    tf.saved_model.save(module := models.TwoSignatures(), str(tmp_path), module.served)
    with mlflow.start_run() as run:
        mlflow.log_artifacts(str(tmp_path), "served")
    pyfunc = exported(f"runs:/{run.info.run_id}/served", "onnx")["onnx"]
    assert_same(pyfunc.predict(normal(2, 4)), {"output_0": module(normal(2, 4)).numpy()})


def test_a_damaged_saved_model_is_a_usage_error(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"not a graph")
    with pytest.raises(UsageError, match="cannot be read"):
        mlflow_export.export(tmp_path)


def save_function(path, function, shape=(None, 3, 3)):
    module = tf.Module()
    module.serve = tf.function(function, input_signature=[tf.TensorSpec(shape, name="x")])
    tf.saved_model.save(module, str(path))
    return path


def test_operators_that_tf2onnx_leaves_behind_are_lowered(tmp_path):
    def rare(x):
        size = tf.abs(x) + 0.1
        parts = tf.math.erfc(x), tf.math.expm1(x), tf.math.log1p(size), tf.math.rint(x)
        buckets = tf.raw_ops.Bucketize(input=tf.round(x), boundaries=[-1.0, 0.0, 0.5])
        return *parts, buckets, tf.math.xlogy(x, size), tf.math.xdivy(x, size)

    assert mlflow_export.export(save_function(tmp_path, rare)).ok


def test_an_operator_that_a_target_lacks_is_refused_by_name(tmp_path):
    path = save_function(tmp_path, lambda x: tf.linalg.svd(x, compute_uv=False))
    result = mlflow_export.export(path, to=EVERY_KIND)
    assert [entry.status for entry in result.exports] == ["unsupported", "unsupported", "verified"]
    assert all("Svd" in result[label].error for label in ("onnx", "tflite"))
