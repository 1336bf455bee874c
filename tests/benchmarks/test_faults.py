"""The benchmark of planted faults, on small ONNX sources, which need no framework."""

import mlflow.onnx
import numpy as np
import onnx
import pytest

from benchmarks.faults.__main__ import report
from benchmarks.faults.planting import possible_faults
from benchmarks.faults.search import Search
from benchmarks.faults.slips import SLIPS
from benchmarks.faults.subject import Subject, Verdict
from benchmarks.faults.trials import Trial, chosen_faults
from tests.support.graphs import save_graph

CONSTANTS = {
    **{
        "zero": 0.0,
        "eps": 1e-6,
        "limit": 65.0,
        "debt": -3.0,
    },
    **{
        "seven": np.int64(7),
        "top": np.int64(2**40),
        "axis": np.array([1]),
        "ends": np.array([0, 1, 0, 1]),
    },
}
EVERY_KIND = """g (float[N,3] x, int64[N,2] ids) => (
        float[N,3] shares, float[N,3] logs, float[N,3] steps, float[N,5] soft, int64[N,2] day) {
    gaps = IsNaN(x)  filled = Where(gaps, limit, x)  size = Abs(filled)
    total = ReduceSum(size, axis)  guarded = Add(total, eps)  shares = Div(filled, guarded)
    above = Greater(filled, zero)  log = Log(filled)  logs = Where(above, log, debt)
    steps = Round(filled)
    wide = Pad<mode="edge">(filled, ends)  soft = Softmax(wide)
    held = Min(ids, top)  day = Mod(held, seven)
}"""


def subject_of(folder, text, example, **weights):
    used = {name: value for name, value in CONSTANTS.items() if name in text}
    model = onnx.load(save_graph(folder / "model.onnx", text, **used, **weights))
    settings = {"pip_requirements": [], "save_as_external_data": False}
    mlflow.onnx.save_model(model, folder / "source", input_example=example, **settings)
    subject = Subject(folder / "source", "onnx", folder)
    assert subject.clean_verdict == Verdict(refused=False)
    return subject


def positive(columns):
    return np.random.default_rng(0).uniform(1, 9, (3, columns)).astype(np.float32)


def missed(subject, kind):
    faults = possible_faults(subject.clean, SLIPS)[kind]
    assert faults
    return [str(own) for own in faults if not subject.check(own.plant(subject.clean)).refused]


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    example = {"x": positive(3), "ids": np.array([[3, 40], [11, 9], [25, 70]])}
    subject = subject_of(tmp_path_factory.mktemp("faults"), EVERY_KIND, example)
    return subject, Search(subject, rows=6000)


@pytest.mark.parametrize("kind", SLIPS)
def test_faults_that_the_search_confirms_are_refused(every_kind, kind):
    subject, search = every_kind
    faults = [fault for fault in chosen_faults(subject.clean, seed=0) if fault.kind == kind]
    graphs = (fault.plant(subject.clean) for fault in faults[:3])
    verdicts = [subject.check(graph) for graph in graphs if search.witness(graph)]
    assert verdicts
    assert all(verdict.refused for verdict in verdicts)


def test_search_finds_a_row_for_a_fault_and_none_for_the_clean_graph(every_kind):
    subject, search = every_kind
    faults = possible_faults(subject.clean, SLIPS)["lost clip"]
    assert search.witness(subject.clean) is None
    assert not subject.check(subject.clean).refused
    (unbounded,) = (fault for fault in faults if fault.spot.op == "Min")
    graph = unbounded.plant(subject.clean)
    assert "Min" not in {node.op_type for node in graph.graph.node}
    assert search.witness(graph).inputs["ids"].max() > 2**40


def test_comparison_that_matters_only_where_another_holds_is_checked(tmp_path):
    text = """g (float[N,3] x) => (float[N,1] y) {
        age, balance, offer = Split<axis=1, num_outputs=3>(x)
        old = GreaterOrEqual(age, limit)  owing = Less(balance, debt)  both = And(old, owing)
        y = Where(both, offer, zero)
    }"""
    assert not missed(subject_of(tmp_path, text, positive(3)), "> for >=")


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("wrong rounding", "y{0} = Round(c{0})"),
        ("> for >=", "m{0} = Greater(c{0}, limit) y{0} = Cast<to=1>(m{0})"),
        ("select as arithmetic", "m{0} = IsNaN(c{0}) y{0} = Where(m{0}, limit, c{0})"),
    ],
)
def test_single_columns_of_a_wide_table_are_checked(tmp_path, kind, body):
    columns = {f"i{number}": np.array([53 * number + 20]) for number in range(4)}
    nodes = " ".join(f"c{n} = Gather<axis=1>(x, i{n}) {body.format(n)}" for n in range(4))
    text = f"""g (float[N,200] x) => (float[N,1] y) {{
        {nodes} y = Sum(y0, y1, y2, y3)
    }}"""
    assert not missed(subject_of(tmp_path, text, positive(200), **columns), kind)


def test_report_counts_only_faults_that_change_an_answer_and_lists_the_misses():
    verdicts = {"Min": Verdict(True, ("large",)), "Max": Verdict(False), "Abs": None}
    trials = [Trial("net", "lost clip", op, own and "a row", own) for op, own in verdicts.items()]
    assert "| all | 3 | 2 | 1 (50.0 %) | 1 |" in (text := report(trials))
    assert text.endswith("Missed:\n\n- net, Max. a row")
