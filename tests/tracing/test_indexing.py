"""Reading and writing parts of frames and arrays."""

from tests.support.numeric import assert_pieces_follow


def test_masked_writes_of_each_type():
    values = ("0", "0.5", "300", "np.nan", "None", "True", "g", "j", "h", "J")
    assert_pieces_follow(
        [f"X.loc[c, '{name}'] = {value}; X['{name}']" for name in "fhiubIF" for value in values]
    )


def test_frames():
    assert_pieces_follow("""
X.loc[:, 'f':'j']
X.iloc[:, [0, -1]]
X.iloc[:, 1]
X.loc[:, [name in 'fi' for name in X.columns]]
X.loc[b, 'new'] = 1; X['new']
X.loc[b, 'new'] = f; X.loc[~b, 'new'] = g; X['new']
X.loc[b, 'new'] = 'x'; X['new']
X.loc[b, 'new'] = h; X['new']
X.loc[b, 'new'] = I; X['new']
X.loc[b, 'new'] = True; X['new'].fillna(False).astype(int)
X.loc[:, 'new'] = i; X['new']
X.loc[:, 'f'] = i; X['f']
X.loc[:, 'i'] = p; X['i']
X.loc[:, ['f', 'g']] = A[:, 1:]; X[['f', 'g']]
X.loc[B, 'f'] = 1; X['f']
X.loc[f > 0, 'f'] *= 2; X['f']
X.loc[b, 'i'] += 1; X['i']
X.loc[b, 'i'] /= 2; X['i']
X.loc[b, 'f'] = X.loc[b, 'g'] + X.loc[b, 'p']; X['f']
X.loc[b, 'f'] = g[c]; X['f']
X.loc[b, 'f'] = g[b].values; X['f']
X.loc[b, ['f', 'g']] = 0; X[['f', 'g']]
X.loc[b, ['f', 'g']] = [1, 2]; X[['f', 'g']]
X.loc[b, ['f', 'g']] = X.loc[b, ['g', 'f']].values; X[['f', 'g']]
X.loc[b, ['f', 'g']] = X[['g', 'p']]; X[['f', 'g']]
X.loc[X[b].index, 'f'] = 1; X['f']
X.iloc[:, 0] = g; X['f']
X.iloc[b.values, 1] = 3; X['g']
X[['x', 'y']] = A[:, :2]; X[['x', 'y']]
X[['f', 'g']] = X[['g', 'f']]; X[['f', 'g']]
X['new'] = f[b]; X['new']
X['new'] = i[b]; X['new']
X['f'][b] = 0; X['f']
X['i'] /= 2; X['i']
X['h'] += f; X['h']
X['k'] *= n; X['k']
Y = X[['f', 'g']]; Y[Y < 0] = 0; Y
Y = X[['f', 'i']]; Y[Y < 0] = np.nan; Y
Y = X[['f', 'g']]; Y[b] = 0; Y
Y = X[['f', 'g']]; Y -= 1; Y
f[f < 0] = 0; f
i.loc[b] = j; i
y = f; y += 1; f
y = pd.Series(0, index=X.index); y[b] = 2; y[c] += 1; y
y = pd.Series(0, index=X.index); y[b] = 0.5; y
f[b].reindex(X.index)
f[b].reindex(X.index, fill_value=0)
""")


def test_arrays():
    assert_pieces_follow("""
A[:, 0]
A[:, [2, 0]]
A[:, ::-1]
A[..., -1:]
A[:, np.array([True, False, True])]
A[:, None, :2]
A.T[1]
A[np.arange(len(A)), n]
A[np.arange(len(A))[:, None], np.argsort(A, axis=1, kind='stable')]
np.take_along_axis(A, n.values[:, None], axis=1)
np.take(A, [0, 2], axis=1)
np.eye(3)[n]
np.array([1.5, 2, 3])[n - 1]
np.array([1.5, 2])[n]
np.arange(9).reshape(3, 3)[n, b.astype(int)]
np.arange(9).reshape(3, 3)[:, n].T
A[:, 0] = 1; A
A[:, [0, 1]] = A[:, [1, 0]]; A
A[A < 0] = 0; A
A[np.isnan(A)] = -1; A
m = A > 0; A[m] = np.log(A[m]); A
A[A > 1] *= 2; A
A[b] = 0; A
A[b, 1] = A[b, 2]; A
A[b.values, :2] += 1; A
A[np.where(f > 0)] = 7; A
A[np.where(f > 0)[0], 1] = 7; A
m = np.where(np.isnan(A)); A[m] = np.take([1, 2, 3], m[1]); A
Z = np.zeros((len(A), 3), int); Z[np.arange(len(A)), n] = 1; Z
Z = np.zeros(len(A), int); Z[b] = p[b]; Z
Z = np.full(len(A), 'low'); Z[b] = 'high'; Z
Z = np.full(len(A), 'low', dtype=object); Z[b] = 'high'; Z
Z = np.empty((len(A), 2), np.float32); Z[:, 0] = f; Z[:, 1] = i; Z
Z = np.zeros(len(A)); Z += f; Z
Z = np.zeros(len(A), int); Z += p.values; Z
Z = np.zeros(len(A), bool); Z |= b.values; Z
Z = np.zeros(len(A), np.float32); Z += f.values; Z
V = A[:, 0]; V += 1; A
V = A[:, [0]]; V += 1; A
V = A.T; V[0] = 5; A
V = A.reshape(len(A), 3, 1); V[:, 1] = 5; A
V = A[:, 0]; A *= 2; V
V = A.astype(float, copy=False); V[:, 0] = 1; A
V = A.astype(float); V[:, 0] = 1; A
V = A.copy(); V[:, 0] = 1; A
V = np.asarray(A); V[:, 0] = 1; A
V = A[:, 0].flatten(); V += 1; A
A -= A.mean(axis=1, keepdims=True); A
np.putmask(A, A < 0, 0); A
np.putmask(A, A < 0, A * 2); A
np.copyto(A, 0, where=A < 0); A
np.place(A, A < 0, 1); A
np.clip(A, 0, 1, out=A); A
np.hstack([A, i.values[:, None]])
np.hstack([X[['f']], X[['b']]])
np.column_stack([f, i, b])
np.column_stack((np.ones(len(A)), A))
np.concatenate([A, A[:, :1]], axis=-1)
np.vstack([f, g]).T
np.stack([h, s], axis=1)
np.array([f, i]).T
np.c_[A, f, i]
np.r_['1,2,0', f, g]
np.append(A, A, axis=1)
np.insert(A, 0, 1, axis=1)
np.insert(A, 1, i, axis=1)
np.pad(A, ((0, 0), (1, 0)))
np.delete(A, 1, axis=1)
np.roll(A, 1, axis=1)
np.fliplr(A)
np.tile([1, 2], (len(A), 1)) * A[:, :2]
np.repeat(A, 2, axis=1)
np.broadcast_to(A[:, :1], A.shape)
np.split(A, 3, axis=1)
f.values.reshape(-1, 1)
A.reshape(A.shape[0], 1, 3)
A.reshape(-1, 3)
A[:, :1].ravel()
A[:, :1].squeeze()
np.atleast_2d(f).T
np.zeros_like(i) + np.ones_like(A, dtype=int)[:, 0]
np.full_like(i, 2.5) + i
np.full((len(A), 2), [1, 2]) * A[:, :2]
""")
