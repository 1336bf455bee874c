"""Operators, universal functions and casts, for each type of column."""

import numpy as np
import pytest

from mlflow_export.tracing.symbols import numbers, special
from tests.support.numeric import assert_pieces_follow

_PAIRS = "f,g f,i h,f h,k i,j k,k s,u u,u s,s i,b b,c f,b I,J I,i I,f F,g F,I B,f I,b h,I"
_WITH_NUMBERS = "f,2 f,0.1 h,0.1 i,3 i,-2 i,0 i,0.5 7,i 2,f k,1000 u,3 s,100 I,0 I,2 I,0.5 F,0 b,2"
PAIRS = [pair.split(",") for pair in f"{_PAIRS} {_WITH_NUMBERS}".split()]


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "//", "%", "==", "<", ">="])
def test_an_operator_on_each_pair_of_types(operator):
    assert_pieces_follow([f"{a} {operator} {b}" for a, b in PAIRS])


def test_powers():
    assert_pieces_follow(
        [f"{a} ** {b}" for a in "fhikIFb" for b in (0, 2, 3, 0.5, -1.0, "p", "n")]
        + ["2 ** n", "2.0 ** s", "10 ** (n - 1)", "s ** 3", "1 ** F", "p ** f", "f ** -0.5"]
        + ["np.power(f, 0.5)", "np.float_power(i, 2)", "F ** J.abs()", "(-1) ** u.astype(int)"]
    )


@pytest.mark.parametrize("operator", ["&", "|", "^"])
def test_logic_and_bits(operator):
    pairs = "b,c B,C B,b b,True B,False b,n n,b i,j k,12 u,s i,1 b,1 b.values,n.values I,3"
    assert_pieces_follow([pair.replace(",", f" {operator} ") for pair in pairs.split()])


def test_shifts_and_signs():
    assert_pieces_follow(
        [f"{sign}({a})" for sign in ("-", "+", "~", "abs") for a in "fhisubIFB"]
        + ["i.values >> 2", "k.values << 3", "1 << n.values", "np.right_shift(i, n)"]
        + ["divmod(i, 7)", "divmod(f, 2)", "np.divmod(f.values, p.values)", "np.modf(f)"]
    )


def test_operators_of_arrays():
    assert_pieces_follow(
        [
            f"{a}.values {operator} np.asarray({b})"
            for a, b in ("fg", "ij", "i0", "su", "bc", "h2")
            for operator in ("+", "/", "//", "%", "!=")
        ]
    )


def test_methods_for_operators():
    names = ["add", "sub", "mul", "div", "floordiv", "mod", "rsub", "rtruediv", "rfloordiv", "rmod"]
    assert_pieces_follow(
        [f"f.{name}(g{more})" for name in names for more in ("", ", fill_value=2")]
        + [f"f.{name}(i)" for name in ("eq", "ne", "lt", "le", "gt", "ge")]
        + ["I.add(J, fill_value=0)", "f.add(1, fill_value=5)", "f.pow(2)", "p.rpow(2)"]
        + ["X[['f', 'i']].div(p, axis=0)", "X[['f', 'g']].sub([1, 2])", "f.gt(g, fill_value=0)"]
        + ["X[['f', 'g']].add(X[['g', 'p']], fill_value=0)", "X[['g', 'f']] + X[['f', 'p']]"]
        + ["X[['f', 'i']] - pd.Series({'i': 1, 'f': 2})", "X[['h', 'k']] * np.array([1.5, 2])"]
        + ["X[['h', 'k']] * [1.5, 2]", "X[['h', 'i']] / pd.Series({'h': 3, 'i': 2})"]
    )


@pytest.mark.parametrize("columns", ["fg", "hh", "ik", "IF"])
def test_each_universal_function(columns):
    pieces = []
    for name in (*numbers.FORMULAS, *special.FORMULAS):
        home = "np" if hasattr(np, name) else "scipy.special"
        count = getattr(np, name).nin if home == "np" else 1 + name.startswith(("xl", "boxcox"))
        is_exact = name not in ("sin", "cos", "tan") and "power" not in name and "shift" not in name
        given = [own if is_exact else f"{own}.clip(0, 9)" for own in columns[:count]]
        pieces.append(f"{home}.{name}({', '.join(given)})")
    # pandas widens the first if the batch has a zero, and the second is refused.
    left_out = ("np.floor_divide(h, h)", "np.reciprocal(i)", "np.reciprocal(I)")
    assert_pieces_follow([piece for piece in pieces if piece not in left_out])


def test_keywords_of_universal_functions():
    assert_pieces_follow("""
np.divide(f, g, out=np.zeros(len(X)), where=g != 0)
np.divide(A, A[:, :1], out=np.ones_like(A), where=A[:, :1] > 0)
np.log(A, out=A); A
np.add(i, j, dtype=float)
np.maximum.reduce([f, g, p])
np.logical_or.reduce([b, c, f > 0])
np.add.reduce(A, axis=1)
np.maximum.accumulate(A, axis=1)
np.log1p(X[['f', 'p', 'n']])
scipy.stats.norm.cdf(f)
scipy.stats.norm.cdf(A, loc=1, scale=2)
scipy.stats.norm.sf(p, 1)
scipy.stats.norm.pdf(f, 1, 3)
scipy.stats.norm(1, 2).cdf(f)
scipy.stats.norm.ppf(p / 3)
np.isposinf(f) | np.isneginf(g)
""")


_TYPES = "float64 float32 int64 int32 int8 uint8 bool Int64 Int8 Float64 Float32 boolean"


@pytest.mark.parametrize("dtype", _TYPES.split())
def test_casts(dtype):
    columns = ["f.clip(-100, 100)", "h.clip(0, 100)", "k", "n", "u", "b", "I", "F.clip(-9, 9)", "B"]
    assert_pieces_follow([f"{column}.astype('{dtype}')" for column in columns])


def test_objects_from_a_mixed_frame():
    start = "O = X[['f', 'i', 'b']].values; "
    pieces = """
O.astype(float)
O[:, 0].astype(np.float32)
O[:, 1:].astype(int)
(O[:, 0] + O[:, 1]).astype(float)
(O[:, 0] / O[:, 1]).astype(float)
O[:, 0] > 1
O[:, 2].astype(bool)
np.log(O[:, 0])
np.isnan(O[:, 0])
np.abs(O[:, :2]).astype(float)
pd.isna(O)
pd.to_numeric(O[:, 0])
np.where(O[:, 2], O[:, 0], 0).astype(float)
np.maximum(O[:, 0], 1).astype(float)
O.sum(axis=1).astype(float)
pd.DataFrame(O).infer_objects()
pd.DataFrame(O).astype(float)
"""
    assert_pieces_follow([start + piece for piece in pieces.strip().splitlines()])
