"""Compares short pieces of pandas and NumPy code with their graphs, on awkward numbers.

A piece is some statements, separated by `; `, and ends with its result. It reads the frame `X`,
its columns by their names, and `A`, the array of the columns f, g and p.
"""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.spatial
import scipy.special
import scipy.stats

from mlflow_export.tracing.blockers import Refusal
from tests.support.followed import assert_alike, assert_follows, converted

_FLOATS = [np.nan, np.inf, -np.inf, 0, 0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, 3, 0.1, 0.3, 2.675]
_FLOATS += [-7.25, 100, 1e-9, 123456.789, -1e12]
_WHOLE = [0, 0, 1, 1, -1, 2, -2, 3, 5, -7, 15, 25, 100, -128, 127]


def awkward_frame(rows=32, seed=0):
    rng = np.random.default_rng(seed)

    def drawn(values, dtype):
        return pd.Series(rng.permutation(np.resize(np.array(values, object), rows)), dtype=dtype)

    columns = {
        **dict.fromkeys("fg", (_FLOATS, "float64")),
        **{name: ([*_WHOLE, 70_000, -3_000_000_000], "int64") for name in "ij"},
        **{name: ([True, False], "bool") for name in "bc"},
        **{name: ([*_WHOLE, None, None, 70_000], "Int64") for name in "IJ"},
        **{name: ([True, False, None], "boolean") for name in "BC"},
        "p": ([0.25, 0.5, 1, 1, 2, 2.5, 3, 7.75], "float64"),
        "n": ([0, 1, 2], "int64"),
        "h": (_FLOATS, "float32"),
        "k": ([*_WHOLE, 70_000], "int32"),
        "s": (_WHOLE, "int8"),
        "u": ([0, 1, 2, 3, 7, 128, 255], "uint8"),
        "F": (_FLOATS, "Float64"),
    }
    return pd.DataFrame({name: drawn(*own) for name, own in columns.items()})


FRAME = awkward_frame()


def function_of(piece):
    *statements, result = piece.split("; ")
    words = set(re.findall(r"(?<![\w.'])\w(?![\w'])", piece))
    lines = [f"{name} = X['{name}']" for name in FRAME if name in words]
    lines += ["A = X[['f', 'g', 'p']].to_numpy(copy=True)"] * ("A" in words)
    lines += ["X = X.copy()"] * bool(statements and "X" in words)
    names = {"__name__": "piece", "np": np, "pd": pd, "scipy": scipy}
    source = "\n    ".join(["def piece(X):", *lines, *statements, f"return {result}"])
    exec(compile(source, __file__, "exec"), names)
    return names["piece"]


def _fault(piece, data):
    """Code that raises for every row may also be refused."""
    function = function_of(piece)
    try:
        assert_follows(function, data)
    except Refusal as refusal:
        rows = (data.iloc[[row]] for row in range(len(data)))
        if any(_answer(function, row) is not None for row in rows if row.notna().all(axis=None)):
            return f"{piece}: refused: {min(refusal.blockers).what}"
    except (Exception, pytest.fail.Exception) as error:
        said = " ".join([str(error).partition("\n")[0], *getattr(error, "__notes__", ())])
        return f"{piece}: {type(error).__name__}: {said[:200]}"
    return None


def _answer(function, data):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(data)
    except Exception:
        return None


def faults(pieces, data=FRAME):
    """How graphs differ from the code. Pieces that never raise share a graph, which is quicker."""
    functions = {piece: function_of(piece) for piece in pieces}
    wanted = {piece: _answer(function, data) for piece, function in functions.items()}
    shared = [piece for piece in functions if wanted[piece] is not None]
    suspects = [piece for piece in functions if wanted[piece] is None]
    for start in range(0, len(shared), 20):
        part = shared[start : start + 20]
        own = [functions[piece] for piece in part]
        try:
            got = converted(lambda X, own=own: [function(X) for function in own], data)(data)
            assert_alike(got, [wanted[piece] for piece in part])
        except Exception:
            suspects += part
    return [fault for piece in suspects if (fault := _fault(piece, data))]


def assert_pieces_follow(pieces, data=FRAME):
    found = faults(pieces.strip().splitlines() if isinstance(pieces, str) else pieces, data)
    assert not found, "\n" + "\n".join(found)
