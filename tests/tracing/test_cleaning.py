"""Missing values, limits, rounding, choices and bins."""

import pytest

from tests.support.numeric import assert_pieces_follow


@pytest.mark.parametrize(
    "template",
    [
        *(
            "#.fillna(0)",
            "#.fillna(0.5)",
            "#.fillna(p).astype(float)",
            "#.isna()",
            "pd.to_numeric(#)",
        ),
        *("#.clip(0, 2)", "#.clip(lower=0.5)", "#.clip(upper=p).astype(float)", "#.clip(g, 5)"),
        *("np.asarray(np.clip(#, -1, 1.5), float)", "#.round()", "#.round(2)", "np.round(#, -1)"),
        *(
            "#.where(c)",
            "#.where(c, 0)",
            "#.mask(c, 0.1)",
            "#.where(C, p).astype(float)",
            "#.mask(c, j).astype(float)",
        ),
        *("np.where(c, #, 0)", "np.where(c, #, 0.5)", "np.where(#, 1, h)"),
        *("#.between(0, 2.5)", "#.between(g, 3, inclusive='neither')"),
        *("#.isin([0, 0.1, 2, np.nan])", "np.nan_to_num(#)", "np.digitize(#, [0, 0.1, 2])"),
        *("pd.cut(#, [-1, 0.1, 2, np.inf], labels=False)", "#.to_numpy(float)"),
    ],
)
def test_each_type_of_column(template):
    assert_pieces_follow([template.replace("#", column) for column in "fhiubIF"])


def test_frames_and_arrays():
    assert_pieces_follow("""
X[['f', 'i', 'I']].fillna({'f': 1, 'I': 2})
X[['f', 'g']].fillna(pd.Series({'g': 1.5}))
X[['f', 'h', 'F']].fillna(-1)
B.fillna(False).astype(int)
f.combine_first(g)
X[['f', 'g']].combine_first(X[['f', 'g']] * 0)
X[['f', 'i']].clip(-1, 2)
X[['f', 'g']].clip(pd.Series({'f': 0, 'g': 1}), pd.Series({'f': 2, 'g': 3}), axis=1)
X[['f', 'g']].clip([0, 1], [2, 3])
X[['f', 'g']].clip(lower=p, axis=0)
f.clip(p, g)
f.clip(3, 1)
f.clip(np.nan, 1)
np.clip(A, [0, 1, 2], 2.5)
A.clip(min=0)
np.clip(u.values, -1, 300)
np.clip(f.values, 3, 1)
X[['f', 'i', 'b']].round(1)
X[['f', 'g']].round({'f': 1})
round(f, 1)
np.fix(f)
(f * 1e300).round(12)
X[['f', 'g']].where(X[['f', 'g']] > 0, 0)
X[['f', 'g']].mask(b, p, axis=0)
X[['f', 'g']].where(lambda d: d < 1)
X[['f', 'g']][X[['f', 'g']] > 0]
f.mask(B, 1)
f.where(b.values, g.values)
np.where(A > 0, A, np.nan)
np.where(b, 'x', 'long')
np.where(b, True, n)
np.select([f > 1, g > 1], [f, i], np.nan)
np.select([b, c], [h, 1])
np.select([b, c], [1, 2.5], h)
np.select([b, c], [u, s], 0)
np.select([b, c], ['x', 'yy'], 'z')
np.select([f, c], [1, 2])
f.case_when([(b, 0), (g > 1, g)])
n.case_when([(lambda x: x > 1, 7), (c, j)])
np.piecewise(f.values, [f.values < 0, f.values > -1], [-1, lambda x: x * 2])
np.piecewise(i.values, [i.values < 0], [lambda x: x / 2, 1.5])
np.choose(n, [f, g, 1])
np.nan_to_num(A, nan=-1, posinf=9, neginf=-9)
np.nan_to_num(A, copy=False); A
np.isin(A, [1, 0.5, np.nan])
np.isin(i, [1, 2], invert=True)
np.isin(i, {1, 2})
X[['f', 'i']].isin([1, 2])
X[['f', 'i']].isin({'f': [1], 'i': [2]})
b.isin([1])
np.isclose(f, g, atol=1)
np.isclose(f, g, equal_nan=True)
np.polyval([2, -1, 0.5], p)
np.poly1d([2, -1, 3])(n)
np.polynomial.polynomial.polyval(A[:, 2], [1, 2, 3])
""")


def test_bins():
    assert_pieces_follow("""
pd.cut(f, [0, 1, 2.5], labels=['x', 'y'])
pd.cut(f, [0, 1, 2.5], labels=['x', 'y'], include_lowest=True)
pd.cut(f, [0, 1, 2.5], right=False, labels=[5, 7]).astype(float)
pd.cut(f, [0, 1, 2.5], right=False, labels=False, include_lowest=True)
pd.cut(f, [-np.inf, 0, np.inf], labels=False, include_lowest=True)
pd.cut(f, [-np.inf, 0, np.inf], labels=False, right=False)
pd.cut(i, [0, 1, 1, 5], labels=False, duplicates='drop')
pd.cut(i, [0, 2, 5, 25], labels=['x', 'y', 'x'], ordered=False)
pd.cut(i, range(-10, 100, 5), labels=False)
pd.cut(i, [0, 2, 5]).cat.codes
pd.cut(i, [0, 2, 5], labels=[1, 2]).astype(int)
pd.cut(n, [-1, 0, 5]).astype(str)
pd.cut(f.values, [0, 1, 2.5], labels=False)
pd.cut(f, pd.IntervalIndex.from_breaks([0, 1, 3])).cat.codes
np.digitize(A, [0, 1, 1, 2.5], right=True)
np.digitize(f, [3, 1, 0])
np.digitize(f, [3, 1, 0], right=True)
np.digitize(f, np.linspace(-3, 3, 61))
np.searchsorted([0, 1, 1, 3], f)
np.searchsorted(np.arange(40), i, side='right')
np.array([0.1, 0.3]).searchsorted(h)
np.searchsorted([0, 1, np.nan], f, side='right')
np.searchsorted([0, 1, np.nan], f)
np.interp(f, [0, 1, 1, 3], [5, 6, 8, 2])
np.interp(i, [0, 10], [1, 2], left=-1, right=np.nan)
np.interp(A, np.arange(20), np.arange(20) ** 2)
""")
