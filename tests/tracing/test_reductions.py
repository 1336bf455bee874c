"""Reductions along a row convert, and those along the rows are refused."""

import pytest

from tests.support.followed import blockers
from tests.support.numeric import FRAME, assert_pieces_follow, function_of

_TABLES = [f"X[{list(columns)}]" for columns in ("fgp", "fg", "ijn", "su", "bc", "hk", "IJ", "BC")]
_ARRAYS = ["A", *(f"X[{list(columns)}].values" for columns in ("fg", "ijn", "uu", "bc", "hh"))]
_NAMES = ["sum", "prod", "mean", "min", "max", "median", "std", "var", "any", "all"]


@pytest.mark.parametrize("name", [*_NAMES, "count", "idxmax", "idxmin", "nunique"])
def test_a_row_of_a_frame(name):
    pieces = [f"{table}.{name}(axis=1)" for table in _TABLES]
    if name not in ("count", "nunique"):
        pieces += [f"{table}.{name}(axis=1, skipna=False)" for table in (_TABLES[0], _TABLES[6])]
    assert_pieces_follow(pieces)


@pytest.mark.parametrize("name", [*_NAMES, "argmax", "argmin", "cumsum", "cumprod", "sort"])
def test_a_row_of_an_array(name):
    pieces = [f"np.{name}({array}, axis=1)" for array in (*_ARRAYS, _TABLES[0])]
    if name not in ("any", "all", "sort"):
        pieces += [f"np.nan{name}({array}, axis=1)" for array in ("A[:, :2]", _TABLES[0])]
    assert_pieces_follow(pieces)


def test_other_functions_of_a_row():
    assert_pieces_follow("""
X[['f', 'g', 'p']].std(axis=1, ddof=0)
X[['f', 'g']].sum(axis=1, min_count=1)
X[['f', 'b', 'i']].sum(axis=1).astype(float)
X[['f', 'g']].isna().mean(axis=1)
X[['f', 'g', 'p']].cumsum(axis=1)
X[['i', 'j']].cumsum(axis=1)
X[['f', 'g', 'p']].cumsum(axis=1, skipna=False)
X[['f', 'g', 'p']].cummax(axis=1)
X[['f', 'g', 'p']].cumprod(axis=1)
X[['f', 'g', 'p']].diff(axis=1)
X[['f', 'g', 'p']].ffill(axis=1)
X[['f', 'g', 'p']].bfill(axis=1)
X[['f', 'g', 'p']].shift(1, axis=1)
X[['f', 'g', 'p']].rank(axis=1)
X[['p', 'n', 'k']].quantile(0.3, axis=1)
X[['f', 'g']].agg('max', axis=1)
A.std(1, ddof=1, keepdims=True)
A.sum(-1)[:, None]
np.mean([f, g], axis=0)
np.max(np.stack([A, A * 2]), axis=0)
np.argsort(A, axis=1, kind='stable')
np.sort(A, axis=1)[:, -2:]
A.sort(axis=1); A
np.partition(A, -2, axis=1)[:, -2]
np.diff(A, axis=1)
np.diff(A, 2)
np.diff(X[['b', 'c']].values)
np.diff(X[['u', 'u']].values * np.array([1, 2], 'uint8'))
np.ptp(A, axis=1)
np.count_nonzero(A, axis=1)
np.average(A, axis=1, weights=[1, 2, 3])
np.average([f, p], axis=0, weights=[0.3, 0.7])
np.average(A, axis=1, weights=X[['p', 'n', 'p']].values)
np.percentile(X[['p', 'n', 'k']], 75, axis=1)
np.quantile(X[['p', 'n', 'k']].values, [0.1, 0.5], axis=1)
np.nanpercentile(A.clip(-9, 9), 40, axis=1)
np.percentile(A.clip(-9, 9), 40, axis=1, keepdims=True)
np.linalg.norm(A, axis=1)
np.linalg.norm(X[['i', 'j']], axis=1)
np.linalg.norm(A, 1, axis=1, keepdims=True)
np.linalg.norm(A, np.inf, axis=1)
np.linalg.norm(A, 3, axis=1)
np.linalg.norm(A[:, None, :] - np.eye(3)[None], axis=2).argmin(axis=1)
scipy.spatial.distance.cdist(A, np.eye(3))
scipy.spatial.distance.cdist(A, np.eye(3), 'cityblock')
scipy.special.softmax(A.clip(-50, 50), axis=1)
scipy.special.log_softmax(A.clip(-50, 50), axis=1)
scipy.special.logsumexp(A, axis=1)
scipy.stats.entropy(X[['p', 'n']].values, axis=1)
A @ np.array([1, 0, -2.5])
A.dot(np.arange(6).reshape(3, 2))
np.dot(np.ones((2, 3)), A.T).T
np.dot(A, 2)
X[['i', 'j']] @ np.array([2, 3])
X[['b', 'c']].values @ np.array([True, True])
X[['p', 'n']].dot(pd.Series({'n': 1, 'p': 2}))
X[['p', 'n']] @ pd.DataFrame({'x': [1, 2], 'y': [3, 4.5]}, ['p', 'n'])
np.einsum('ij,ij->i', A, A)
np.einsum('ij,jk,ik->i', A.clip(0, 9), np.ones((3, 3)), A.clip(0, 9))
np.einsum('ni,nj->nij', A, A).reshape(len(A), -1)
np.einsum('ij,j', A, [1, 2, 3])
(A[:, :, None] * A[:, None, :]).sum(axis=(1, 2))
(A[:, :, None] @ A[:, None, :])[:, 0]
np.outer(f, [1, 2])
np.subtract.outer(f.values, [1, 2])
np.tensordot(np.array([1, 2]), np.stack([A, A]), axes=1)
""")


@pytest.mark.parametrize(
    "piece",
    """
f - f.mean()
f / f.max()
X[['f', 'g']] - X[['f', 'g']].min()
A / A.sum()
A - np.median(A, axis=0)
A - np.percentile(A, 5, axis=0)
f.cumsum()
X[['f', 'g']].cumsum()
X[['f', 'g']].rank()
X[['f', 'g']].ffill()
np.cumsum(A)
np.sort(A, axis=0)
np.argsort(f)
np.diff(A, axis=0)
A / np.linalg.norm(A)
scipy.special.softmax(A)
A @ A.T
np.einsum('ij,kj->i', A, A)
np.einsum('ij->j', A) * A
np.outer(f, f)
A[::-1]
A[1:]
A - A[0]
A.ravel()
np.roll(A, 1)
np.flip(A)
A.T.reshape(-1, 3)
np.vstack([A, A])
f.values[:, None] - f.values
f.iloc[::-1]
f + np.arange(len(f))
pd.cut(f, 3, labels=False)
f.isin(g)
f * (f > 0).sum()
np.maximum.accumulate(f)
f.fillna(g.median())
""".strip().splitlines(),
)
def test_what_depends_on_other_rows_is_refused(piece):
    assert "other rows" in blockers(function_of(piece), FRAME)[0].what
