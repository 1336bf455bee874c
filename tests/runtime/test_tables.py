import numpy as np
import pandas as pd
import pytest

from mlflow_export.runtime.tables import to_tensors

COLUMNS = {
    "floats": [[0.5, np.nan], [1.0, 2.0], [3.0, 4.0]],
    "large integers beside floats": [[2**60 + 1, 3], [0.5, 1.0], [7, 8]],
    "flags and texts": [[True, False], ["a", None], [1, 2]],
    "nullable": [pd.array([1, None], "Int64"), pd.Categorical(["x", "y"]), [1.0, 2.0]],
}


@pytest.mark.parametrize("groups", [["a", "b", "c"], ["abc"], ["ca", "b"], ["c"], ["bc"]])
@pytest.mark.parametrize("kind", COLUMNS)
def test_each_input_gets_its_own_columns_in_their_own_type(kind, groups):
    frame = pd.DataFrame(dict(zip("abc", COLUMNS[kind], strict=True)), index=[9, 4])
    specs = [{"name": own, "columns": list(own), "shape": [-1, len(own)]} for own in groups]

    tensors = to_tensors(frame, specs)

    for own in groups:
        want = frame[list(own)].to_numpy()
        assert (tensors[own].dtype, repr(tensors[own].tolist())) == (
            want.dtype,
            repr(want.tolist()),
        )
