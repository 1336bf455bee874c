"""Python on each value or row, against pandas and Python themselves."""

import collections
import dataclasses
import enum
import math
import re
import string

import numpy as np
import pandas as pd
import pytest

from tests.support.followed import blockers
from tests.support.words import assert_follows_words, cases, words

RATES = {"gold": 1.5, "free": 0.0, "a": 2.0}
NAMES = {"gold": "G", "free": "F", "": "E"}
TABLE = pd.DataFrame(
    {
        "s": ["gold", "free", "a", np.nan],
        "rate": [1.5, 2, 3, 4],
        "k": [1, 2, 3, 4],
        "name": ["G", "F", None, "N"],
        "flag": [True, False, True, True],
    }
)


class Tier(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Colour(enum.StrEnum):
    LOW = "low"
    HIGH = "high"


@dataclasses.dataclass
class Result:
    score: float
    name: str


@dataclasses.dataclass(frozen=True)
class Frozen:
    score: float
    name: str = "q"


Pair = collections.namedtuple("Pair", "score name")


def float_or_default(v):
    try:
        return float(v)
    except (ValueError, TypeError):
        return -1.0


def int_or_default(v):
    try:
        return int(v)
    except ValueError:
        return -1


def reasons(r):
    out = []
    if r.x > 1:
        out.append("big")
    if r.s == "gold":
        out.append("gold")
    if r["n"] < 1:
        out.append("few")
    return ", ".join(out) if out else "none"


def scored(v):
    if v > 1:
        return v * 2, "hi"
    return 0.0, "lo"


def unzipped(d):
    d["p"], d["q"] = zip(*d.x.apply(scored), strict=False)
    return d[["p", "q"]]


def unzipped_list(d):
    a, b = zip(*[scored(v) for v in d.x], strict=False)
    return pd.DataFrame({"a": a, "b": b})


def title(v):
    m = re.search(r" ([A-Za-z]+)\.", v)
    return m.group(1) if m else ""


def by_iterrows(d):
    out = []
    for _, r in d.iterrows():
        if pd.isna(r["s"]):
            out.append(None)
        elif r["s"] in ("gold", "a"):
            out.append(r["x"] * 2)
        else:
            out.append(RATES.get(r["t"], -1))
    return out


def by_itertuples(d):
    out = []
    for r in d.itertuples(index=False):
        out.append({"a": max(r.x, 0), "b": "y" if r.b and r.n > 1 else "n"})
    return pd.DataFrame(out)


def both_halves(v):
    a, b = v.split("-")
    return len(a) + len(b)


def count_words(v):
    n = 0
    for w in ["go", "ee"]:
        if w in v:
            n += 1
    return n


def grade(v):
    match v:
        case "gold" | "free":
            return 1
        case None:
            return 2
        case _:
            return 3


def with_double(r):
    r["z"] = r["x"] * 2
    return r


@cases(
    lambda d: d.s.apply(lambda v: " ".join(v.split())),
    lambda d: d.s.apply(lambda v: "".join(filter(str.isdigit, v))),
    lambda d: d.s.apply(lambda v: sum(map(str.isupper, v))),
    lambda d: d.s.apply(lambda v: int(re.search("[0-9]+", v).group())),
    lambda d: d.t.apply(lambda v: ord(v[0]) - 65),
    lambda d: d.s.apply(lambda v: hasattr(v, "lower")),
    lambda d: d.apply(lambda r: TABLE.set_index("s").loc[r.t]["rate"], axis=1),
    lambda d: d.x.apply(lambda v: math.prod([v, max([v], default=0)])),
    lambda d: d.s.apply(lambda v: v.lower()),
    lambda d: d.s.apply(lambda v: v.strip().title() if isinstance(v, str) else v),
    lambda d: d.s.apply(lambda v: str(v)[0]),
    lambda d: d.s.apply(lambda v: v[0]),
    lambda d: d.s.apply(lambda v: v[:2]),
    lambda d: d.s.apply(lambda v: len(str(v).split())),
    lambda d: d.s.apply(lambda v: v.split(",")[1].split(".")[0].strip()),
    lambda d: d.s.apply(lambda v: v.split("@")[-1] if "@" in v else "no"),
    lambda d: d.s.apply(lambda v: "gold" in v.split("|")),
    lambda d: d.s.apply(both_halves),
    lambda d: d.s.apply(
        lambda v: v.replace(
            "o",
            "",
        ).count(".")
    ),
    lambda d: d.s.apply(lambda v: v.startswith(("g", "f"))),
    lambda d: d.s.apply(lambda v: v.find("o") >= 0),
    lambda d: d.s.apply(lambda v: v.find("o") != -1),
    lambda d: d.s.apply(lambda v: v.isdigit() and int(v) > 8),
    lambda d: d.s.apply(lambda v: v is None),
    lambda d: d.s.apply(lambda v: v is np.nan),
    lambda d: d.s.apply(lambda v: v != v),
    lambda d: d.s.apply(lambda v: type(v) is float),
    lambda d: d.s.apply(lambda v: 1 if v else 0),
    lambda d: d.s.apply(lambda v: v or "e"),
    lambda d: d.s.apply(lambda v: v in ["gold", None]),
    lambda d: d.s.apply(lambda v: v in ["gold", np.nan]),
    lambda d: d.s.apply(lambda v: v in RATES),
    lambda d: d.s.apply(lambda v: RATES[v]),
    lambda d: d.s.apply(lambda v: RATES.get(v)),
    lambda d: d.s.apply(lambda v: NAMES.get(v, v)),
    lambda d: d.s.apply(lambda v: {"gold": (1, 2), "a": (3, 4)}.get(v, (0, 0))[1]),
    lambda d: d.s.apply(lambda v: {"gold": {"r": 1}, "a": {"r": 2}}.get(v, {}).get("r", 0)),
    lambda d: d.s.apply(lambda v: ["gold", "a"].index(v)),
    lambda d: d.s.apply(lambda v: ["gold", "a"].index(v) if v in ["gold", "a"] else -1),
    lambda d: d.s.apply(lambda v: v[0] in "AEIOUg"),
    lambda d: d.s.apply(lambda v: any(w in v for w in ["go", "ee"])),
    lambda d: d.s.apply(
        lambda v: any(w in str(v).lower() for w in [f"w{i}" for i in range(40)] + ["go"])
    ),
    lambda d: d.s.apply(lambda v: sum(w in str(v) for w in [f"w{i}" for i in range(40)] + ["go"])),
    lambda d: d.s.apply(lambda v: sum(1 for w in ["go", "l", "d"] if w in v)),
    lambda d: d.s.apply(lambda v: next((w for w in ["go", "ee"] if w in v), "no")),
    lambda d: d.s.apply(lambda v: all(w in v for w in ["go", "l"])),
    lambda d: d.s.apply(count_words),
    lambda d: d.s.apply(lambda v: sum(c.isdigit() for c in v)),
    lambda d: d.s.apply(lambda v: sum(1 for c in v if c.isupper())),
    lambda d: d.s.apply(lambda v: any(c.isdigit() for c in v)),
    lambda d: d.s.apply(lambda v: len([c for c in v if c in string.punctuation])),
    lambda d: d.s.apply(lambda v: "".join(c for c in v if c.isdigit())),
    lambda d: d.s.apply(lambda v: bool(re.search("g|[0-9]", v))),
    lambda d: d.s.apply(lambda v: re.match("g", v) is not None),
    lambda d: d.s.apply(lambda v: re.sub(r"\s+", "_", v)),
    lambda d: d.s.apply(lambda v: len(re.findall(r"\d", v))),
    lambda d: d.s.apply(title).isin(["Mr", ""]),
    lambda d: d.s.apply(float_or_default),
    lambda d: d.s.apply(int_or_default),
    lambda d: d.s.apply(float),
    lambda d: d.s.apply(grade),
    lambda d: d.s.apply(lambda v: max(v, "b") == "b"),
    lambda d: d.s.apply(lambda v: math.isnan(v)),
    lambda d: d.x.apply(lambda v: round(v)),
    lambda d: d.x.apply(lambda v: round(v / 3, 2)),
    lambda d: d.x.apply(int),
    lambda d: d.x.apply(lambda v: min(max(v, 0), 2)),
    lambda d: d.x.apply(lambda v: max(0, v)),
    lambda d: d.x.apply(math.log),
    lambda d: d.x.apply(math.floor),
    lambda d: d.x.apply(lambda v: math.pow(v, -0.5)),
    lambda d: d.x.apply(lambda v: math.isnan(v) or math.isinf(v)),
    lambda d: d.x.apply(lambda v: math.isclose(v, 0.5)),
    lambda d: d.x.apply(lambda v: 1 / v),
    lambda d: d.x.apply(lambda v: None if v < 0 else v),
    lambda d: d.x.apply(lambda v: "a" if v < 0 else None),
    lambda d: d.x.apply(lambda v: True if v < 0 else 2),
    lambda d: d.x.apply(lambda v: 0 < v <= 2),
    lambda d: d.x.apply(lambda v: v in range(3)),
    lambda d: d.n.apply(lambda v: max(v, 0.5)),
    lambda d: d.n.apply(lambda v: isinstance(v, int)),
    lambda d: d.n.apply(lambda v: str(v if v > 2 else 0.5) == "3"),
    lambda d: d.n.apply(lambda v: ["a", "b", "c"][v]),
    lambda d: d.n.apply(lambda v: round(v, -1)),
    lambda d: d.n.apply(lambda v: len(str(abs(v)))),
    lambda d: d.n.apply(lambda v: int(str(v)[:2])),
    lambda d: d.x.apply(lambda v: pd.Series({"a": v, "b": "p" if v > 0 else "q"})),
    lambda d: d.x.apply(lambda v: pd.Series([v, 1])),
    lambda d: d.x.apply(scored).str[0],
    lambda d: d.x.apply(scored).apply(pd.Series),
    lambda d: d.x.apply(scored).apply(lambda p: p[1]),
    lambda d: pd.DataFrame(d.x.apply(scored).tolist(), columns=["a", "b"], index=d.index),
    lambda d: d.apply(lambda r: {"a": r.x, "b": r.n}, axis=1).tolist(),
    lambda d: d.apply(lambda r: scored(r.x), axis=1, result_type="expand"),
    lambda d: d.apply(lambda r: r.x / r.n, axis=1),
    lambda d: d[["x", "n"]].apply(lambda r: r.x / r.n, axis=1),
    lambda d: d[["x", "n"]].apply(with_double, axis=1),
    lambda d: d.apply(with_double, axis=1)[["n", "z", "b"]],
    lambda d: d.apply(reasons, axis=1),
    lambda d: d.apply(lambda r: RATES.get(r.s, r.x), axis=1),
    lambda d: d.apply(lambda r: {("gold", 0): 1, ("a", 1): 2}.get((r.t, r.n), 0), axis=1),
    lambda d: d.apply(lambda r: TABLE.set_index("s").loc[r.s, "rate"], axis=1),
    lambda d: d.apply(lambda r: max({"x": r.x, "n": r.n}.items(), key=lambda p: p[1])[0], axis=1),
    unzipped,
    unzipped_list,
    by_iterrows,
    by_itertuples,
    lambda d: [a if b else 0 for a, b in zip(d.x, d.b, strict=False)],
    lambda d: d.x.apply(lambda v: (Tier.HIGH if v > 1 else Tier.LOW).value),
    lambda d: d.x.apply(lambda v: Tier.HIGH if v > 1 else Tier.LOW).apply(lambda t: t.name),
    lambda d: d.x.apply(lambda v: Tier.HIGH if v > 1 else Tier.LOW).map(
        {Tier.HIGH: 1, Tier.LOW: 0}
    ),
    lambda d: d.x.apply(lambda v: Level.HIGH if v > 1 else Level.LOW) * 2,
    lambda d: d.x.apply(lambda v: Level.HIGH if v > 1 else Level.LOW).apply(
        lambda t: Level(t).name
    ),
    lambda d: d.x.apply(lambda v: Colour.HIGH if v > 1 else Colour.LOW) == "low",
    lambda d: d.n.apply(lambda v: Level(v).name),
    lambda d: d.s.replace("gold", "low").apply(lambda v: Tier(v) is Tier.LOW),
    lambda d: d.s.str.upper().replace("GOLD", "LOW").apply(lambda v: Tier[v].value),
    lambda d: d.x.apply(lambda v: Result(*scored(v)).score),
    lambda d: d.x.apply(lambda v: Frozen(v).score),
    lambda d: [r.name for r in [Result(*scored(v)) for v in d.x]],
    lambda d: [dataclasses.asdict(Result(*scored(v))) for v in d.x],
    lambda d: pd.DataFrame([Result(*scored(v)) for v in d.x]),
    lambda d: [p.name for p in [Pair(*scored(v)) for v in d.x]],
    lambda d: pd.DataFrame([Pair(*scored(v)) for v in d.x]),
    lambda d: [Pair(*scored(v))._asdict() for v in d.x],
    lambda d: np.vectorize(lambda a: int(a >= 2))(d.x),
    lambda d: np.vectorize(lambda a: a * 2 if a > 1 else 0.5)(d.x),
    lambda d: np.vectorize(lambda a: a * 2 if a > 1 else 0, otypes=[float])(d.x),
    lambda d: np.vectorize(lambda a: "high" if a > 1 else "lo")(d.x.values),
    lambda d: np.vectorize(lambda a, b, c: a + b + c)(d.x, d.n, 3),
    lambda d: np.vectorize(lambda a: 1 if a > 1 else 0)(d[["x", "n"]].values),
    lambda d: np.vectorize(lambda a: 1 / a)(d.x),
)
def test_code_for_one_row_gives_what_python_gives(function):
    assert_follows_words(function)


@pytest.mark.parametrize(
    ("function", "what"),
    [
        (lambda d: np.vectorize(lambda a: a if a > 1 else 0)(d.x), "np.vectorize"),
        (lambda d: np.vectorize(lambda a: max(a, 0))(d.x), "np.vectorize"),
        (lambda d: d.x.apply(scored), "holds tuples"),
        (lambda d: d.s.apply(lambda v: sum(ord(c) for c in v)), "each character"),
        (lambda d: d.s.apply(lambda v: sum(c == v[0] for c in v)), "each character"),
        (lambda d: d.apply(lambda r: r.t in r.s, axis=1), "looked for in another"),
    ],
)
def test_what_cannot_be_followed_for_one_row_is_refused(function, what):
    assert what in " ".join(blocker.what for blocker in blockers(function, words()))
