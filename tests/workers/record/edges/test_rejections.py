import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.runtime.limits import outside
from mlflow_export.samples.generate import Hints
from mlflow_export.workers.record.edges.kinds import EdgeMaker
from mlflow_export.workers.record.edges.rejections import Rejections


def learned(accepts, base, hints=None):
    """Whether the limits that are found by trial allow a row."""
    rng = np.random.default_rng(0)
    rows = [edge.inputs for edge in EdgeMaker([{"x": base}], (), rng).make(64)]
    good, bad = ([row for row in rows if accepts(row["x"]) == own] for own in (True, False))
    finder = Rejections(lambda row: accepts(row["x"]), [{"x": base}, *good], bad, rng)
    limits = finder.limits(hints or Hints(), [])
    return lambda x: not any(outside(limit.model_dump(), x).any() for limit in limits)


@given(st.lists(st.integers(2, 10**7), min_size=1, max_size=5))
def test_each_columns_table_is_found_exactly(sizes):
    allows = learned(lambda x: ((x >= 0) & (x < sizes)).all(), np.ones((1, len(sizes)), np.int64))
    last = np.array([sizes]) - 1
    assert allows(last) and allows(0 * last)
    for step in np.eye(len(sizes), dtype=np.int64):
        assert not allows(last + step) and not allows(-step[None])


@given(st.floats(-20, 0.5), st.sampled_from([np.float32, np.float64]))
def test_bound_of_a_float_is_found_to_the_last_bit(bound, dtype):
    bound = dtype(bound)
    allows = learned(lambda x: np.isfinite(x).all() and x[0, 1] > bound, np.ones((1, 2), dtype))
    assert allows(np.array([[-1e6, np.nextafter(bound, dtype(9))]], dtype))
    for wrong in ([1, bound], [np.nan, 1], [-np.inf, 1]):
        assert not allows(np.array([wrong], dtype))


def test_codes_with_gaps_are_never_taken_for_a_range():
    codes = [10_115, 20_095, 80_331, 99_084]
    base, accepts = np.array([[20_095]]), lambda x: x.item() in codes
    assert all(learned(accepts, base)(np.array([[code]])) for code in codes)
    told = learned(accepts, base, Hints(feature_choices={("x", 0): codes}))
    assert all(told(np.array([[code]])) for code in codes) and not told(np.array([[20_096]]))
