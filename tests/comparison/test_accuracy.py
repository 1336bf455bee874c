import numpy as np
import pytest
from scipy.stats import multinomial

from mlflow_export.comparison.accuracy import AccuracyJudge, paired_interval
from mlflow_export.errors import UsageError
from mlflow_export.jobs.accuracy import AccuracyBar, Truth
from mlflow_export.samples.cases import Case

CLASSES = np.arange(90) % 3
SCORES = np.eye(3)[CLASSES] * 4 - 1
HALVES = np.arange(90) % 2
FIFTHS = np.arange(90) % 5
PETS = ("cat", "guinea pig", "dog")


@pytest.fixture
def measure(tmp_path):
    def measure(outputs, answers, export=None, **truth):
        path = tmp_path / "truth.json"
        path.write_text(Truth(column="y", answers=map(str, answers), **truth).model_dump_json())
        cases = [Case("samples", 0, {"x": np.zeros(90)}, outputs)]
        judge = AccuracyJudge(AccuracyBar(truth=path, max_drop=0.01), cases, (), batched=True)
        return judge.measure(cases, [outputs | (export or {})])

    return measure


def test_the_interval_has_a_width_where_no_row_changes():
    z_squared = 1.959964**2
    bound = z_squared / (100 + z_squared)
    assert paired_interval(0, 0, 100) == pytest.approx((-bound, bound))


@pytest.mark.parametrize(("lost", "gained", "rows"), [(0.03, 0.01, 200), (0.2, 0.1, 50)])
def test_the_interval_holds_the_true_drop_19_times_in_20(lost, gained, rows):
    outcomes = [(b, c, rows - b - c) for b in range(26) for c in range(20)]
    chances = multinomial.pmf(outcomes, rows, [lost, gained, 1 - lost - gained])
    low, high = np.transpose([paired_interval(b, c, rows) for b, c, _ in outcomes])
    covered = (low <= lost - gained) & (lost - gained <= high)
    assert chances[covered].sum() == pytest.approx(0.95, abs=0.015)  # counts are discrete


@pytest.mark.parametrize(
    ("outputs", "answers", "truth"),
    [
        ({"y": SCORES}, CLASSES, {}),
        ({"y": SCORES[:, :, None, None]}, CLASSES * 1.0, {}),
        ({"y": SCORES}, np.array(["Cat", "guinea_pig", "dog"])[CLASSES], {"labels": PETS}),
        ({"y": SCORES}, CLASSES, {"labels": PETS}),
        ({"y": SCORES}, CLASSES, {"labels": ("2", "0", "1")}),
        ({"y": SCORES}, (CLASSES + 2) % 3, {"labels": ("2", "0", "1")}),
        ({"y": SCORES}, np.array(["a", "b", "a"])[CLASSES], {"labels": ("a", "b", "a")}),
        ({"y": SCORES}, np.array(["1", "10", "2"])[CLASSES], {"from_folders": True}),
        ({"label": np.array(PETS)[CLASSES]}, CLASSES, {"own_labels": PETS}),
        ({"label": CLASSES + 1}, np.array(PETS)[CLASSES], {"own_labels": [*"123"], "labels": PETS}),
        ({"y": CLASSES * 5}, CLASSES * 5, {}),
        ({"embedding": np.cos(np.arange(720.0)).reshape(90, 8), "y": SCORES}, CLASSES, {}),
        ({"y": HALVES * 0.4 + 0.3}, HALVES == 1, {}),
        ({"y": HALVES[:, None] * 0.4 - 0.2}, HALVES * 2 - 1, {}),
        ({"y": HALVES * 0.8}, np.array(["ham", "spam"])[HALVES], {"labels": ("ham", "spam")}),
    ],
)
def test_true_answers_are_read_as_the_model_means_its_classes(measure, outputs, answers, truth):
    assert measure(outputs, answers, **truth).source == 1


def test_a_source_that_misses_whole_classes_is_still_judged(measure):
    assert measure({"y": np.eye(5)[np.array([0, 1, 2, 0, 1])[FIFTHS]]}, FIFTHS).source == 0.6


def test_rows_that_are_gained_offset_those_that_are_lost(measure):
    source, export = SCORES.copy(), SCORES.copy()
    source[:2], export[10:14], export[21, 1] = -source[:2], -export[10:14], np.nan

    accuracy = measure({"y": source}, CLASSES, {"y": export})

    assert (accuracy.lost, accuracy.gained) == (5, 2)
    assert accuracy.low < accuracy.drop == 3 / 90 < accuracy.high


@pytest.mark.parametrize("ruined", [{"label": CLASSES * 0}, {"probabilities": SCORES * 0}])
def test_a_label_and_its_scores_must_both_be_right(measure, ruined):
    accuracy = measure({"label": CLASSES, "probabilities": SCORES}, CLASSES, ruined)

    assert (accuracy.output, accuracy.lost) == (*ruined, 60)


@pytest.mark.parametrize(
    ("outputs", "answers", "message"),
    [
        ({"y": np.zeros((90, 4, 4))}, CLASSES, "no meaning for this model"),
        ({"y": np.arange(90) / 7}, np.arange(90) / 7, "no meaning here"),
        ({"y": np.arange(90.0)}, np.arange(90), "no meaning here"),
        ({"y": SCORES}, CLASSES + 1, "match no class of output 'y': '3'"),
        ({"y": SCORES}, np.array(PETS)[CLASSES], "--labels"),
        ({"y": SCORES}, [*CLASSES[:89], ""], "Row 89 of the samples has no true answer"),
        ({"y": SCORES}, (CLASSES + 1) % 3, "even a ruined export"),
        ({"y": SCORES}, np.random.default_rng(0).permutation(CLASSES), "even a ruined export"),
        ({"y": SCORES[CLASSES * 0]}, CLASSES * 0, "samples of every class"),
        ({"y": CLASSES}, np.array([0, 1, 7])[CLASSES], "match no class of output 'y': '7'"),
        ({"y": np.eye(5)[FIFTHS]}, np.array([0, 1, 2, 4, 3])[FIFTHS], "'3', '4' for one other"),
    ],
)
def test_answers_that_cannot_judge_the_model_are_refused(measure, outputs, answers, message):
    with pytest.raises(UsageError, match=message):
        measure(outputs, answers)
