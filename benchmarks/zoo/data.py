"""Seeded tables with what real ones have: rounding, offsets, gaps, categories and accents."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

PLANS = ["basic", "plus", "première", "équipe", "gold star"]
_TOPICS = (
    ["café", "crème", "déjà", "naïve", "great", "love", "tasty", "οδός"],
    ["über", "straße", "señor", "awful", "late", "cold", "año", "плохо"],
    ["the", "of", "and", "was", "it", "food", "place", "very", "a", "42"],
)


def table(kind: str, rows: int, seed: int) -> tuple[Any, np.ndarray]:
    """Rows, and a score for each from which targets are made."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((rows, 6))
    score = z[:, 0] + z[:, 1] * z[:, 2] * 0.7 - np.abs(z[:, 3]) + 0.8 + 0.3 * rng.normal(size=rows)
    x = z * [1, 3, 0.5, 20, 1, 200] + [0, 5, 1000, 60, -3, 900]
    if kind in ("float32", "float64"):
        return z.astype(kind), score
    if kind == "offset":
        return x, score
    if kind == "counts":
        return np.floor(np.exp(z)).astype(np.int64), score
    if kind == "text":
        return np.array([_sentence(value, rng) for value in score], dtype=object), score
    x = x.round(1)
    if kind == "rounded":
        return x, score
    if kind in ("gaps", "mixed", "categories", "ascii categories"):
        gaps = rng.random((rows, 2)) < 0.15
        x[:, :2][gaps] = np.nan
        score = score + 1.5 * gaps[:, 0] - 1.5 * gaps[:, 1]
    if kind == "gaps":
        return x, score
    frame = pd.DataFrame(x[:, :4], columns=["tenure", "âge (ans)", "pressure hPa", "bill €"])
    frame["visits"] = rng.integers(0, 12, rows)
    frame["is member"] = z[:, 4] > 0
    score = score + 0.8 * frame["visits"].isin([1, 4, 7, 8]).to_numpy() - 0.3
    if kind == "frame":
        return frame, score
    plans = rng.choice(len(PLANS), rows, p=[0.35, 0.3, 0.2, 0.13, 0.02])
    frame["plan"] = pd.Series(np.array(PLANS)[plans]).mask(rng.random(rows) < 0.1)
    frame["city [zone]"] = rng.choice(["Zürich", "São Paulo", "Oslo"], rows)
    if kind.endswith("categories"):
        frame = frame.drop(columns="city [zone]").astype({"plan": pd.CategoricalDtype(PLANS)})
    if kind == "ascii categories":
        frame["plan"] = frame["plan"].cat.rename_categories(["e", "d", "c", "b", "a"])
    return frame, score + np.array([0, 1, -1, 0.5, 2])[plans]


def _sentence(score: float, rng: np.random.Generator) -> str:
    pools = rng.choice([int(score < 0), int(score >= 0), 2], rng.integers(1, 12), p=[0.4, 0.1, 0.5])
    text = rng.choice([" ", ", "]).join(rng.choice(_TOPICS[pool]) for pool in pools)
    return text.upper() if rng.random() < 0.2 else text.capitalize() + "."


def target(kind: str, score: np.ndarray) -> Any:
    three = np.digitize(score, [-0.5, 0.5])
    return {
        "binary": (score > 0).astype(int),
        "bool": score > 0,
        "classes": three,
        "names": np.array(["low", "mid", "très haut"], dtype=object)[three],
        "value": score * 10 + 3,
        "positive": np.exp(score / 2),
        "share": 1 / (1 + np.exp(-score)),
        "values": np.column_stack([score, 100 - score**2, np.sin(score)]),
        "tags": np.column_stack([score > 0, np.abs(score) > 1]).astype(int),
        "none": None,
    }[kind]
