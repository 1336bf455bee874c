import numpy as np
import onnx.parser
import pytest

from benchmarks.sweep.probes import (
    NON_FINITE,
    TOO_LARGE,
    Feed,
    Probe,
    Verdict,
    cut_out,
    judge,
    merged,
)
from benchmarks.sweep.running import judge_all, judge_here
from benchmarks.sweep.table import write_section

X = np.array([-1, 0, 2], np.float32)


def probe(operator, wanted):
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[3] x) => (float[3] y)'
    text += f"{{y = {operator}(x)}}"
    return Probe(operator, onnx.parser.parse_model(text), [Feed("ordinary", [X], [wanted])])


def test_only_finite_and_specified_answers_are_judged():
    wanted, noise = np.array([np.nan, 1, 1]), np.array([0, np.inf, 0])
    feeds = [Feed(NON_FINITE, [X], [wanted], [noise])]
    assert judge(feeds, [[np.array([5, 5, 1.0])]]).status == "right"
    assert judge(feeds, [[np.array([5, 5, np.nan])]]).status == "differs"
    assert judge(feeds, [[np.array([5, 5, np.nan])]], [NON_FINITE]).status == "limit"


def test_an_overflow_that_the_graph_reports_is_a_limit_and_no_other_error_is():
    feeds = [Feed("negative", [X], [X])]
    assert judge(feeds, [RuntimeError(f"Node '{TOO_LARGE} in Mul'")]).status == "limit"
    assert judge(feeds, [RuntimeError("out of memory")]).status == "differs"


def test_graphs_come_out_of_a_batch_the_same_wherever_they_stood():
    graphs = [probe("Relu", X).graph, probe("Neg", X).graph]
    forward, backward = (cut_out(merged(g), [(1, 1)] * 2) for g in (graphs, graphs[::-1]))
    assert forward == backward[::-1]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnx", "openvino", "tvm", "default openvino"])
def test_each_probe_of_a_batch_gets_its_own_verdict(target):
    probes = [probe("Neg", -X), probe("Nonsense", X), probe("Relu", X)]
    assert [v.status for v in judge_here(probes, target)] == ["right", "refused", "differs"]


@pytest.mark.slow
def test_verdicts_are_remembered(tmp_path):
    cache, probes = tmp_path / "verdicts.json", [probe("Neg", -X)]
    assert judge_all(probes, "default onnx", cache) == [Verdict("right")]
    cache.write_text(cache.read_text().replace("right", "limit"))
    assert judge_all(probes, "default onnx", cache) == [Verdict("limit")]


def test_the_table_replaces_its_own_section_only(tmp_path):
    (page := tmp_path / "page.md").write_text("a\n<!-- x: start -->old<!-- x: end -->\nb")
    write_section("x", {"onnx": {"log": Verdict("differs", ("tiny",))}}, page)
    text = page.read_text()
    assert (text[0], text[-1], "old" in text) == ("a", "b", False)
    assert "| `log` | onnx | tiny |" in text
