import collections
import dataclasses

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.models import Model, ModelSignature, infer_signature
from torch import nn

from mlflow_export.errors import UsageError
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.sources.torch import TorchAdapter
from tests.sources.torch.models import (
    Net,
    answer,
    assert_close,
    assert_same_answers,
    export,
    log,
    pyfunc,
    rows,
    schema,
    signature,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("module_store", "inline")]
both_forms = pytest.mark.parametrize("form", ["pt2", "pickle"])


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)).eval()


def test_a_program_saved_from_one_row_is_run_in_chunks():
    model = mlp()
    exported = export(log(model, "pt2", input_example=rows(1, 4)))
    assert_same_answers(exported, model, rows(5, 4))
    assert "(1, 4), not the signature's (-1, 4)" in exported.warnings[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.a(x.view(1, -1)),
        lambda self, x: torch.stack([self.a(row) for row in x]),
    ],
    ids=["view", "loop"],
)
def test_a_batch_declared_dynamic_that_the_code_fixes_is_run_in_chunks(function):
    model = Net(function, a=nn.Linear(4, 3))
    exported = export(log(model, signature=signature(_=(-1, 4))))
    assert_close(pyfunc(exported).predict(rows(5, 4)), answer(model.a, rows(5, 4)))


@both_forms
def test_a_bare_squeeze_keeps_the_batch_of_one_row(form):
    model = Net(lambda self, x: self.a(x).squeeze(), a=nn.Linear(4, 1))
    exported = export(log(model, form, input_example=rows(3, 4)))
    assert_same_answers(exported, model, rows(5, 4))
    assert_close(pyfunc(exported).predict(rows(1, 4)), answer(model, rows(1, 4))[None])


def test_a_table_is_answered_with_a_table_as_by_the_source():
    frame = pd.DataFrame(rows(6, 4).astype(float), columns=["a b", "é", "c[0]", "d"])
    uri = log(mlp(), input_example=frame)
    fresh = (frame * 2).set_axis(range(10, 16))
    want = mlflow.pyfunc.load_model(uri).predict(fresh)
    pd.testing.assert_frame_equal(pyfunc(export(uri)).predict(fresh), want, atol=1e-5)


def test_float64_samples_suit_a_float32_model_without_a_signature():
    model = mlp()
    assert_same_answers(export(log(model), samples=rows(9, 4).astype(float)), model, rows(2, 4))


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.head = nn.Embedding(5, 4), nn.Linear(4, 2)

    def forward(self, item, price, known):
        score = self.head(self.items(item) * price) * known[:, None]
        return {"score": score, "best": score.argmax(1), "cheap": price[:, 0] < 0}


@both_forms
def test_several_inputs_and_outputs_are_dicts_bound_by_name(form):
    model = Recommender()
    given = {"item": np.array([0, 4, 2]), "price": rows(3, 4), "known": np.array([1, 0, 1], bool)}
    inputs = {"item": ("int64", (-1,)), "price": (-1, 4), "known": ("bool", (-1,))}
    if form == "pickle":
        inputs = dict(reversed(inputs.items()))
    outputs = schema(cheap=("bool", (-1,)), best=("int64", (-1,)), score=(-1, 2))
    example = tuple(given.values()) if form == "pt2" else None
    signed = ModelSignature(schema(**inputs), outputs)
    exported = export(log(model, form, signature=signed, input_example=example))
    got, want = pyfunc(exported).predict(given), answer(model, **given)
    assert got.keys() == want.keys()
    for name in want:
        assert_close(got[name], want[name])


@dataclasses.dataclass
class Detection:
    score: torch.Tensor
    unused: None
    parts: tuple


Parts = collections.namedtuple("Parts", "low high")


def test_nested_outputs_are_named_by_their_fields():
    model = Net(lambda self, x: Detection(x.sum(1), None, Parts(x - 1, x + 1)))
    got = pyfunc(export(log(model, signature=signature(_=(-1, 4))))).predict(rows(2, 4))
    assert list(got) == ["score", "parts.low", "parts.high"]
    assert_close(got["parts.high"], rows(2, 4) + 1)


class Tempered(nn.Linear):
    def forward(self, x, temperature=1.0):
        return super().forward(x) / temperature


def test_params_are_fixed_at_the_signatures_defaults():
    signed = infer_signature(rows(2, 4), params={"temperature": 4.0})
    uri = log(Tempered(4, 3), signature=signed)
    want = mlflow.pyfunc.load_model(uri).predict(rows(3, 4))
    assert_close(pyfunc(export(uri)).predict(rows(3, 4)), want)


def test_dropout_saved_in_training_mode_is_refused():
    exported = export(log(mlp().train(), "pt2", input_example=rows(3, 4)))
    assert exported.status == "mismatch"
    assert "not repeatable" in exported.error


@pytest.mark.parametrize(
    "switch", ["MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "MLFLOW_ALLOW_MODEL_CODE_EXECUTION"]
)
def test_mlflows_switches_refuse_a_pickle(switch, monkeypatch):
    uri = log(mlp(), input_example=rows(3, 4))
    monkeypatch.setenv(switch, "false")
    exported = export(uri)
    assert exported.status == "failed"
    assert "pickle is disallowed" in exported.error


def test_a_program_loads_where_pickles_are_refused(monkeypatch):
    uri = log(model := mlp(), "pt2", input_example=rows(3, 4))
    monkeypatch.setenv("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "false")
    exported = export(uri)
    monkeypatch.undo()
    assert_same_answers(exported, model, rows(1, 4), rows(7, 4))


class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = mlp()
        self.threshold = nn.Module()
        self.threshold.register_buffer("value", torch.tensor(0.5))
        self.threshold.register_buffer("spare", torch.ones(2, 2), persistent=False)
        self.scale = torch.tensor(3.0)

    def training_step(self, batch):
        return self.model(batch["image"]).sum()


class TakesBatches(Trainer):
    def forward(self, batch):
        return self.model(batch["image"])


class Scaled(Trainer):
    def forward(self, x):
        return self.model(x * 2) * self.scale


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("wrapper", [Trainer, TakesBatches])
def test_a_wrapper_for_training_is_exported_through_its_model(wrapper):
    model = wrapper()
    exported = export(log(model, signature=signature(_=(-1, 4))))
    assert_same_answers(exported, model.model, rows(3, 4))
    assert "inner model 'model' was exported" in exported.warnings[0]


def test_a_wrapper_with_two_models_must_be_told_which():
    model = nn.ModuleDict({"encoder": mlp(), "decoder": mlp()})
    with pytest.raises(UsageError, match=r"source\.submodule.*decoder, encoder"):
        export(log(model, signature=signature(_=(-1, 4))))


@both_forms
def test_a_named_submodule_is_exported_alone(form):
    uri = log(model := Scaled(), form, input_example=rows(3, 4))
    exported = export(uri, options={"source": {"submodule": "model"}})
    assert_same_answers(exported, model.model, rows(5, 4))
    with pytest.raises(UsageError, match="Did you mean 'model'"):
        export(uri, options={"source": {"submodule": "modle"}})


@both_forms
def test_state_is_the_whole_models_with_unsaved_buffers_and_constants(form, tmp_path):
    folder = tmp_path / "model"
    mlflow.pytorch.save_model(
        Scaled(), folder, serialization_format=form, input_example=rows(3, 4), pip_requirements=[]
    )
    state = TorchAdapter(folder, Model.load(folder), SourceOptions(submodule="model")).state()
    assert (state["threshold.value"], state["scale"]) == (0.5, 3)
    assert state["threshold.spare"].shape == (2, 2)
    assert state["model.0.weight"].shape == (8, 4)
