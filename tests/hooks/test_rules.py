import json
import os
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export import UsageError
from mlflow_export.hooks.rules import RulesFile, When, read_rules
from mlflow_export.hooks.rules_schema import load_yaml

RULES = """\
version: 1
rules:
  - model: "fraud-*"  # and café
    when: {stage: Production}
    to: [onnx, openvino]
    set: {onnx.opset: 18}
  - model: churn
    when:
      alias: champion
"""
ONE = "version: 1\nrules:\n  - model: m\n    when: {alias: a}\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "rules.yaml").write_bytes(data)
        return read_rules(tmp_path / "rules.yaml")

    return read


def meaning(rules):
    return [(rule.model, rule.when, dict(rule.recipes)) for rule in rules]


def test_rules_name_models_conditions_and_targets(read):
    fraud, churn = read(RULES)
    assert (fraud.line, fraud.when, list(fraud.recipes)) == (
        3,
        When(stage="Production"),
        ["onnx", "openvino"],
    )
    assert fraud.request.targets[0].options.opset == 18
    assert [fraud.covers(name) for name in ("fraud-eu", "Fraud-eu", "x-fraud-")] == [1, 0, 0]
    assert (churn.when, list(churn.recipes)) == (When(alias="champion"), ["onnx"])


@pytest.mark.parametrize(
    "saved",
    [
        RULES.encode("utf-8-sig"),
        RULES.replace("\n", "\r\n").encode("utf-16"),
        RULES.encode("utf-16-be"),
        RULES.replace("\n", "\r").encode("cp1252"),
        RULES.replace("  ", "\t"),
        RULES.replace("\n  ", "\n\t"),
        RULES.replace(": ", ":\t").replace("\n", "\t\n"),
        RULES.replace(" ", "\N{NO-BREAK SPACE}"),
        f"---\n{RULES}...",
        RULES.replace("Production", "production").replace("[onnx, openvino]", "onnx,openvino"),
        RULES.replace("{onnx.opset: 18}", "{onnx: {opset: '18'}}"),
        json.dumps(yaml.safe_load(RULES), indent="\t"),
    ],
    ids=lambda _: "",
)
def test_a_file_means_the_same_however_it_was_saved(read, saved):
    assert meaning(read(saved)) == meaning(read(RULES))


def test_names_that_look_like_numbers_or_booleans_stay_as_typed(read):
    (rule,) = read(ONE.replace("model: m", "model: 1.10").replace("alias: a", "alias: no"))
    assert (rule.model, rule.when.alias) == ("1.10", "no")


@pytest.mark.parametrize(
    ("written", "hour"),
    [("2027-01-01", 0), ("'2027-01-01 09:00'", 9), ("2027-01-01T09:00+02:00", 7)],
)
def test_a_date_is_in_utc_unless_it_says_otherwise(read, written, hour):
    (rule,) = read(ONE.replace("{alias: a}", f"\n      created_since: {written}"))
    assert rule.when.created_since == datetime(2027, 1, 1, hour, tzinfo=UTC)


def test_anchors_and_merge_keys_share_settings(read):
    first, second = read(
        "version: 1\nrules:\n- &base {model: a, when: {alias: x}, to: openvino}\n"
        "- {<<: *base, model: b}\n"
    )
    assert (second.model, second.when, second.recipes) == ("b", first.when, first.recipes)


@pytest.mark.parametrize("place", ["labels: names.txt", "set: {labels: names.txt}"])
def test_files_are_relative_to_the_rules_file(read, tmp_path, place):
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    (tmp_path / "rows.csv").write_text("a\n1\n")
    (rule,) = read(f"{ONE}    samples: rows.csv\n    {place}\n")
    assert rule.request.samples == tmp_path / "rows.csv"
    assert rule.request.given.labels == ("cat", "dog")


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "must be a mapping"),
        ("rules: []", 1, "needs the key 'version'"),
        (ONE.replace("1", "2"), 1, "only 'version: 1'"),
        ("version: 1\nrules:\n", 2, "lists no rules"),
        (ONE.replace("when", "wen"), 4, "Did you mean 'when'"),
        (ONE.replace("    when: {alias: a}\n", ""), 3, "needs the key 'when'"),
        (ONE.replace("alias: a", "stage: Prodution"), 4, "Did you mean 'Production'"),
        (ONE.replace("alias: a", "alias: a, stage: Staging"), 4, "exactly one"),
        (ONE.replace("{alias: a}", "Production"), 4, "exactly one"),
        (ONE.replace("alias: a", "alias: '@a'"), 4, "no alias"),
        (ONE.replace("alias: a", "created_since: 01/02/2027"), 4, "year first"),
        (ONE.replace("alias: a", "created_since: 2027-02-30"), 4, "year first"),
        (ONE.replace("model: m", "model: *"), 3, "in quotes"),
        (ONE.replace("model: m", "model: \u201cm*\u201d"), 3, "typographic"),
        (ONE.replace("model: m", "model:"), 3, "takes one value"),
        (ONE.replace("model: m", "model: !!python/name:os.getcwd ''"), 3, "means nothing"),
        (ONE + "    model: n\n", 5, "also on line 3"),
        (ONE + "    to: [onnx, openvno]\n", 5, "Did you mean 'openvino'"),
        (ONE + "    to: []\n", 5, "No target"),
        (ONE + "    to: [onnx\n    set: {}\n", 5, "not YAML"),
        (ONE + "    set:\n      onnx.opset: 18\n      onnx.opst: 1\n", 7, "Did you mean 'opset'"),
        (
            ONE + "    set:\n      check.rtol: 0.1\n      onnx:\n        opset: new\n",
            8,
            "opset=new",
        ),
        (ONE + "    set: {onnx.opset=18}\n", 5, "has no value"),
        (ONE + "    to: onnx\n    samples: nowhere.csv\n", 6, "nowhere.csv"),
        (ONE + "    labels: nowhere.txt\n", 5, "nowhere.txt"),
        (ONE + "---\n" + ONE, 5, "single document"),
        (ONE + "\x07", 5, "control character"),
        ("a:\n  b:\n\tc: 1\n", 3, "how wide a tab is"),
        ("\n" + "[" * 100_000, 2, "nested"),
        ("rules: &r [*r]", 1, "nested"),
        (BOMB, 1, "100,000 values"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read, text, line, cause):
    with pytest.raises(UsageError, match=rf"(?s)rules\.yaml, line {line}: .*{cause}"):
        read(text)


def test_a_huge_file_is_refused_unread(read):
    with pytest.raises(UsageError, match="limit of 1 MB"):
        read(ONE + "#" * (1 << 20))


@given(
    st.integers(0, len(RULES)),
    st.integers(0, 8),
    st.text(" \t\n:-[]{}*&!|>'\"%#?,<=~a1", max_size=4),
)
def test_any_slip_is_read_or_refused_with_a_line(tmp_path_factory, at, cut, typed):
    path = tmp_path_factory.getbasetemp() / "slip.yaml"
    path.write_text(RULES[:at] + typed + RULES[at + cut :], "utf-8")
    try:
        assert read_rules(path)
    except UsageError as error:
        assert ", line " in str(error)


_WORDS = st.text("ab1:#- ", min_size=1, max_size=4)


@given(st.recursive(_WORDS, lambda v: st.lists(v) | st.dictionaries(_WORDS, v), max_leaves=8))
def test_the_tree_holds_what_pyyaml_wrote(content):
    assert load_yaml(yaml.safe_dump(content))[0] == content


def test_a_change_to_the_rules_or_a_file_they_name_is_noticed(tmp_path):
    (labels := tmp_path / "names.txt").write_text("cat\n")
    (path := tmp_path / "rules.yaml").write_text(ONE + "    labels: names.txt\n")
    rules = RulesFile(path)
    assert not rules.refresh()
    labels.write_text("dog\n")
    os.utime(labels, (1, 1))
    assert rules.refresh() and rules.rules[0].request.given.labels == ("dog",)
    path.write_text("version: 1")
    with pytest.raises(UsageError):
        rules.refresh()
    assert rules.rules[0].model == "m"
