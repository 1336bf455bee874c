"""torch's files as MODEL: each gives the module's own answers, or is refused."""

import collections
import contextlib
import pathlib
import pickle
import runpy
import sys
import zipfile

import mlflow
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.utils.serialization
from hypothesis import given
from hypothesis import strategies as st
from torch.optim.swa_utils import AveragedModel

import mlflow_export
from mlflow_export.errors import UsageError
from mlflow_export.hooks.preview import preview
from mlflow_export.hooks.rules import read_rules
from mlflow_export.jobs.loose import WARNING_KEY
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.pipeline.resolve.loose import identify, user_code
from mlflow_export.workers.loose.checkpoints.weights import fill
from tests.hooks.support.registry import EVER, link_of, status_of, write_rules
from tests.support.checkpoints import laid_out, metadata_of
from tests.support.graphs import read_json

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]

ROWS = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
NETS = """
import torch
from torch import nn
from blocks import activation

class Net(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), activation(), nn.Dropout())
        self.head = nn.Linear(4, classes)

    def forward(self, rows):
        return self.head(self.body(rows))

def body():
    return Net().body

def wide():
    return Net(5)

def tied():
    net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    net[1].weight = net[0].weight
    return net

def normed():
    return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)))

class Projected(Net):
    def __init__(self):
        super().__init__()
        self.projection = torch.randn(4, 4)

    def forward(self, rows):
        return super().forward(rows @ self.projection)

class Listed(Net):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(4, 4)]

    def forward(self, rows):
        return super().forward(self.layers[0](rows))

class Hooked(Net):
    def on_load_checkpoint(self, checkpoint):
        self.heat = checkpoint["heat"]

class Spare(Net):
    def __init__(self):
        super().__init__()
        self.noise, self.steps = torch.randn(4), torch.arange(3.0)

    def forward(self, rows):
        return super().forward(rows) + self.steps
"""


@pytest.fixture
def nets(tmp_path, monkeypatch):
    """The user's code, in the working folder."""
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "blocks.py").write_text("from torch.nn import Tanh as activation\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    torch.manual_seed(0)
    yield __import__("nets")
    for name in ("nets", "blocks", "train"):
        sys.modules.pop(name, None)


def trained(module):
    module.train()(3 * ROWS + 1)
    return module.eval()


def opened(content, factory="nets:Net", name="model.pt", **options):
    torch.save(content, name)
    return laid_out(name, pathlib.Path.cwd(), factory=factory, **options)


def assert_answers_as(folder, module):
    got = mlflow.pyfunc.load_model(str(folder)).predict(ROWS.numpy())
    np.testing.assert_allclose(got, module(ROWS).detach(), rtol=1e-5, atol=1e-6)


def under(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def adam_state(net):
    optimizer = torch.optim.Adam(net.parameters(), 0.0)
    net(ROWS).sum().backward()
    optimizer.step()
    return optimizer.state_dict()


SAVED = {
    "bare": lambda net: net.state_dict(),
    "with its optimizer": lambda net: {
        "epoch": 3,
        "model_state_dict": net.state_dict(),
        "optimizer_state_dict": adam_state(net),
        "loss": torch.tensor(0.2),
    },
    "nested": lambda net: {"state": {"model": net.state_dict()}, "epoch": 3},
    "in a tuple": lambda net: (net.state_dict(), 3),
    "with a note among them": lambda net: {**net.state_dict(), "epoch": 3},
    "parallel": lambda net: {"state_dict": torch.nn.DataParallel(net).state_dict()},
    "compiled and parallel": lambda net: under("_orig_mod.module.", net),
    "partly compiled": lambda net: under("body._orig_mod.", net.body) | under("head.", net.head),
    "averaged": lambda net: AveragedModel(net).state_dict(),
    "without counters": lambda net: {k: v for k, v in net.state_dict().items() if "num_" not in k},
    "whole": lambda net: net,
    "twice": lambda net: {"model": net, "state_dict": net.state_dict()},
}


@pytest.mark.parametrize("how", SAVED)
def test_weights_are_found_however_they_were_saved(nets, how):
    folder = opened(SAVED[how](net := trained(nets.Net())))
    assert_answers_as(folder, net)
    assert WARNING_KEY not in metadata_of(folder)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_whole", [False, True])
def test_half_precision_is_widened(nets, dtype, is_whole):
    net = trained(nets.Net()).to(dtype)
    folder = opened(net, None) if is_whole else opened(net.state_dict())
    assert_answers_as(folder, net.float())


def test_a_file_from_a_gpu_on_windows_loads(nets, tmp_path, monkeypatch):
    net = trained(nets.Net())
    net.device = torch.device("cuda:0")

    class Folder:
        def __reduce__(self):
            return pathlib.WindowsPath, ("C:/runs",)

    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save({"model": torch.nn.DataParallel(net), "folder": Folder()}, "gpu.pth.tar")
    with zipfile.ZipFile("gpu.pth.tar") as archive:
        assert b"cuda:0" in archive.read("gpu.pth/data.pkl")
    assert_answers_as(folder := laid_out("gpu.pth.tar", tmp_path), net)
    assert mlflow.pytorch.load_model(str(folder)).device.type == "cpu"


WRITERS = {
    "old.pth": lambda net, name: torch.save(
        net.state_dict(), name, _use_new_zipfile_serialization=False
    ),
    "pytorch_model.bin": lambda net, name: torch.save(net.state_dict(), name),
    "plain.pkl": lambda net, name: pathlib.Path(name).write_bytes(pickle.dumps(net.state_dict())),
    "model.safetensors": safetensors.torch.save_model,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_of_weights_loads_with_tied_ones(nets, tmp_path, name):
    WRITERS[name](net := nets.tied(), name)
    assert_answers_as(laid_out(name, tmp_path, factory="nets:tied"), net)


def test_programs_need_no_factory(nets, tmp_path):
    net = trained(nets.Net())
    torch.jit.trace(net, ROWS).save("traced.pt")
    torch.export.save(torch.export.export(net, (ROWS,)), "net.pt2")
    for name in ("traced.pt", "net.pt2"):
        assert_answers_as(laid_out(name, tmp_path), net)
    with pytest.raises(UsageError, match=r"Leave out source\.factory"):
        laid_out("traced.pt", tmp_path, factory="nets:Net")


def test_a_parametrized_module_is_logged(nets):
    assert_answers_as(opened((net := nets.normed()).state_dict(), "nets:normed"), net)


@pytest.mark.parametrize(
    ("save", "plain"),
    [
        (lambda net, ema: {"model": net.state_dict(), "model_ema": under("module.", ema)}, "model"),
        (lambda net, ema: {"ema": {"module": ema.state_dict()}, "net": net.state_dict()}, "net"),
        (lambda net, ema: under("online_model.", net) | under("ema_model.", ema), "online_model"),
        (lambda net, ema: {"model": net, "ema": ema}, "model"),
        (lambda net, ema: {"model": net, "ema": ema.state_dict()}, "model"),
    ],
)
def test_averaged_weights_are_taken_unless_others_are_chosen(nets, save, plain):
    content = save(net := trained(nets.Net()), ema := trained(nets.Net()))
    factory = None if content.get("model") is net else "nets:Net"
    assert_answers_as(folder := opened(content, factory), ema)
    assert "source.weights" in metadata_of(folder)[WARNING_KEY]
    assert_answers_as(opened(content, factory, weights=plain), net)
    with pytest.raises(UsageError, match="has no weights 'nothing'"):
        opened(content, factory, weights="nothing")


def test_an_average_that_never_began_is_not_taken(nets):
    unstarted, net = AveragedModel(nets.Net()), trained(nets.Net())
    assert_answers_as(opened({"model": net.state_dict(), "swa": unstarted.state_dict()}), net)


def test_a_student_and_its_teacher_are_not_chosen_between(nets):
    content = {name: trained(nets.Net()).state_dict() for name in ("student", "teacher")}
    with pytest.raises(UsageError, match="several sets of weights: 'student', 'teacher'"):
        opened(content)


def test_a_part_of_the_weights_is_taken_only_when_it_is_named(nets):
    net = trained(nets.Net())
    with pytest.raises(UsageError, match=r"also has 'head.weight'.*source.weights=model.body"):
        opened({"model": net.state_dict()}, "nets:body")
    assert_answers_as(
        opened({"model": net.state_dict()}, "nets:body", weights="model.body"), net.body
    )
    folder = opened(under("model.", net) | {"criterion.weight": torch.ones(3)})
    assert_answers_as(folder, net)
    assert "inside a larger module" in metadata_of(folder)[WARNING_KEY]


def test_no_weight_may_be_missing_or_left_over(nets):
    state = trained(nets.Net()).state_dict()
    for key in (key for key in state if "num_batches" not in key):
        with pytest.raises(UsageError, match=f"the file lacks '{key}'"):
            opened(collections.OrderedDict((k, v) for k, v in state.items() if k != key))
    for key in ("scale", "head.scale", "body.9.weight"):
        with pytest.raises(UsageError, match=f"no place for '{key}'"):
            opened({**state, key: torch.tensor(2.0)})


WRAPPERS = st.lists(st.sampled_from(["module.", "_orig_mod."]), max_size=2).map("".join)


@given(WRAPPERS, st.sampled_from(["", "model.", "a.b."]), WRAPPERS, st.sets(st.integers(0, 5)))
def test_weights_under_any_wrappers_load_whole_or_not_at_all(outer, prefix, inner, lost):
    saved, module = (torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in "abc")) for _ in "ab")
    names = list(saved.state_dict())
    held = {
        f"{outer}{prefix}{name.replace('.', f'.{inner}')}": saved.state_dict()[name]
        for number, name in enumerate(names)
        if number not in lost
    }
    with pytest.raises(UsageError, match="lacks") if lost else contextlib.nullcontext():
        fill(module, {"": held}, None, "model.pt")
    assert lost or all(map(torch.equal, module.parameters(), saved.parameters()))


UNFIT = {
    "another size": (
        lambda n: n.Net().state_dict(),
        "nets:wide",
        r"head.weight.*\[3, 4\].*\[5, 4\]",
    ),
    "untied": (
        lambda n: n.tied().state_dict() | {"1.weight": torch.ones(4, 4)},
        "nets:tied",
        "ties it",
    ),
    "in 8 bits": (
        lambda n: n.Net().state_dict() | {"head.weight": torch.ones(3, 4, dtype=torch.int8)},
        "nets:Net",
        "another type for 'head.weight'",
    ),
    "no weights": (lambda n: torch.ones(3), "nets:Net", "holds no model"),
    "no factory": (lambda n: n.Net().state_dict(), None, r"--set source\.factory="),
    "a slip": (lambda n: n.Net().state_dict(), "nets:net", "Did you mean 'Net'"),
    "no code": (lambda n: n.Net().state_dict(), "elsewhere:Net", "needs the module 'elsewhere'"),
    "arguments": (lambda n: n.Net().state_dict(), "torch.nn:Linear", "takes no arguments"),
    "no module": (lambda n: n.Net().state_dict(), "builtins:dict", "it returns a dict"),
    "a path": (lambda n: n.Net().state_dict(), "nets.py:Net", "write MODULE:CALLABLE"),
}


@pytest.mark.parametrize("case", UNFIT)
def test_what_does_not_fit_is_refused_and_nothing_is_logged(module_store, nets, case):
    content, factory, message = UNFIT[case]
    torch.save(content(nets), "model.pt")
    with pytest.raises(UsageError, match=message):
        mlflow_export.export("model.pt", samples=ROWS.numpy(), options={"source.factory": factory})
    assert mlflow.search_logged_models(output_format="list") == []


def test_a_cut_file_a_disguised_pickle_and_mlflows_switch_refuse(nets, tmp_path, monkeypatch):
    torch.save(nets.Net(), "whole.pt")
    whole = (tmp_path / "whole.pt").read_bytes()
    (tmp_path / "cut.pt").write_bytes(whole[:-200])
    (tmp_path / "model.safetensors").write_bytes(whole)
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    reasons = {"cut.pt": "cut short", "model.safetensors": "is a pickle", "whole.pt": "forbids"}
    for name, reason in reasons.items():
        with pytest.raises(UsageError, match=reason):
            laid_out(name, tmp_path)


@pytest.mark.parametrize(("kind", "lost"), [("Projected", "projection"), ("Listed", "layers")])
def test_random_values_that_the_file_lacks_are_never_used(store, nets, kind, lost):
    torch.save(getattr(nets, kind)().state_dict(), "model.pt")
    options = {"source.factory": f"nets:{kind}"}
    with pytest.raises(mlflow_export.ExportError, match=f"'{lost}' is random"):
        mlflow_export.export("model.pt", samples=ROWS.numpy(), options=options).raise_for_status()


@pytest.mark.parametrize(
    ("beside", "names"),
    [
        ({"class_to_idx": {"dog": 1, "cat": 0, "fox": 2}}, ["cat", "dog", "fox"]),
        ({"classes": 3, "config": {"class_names": np.array(list("abc"))}}, ["a", "b", "c"]),
        ({"meta": {"dataset_meta": {"classes": ("a", "b", "c")}}}, ["a", "b", "c"]),
        ({"labels": [0, 2, 1]}, None),
    ],
)
def test_class_names_are_kept(nets, beside, names):
    folder = opened({"model": nets.Net().state_dict(), **beside})
    assert metadata_of(folder).get("normalization", {}).get("labels") == names


def test_the_key_follows_the_file_and_all_code_that_the_factory_imports(nets, tmp_path):
    def identity(factory="nets:Net", **options):
        options = SourceOptions(factory=factory, **options)
        return identify(tmp_path / "model.pt", ".pt", "model.pt", options).identity

    torch.save(nets.Net().state_dict(), "model.pt")
    seen = [identity(), identity("nets:Spare"), identity(weights="ema")]
    (tmp_path / "unrelated.py").write_text("A = 1")
    assert identity() == seen[0] == identity(code_paths="nets.py")
    (tmp_path / "blocks.py").write_text("from torch.nn import ReLU as activation\n")
    seen.append(identity())
    torch.save(nets.Net().state_dict(), "model.pt")
    assert len({*seen, identity()}) == 5


@pytest.mark.parametrize("name", ['"blocks"', 'f"blocks.{kind}"', '"blocks." + kind'])
def test_the_key_follows_a_module_that_is_imported_by_a_call(nets, tmp_path, name):
    (tmp_path / "late.py").write_text(f"def build(kind):\n    importlib.import_module({name})")
    assert "blocks.py" in user_code(SourceOptions(factory="late:build"))[1]


READING = """
import json, nets
def build():
    return getattr(__import__(json.load(open(SETTINGS))), "Net")()
"""


def test_files_that_the_key_cannot_follow_are_warned_of(nets, tmp_path):
    (tmp_path / "train.py").write_text(f"SETTINGS = '{tmp_path}/settings.json'{READING}")
    (tmp_path / "settings.json").write_text('"chosen"')
    (tmp_path / "chosen.py").write_text("from nets import Net")
    folder = opened(nets.Net().state_dict(), "train:build")
    del sys.modules["chosen"]
    assert "with the model (chosen.py, settings.json)" in metadata_of(folder)[WARNING_KEY]


def test_weights_that_fail_their_checksum_are_refused(nets, tmp_path):
    net = trained(nets.Net())
    weights = net.head.weight.detach().numpy().tobytes()
    torch.save(net, "whole.pt")
    torch.jit.trace(net, ROWS).save("traced.pt")
    for path in (tmp_path / "whole.pt", tmp_path / "traced.pt"):
        path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
        with pytest.raises(UsageError, match="is damaged"):
            laid_out(path.name, tmp_path)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert_answers_as(opened(net.state_dict()), net)


def test_what_a_hook_restores_is_not_said_to_be_left_out(nets):
    content = {"state_dict": nets.Net().state_dict(), "pytorch-lightning_version": "2", "heat": 2}
    assert "only the weights" in metadata_of(opened(content))[WARNING_KEY]
    warning = metadata_of(opened(content, "nets:Hooked"))[WARNING_KEY]
    assert "(heat), the export has those that on_load_checkpoint restores" in warning


TRAIN = """
import torch
from nets import Net
WIDTH = 2

class Mine(Net):
    def __init__(self):
        super().__init__(WIDTH)

net = Mine().eval()
torch.save(net, "whole.pt")
torch.save(net.state_dict(), "weights.pt")
"""


def test_a_training_script_gives_its_class_without_training_again(nets, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    runpy.run_path("train.py", run_name="__main__")
    (net := nets.Net(2).eval()).load_state_dict(torch.load("weights.pt"))
    before = (tmp_path / "weights.pt").read_bytes()
    assert_answers_as(laid_out("weights.pt", tmp_path, factory="train:Mine"), net)
    assert_answers_as(laid_out("whole.pt", tmp_path, code_paths="train.py,nets.py"), net)
    assert (tmp_path / "weights.pt").read_bytes() == before


def test_a_checkpoint_in_a_run_is_exported_and_reused(store, nets, tmp_path):
    net = trained(nets.Spare())
    content = {"model": net.state_dict(), "classes": ["a", "b", "c"], "threshold": 0.3}
    (folder := tmp_path / "logs" / "version_0" / "checkpoints").mkdir(parents=True)
    torch.save(content, folder / "epoch=1.ckpt")
    with mlflow.start_run() as run:
        mlflow.log_artifact(folder)
    uri = f"runs:/{run.info.run_id}/checkpoints/epoch=1.ckpt"
    call = {"samples": ROWS.numpy(), "options": {"source.factory": "nets:Spare"}}
    for near, file in (
        (uri.rpartition("/")[0], uri),
        ("logs", "logs/version_0/checkpoints/epoch=1"),
    ):
        with pytest.raises(UsageError, match=f"model files: {file}"):
            mlflow_export.export(near, **call)

    result = mlflow_export.export(uri, output_dir="out", **call)

    result.raise_for_status()
    got = mlflow.pyfunc.load_model(result["onnx"].model_uri).predict(3 * ROWS.numpy())
    np.testing.assert_allclose(got, net(3 * ROWS).detach(), atol=1e-5)
    assert read_json(tmp_path / "out/onnx/meta_data.json")["labels"] == ["a", "b", "c"]
    assert any("(threshold)" in warning for warning in result["onnx"].warnings)
    assert mlflow_export.export(uri, **call)["onnx"].reused
    assert (
        mlflow_export.verify(result["onnx"].model_uri, samples=2 * ROWS.numpy()).status
        == "verified"
    )
    with pytest.raises(UsageError, match=r"source\.factory is for a file of torch weights"):
        mlflow_export.export(result.source.uri, **call)


def test_rules_export_a_registered_checkpoint_again_when_its_code_changes(store, nets, tmp_path):
    (folder := tmp_path / "weights").mkdir()
    for name in ("last.pt", "best.pt"):
        torch.save((net := trained(nets.Net())).state_dict(), folder / name)
    np.save("rows.npy", ROWS.numpy())
    with mlflow.start_run() as run:
        mlflow.log_artifact(folder)
    store.create_registered_model("net")
    both, best = (
        store.create_model_version("net", f"runs:/{run.info.run_id}/weights{name}")
        for name in ("", "/best.pt")
    )
    settings = {"source.factory": "nets:Net", "source.code_paths": "nets.py,blocks.py"}
    rule = {"model": "net", "when": EVER, "samples": "rows.npy", "set": settings}
    rules = write_rules(tmp_path, rule)

    with contextlib.chdir(folder):
        mlflow_export.reconcile(rules)

    assert "one of its model files: best.pt, last.pt" in status_of(store, both)
    assert_answers_as(uri := link_of(store, best), net)
    again = mlflow_export.export("models:/net/2", samples="rows.npy", options=settings)
    assert (again["onnx"].reused, again["onnx"].model_uri) == (True, uri)
    assert again.source.uri == "models:/net/2"
    assert [found.model_uri for found in mlflow_export.list_exports("models:/net/2")] == [uri]
    assert [step.action for step in preview(read_rules(rules)) if step.model[-1] == "2"] == ["none"]
    (tmp_path / "blocks.py").write_text("from torch.nn import ReLU as activation\n")
    assert {step.action for step in preview(read_rules(rules))} == {"export"}
