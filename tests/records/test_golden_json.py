import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mlflow_export.records.golden_json import json_values

DTYPES = ("float16", "float32", "float64", "int64", "uint64", "int8", "bool")


@given(arrays(st.sampled_from(DTYPES), (2, 3)))
def test_a_parser_whose_numbers_are_doubles_gets_every_value_back(array):
    parsed = json.loads(json.dumps(json_values(array), allow_nan=False), parse_int=float)
    read = float if array.dtype.kind == "f" else int
    back = np.array([read(value) for value in parsed], array.dtype).reshape(array.shape)
    np.testing.assert_array_equal(back, array)
    assert np.array_equal(np.signbit(back[array == 0]), np.signbit(array[array == 0]))


def test_a_float32_has_its_short_form_unless_a_double_would_round_it_twice():
    twice = np.uint32(0x15AE43FD).view(np.float32)
    short, exact = json_values(np.array([0.1, twice], np.float32))
    assert short == 0.1 and np.float32(exact) == twice
