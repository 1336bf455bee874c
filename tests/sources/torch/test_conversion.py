import mlflow
import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import mlflow_export
from tests.sources.torch.models import (
    Net,
    answer,
    assert_close,
    assert_same_answers,
    export,
    log,
    pyfunc,
    rows,
    signature,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_network_takes_any_batch_and_length(kind):
    model = Net(
        lambda self, x: self.head(self.rnn(x)[0]),
        rnn=kind(3, 5, num_layers=2, bidirectional=True, batch_first=True),
        head=nn.Linear(10, 2),
    )
    exported = export(log(model, signature=signature(_=(-1, -1, 3))))
    assert_same_answers(exported, model, rows(1, 1, 3), rows(7, 11, 3))


def test_a_saved_lstm_keeps_its_dynamic_batch():
    model = Net(lambda self, x: self.rnn(x)[0][:, -1], rnn=nn.LSTM(3, 5, batch_first=True)).eval()
    exported = export(log(model, "pt2", input_example=rows(2, 6, 3)))
    assert_same_answers(exported, model, rows(1, 6, 3), rows(7, 6, 3))


def test_packed_sequences_fall_back_on_a_trace():
    def last_state(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.rnn(packed)[1][-1]

    model = Net(last_state, rnn=nn.GRU(3, 5))
    given = {"x": rows(4, 6, 3), "lengths": np.array([2, 6, 1, 4])}
    signed = signature(x=(-1, 6, 3), lengths=("int64", (-1,)))
    exported = export(log(model, signature=signed), samples=given)
    assert_close(pyfunc(exported).predict(given)["output"], answer(model, *given.values()))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_openvino_stops_each_packed_row_at_its_own_length(kind):
    def everything(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        steps, state = self.rnn(packed)
        states = torch.cat(state if kind is nn.LSTM else [state]).transpose(0, 1).flatten(1)
        return torch.cat([pad_packed_sequence(steps)[0].sum(0), states], 1)

    model = Net(everything, rnn=kind(3, 5, num_layers=2, bidirectional=True))
    given = {"x": rows(4, 6, 3), "lengths": np.array([2, 6, 1, 4])}
    signed = signature(x=(-1, -1, 3), lengths=("int64", (-1,)))
    exported = export(log(model, signature=signed), "openvino", samples=given)
    assert_close(pyfunc(exported).predict(given)["output"], answer(model, *given.values()))


def causal(self, x):
    return self.layers(x, nn.Transformer.generate_square_subsequent_mask(x.size(1)))


def pooled(self, x):
    y = self.convolution(x.transpose(1, 2))
    return F.max_pool1d(y, y.size(2)) + F.avg_pool1d(y, kernel_size=y.shape[2:])


def test_causal_masks_and_pooling_over_everything_keep_the_length_open():
    model = Net(
        lambda self, x: pooled(self, causal(self, x)),
        layers=nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1),
        convolution=nn.Conv1d(4, 2, 3),
    ).eval()
    exported = export(log(model, signature=signature(_=(-1, -1, 4))))
    assert_same_answers(exported, model, rows(1, 5, 4), rows(7, 11, 4))


def test_embedding_bags_and_masked_assignment_reach_every_target():
    def bags(self, ids):
        y = torch.cat([bag(ids) for bag in self.bags], 1)
        y[y < -0.5] = 3
        return y

    modes = [nn.EmbeddingBag(9, 2, mode=mode, padding_idx=0) for mode in ("sum", "mean", "max")]
    model, ids = Net(bags, bags=nn.ModuleList(modes)), np.array([[1, 0, 8], [0, 0, 0], [2, 2, 5]])
    uri = log(model, "pt2", input_example=ids)
    for target in ("onnx", "openvino", "tvm"):
        assert_same_answers(export(uri, target), model, ids)


def encoder():
    return Net(
        lambda self, ids: self.layers(self.words(ids), src_key_padding_mask=ids == 0).mean(1),
        words=nn.Embedding(30, 8),
        layers=nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1),
    ).eval()


@pytest.mark.parametrize("form", ["pt2", "pickle"])
def test_attention_takes_any_batch_and_length_and_answers_padding_as_the_source(form):
    ids = np.random.default_rng(0).integers(1, 30, (7, 9))
    signed = signature(_=("int64", (-1, -1)))
    uri = log(encoder(), form, signature=signed, input_example=ids[:2, :5].copy())
    source, exported = mlflow.pyfunc.load_model(uri), pyfunc(export(uri))
    padded_right, padded_left = ids.copy(), ids.copy()
    padded_right[1:, 6:] = padded_left[1:, :3] = 0
    padded_right[3] = 0
    for given in (ids[:1], ids, padded_right, padded_left):
        assert_close(exported.predict(given), source.predict(given))


def test_a_program_saved_from_a_slice_takes_dense_rows():
    ids = np.random.default_rng(0).integers(1, 30, (7, 9))
    model = Net(lambda self, x: self.words(x).flatten(1).sum(1), words=nn.Embedding(30, 2))
    signed = signature(_=("int64", (-1, -1)))
    exported = export(log(model, "pt2", signature=signed, input_example=ids[:2, :5]))
    assert_same_answers(exported, model, ids)


def pools():
    return Net(
        lambda self, x: torch.cat([self.mean(x), self.most(x)], 1).reshape(x.shape[0], -1),
        mean=nn.AdaptiveAvgPool2d((3, 5)),
        most=nn.AdaptiveMaxPool2d((3, 5)),
    )


@pytest.mark.parametrize("to", ["onnx", "openvino"])
def test_adaptive_pooling_takes_any_image_size(to):
    exported = export(log(pools(), signature=signature(_=(-1, 2, -1, -1))), to)
    assert_same_answers(exported, pools(), rows(1, 2, 7, 11), rows(3, 2, 6, 10), rows(2, 2, 2, 3))


def test_saved_adaptive_pooling_to_a_size_that_does_not_divide():
    exported = export(log(pools(), "pt2", input_example=rows(2, 2, 7, 11)))
    assert_same_answers(exported, pools(), rows(3, 2, 7, 11))


def test_a_reshape_computed_at_run_time_follows_the_input():
    model = Net(lambda self, x: x.reshape(x.shape[0], x.shape[1] * 2, -1).cumsum(1))
    exported = export(log(model, signature=signature(_=(-1, -1, 4))))
    assert_same_answers(exported, model, rows(1, 3, 4), rows(5, 8, 4))


class Resampled(nn.Module):
    def forward(self, x):
        parts = [
            F.interpolate(x, size=100),
            F.interpolate(x, scale_factor=3.0),
            F.interpolate(x, scale_factor=1.5, mode="linear"),
            x[:, :, : -(-x.size(2) // 4)],
        ]
        if not torch.jit.is_scripting():  # a script has no such mode
            parts.append(F.interpolate(x, size=40, mode="nearest-exact"))
        return torch.cat(parts, 2)


@pytest.mark.parametrize(("scripted", "to"), [(False, "onnx"), (False, "openvino"), (True, "onnx")])
def test_resizing_reads_torchs_pixels_at_every_size(scripted, to):
    model = torch.jit.script(Resampled()) if scripted else Resampled()
    uri = log(model, signature=signature(_=(-1, 1, -1)), input_example=rows(2, 1, 200))
    assert_same_answers(export(uri, to), model, *(rows(1, 1, size) for size in range(5, 320)))


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.pool = nn.Conv2d(2, 3, 3), nn.AdaptiveAvgPool2d((3, 2))

    def forward(self, x):
        y = self.pool(self.conv(x))
        if x.max() > 50:
            y = -y
        return y


def test_a_torchscript_model_keeps_its_branches():
    model = Branching()
    exported = export(log(torch.jit.script(model), signature=signature(_=(-1, 2, -1, -1))))
    assert_same_answers(exported, model, rows(1, 2, 9, 9), rows(3, 2, 12, 7) * 100)


def test_a_python_branch_on_values_is_never_traced():
    model = Net(lambda self, x: -x if x.max() > 50 else x * 2)
    exported = export(log(model, signature=signature(_=(-1, 4))))
    assert exported.status == "unsupported"
    assert "Tensor.__bool__ in <lambda>" in exported.error


SIZE_BRANCHES = {
    "long": (lambda x: x[:, :40] if x.shape[1] > 40 else x, (2, 40, 1), (2, 41, 1)),
    "very long": (lambda x: -x if x.shape[1] > 480_000 else x, (1, 480_000, 1), (1, 480_001, 1)),
    "short": (lambda x: -x if x.shape[1] < 9 else x, (2, 9, 3), (2, 8, 3)),
    "area": (lambda x: -x if x.shape[1] * x.shape[2] > 10**6 else x, (1, 999, 9), (1, 1001, 1001)),
    "wide": (
        lambda x: -x if x.shape[1] * x.shape[2] > 480 * 640 else x,
        (1, 480, 640),
        (1, 481, 640),
    ),
    "batch": (lambda x: -x if x.shape[0] > 20 else x, (20, 4, 3), (21, 4, 3)),
}


def log_with_open_sizes(model):
    return log(model, signature=signature(_=(-1, -1, -1)), input_example=rows(2, 12, 5))


@pytest.mark.parametrize("name", SIZE_BRANCHES)
def test_a_branch_on_a_size_becomes_a_limit(name):
    step, within, past = SIZE_BRANCHES[name]
    model = Net(lambda self, x: step(x).amax((1, 2)))
    exported = export(log_with_open_sizes(model))
    assert_same_answers(exported, model, rows(*within))
    assert any("branches on a size" in warning for warning in exported.warnings)
    with pytest.raises(ValueError, match="branches on a size"):
        mlflow.pyfunc.load_model(exported.model_uri).predict(rows(*past))


SIZE_TESTS = {
    "equal": (lambda n: n == 700, (699, 701, 1400), (700,), "other than 700"),
    "one": (lambda n: n == 1, (2, 50), (1,), "other than 1"),
    "odd": (lambda n: n % 2, (2, 5000), (1, 13, 5001), "multiples of 2"),
    "rare multiple": (lambda n: n % 450 == 0, (449, 901), (450, 9000), "by 450 is not 0"),
    "quotient": (lambda n: n // 1000 == 3, (5, 2999), (3000, 3999), "up to 2,999"),
}


def packed(self, x):
    """torch.export cannot capture this, so the model is traced."""
    lengths = (x[:, :, 0] < 1e30).sum(1).clamp(min=1)
    return self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1][-1]


@pytest.mark.parametrize("name", SIZE_TESTS)
def test_a_test_of_a_size_becomes_a_limit(name):
    test, within, past, words = SIZE_TESTS[name]
    model = Net(lambda self, x: (-x if test(x.shape[1]) else x).amax((1, 2)))
    assert_limited(export(log_with_open_sizes(model)), model, within, past, words)


def assert_limited(exported, model, within, past, words):
    assert_same_answers(exported, model, *(rows(1, size, 5) for size in within))
    for size in past:
        with pytest.raises(ValueError, match=words):
            pyfunc(exported).predict(rows(1, size, 5))


def test_a_trace_keeps_to_the_sizes_of_its_branch():
    def forward(self, x):
        return packed(self, -x if x.size(1) == 700 or x.shape[1] + 1 > 2000 else x)

    model = Net(forward, rnn=nn.GRU(5, 2))
    exported = export(log(model, signature=signature(_=(-1, -1, 5)), input_example=rows(2, 12, 5)))
    assert_limited(exported, model, (699, 1999), (700, 2000), "branches on a size")


class BranchingOnSizes(nn.Module):
    def forward(self, x):
        if x.shape[1] == 700 or x.size(1) > 2000 or x.shape[1] % 450 == 0:
            x = -x
        return x.amax(1)


def test_a_torchscript_model_keeps_its_branches_on_sizes():
    exported = export(log_with_open_sizes(torch.jit.script(model := BranchingOnSizes())))
    assert_same_answers(exported, model, *(rows(1, size, 5) for size in (12, 700, 900, 2001)))


def test_loader_raises_for_the_sizes_that_an_assertion_rules_out():
    def forward(self, x):
        assert x.shape[1] % 4 == 0
        return x.amax((1, 2))

    exported = export(log_with_open_sizes(model := Net(forward)))
    assert_limited(exported, model, (4, 400), (13,), "source model raises an error")


@pytest.mark.parametrize(
    ("test", "within", "past"),
    [
        (lambda h, w: h > 3 * w, [(3, 1), (900, 300), (2, 700)], [(4, 1), (901, 300)]),
        (lambda h, w: h < w, [(7, 7), (900, 2)], [(700, 701)]),
        (lambda h, w: h == w, [(700, 701), (701, 700)], [(1, 1), (700, 700)]),
    ],
)
def test_a_test_of_proportions_becomes_a_limit(test, within, past):
    model = Net(lambda self, x: (-x if test(*x.shape[1:]) else x).amax((1, 2)))
    exported = export(log_with_open_sizes(model))
    assert_same_answers(exported, model, *(rows(1, *shape) for shape in within))
    for shape in past:
        with pytest.raises(ValueError, match="axis 1 over axis 2"):
            pyfunc(exported).predict(rows(1, *shape))


def test_a_synthetic_row_that_the_source_answers_with_nan_refuses_nothing():
    """OpenVINO's clamp drops the NaN of a negative width, which no real box has."""
    model = Net(lambda self, x: (x[:, 1:] - x[:, :1]).sqrt().clamp(1, 3))
    boxes = np.float32([[0, 4], [10, 12], [30, 39], [5, 6]])
    assert_same_answers(export(log(model, input_example=boxes), "openvino"), model, boxes + 3)


def test_a_test_of_two_sizes_is_refused_unless_the_shape_is_fixed():
    model = Net(lambda self, x: (-x if x.shape[1] == x.shape[2] + 900 else x).amax((1, 2)))
    uri = log_with_open_sizes(model)
    result = mlflow_export.export(uri, "onnx,tvm", options={"tvm.shapes": "input:1x12x5"})
    assert "The first such call has 'input' (1, 905, 5)" in result["onnx"].error
    assert_same_answers(result["tvm"], model, rows(2, 12, 5))


EMPTY = {
    "maximum": (lambda self, x: x.amax(1), "source model raises an error for the size 0"),
    "mean": (lambda self, x: x.mean(1), "not shown"),  # torch gives NaN, and ONNX Runtime 0
    "recurrent": (lambda self, x: self.rnn(x)[1][0], "not shown"),  # ONNX Runtime would abort
}


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_history_without_an_answer_raises(name):
    forward, words = EMPTY[name]
    model = Net(forward, rnn=nn.GRU(5, 2, batch_first=True))
    exported = export(log(model, signature=signature(_=(-1, -1, 5))))
    assert not exported.warnings
    assert_limited(exported, model, (1,), (0,), words)


@pytest.mark.parametrize("to", ["onnx", "openvino", "tvm"])
def test_a_maximum_passes_nan_on_to_an_argmax(to):
    def forward(self, x):
        largest, pooled = x.amax(2), F.max_pool1d(x, 2).flatten(1)
        return {"score": largest, "label": largest.argmax(1), "place": pooled.argmin(1)}

    x = rows(24, 3, 8)
    x.reshape(24, 24)[np.diag_indices(24)] = np.nan
    exported = export(log(model := Net(forward), signature=signature(x=(-1, 3, 8))), to)
    got = pyfunc(exported).predict({"x": x})
    for name, want in answer(model, x).items():
        assert_close(got[name], want)


def test_a_label_for_nan_is_the_sources_or_a_limit():
    """Every score is NaN, which is no tie: torch takes the first. OpenVINO's ReLU drops NaN."""
    model = Net(
        lambda self, x: self.b(self.a(x).relu().flatten(1)).argmax(1),
        a=nn.Conv2d(3, 16, 3),
        b=nn.Linear(576, 5),
    )
    result = mlflow_export.export(log(model, signature=signature(_=(-1, 3, 8, 8))), "onnx,openvino")
    x = rows(8, 3, 8, 8)
    x[:, 0, 0, 0] = np.nan
    assert_same_answers(result["onnx"], model, x)
    with pytest.raises(ValueError, match="does not compute with NaN"):
        pyfunc(result["openvino"]).predict(x)


def test_a_limit_on_a_size_follows_built_in_preprocessing_and_binds_a_fixed_shape():
    model = Net(lambda self, x: (-x if x.shape[3] > 20 else x).amax((2, 3)))
    uri = log(model, signature=signature(_=(-1, 3, -1, -1)), input_example=rows(2, 3, 8, 12))
    result = mlflow_export.export(
        uri,
        "onnx,tvm",
        normalization={"preprocess": {"scale": 255}},
        options={"onnx.embed": "preprocess", "tvm.shapes": "input:1x3x8x30"},
    )
    assert "cannot have the size 30 on axis 3" in result["tvm"].error
    loaded = pyfunc(result["onnx"])
    np.testing.assert_allclose(loaded.predict(np.full((1, 30, 20, 3), 255, np.uint8)), 1, 1e-6)
    with pytest.raises(ValueError, match="branches on a size"):
        loaded.predict(np.zeros((1, 8, 21, 3), np.uint8))


def test_a_bound_is_no_limit_where_the_source_raises_or_the_graph_is_right():
    def forward(self, x):
        x = x + torch.ones(5000, 1)[: x.shape[1]]
        return (x * 2 if x.shape[2] > 30 else x + x).amax((1, 2))

    exported = export(log_with_open_sizes(model := Net(forward)))
    assert_same_answers(exported, model, rows(2, 7, 90))
    assert not any("Limit" in warning for warning in exported.warnings)


def test_python_numbers_keep_their_digits_in_float64():
    def forward(self, x):
        steps = [x * 0.1, x - 59.9139, 0.3 - x, x / 0.7, 0.7 / x, x.clamp(0.1, 0.7), x**0.3]
        steps += [x > 0.1, torch.where(x > 0.2, x, 0.1), torch.full_like(x, 0.1), x % 0.3]
        return torch.cat([*steps, x.add(x, alpha=0.1), x.masked_fill(x > 1, 0.1)], 1)

    x = np.array([[0.1], [0.100000001], [59.914], [1.7e9]])
    exported = export(log(model := Net(forward), input_example=x[:3]))
    want = model(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(pyfunc(exported).predict(x), want, rtol=1e-13)


def test_a_loop_over_a_size_fixes_it_at_the_examples_and_never_at_a_guess():
    model = Net(lambda self, x: sum(x[:, step] * step for step in range(x.shape[1])))
    signed = signature(_=(-1, -1))
    assert "axis 1 of 'input'" in export(log(model, signature=signed)).error
    exported = export(log(model, signature=signed, input_example=rows(2, 5)))
    assert_same_answers(exported, model, rows(3, 5))
    assert "(-1, 5), not the signature's (-1, -1)" in exported.warnings[0]


def test_a_large_transposed_weight_is_written_as_it_is_read():
    model = nn.Sequential(nn.Linear(600, 500))
    exported = export(log(model, signature=signature(_=(-1, 2, 600))))
    assert_same_answers(exported, model, rows(3, 2, 600))


def test_a_refusal_names_the_operator():
    model = Net(lambda self, x: torch.linalg.eigvalsh(x @ x.mT))
    exported = export(log(model, "pt2", input_example=rows(2, 3, 3)))
    assert exported.status == "unsupported"
    assert "linalg_eig" in exported.error


def test_the_graph_names_its_batch_and_holds_no_source_code(tmp_path):
    model = Net(lambda self, x: self.a(x).relu(), a=nn.Linear(4, 3))
    assert export(log(model, signature=signature(x=(-1, 4))), output_dir=tmp_path).ok
    path = tmp_path / "onnx" / "model.onnx"
    graph = onnx.load(path).graph
    ends = [*graph.input, *graph.output]
    assert [(v.name, v.type.tensor_type.shape.dim[0].dim_param) for v in ends] == [
        ("x", "batch"),
        ("output", "batch"),
    ]
    assert b"test_conversion" not in path.read_bytes()
