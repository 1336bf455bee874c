import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.records.manifest import TensorSpec
from mlflow_export.samples.cases import read_npz, write_npz
from mlflow_export.samples.generate import Generator, Hints, with_decimals_of

DTYPES = ["float32", "float64", "float16", "int64", "int32", "uint8", "int8", "bool", "string"]


def draw(spec, seen=None, seed=0):
    generator = Generator([spec], Hints(), seen, True, np.random.default_rng(seed))
    return generator.draw(16, generator.row_shapes(5))["x"]


@given(st.sampled_from(DTYPES), st.lists(st.sampled_from([-1, 1, 3]), max_size=3))
def test_rows_have_the_inputs_type_and_shape_and_follow_the_seed(dtype, sizes):
    spec = TensorSpec(name="x", dtype=dtype, shape=(-1, *sizes))
    rows = draw(spec)
    assert rows.shape == (16, *(5 if size == -1 else size for size in sizes))
    assert rows.dtype.kind == "U" if dtype == "string" else rows.dtype == dtype
    assert (rows == draw(spec)).all()


@given(st.integers(1, 9), st.integers(0, 1000))
def test_private_values_are_not_copied(count, seed):
    seen = np.random.default_rng(seed).normal(1000, 50, (count, 3))
    assert not np.isin(
        draw(TensorSpec(name="x", dtype="float64", shape=(-1, 3)), {"x": seen}), seen
    ).any()
    names = {"x": np.array(["a private name"] * count)}
    assert "a private name" not in draw(TensorSpec(name="x", dtype="string", shape=(-1,)), names)


def test_arrays_of_any_name_are_stored(tmp_path):
    names = ["file", "allow_pickle", "a/b:0", "prix (€)", "x.npy"]
    write_npz(tmp_path / "a.npz", {name: np.array([i]) for i, name in enumerate(names)})
    assert {n: a[0] for n, a in read_npz(tmp_path / "a.npz").items()} == {
        name: i for i, name in enumerate(names)
    }


def test_made_up_values_get_the_decimals_of_real_ones_where_those_tell_them_apart():
    values = np.array([999.123, 1000.456, 1000.789])
    assert with_decimals_of(np.array([1000.5, np.nan]), values).tolist() == [999.1, 1000.5, 1000.8]
    assert with_decimals_of(np.array([np.pi]), values).tolist() == values.tolist()
    assert with_decimals_of(np.zeros(3), np.array([0.0123, 0.0456])).tolist() == [0.01, 0.05]
