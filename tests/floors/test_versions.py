"""The environment of `make test-floors`, and what differs because its packages are old."""

import sys
import tomllib
from importlib import metadata
from pathlib import Path

import mlflow
import numpy as np
import pytest
import tokenizers
import transformers
from packaging.requirements import Requirement
from packaging.version import Version
from sentence_transformers import SentenceTransformer

import mlflow_export
from mlflow_export.sources.transformers.sentence_parts import modules
from mlflow_export.system import switches
from tests.support import text_models, tiny
from tests.support.commands import cli, run


def test_every_dependency_is_at_its_floor():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    groups = (project["dependencies"], *project["optional-dependencies"].values())
    floors = {
        needed.name: Version(bound.version)
        for needed in (Requirement(line) for group in groups for line in group)
        for bound in needed.specifier
        if bound.operator == ">=" and (needed.marker is None or needed.marker.evaluate())
    }
    assert {name: Version(metadata.version(name)) for name in floors} == floors


def test_doctor_finds_every_route_ready_and_no_import_warns(tmp_path):
    done = cli("doctor")
    assert "missing" not in done.stdout.partition("program")[0]
    assert done.stderr == run(sys.executable, "-c", "import requests", cwd=tmp_path).stderr == ""


@pytest.mark.parametrize("switch", [switches.CODE, switches.PICKLES])
def test_a_switch_that_mlflow_lacks_is_not_ignored(store, inline, monkeypatch, switch):
    uri = tiny.log().model_uri
    monkeypatch.setenv(switch, "false")
    with pytest.raises(mlflow_export.UsageError, match=f"{switch} is false, but MLflow"):
        mlflow_export.export(uri)


def test_an_embedding_model_strips_its_texts_and_leaves_out_its_prompt(store, tmp_path):
    """White space matters to this tokenizer, which has a token for each character."""
    letters = ["[PAD]", "[UNK]", *" abcdefgilmnoqruy:"]
    own = tokenizers.Tokenizer(
        tokenizers.models.BPE(
            {letter: n for n, letter in enumerate(letters)}, [], unk_token="[UNK]"
        )
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, pad_token="[PAD]", unk_token="[UNK]"
    ).save_pretrained(tmp_path)
    text_models.bert(transformers.BertModel).save_pretrained(tmp_path)
    pooling = modules.Pooling(16, pooling_mode_max_tokens=True, include_prompt=False)
    model = SentenceTransformer(
        modules=[modules.Transformer(str(tmp_path), max_seq_length=32), pooling],
        prompts={"query": "query: "},
        default_prompt_name="query",
        device="cpu",
    )

    exported = text_models.exported(text_models.log(model, "sentence_transformers"))

    texts = ["good film  ", " a\n", text_models.OVERLONG]
    np.testing.assert_allclose(exported.predict(texts), model.encode(texts), 1e-4, 1e-4)


def test_a_newer_mlflows_format_is_named_as_a_cause(store, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "model.skops").write_bytes(b"PK")
    flavor = {"pickled_model": "model.skops", "serialization_format": "skops"}
    described = mlflow.models.Model(flavors={"sklearn": flavor}, mlflow_version="3.18.2")
    described.save(folder / "MLmodel")
    done = cli("convert", folder, "--no-publish", status=1)
    assert "logged by MLflow 3.18.2" in " ".join((done.stdout + done.stderr).split())
