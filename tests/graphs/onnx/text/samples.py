"""Seeded texts that are awkward for string operations, and the steps to try on them."""

import random
import re

import numpy as np

from mlflow_export.graphs.onnx.text.steps import portable
from mlflow_export.runtime import dates, recipes

REFUSED = "refused"
_PIECES = [*"aaabbAB01-_ ,.", "ab", "  ", "\t", "\n", "\x1c", "\xa0", "\0", "+", "k", "s", "i"]
_PIECES += [*"éÉßİıΣς猫🐈²٣ǆǅﬁſ\u212a\u0301\u2167"]


def texts(count, seed=0):
    rng = random.Random(seed)
    pools = (_PIECES[:5], _PIECES[:16], _PIECES)
    drawn = ("".join(rng.choices(rng.choice(pools), k=rng.randrange(7))) for _ in range(count))
    return list(dict.fromkeys(["", *_PIECES, *drawn]))


def mutated(seeds, letters, count, seed=0):
    """Each of `seeds`, and variants with up to two characters changed, added or left out."""
    rng, found = random.Random(seed), list(seeds)
    for _ in range(count):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 2)):
            place = rng.randrange(len(text) + 1)
            text = text[:place] + rng.choice(["", *letters]) + text[place + rng.randint(0, 1) :]
        found.append(text)
    return list(dict.fromkeys(found))


def numbers(count):
    seeds = ["12", "-1.5", ".5e3", " 7. ", "1e-2", "+inf", "Infinity", "nan", "1_000", "", "n/a"]
    seeds += ["123456789012345", "0.000001234", "1e308", "9e999", "00012.500"]
    return mutated(seeds, "0159.eE+- _\t٣,\xa0", count)


def iso_dates(count):
    seeds = ["2024-02-29", "1969-12-31T23:59:59.999", "2021-03-04 05:06", "9999-12-31"]
    seeds += ["2021-03-04T05:06:07Z", "2021-12-31T23:30:00-05:30", "2021-03-04 05:06:07+0200"]
    seeds += ["2000-01-01T00:00:00.123456789+01", "0001-01-01", "1900-02-28", "2021-13-01"]
    seeds += ["", "NaT", "nan", "unknown", "now", "Jan", "n/a", "0000-00-00", "4 May 2021"]
    return mutated(seeds, "00112239-:T .Z+", count)


FORMATS = {
    "%Y-%m-%d": ["2024-02-29", "2021-3-4", "2021-12-31"],
    "%d/%m/%Y %H:%M": ["29/02/2024 23:59", "4/3/2021 5:06"],
    "%Y%m%d": ["20240229", "20211104"],
    "%m/%d/%y": ["02/29/24", "12/31/69", "1/1/68"],
    "%Y-%m-%dT%H:%M:%S.%f": ["2021-03-04T05:06:07.5", "2021-03-04T05:06:07.123456789"],
    "%H:%M": ["23:59", "0:00"],
}


def formatted_dates(form, count):
    return mutated([*FORMATS[form], "", "n/a", "now"], "00112239-/: .Ttx", count)


def references(steps, values):
    """What the loader makes of each of `values`."""
    stored = [own for given in steps for own in portable(given)]
    return [_reference(stored, value) for value in values]


def _reference(steps, value):
    try:
        for own in steps:
            if own["op"] == "date":
                return getattr(dates.from_text(value, own), own["part"])
            value = recipes.apply(own, value)
    except recipes.Unanswerable:
        return REFUSED
    return value


def gives_text(own):
    return portable(own)[-1]["op"] in (*recipes.TO_TEXT, "fill")


def same(first, second):
    return first == second or (first != first and second != second)


def step(op, **arguments):
    return {"op": op, **arguments}


def _regex(how, pattern, flags=0):
    method = "contains" if how == "search" else how
    return step(how, pattern=pattern, flags=flags), lambda s: getattr(s, method)(
        pattern, flags=flags
    )


def _replacing(pattern, new):
    own = step("replace_pattern", pattern=pattern, new=new)
    return own, lambda s: s.replace(pattern, new, regex=True)


def _plain(op):
    return step(op), lambda s: getattr(s, op)()


# Each step, with the same on `Series.str`.
STEPS = [
    *map(_plain, ("strip", "lstrip", "rstrip", "lower", "upper", "title", "capitalize")),
    *map(_plain, ("casefold", "isdigit", "isalpha", "isalnum", "isnumeric", "isdecimal")),
    *map(_plain, ("isupper", "islower", "isspace")),
    (step("strip", chars="a é"), lambda s: s.strip("a é")),
    (step("length"), lambda s: s.len()),
    *(
        (step("slice", start=start, stop=stop), lambda s, ends=(start, stop): s.slice(*ends))
        for start, stop in ((None, 2), (1, None), (-2, None), (1, -1), (3, 2), (-9, 9), (-3, 2))
    ),
    *(
        (step("replace", old=old, new=new), lambda s, own=(old, new): s.replace(*own, regex=False))
        for old, new in (("a", ""), ("ab", "é"), ("-", "___"), ("aa", "b"), ("aba", "x"))
    ),
    _replacing("[^a-z0-9]", ""),
    _replacing(r"\s+", "_"),
    _replacing(r"(\d)", "<>"),
    _replacing(r"\W*", ""),
    _replacing(r"\.", "!"),
    _replacing("(?i)k|s", "-"),
    *(
        (
            step("piece", separator=separator, index=index, most=most),
            lambda s, own=(separator, most, index): s.split(own[0], n=own[1]).str[own[2]],
        )
        for separator, index, most in (
            *(("a", 0, -1), ("a", 1, -1), ("a", -1, -1), ("ab", -2, -1), ("a", 1, 1)),
            *(("aa", 1, -1), (None, 0, -1), (None, -1, -1), (None, 1, 1), (None, 2, -1)),
        )
    ),
    (step("pieces", separator="b"), lambda s: s.split("b").str.len()),
    (step("pieces"), lambda s: s.split().str.len()),
    (step("pieces", most=1), lambda s: s.split(n=1).str.len()),
    (step("zfill", width=4), lambda s: s.zfill(4)),
    (step("removeprefix", text="ab"), lambda s: s.removeprefix("ab")),
    (step("removesuffix", text="a"), lambda s: s.removesuffix("a")),
    (step("append", text="_é"), lambda s: s[:] + "_é"),
    (step("prepend", text="x"), lambda s: "x" + s[:]),
    (
        step("map", values={"a": "bb", "": "0", "ab": None}),
        lambda s: s[:].replace({"a": "bb", "": "0", "ab": np.nan}),
    ),
    (step("starts_with", text="ab"), lambda s: s.startswith("ab")),
    (step("ends_with", text="ba"), lambda s: s.endswith("ba")),
    (step("ends_with", text=""), lambda s: s.endswith("")),
    (step("contains", text="aba"), lambda s: s.contains("aba", regex=False)),
    (step("count", text="a"), lambda s: s.count("a")),
    (step("count", text="aa"), lambda s: s.count("aa")),
    _regex("search", "ab|b0"),
    _regex("search", r"^\d+$"),
    _regex("search", r"a$\s?"),
    _regex("search", r"\bab?\b"),
    _regex("search", "é|k|i", re.IGNORECASE),
    _regex("search", "^b|a$", re.MULTILINE),
    _regex("match", r"[ab]{2,3}[^a]"),
    _regex("match", r"(?:a*)*.b"),
    _regex("fullmatch", r"\w+(?:\s\S+?)?"),
    _regex("fullmatch", r"(?s)(?:a|ab).{0,2}"),
]


def name_of(own):
    return " ".join(ascii(value).strip("'") for value in own.values())
