import datetime
import json

import numpy as np
import pytest

from mlflow_export.records.manifest import Calling
from mlflow_export.runtime.params import as_stored, require_built_in


@pytest.mark.parametrize(
    ("default", "other"),
    [
        (True, False),
        (np.inf, -np.inf),
        (np.nan, 0.0),
        (np.array([0, 2]), [0, 3]),
        ({"scale": (0.1, np.float32(2))}, {"scale": [0.1]}),
        (datetime.date(2024, 2, 29), datetime.date(2024, 3, 1)),
    ],
)
def test_a_stored_default_is_accepted_and_no_other_value(default, other):
    stored = json.loads(Calling(params={"p": as_stored(default)}).model_dump_json())["params"]
    require_built_in(stored, {"p": default, "ignored": 1})
    with pytest.raises(ValueError, match="built in"):
        require_built_in(stored, {"p": other})
