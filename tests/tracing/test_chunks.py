"""Loops that take the batch a few rows at a time."""

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import assert_follows, blockers

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(7, 2)), columns=["a", "b"])


def test_the_results_of_chunks_are_joined():
    def predict(rows):
        frames, arrays, values = [], [], []
        filled = np.zeros(len(rows))
        for start in range(0, len(rows), 3):
            chunk = rows.iloc[start : min(start + 3, len(rows))]
            frames.append(chunk.assign(c=chunk.a * 2))
            arrays.append(np.exp(rows.values[start : start + 3]))
            values.extend(chunk.b.tolist())
            filled[start : start + 3] = chunk.a.values + 1
        return [filled, pd.concat(frames), np.concatenate(arrays), values]

    assert_follows(predict, ROWS)


def _last_chunk(rows):
    for start in range(0, len(rows), 3):
        chunk = rows[start : start + 3]
    return chunk


def _chunks(rows, size=3):
    return [rows.values[start : start + size] for start in range(0, len(rows), 3)]


@pytest.mark.parametrize(
    "predict",
    [
        _last_chunk,
        _chunks,
        lambda rows: np.concatenate(_chunks(rows, 2)),
        lambda rows: np.concatenate(_chunks(rows), axis=1),
        lambda rows: np.hstack(_chunks(rows)),
        lambda rows: np.array(_chunks(rows)),
        lambda rows: np.concatenate([chunk - chunk.mean() for chunk in _chunks(rows)]),
        lambda rows: np.concatenate([rows.values for _ in _chunks(rows)]),
    ],
)
def test_anything_else_is_refused(predict):
    assert blockers(predict, ROWS)
