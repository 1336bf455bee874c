import functools
import logging
import time
from dataclasses import dataclass

import numpy as np

log = logging.getLogger(__name__)
PLAN_RANK = {"basic": 0, "family": 1, "plus": 2, "premium": 3}


@dataclass(frozen=True)
class Settings:
    required: tuple = ("age", "income", "balance", "monthly", "tenure", "visits", "plan")
    skewed: tuple = ("income", "monthly")
    default_age: float = 40.0


def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        start = time.time()
        try:
            return function(*args, **kwargs)
        finally:
            log.debug("%s took %.1f ms", function.__name__, 1000 * (time.time() - start))

    return wrapper


def safe_divide(top, bottom):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom != 0, top / bottom, 0.0)


def check_columns(df, settings):
    absent = set(settings.required) - set(df.columns)
    if absent:
        raise KeyError(f"Missing columns: {sorted(absent)}")
    return df.loc[:, list(settings.required)]


def clean(df, settings):
    df = df.fillna({"age": settings.default_age, "income": 0})
    skewed = list(settings.skewed)
    df[skewed] = np.log1p(df[skewed].clip(lower=0))
    return df


@timed
def build_features(df, settings=None):
    settings = settings or Settings()
    df = df.pipe(check_columns, settings).pipe(clean, settings)
    df["visit_rate"] = safe_divide(df["visits"], df["tenure"])
    df.insert(0, "plan_rank", df.pop("plan").map(PLAN_RANK).fillna(-1).astype(int))
    return df
