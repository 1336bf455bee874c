"""Libraries that take text, from C, from Java and under the check."""

import json
import os
import shutil
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models

from mlflow_export.jobs.convert import ConvertJob
from mlflow_export.records.manifest import Calling, Check, Manifest, Tolerance
from mlflow_export.records.reading import Reading
from mlflow_export.targets.tvm.android.emulation import write_aliases
from mlflow_export.targets.tvm.android.runners import android_runners
from mlflow_export.targets.tvm.convert import convert_android
from mlflow_export.targets.tvm.interface import Interface
from mlflow_export.targets.tvm.platforms import host_platform
from mlflow_export.targets.tvm.probe import first_divergence
from mlflow_export.targets.tvm.text.plan import plan_text
from mlflow_export.targets.tvm.text.trials import TEXTS
from mlflow_export.targets.tvm.toolchain import Toolchain
from mlflow_export.workers.check.text import check_text
from tests.targets.tvm.exports import ABIS, FIXTURES, NATIVE_ABI, Export, _specs, graph
from tests.targets.tvm.text.wordpieces import wordpiece

pytestmark = pytest.mark.slow

LENGTH, PAD = 12, 3
READING = Reading(pairs="optional", cut_at=64, most=64)
JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def export(tokenizer, directory, abis):
    """A batch of two, of a graph whose answer changes with every value of each input."""
    model = graph(
        """(int64[2, 12] attention_mask, int64[2, 12] input_ids, int64[2, 12] token_type_ids)
            => (int64[2] label, float[2, 3] scores) {
            a = Gather(words, input_ids)
            b = Gather(masks, attention_mask)
            c = Gather(types, token_type_ids)
            all = Sum(a, b, c)
            flat = Flatten(all)
            scores = MatMul(flat, dense)
            label = ArgMax<axis = 1, keepdims = 0>(scores)
        }""",
        words=(200, 4),
        masks=(2, 4),
        types=(2, 4),
        dense=(4 * LENGTH, 3),
    )
    (directory / "export/tokenizer").mkdir(parents=True)
    (directory / "scratch").mkdir()
    tokenizer.enable_truncation(5)  # As a last call leaves them, and the source does not use them.
    tokenizer.enable_padding(length=7)
    tokenizer.save(str(directory / "export/tokenizer/tokenizer.json"))
    onnx.save(model, directory / "source.onnx")
    job = ConvertJob(
        folder=directory / "export",
        scratch=directory / "scratch",
        name="reader",
        options={"abis": abis},
        onnx=directory / "source.onnx",
        saved_model=None,
        inputs=_specs(model.graph.input),
        outputs=_specs(model.graph.output),
        calling=Calling(settings={"light": True, "pad_id": PAD, "text": READING.model_dump()}),
        metadata={},
        cases=directory / "cases",
        tolerance=Tolerance(rtol=1e-3, atol=1e-4),
    )
    return Export(job, convert_android(job))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return export(wordpiece(), tmp_path_factory.mktemp("reader"), ABIS)


@pytest.fixture(scope="module")
def home(reader, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with zipfile.ZipFile(reader.folder / "reader.aar") as archive:
        (home / "libreader.so").write_bytes(archive.read(f"jni/{NATIVE_ABI}/libreader.so"))
        archive.extract("classes.jar", home)
        assert not any("tokenizer" in name for name in archive.namelist())
    write_aliases(Toolchain(host_platform(), home / "objects"), home)
    return home


def scores_for(reader, *texts):
    found = wordpiece().encode(*texts)
    found.pad(LENGTH, pad_id=PAD)
    rows = found.ids, found.attention_mask, found.type_ids
    names = "input_ids", "attention_mask", "token_type_ids"
    inputs = {name: np.array([row] * 2) for name, row in zip(names, rows, strict=True)}
    return reader.answer(inputs)["scores"][0]


def checked(reader, runner, folder=None, **settings):
    calling = Calling(settings=reader.job.calling.settings | settings)
    manifest = Manifest.model_construct(**dict(reader.converted), calling=calling)
    passed = Check(executed_on="host", rows=1, max_abs_error=0)
    return check_text(folder or reader.folder, runner, manifest, passed)


def test_every_build_passes_the_check(reader):
    runners = android_runners(reader.folder, reader.manifest, reader.job.scratch, None)
    assert [own.executed_on for own in runners].count("qemu") == 2
    assert [checked(reader, own).problem for own in runners] == [None] * 4
    assert reader.converted.notes == (
        "The library takes text of up to 12 tokens, and refuses a longer one.",
    )


def test_the_check_finds_another_tokenizer_cut_or_padding(reader, tmp_path):
    twin = android_runners(reader.folder, reader.manifest, reader.job.scratch, None)[0]
    shutil.copytree(reader.folder / "tokenizer", tmp_path / "tokenizer")
    path = tmp_path / "tokenizer/tokenizer.json"
    path.write_text(path.read_text().replace('"strip_accents": null', '"strip_accents": false'))
    cut_sooner = READING.model_copy(update={"cut_at": LENGTH}).model_dump()

    assert "For the text 'D\\xe9j\\xe0 vu" in checked(reader, twin, tmp_path).problem
    assert "13 tokens" in checked(reader, twin, text=cut_sooner).problem
    assert "`run_text` does not give" in checked(reader, twin, pad_id=0).problem


def test_a_fault_in_a_text_models_graph_can_be_looked_for(reader):
    rows = {spec.name: np.ones(spec.shape, np.int64) for spec in reader.job.inputs}
    wanted = {"scores": reader.answer(rows)["scores"]}
    assert first_divergence(reader.job, wanted, rows, lambda *_: False) == "scores"


def test_c_gets_tokens_and_an_answer_or_a_refusal(reader, home):
    command = ["gcc", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined"]
    command += [f"-I{reader.folder}/include", FIXTURES / "reading.c", home / "libreader.so"]
    subprocess.run([*command, f"-Wl,-rpath-link={home}", "-o", home / "reading"], check=True)

    def said(text):
        words = subprocess.check_output([home / "reading", text], env={"LD_LIBRARY_PATH": home})
        return [*map(float, words.split())]

    want = [0, 5, 2, 3, 0, *scores_for(reader, "Ée FILM")]
    np.testing.assert_allclose(said("Ée FILM"), want, rtol=1e-4)
    np.testing.assert_allclose(said("a " * 10)[4:], [0, *scores_for(reader, "a " * 10)], rtol=1e-4)
    assert said("a " * 11) == [4, 13, 2, 3, 4, 0, 0, 0]


def units(text):
    return text.encode("utf-16-be").hex()


@pytest.fixture(scope="module")
def app(home):
    tool = [f"-J{option}" for option in JVM]
    command = ["javac", *tool, "-cp", "classes.jar", "-d", ".", FIXTURES / "Reader.java"]
    subprocess.run(command, cwd=home, check=True)
    command = ["java", *JVM, "-Xcheck:jni", "-cp", ".:classes.jar", "Reader", *map(units, TEXTS)]
    environment = os.environ | {"LD_LIBRARY_PATH": str(home)}
    said = subprocess.check_output(command, env=environment, cwd=home, text=True, timeout=300)
    assert "WARNING" not in said
    return dict(line.split("\t") for line in said.splitlines())


def test_java_gets_the_tokens_with_offsets_in_its_own_string(app):
    tokenizer = wordpiece()
    tokenizer.enable_truncation(READING.cut_at)
    for text in TEXTS:
        found = tokenizer.encode(text, text or None)
        numbers = (
            [-1 if n is None else n for n in own] for own in (found.sequence_ids, found.word_ids)
        )
        places = [[len(units(text[:at])) // 4 for at in own] for own in found.offsets]
        want = np.column_stack([found.ids, found.type_ids, *numbers, places])
        assert json.loads(app[units(text)]) == want.tolist()


def test_java_gets_the_answer_for_a_text_and_for_a_pair(app, reader):
    size, scores = json.loads(app["pair"])
    np.testing.assert_allclose(json.loads(app["one"]), scores_for(reader, "Good film"), rtol=1e-4)
    np.testing.assert_allclose(scores, scores_for(reader, "Good film", "a b"), rtol=1e-4)
    assert (size, app["most"]) == (7, "12")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("too long", "IllegalArgumentException: The text has 13 tokens, and this export takes 12"),
        ("huge", "IllegalArgumentException: A text has over 1,000,000 characters"),
        ("half a pair", "IllegalArgumentException: A text has half of a surrogate pair"),
        ("null", "IllegalArgumentException: text is null"),
        ("no such token", "IndexOutOfBoundsException"),
        ("closed", "IllegalStateException"),
    ],
)
def test_java_throws(app, case, message):
    assert message in app[case]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"light": False}, "tokenizer.json alone does not give the source's tokens"),
        ({"text": None}, "its prompt repeats the text"),
        ({"text": {"pad_to": LENGTH, "pad_side": "left"}}, "the source pads on the left"),
        ({"padding_matters": True}, "padding changes the model's answers"),
    ],
)
def test_a_source_that_reads_text_in_another_way_gets_no_text_entry(reader, settings, reason):
    calling = Calling(settings=reader.job.calling.settings | settings)
    interface = Interface("reader", reader.converted.inputs, reader.converted.outputs, (), rows=2)
    plan = plan_text(reader.job.model_copy(update={"calling": calling}), interface, True)
    assert (plan.text, plan.asset.name) == (None, "tokenizer.json")
    assert reason in plan.notes[0]


def test_another_kind_of_tokenizer_goes_in_the_assets(tmp_path):
    done = export(Tokenizer(models.BPE({"a": 0}, [])), tmp_path, [NATIVE_ABI])
    asset = "mlflow_export/reader/tokenizer.json"
    with zipfile.ZipFile(done.folder / "reader.aar") as archive:
        content = archive.read(f"assets/{asset}")
    assert content == (done.folder / "tokenizer/tokenizer.json").read_bytes()
    assert "BPE, not WordPiece" in done.converted.notes[0]
    assert asset in done.converted.notes[0]
    assert "text" not in done.converted.details
    assert "run_text" not in (done.folder / "include/reader.h").read_text()
