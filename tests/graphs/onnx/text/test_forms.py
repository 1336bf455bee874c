"""Each recipe in ONNX operators, against the loader's own steps."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from mlflow_export.graphs.onnx import guards
from mlflow_export.graphs.onnx.builder import concat
from mlflow_export.graphs.onnx.recipes import derived
from mlflow_export.runtime import dates
from mlflow_export.runtime.blanks import RESERVED, spelled
from mlflow_export.sources.tabular.rules.tokens import numbered
from mlflow_export.targets.onnx.recipes import without_recipes
from tests.graphs.onnx.text import samples
from tests.graphs.onnx.text.graphs import SPELLINGS, graph_of, text_input
from tests.graphs.onnx.text.samples import REFUSED, STEPS, name_of, step

VALUES = [*samples.texts(400, seed=1), None, np.nan]
ALL = [own for own, _ in STEPS] + [step("fill", none="a", nan=None), step("fill", nan="")]


def session_for(build, specs, opset=18):
    """Nothing raises in it: its outputs after the first say where each guard would."""
    model = graph_of(build, specs, opset)
    assert without_recipes(model, specs) == (None, ())
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    failed = [value for value, _ in guards.detach(model.graph)]
    model.graph.outputs.extend(failed)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options)


def assert_as_the_loader(recipes, values, rtol=0.0):
    """A text is looked up among two thirds of those that come out, and the three blanks."""
    wanted = []

    def build(column):
        results = []
        for steps in recipes:
            result, own = derived(column, steps), samples.references(steps, values)
            if result.dtype == object:
                own = [t if t is REFUSED else spelled([t], RESERVED)[0] for t in own]
                keys = sorted({*own, *RESERVED.values()} - {REFUSED})
                places = {k: n for n, k in enumerate(keys) if n % 3 or "export:" in k}
                result = numbered(result, places)
                own = [text if text is REFUSED else places.get(text, -1) for text in own]
            results.append(result.cast(np.float64))
            wanted.append(own)
        return {"out": concat(results)}

    session = session_for(build, [text_input("text")])
    rows = spelled(values, SPELLINGS)[:, None]
    is_refused = np.array([REFUSED in row for row in zip(*wanted, strict=True)])
    table = np.array([[0 if own is REFUSED else own for own in column] for column in wanted]).T
    for part in (slice(None), slice(1), slice(-1, None)):  # all, and batches without a character
        got, *failed = session.run(None, {"text": rows[part]})
        np.testing.assert_array_equal(
            np.ravel(sum(failed, got[:, :1] > np.inf)) > 0, is_refused[part]
        )
        same = np.isclose(got, table[part], rtol, 0, equal_nan=True).all(axis=1) | is_refused[part]
        assert not [(values[part][n], got[n], table[part][n]) for n in np.flatnonzero(~same)]


@pytest.mark.parametrize("own", ALL, ids=name_of)
def test_a_step_in_the_graph_answers_as_the_loader(own):
    assert_as_the_loader([[own]], VALUES)


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_steps_that_share_an_alphabet_answer_as_the_loader(seed):
    rng = np.random.default_rng(seed)
    on_text = [own for own in ALL if samples.gives_text(own)]
    cases = [step(op, engine="python") for op in ("upper", "casefold", "title")]
    first = [*rng.choice(cases, 2), *rng.choice(on_text, 1)]
    cheap = [own for own in ALL if not own["op"].startswith("is") and "pattern" not in own]
    chains = [[*rng.permutation(first)[:size], rng.choice(cheap)] for size in (1, 2, 3, 3)]
    assert_as_the_loader(chains, VALUES)


def test_a_number_is_exact_up_to_fifteen_digits_and_else_next_to_it():
    values = [*samples.numbers(600), "0.30000000000000004", "1" * 40, f"0.{'0' * 40}1e41", None]
    recipes = [[step("number")], [step("not_number")]]
    assert_as_the_loader(recipes, values, rtol=5e-16)
    assert_as_the_loader(recipes, [v for v in values[:-4] if "e" not in v.lower() and len(v) < 16])


@pytest.mark.parametrize(
    ("form", "utc"), [(None, False), (None, True), *((form, False) for form in samples.FORMATS)]
)
def test_the_parts_of_a_written_date_are_the_loaders(form, utc):
    values = samples.formatted_dates(form, 1500) if form else samples.iso_dates(3000)
    recipes = [[step("date", part=part, format=form, utc=utc)] for part in dates.Date._fields]
    assert_as_the_loader(recipes, [*values, None, np.nan])


@pytest.mark.parametrize("unit", dates.PER_SECOND)
def test_the_parts_of_a_count_of_ticks_are_the_loaders(unit):
    rng = np.random.default_rng(0)
    counts = rng.integers(-(2**63), 2**63, 500) >> rng.integers(64, size=500)
    counts = np.r_[counts, -(2**63), 1 - 2**63, 2**63 - 1, 0, -1][:, None]
    steps = [step("date", part=part, unit=unit) for part in dates.Date._fields]
    spec = text_input("when").model_copy(update={"dtype": "int64", "blanks": None, "unit": unit})
    session = session_for(lambda x: {"out": concat([derived(x, [own]) for own in steps])}, [spec])
    (got,) = session.run(None, {"when": counts})
    np.testing.assert_array_equal(got, np.hstack(dates.from_count(counts, unit)))


def test_two_joined_columns_are_missing_if_either_is():
    def build(first, second):
        steps = [step("append", text="_"), step("join"), step("upper")]
        crossed = derived(first, steps, derived(second, [step("strip")]))
        return {"out": numbered(crossed, {"A_B": 0, "A_": 1, RESERVED["nan"]: 2})}

    session = session_for(build, [text_input("a"), text_input("b")])
    pairs = [("a", " b "), ("a", ""), ("a_", "b"), (None, "b"), ("a", np.nan)]
    a, b = spelled(pairs, SPELLINGS).T[:, :, None]
    assert session.run(None, {"a": a, "b": b})[0].ravel().tolist() == [0, 1, -1, 2, 2]


def test_a_text_that_is_returned_is_made_of_whole_strings():
    steps = [step("fill", none="N"), step("lower", engine="python"), step("prepend", text="<")]
    changed = [c for c in map(chr, range(0x20000)) if c != c.lower()]
    values = [*VALUES, *changed]

    def build(first, second):
        joined = derived(first, [step("append", text=" "), step("join")], second)
        return {"out": concat([derived(first, steps), joined])}

    session = session_for(build, [text_input("a"), text_input("b")], opset=20)
    rows = spelled(values, SPELLINGS)[:, None]
    got, *failed = session.run(None, {"a": rows, "b": rows[::-1]})
    for row, first, second, refused in zip(got, values, values[::-1], sum(failed), strict=True):
        assert bool(refused) == bool({*str(first)} & {*"İΣ"})
        lowered = "<n" if first is None else f"<{first.lower()}" if first == first else np.nan
        joined = f"{first} {second}" if {type(first), type(second)} == {str} else np.nan
        assert refused or row.tolist() == spelled([lowered, joined], RESERVED).tolist()
