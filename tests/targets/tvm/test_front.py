"""The C that runs recipes and rules, against the Python loader's own."""

import ctypes
import itertools
import random
import subprocess

import numpy as np
import pytest

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.manifest import Blanks, Coding, Feature, GraphInput, Limit, TensorSpec
from mlflow_export.runtime import dates, recipes
from mlflow_export.runtime.blanks import RESERVED
from mlflow_export.runtime.features import Features
from mlflow_export.runtime.limits import outside
from mlflow_export.targets.tvm import recipe_steps
from mlflow_export.targets.tvm.front import SOURCES, Front, tables_source
from tests.targets.tvm.exports import AWKWARD_TEXT, FIXTURES

pytestmark = pytest.mark.slow

REJECTED, UNANSWERABLE, NOT_UTF8 = 3, 4, 5
BLANKS = Blanks(**{**RESERVED, "nan": ""})
TEXTS = TensorSpec(name="texts", dtype="string", shape=(1, 2), blanks=BLANKS)
OTHER = {"input": "texts", "column": 1, "steps": [{"op": "strip", "chars": " "}]}
COUNTS_A = {"starts": [0, 97, 98, 0x1F408], "classes": [0, 1, 0, 1], "reason": "Too many."}
COUNTS_A["next"] = [[n, min(n + 1, 6)] for n in range(7)]
TO_TEXT = [
    *({"op": op, "chars": c} for op in ("strip", "lstrip", "rstrip") for c in (" \0é", "a🐈", "")),
    *({"op": op} for op in ("lower", "upper", "casefold", "capitalize", "title")),
    *(
        {"op": "slice", "start": start, "stop": stop}
        for start, stop in itertools.product((None, 2, -2, -(2**40)), (None, 0, 3, -1, 2**40))
    ),
    *({"op": "replace", "old": a, "new": b} for a, b in [("aa", "a"), (" ", ""), ("é", "🐈\0")]),
    *({"op": "replace_class", "bounds": [0, 48, 233], "new": "_ß", "runs": r} for r in (0, 1)),
    *(
        {"op": "piece", "separator": separator, "most": most, "index": index}
        for separator, most, index in itertools.product(
            (None, "aa", "é"), (-1, 0, 1), (0, 1, -1, -2)
        )
    ),
    {"op": "zfill", "width": 5},
    *({"op": op, "text": t} for op in ("removeprefix", "removesuffix") for t in ("a", "é ", "")),
    *({"op": op, "text": AWKWARD_TEXT} for op in ("append", "prepend")),
    {
        "op": "map",
        "values": {"é": "a", "": "empty", "a": None, "aa": "", "🐈": "\0", "\uffff": "b"},
    },
    *({"op": "fill", "none": a, "nan": b} for a, b in [("é", None), (None, ""), ("a", "b")]),
    {"op": "join", "other": OTHER},
]
TO_INTEGER = [
    {"op": "length"},
    *({"op": op, "text": t} for op in ("starts_with", "ends_with", "contains") for t in ("", "aé")),
    {"op": "count", "text": "aa"},
    *({"op": "pieces", "separator": s, "most": m} for s in (None, "aa") for m in (-1, 0, 2)),
    {"op": "automaton", **COUNTS_A, "results": list(range(7))},
    {"op": "equals", "other": OTHER},
]
SCREEN = {"op": "screen", **COUNTS_A, "results": [0] * 6 + [-1]}
FORMATS = [None, "%d/%m/%Y", "%y%m%d", "%Y-%m-%d %H:%M:%S.%f", "%m月%d日", "Day %d", "%H 1%"]


def fingerprint(count):
    """An automaton whose answer depends on each character of a text, and on their order."""
    starts = sorted({0, *(ord(c) + n for c in LETTERS + LETTERS.swapcase() for n in (0, 1))})
    following = [
        [(state * 5 + n + 1) % count for n in range(len(starts))] for state in range(count)
    ]
    table = {"starts": starts, "classes": list(range(len(starts))), "next": following}
    return {"op": "automaton", **table, "results": list(range(count))}


LETTERS = "aaaaab  \t\x1c\u3000\0+-1_ééÉßǅǆİŉﬃΩ'ʰ🐈𐐀\uffff"


class Library:
    """A front on a graph that only copies its one input out."""

    def __init__(self, folder, inputs, features=(), dtype="float64", rejected=()):
        self.made = GraphInput(
            name="made", dtype=dtype, shape=(1, len(features)), features=features
        )
        graph_input = self.made if features else GraphInput(**inputs[0].model_dump())
        front = Front(tuple(inputs), (graph_input,), rejected=tuple(rejected))
        (folder / "tables.c").write_text(tables_source(front, "m", 1))
        self.output = np.zeros(len(features), dtype)
        command = ["gcc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{SOURCES}"]
        command += ["-Wno-unused-const-variable"]
        command += ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
        command += [f"-DBYTES={self.output.nbytes}", FIXTURES / "copying_graph.c"]
        command += [*SOURCES.glob("*.c"), folder / "tables.c", "-o", folder / "m.so"]
        subprocess.run(command, check=True, timeout=300)
        self.code = ctypes.CDLL(folder / "m.so")
        self.code.m_create.restype, self.code.m_reason.restype = ctypes.c_void_p, ctypes.c_char_p
        self.handle = ctypes.c_void_p(self.code.m_create(1))
        self.python = Features([spec.model_dump() for spec in inputs], [self.made.model_dump()])

    def status(self, *buffers):
        held = [
            b.ctypes.data if isinstance(b, np.ndarray) else (ctypes.c_char_p * len(b))(*b)
            for b in buffers
        ]
        inputs = (ctypes.c_void_p * len(held))(*(ctypes.cast(b, ctypes.c_void_p) for b in held))
        return self.code.m_run(self.handle, inputs, (ctypes.c_void_p * 1)(self.output.ctypes.data))

    def assert_agrees(self, rows):
        spelled = np.array(
            [["" if t is None else t or BLANKS.empty for t in r] for r in rows], object
        )
        wanted = self.python.compute({"texts": spelled})["made"]
        for number, (row, want) in enumerate(zip(rows, wanted, strict=True)):
            assert self.status([encoded(text, as_java=number % 2) for text in row]) == 0, row
            wrong = np.flatnonzero(self.output.view(np.int64) != want.view(np.int64))
            assert not len(wrong), (row, self.made.features[wrong[0]].steps[:3], want[wrong[0]])


def encoded(text, as_java=False):
    if text is None:
        return None
    if as_java:
        text = "".join(map(chr, np.frombuffer(text.encode("utf-16-le"), "<u2")))
    return text.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")


def of_texts(*steps, **more):
    return Feature(input="texts", steps=steps, **more)


def test_every_step_of_the_loader_has_a_form_in_c():
    loaders = {*recipes.TO_TEXT, *recipes.TO_INTEGER, *recipes.WITH_OTHER, "fill", "number", "date"}
    assert loaders == recipe_steps._STEPS.keys()


def test_a_step_without_a_form_in_c_is_refused():
    made = GraphInput(name="m", dtype="int32", shape=(1, 1), features=(of_texts({"op": "new"}),))
    with pytest.raises(UnsupportedError, match="'new' has no form in C"):
        tables_source(Front((TEXTS,), (made,)), "m", 1)


def test_steps_on_texts_give_what_the_loader_gives(tmp_path):
    rng = random.Random(0)
    coding = Coding(
        table=sorted({"", "a", "aa", "é", "\0", *LETTERS}), unseen=-1, missing=-2, none=-3
    )
    chains = [[step] for step in TO_TEXT] + [rng.sample(TO_TEXT, 4) for _ in range(30)]
    summary = fingerprint(61)
    features = [of_texts(*chain, last) for chain in chains for last in (summary, TO_INTEGER[0])]
    features += [of_texts(*chain, coding=coding) for chain in [[], *chains]]
    features += [of_texts(step) for step in TO_INTEGER]
    texts = [None, "", *RESERVED.values(), "aéa " * 6000]
    texts += ["".join(rng.choices(LETTERS, k=rng.randrange(9))) for _ in range(400)]
    rows = [(text, rng.choice([text, text and f" {text}", *texts[:9]])) for text in texts]
    Library(tmp_path, [TEXTS], features).assert_agrees(rows)


def test_texts_and_numbers_are_hashed_as_the_loader_hashes_them(tmp_path):
    rng, rows = random.Random(0), 400
    inputs = [TEXTS, *(TensorSpec(name=t, dtype=t, shape=(1, 1)) for t in ("int64", "float64"))]
    features = [
        Feature(input=spec.name, steps=[{"op": "hash", "half": half}])
        for spec in inputs
        for half in (0, 1)
    ]
    texts = [None, *("".join(rng.choices(a, k=n)) for a in ("ab", LETTERS) for n in range(200))]
    whole = [-(2**63), 2**63 - 1, *(rng.randrange(-(2**63), 2**63) >> n % 64 for n in range(rows))]
    real = [np.nan, np.inf, -np.inf, -0.5, 2.0**63, -(2.0**63), *(n / 3 for n in whole)]
    library = Library(tmp_path, inputs, features, "int32")
    for text, *numbers in zip(texts, whole, real, strict=False):
        spelled = np.array([["" if text is None else text or BLANKS.empty] * 2], object)
        arrays = {
            s.name: np.array([[n]], s.dtype) for s, n in zip(inputs[1:], numbers, strict=True)
        }
        assert library.status([encoded(text), None], *arrays.values()) == 0
        (want,) = library.python.compute({"texts": spelled, **arrays})["made"]
        assert library.output.tolist() == want.tolist(), (text, numbers)


def test_no_character_past_the_case_tables_has_a_case():
    rest = "".join(map(chr, range(recipe_steps._CASED_BELOW, 0x110000)))
    assert rest.lower() == rest.upper() == rest.casefold() == rest
    assert (rest + "a").islower() and (rest + "A").isupper()


def mutations(rng, seeds, alphabet, count):
    for _ in range(count):
        text = list(rng.choice(seeds))
        for _ in range(rng.randrange(3)):
            place = rng.randrange(len(text) + 1)
            text[place : place + rng.randrange(2)] = rng.choices(alphabet, k=rng.randrange(2))
        yield "".join(text)


def test_numbers_and_dates_are_read_as_the_loader_reads_them(tmp_path):
    rng = random.Random(0)
    features = [of_texts({"op": "number"})] + [
        of_texts({"op": "date", "part": p, "format": f, "utc": u, "unit": None, "years": [9, 9000]})
        for p in dates.Date._fields
        for f, u in [(None, True), *((f, False) for f in FORMATS)]
    ]
    numbers = [
        " -1.5e-3\n",
        "+.5",
        "7.",
        "InFinity",
        "-inf",
        "-0",
        "1e308",
        "4.9e-324",
        "1e" + "9" * 30,
    ]
    numbers += ["9007199254740993", "0." + "0" * 400 + "1e401", "2.2250738585072011e-308"]
    days = ["2024-02-29", "1900-02-28T23:59", "2023-12-31 23:59:59.1234567+05:30", "2001-13-01"]
    days += ["1969-12-31T00:00:01.5Z", "0010-01-01 00:00-0100", "2262-04-01T10:00:00.123456+23"]
    days += [
        "31/1/2020",
        "680229",
        "691231",
        "2020-1-2 3:4:5.6",
        "2月28日",
        "Day 3",
        "day ",
        "5 1%",
    ]
    words = [*dates.MISSING_TEXTS, *dates.CLOCK_WORDS, "x NOW", "nowhere", "a-March", "//", "-x"]
    texts = [None, *mutations(rng, numbers, "0159.eE+-_ x٣", 600)]
    texts += mutations(rng, days + words, "001223456789-:/.TZ+ \x1caé", 2500)
    Library(tmp_path, [TEXTS], features).assert_agrees([(text, None) for text in texts])


def test_dates_as_counts_are_split_as_the_loader_splits_them(tmp_path):
    spec = TensorSpec(name="when", dtype="int64", shape=(1, 1))
    features = [
        Feature(input="when", steps=[{"op": "date", "part": part, "unit": unit}])
        for part in dates.Date._fields
        for unit in dates.PER_SECOND
    ]
    library = Library(tmp_path, [spec], features, "int32")
    rng = np.random.default_rng(0)
    counts = [
        -(2**63),
        1 - 2**63,
        2**63 - 1,
        *(s * 86400 * 2**31 + n for s in (-1, 1) for n in (-1, 0)),
    ]
    counts = np.array([*counts, *rng.integers(-(2**62), 2**62, 300) >> rng.integers(0, 62, 300)])
    wanted = library.python.compute({"when": counts[:, None]})["made"]
    for count, want in zip(counts, wanted, strict=True):
        assert library.status(np.array([count])) == 0
        assert library.output.tolist() == want.tolist(), count


def test_a_text_that_cannot_be_answered_has_a_status_and_a_reason(tmp_path):
    feature = of_texts(SCREEN, {"op": "lower"}, {"op": "length"})
    library = Library(tmp_path, [TEXTS], [feature])
    broken = [b"\x80", b"\xc3", b"\xc1\x81", b"\xe0\x80\x80", b"\xf4\x90\x80\x80", b"\xff"]
    broken += [b"\xed\xa0\xbd", b"\xed\xa0\xbdx", b"\xed\xb0\x88\xed\xa0\xbd", b"caf\xe9 "]
    for text, status, reason in [
        (b"aaaaaa", UNANSWERABLE, b"Input 'texts': Too many."),
        ("ΟΔΟΣ".encode(), UNANSWERABLE, b"capital sigma"),
        *((text, NOT_UTF8, b"not valid Unicode") for text in broken),
    ]:
        assert library.status([text, None]) == status, text
        assert reason in library.code.m_reason(library.handle, None)
    assert library.status([b"aaaaa", None]) == 0
    assert library.code.m_reason(library.handle, None) is None


def test_null_and_empty_are_what_the_inputs_blanks_say(tmp_path):
    spellings = [
        None,
        BLANKS,
        Blanks(**{**RESERVED, "none": ""}),
        Blanks(**{**RESERVED, "empty": ""}),
    ]
    parts = [
        TEXTS.model_copy(update={"name": str(n), "blanks": b}) for n, b in enumerate(spellings)
    ]
    packed = TensorSpec(name="texts", dtype="string", shape=(1, 4), parts=parts)
    coding = Coding(table=[""], unseen=1, missing=2, none=3)
    library = Library(tmp_path, [packed], [Feature(input=p.name, coding=coding) for p in parts])
    for text, codes in [(None, [2, 2, 3, 2]), (b"", [2, 0, 0, 0]), (b" ", [1] * 4)]:
        assert library.status([text] * 4) == 0
        assert library.output.tolist() == codes


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_values_are_rejected_as_the_loader_rejects_them(dtype, tmp_path):
    settings = [{"low": 0.1}, {"high": -2.5}, {"low": -3, "high": 2**40}, {"high": 1e300}]
    settings += [{"excluded": (0, 0.1, 3)}, {"values": (3, 0.5, 0.1, -2), "excluded": (3,)}]
    values = [0, -2, -3, -4, 1, 3, 4, 2**40, 2**41, -(2**63)]
    if dtype == "float32":
        settings += [{"nan": False}, {"infinity": False}, {"low": 0, "nan": False}]
        values += [-0.0, 0.1, 0.099999994, 0.5, -2.5, -1e-45, np.nan, np.inf, -np.inf, 3.4e38]
    limits = [Limit(input="x", reason=str(n), columns=(n,), **s) for n, s in enumerate(settings)]
    spec = TensorSpec(name="x", dtype=dtype, shape=(2, len(limits)))
    library, row = Library(tmp_path, [spec], rejected=limits), ctypes.c_int()
    fine = np.array([[1, -3, 1, 1, 1, -2, 1, 1, 1][: len(limits)]] * 2, dtype)
    for (column, limit), value in itertools.product(enumerate(limits), values):
        given = fine.copy()
        given[1, column] = value
        with np.errstate(over="ignore"):
            is_outside = outside(limit.model_dump(), given).any()
        assert library.status(given) == REJECTED * is_outside, (limit, value)
        if is_outside:
            reason = library.code.m_reason(library.handle, ctypes.byref(row))
            assert (reason.decode(), row.value) == (f"Input 'x': {column}", 1)
