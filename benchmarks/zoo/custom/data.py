"""A seeded table of customers. Its fresh rows also have edge values and unseen strings."""

from __future__ import annotations

import numpy as np
import pandas as pd

COMPLETE = ["balance", "monthly", "tenure", "visits"]
NUMBERS = ["age", "income", *COMPLETE]
TRAINING_ROWS, FRESH_ROWS = 400, 300

_WORDS = {
    "plan": ["basic", "basic", "basic", "plus", "plus", "premium", "family", None],
    "region": ["north", "north", "south", "south", "east", "west", "west", "islands"],
    "city": ["Oslo", " oslo", "OSLO ", "Zürich", "zürich", "São Paulo", "New York", "n/a", None],
    "paperless": ["Yes", "No", "No", "yes"],
    "sku": ["AB-1001", "AB-2040", "CD-17", "CD-3300", "XL-9", "ab-77", "PROMO-5", None],
    "email": ["ann@gmail.com", "Bo.K@uni.edu", "cy+ads@corp.io", "dee99@Gmail.com", "none", None],
    "term": [" 12 months", " 36 months", " 60 months"],
    "total": ["29.85", "1889.5", "108.15", "740", "3046.05", " "],
}
# The numbers include every bound that a member compares with.
_EDGES = {
    "age": [0, 17.9, 18, 25, 30, 35, 40, 45, 50, 60, 65, 100, 120, -1, np.nan],
    "income": [0, 0.01, 20_000, 30_000, 50_000, 80_000, 100_000, 900_000, -1, np.nan],
    "balance": [0, -0.0, -0.5, 0.5, 2.5, -500, 1000, 2500, 5000, -20_000, 60_000, 1e-6],
    "monthly": [0, 0.5, 20, 35, 50, 62.5, 70, 90, 100, 400],
    "tenure": [0, 1, 6, 12, 24, 36, 48, 60, 72, 73, 240],
    "visits": [0, 1, 3, 5, 10, 50],
    "children": [0, 2, 3, 11, pd.NA],
    "plan": ["student", "Basic", " plus", "", "première", None],
    "region": ["abroad", "NORTH", "south "],
    "city": ["Lima", "  new york\t", "ZÜRICH", "İzmir", "Straße", "東京", "", " ", "nan", None],
    "paperless": ["YES", "no", "maybe"],
    "sku": ["ZZ-1", "AB", "A", "", "AB-", " CD-17", "XL-PROMO-12345678", "ÅB-12", None],
    "email": ["@", "a@b@c.edu", "x@gmailxcom", "EVE@UNI.EDU ", "zoë@café.fr", "", None],
    "term": ["36 months", " 48 months", " 6 months"],
    "total": ["0", "-12.5", "1e3", " 55.5 ", "n/a", "1,200.50"],
    "signup": ["2020-02-29", "2021-01-03", "2019-12-30", "2023-12-31", "1969-12-31", "2031-07-01"],
    "last_seen": ["2024-01-01 00:00:00", "2024-02-29 23:59:59", "2024-03-31 06:00:00", None],
    "ordered": pd.to_datetime(
        ["2024-12-31 23:59:59", "2024-02-29 00:00:00", "1999-01-01 12:00:00"]
    ),
    "shipped": pd.to_datetime(["2023-01-01 00:00:01", None]),
}


def _customers(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    def gaps(values: object, share: float) -> pd.Series:
        return pd.Series(values).mask(rng.random(rows) < share)

    def moments(start: str, days: int) -> pd.Series:
        seconds = rng.integers(0, days * 86_400, rows)
        return pd.Series(pd.Timestamp(start) + pd.to_timedelta(seconds, "s"), dtype="M8[ns]")

    ordered = moments("2023-01-01", 700)
    return pd.DataFrame(
        {
            "customer_id": rng.integers(10_000, 9_999_999, rows),
            "age": gaps(rng.uniform(18, 80, rows).round(), 0.1),
            "income": gaps(rng.lognormal(10.7, 0.6, rows).round(-1), 0.1),
            "balance": rng.normal(1200, 1800, rows).round(2),
            "monthly": rng.uniform(15, 120, rows).round(2),
            "tenure": rng.integers(0, 73, rows),
            "visits": rng.poisson(3, rows),
            "is_member": rng.random(rows) < 0.4,
            "children": gaps(pd.array(rng.integers(0, 4, rows), "Int64"), 0.15),
            **{
                name: pd.Series(rng.choice(np.array(w, object), rows)) for name, w in _WORDS.items()
            },
            "signup": moments("2017-01-01", 2500).dt.strftime("%Y-%m-%d"),
            "last_seen": gaps(moments("2024-01-01", 360).dt.strftime("%Y-%m-%d %H:%M:%S"), 0.05),
            "ordered": ordered,
            "shipped": gaps(ordered + pd.to_timedelta(rng.integers(1, 300, rows), "h"), 0.1),
        }
    )


def training(columns: list[str], target: str = "churn") -> tuple[pd.DataFrame, pd.Series]:
    """The target depends on each of `columns`, so that a model has a use for all its features."""
    rng = np.random.default_rng(0)
    rows = _customers(TRAINING_ROWS, rng)
    # MLflow lets a missing integer through only without a signature, and infers none from an
    # input example that has one.
    rows.loc[2, "children"] = pd.NA
    rows = rows[columns]
    effects = [_effect(column, rng) for _, column in rows.items()]
    score = sum(effects) / np.sqrt(len(effects)) + 0.3 * rng.normal(size=len(rows))
    targets = {
        "churn": (score > 0).astype(int),
        "spend": 100 * np.exp(score / 2),
        "tier": np.array(["bronze", "silver", "gold"])[np.digitize(score, [-0.4, 0.4])],
    }
    return rows, pd.Series(targets[target], name=target)


def _effect(column: pd.Series, rng: np.random.Generator) -> np.ndarray:
    if column.nunique() < 10:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        effect = rng.normal(size=len(values))[codes]
    else:
        effect = column.rank(pct=True).fillna(0.9).to_numpy(float) * rng.choice([-1, 1])
    return (effect - effect.mean()) / effect.std()


def fresh(columns: list[str]) -> pd.DataFrame:
    """Each edge value is in three rows, beside ordinary values or other columns' edge values."""
    rng = np.random.default_rng(1)
    rows = _customers(FRESH_ROWS, rng)
    for name, edges in _EDGES.items():
        places = rng.choice(FRESH_ROWS, 3 * len(edges), replace=False)
        rows.loc[places, name] = pd.array(list(edges) * 3, rows[name].dtype)
    return rows[columns]
