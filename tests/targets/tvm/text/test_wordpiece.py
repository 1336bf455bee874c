"""The tokenizer's C against `tokenizers`, under AddressSanitizer and UndefinedBehaviorSanitizer."""

import itertools
import random
import unicodedata

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

from mlflow_export.errors import UnsupportedError
from mlflow_export.records.reading import Reading
from mlflow_export.targets.tvm.text.tables import write_tables
from mlflow_export.targets.tvm.text.trials import TEXTS
from tests.targets.tvm.text.wordpieces import LETTERS, MARKS, SPECIAL, Sanitized, wordpiece

pytestmark = pytest.mark.slow

ADDED = [
    AddedToken("<x>", lstrip=True, normalized=False),
    AddedToken("<x>y", rstrip=True, normalized=False),
    AddedToken("Ab", single_word=True, normalized=False),
    AddedToken("ba", single_word=True, lstrip=True),
    AddedToken("E\u0301 a"),
    AddedToken("東京"),
]
PARTS = [*LETTERS, *MARKS, *SPECIAL, *(own.content for own in ADDED), "##", "ab", "abc", "[mask]"]
PARTS += [*"aaaabbbb        \t\n\0\u00a0\u00ad\u3000\ufffd_1²$İΣǅﬁ값京", "e\u0301"]
TEMPLATE = processors.TemplateProcessing(
    single="$A:1 [SEP] [SEP]:2",
    pair="[CLS] $B:1 [SEP] $A:3",
    special_tokens=[("[CLS]", 1), ("[SEP]", 2)],
)
KINDS = {
    "uncased": {},
    "cased": {"normalizer": normalizers.BertNormalizer(lowercase=False), "longest": 3},
    "lowered first": {
        "normalizer": normalizers.Sequence(
            [normalizers.Lowercase(), normalizers.BertNormalizer(lowercase=False)]
        )
    },
    "mpnet": {
        "post_processor": processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1), True, False)
    },
    "trained by hand": {
        "normalizer": normalizers.Sequence([normalizers.NFD(), normalizers.Lowercase()]),
        "pre_tokenizer": pre_tokenizers.Whitespace(),
        "post_processor": TEMPLATE,
        "prefix": "\xe9",
    },
    "bare": {"normalizer": None, "pre_tokenizer": None, "post_processor": None, "prefix": ""},
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = Sanitized(tmp_path_factory.mktemp("tokenizing"))
    yield program
    program.close()


def random_text(rng):
    return "".join(rng.choices(PARTS, k=rng.randrange(20)))


@pytest.mark.parametrize("kind", KINDS)
def test_random_texts_get_the_same_ids_words_and_offsets(program, kind):
    rng = random.Random(kind)
    program.use(wordpiece(added=ADDED, **KINDS[kind]), Reading(pairs="optional"))
    for text in TEXTS:
        program.assert_agrees(text)
    for _ in range(1000):
        program.assert_agrees(random_text(rng), rng.choice([None, random_text(rng)]))
    for _ in range(300):
        program.assert_agrees("".join(rng.choices(f"{MARKS}a\xe9\u00ad한", k=6)))


def test_every_code_point_is_read_alike(program):
    """What a character can become is in the vocabulary, and a letter shows where it splits."""
    points = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    lowered = {own: unicodedata.normalize("NFD", own).lower() for own in points[:0x30000]}
    changed = "".join(own + other for own, other in lowered.items() if own != other)
    program.use(wordpiece(sorted({*points[:0x3400], *changed})), Reading())
    for first in range(0, len(points), 1 << 14):
        program.assert_agrees("a ".join(points[first : first + (1 << 14)]))


@pytest.mark.parametrize("cut", ["longest_first", "only_first", "only_second"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_texts_of_every_length_are_cut_alike(program, cut, side):
    for limit, special in itertools.product((2, 3, 8, 9), (True, False)):
        reading = Reading(
            pairs="optional", cut_at=limit, cut=cut, cut_side=side, special_tokens=special
        )
        program.use(wordpiece(), reading)
        for first, second in itertools.product(range(11), repeat=2):
            program.assert_agrees("cdefghijklm"[:first], " ".join("nopqrstuvwx"[:second]))


def test_a_prompt_is_tokenized_with_the_text_and_has_no_place_in_it(program):
    program.use(wordpiece(), Reading(prefix="\xe9: a", suffix="c.", pairs="optional"))
    for text, pair in itertools.product(("b", "", " \xe9 "), (None, "b")):
        program.assert_agrees(text, pair)
    assert program.call(b"b")[1][:, 4:].tolist() == [[0, 0]] * 3 + [[0, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("pairs", "want"),
    [("never", [3, None, None]), ("optional", [3, 3, 5]), ("always", [None, 4, 5])],
)
def test_the_number_of_texts_is_the_sources(program, pairs, want):
    program.use(wordpiece(), Reading(pairs=pairs))
    answers = (program.call(b"a", pair) for pair in (None, b"", b"b"))
    assert [None if status == 3 else len(tokens) for status, tokens in answers] == want


def test_bytes_are_refused_unless_they_are_utf8_or_javas(program):
    program.use(wordpiece(), Reading(pairs="optional"))
    rng = random.Random(0)
    for _ in range(3000):
        given = bytes(rng.choices(b"a\x80\x90\xa0\xbf\xc1\xc3\xe0\xe2\xed\xf0\xf4\xf5", k=4))
        is_valid = given.decode(errors="ignore").encode() == given
        assert program.call(*rng.sample([given, b"a"], 2))[0] == (0 if is_valid else 5), given
    status, tokens = program.call(b"\xed\xa0\xbd\xed\xb9\x82 a")
    assert tokens[1:3, 0].tolist() == [*map(program.tokenizer.token_to_id, "\U0001f642a")]
    assert (status, tokens[1:3, 4:].tolist()) == (0, [[0, 6], [7, 8]])
    assert program.call(None)[0] == 1


def test_a_text_is_read_up_to_a_million_characters(program):
    program.use(wordpiece(), Reading(cut_at=8))
    program.assert_agrees("a" + "\U0001d16d\U0001d165" * 20_000)
    assert [program.call(b"a" * count)[0] for count in (10**6, 10**6 + 1)] == [0, 4]


def test_any_allocation_may_fail(program):
    program.use(wordpiece(added=ADDED), Reading(pairs="always"))
    texts = [" ".join(TEXTS[2:8]).encode() + b"<x> a"] * 2
    statuses = [program.call(*texts, failing=number)[0] for number in range(1, 120)]
    assert statuses == sorted(statuses, reverse=True)
    assert set(statuses) == {6, 0}


@pytest.mark.parametrize(
    ("tokenizer", "reason"),
    [
        (Tokenizer(models.BPE()), "BPE, not WordPiece"),
        (Tokenizer(models.WordPiece({"a": 0})), "lacks the token for unknown words"),
        (wordpiece(normalizer=normalizers.Sequence([normalizers.NFC()])), "step NFC"),
        (wordpiece(pre_tokenizer=pre_tokenizers.Metaspace()), "step Metaspace"),
        (wordpiece(pre_tokenizer=pre_tokenizers.Digits()), "step Digits"),
        (wordpiece(post_processor=processors.ByteLevel()), "post-processor is ByteLevel"),
        (wordpiece(post_processor=processors.TemplateProcessing("$A $A")), "repeats a text"),
        (wordpiece(added=["Tea", "t\xe9a"]), "can match in several ways"),
        (wordpiece("\u0120", **KINDS["mpnet"]), "trims offsets"),
    ],
)
def test_what_the_c_does_not_follow_is_named(tokenizer, reason):
    with pytest.raises(UnsupportedError, match=reason):
        write_tables(tokenizer, Reading())
