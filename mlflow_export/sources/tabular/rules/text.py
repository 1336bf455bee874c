"""Bags of words or characters and TF-IDF, on ONNX Runtime's tokenizer."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.graphs.onnx.builder import STRING, Tensor, concat
from mlflow_export.sources.tabular import private
from mlflow_export.sources.tabular.rules import blanks, characters, tokens
from mlflow_export.sources.tabular.rules.characters import Run
from mlflow_export.sources.tabular.rules.table import Rule, Table, refuse

# In RE2, which ONNX Runtime uses, \w, \d, \s and \b know only ASCII; in Python, all of Unicode.
_CLASSES = {"w": r"\pL\pN_", "d": r"\p{Nd}", "s": r"\t-\r\x1c-\x20\x{85}\pZ"}
_BRACKETS = r"\[\^?\]?(?:\\.|[^\]])*\]"
# Python lowers İ to i and a combining dot, which ends the word. This is \w without İ.
_UNDOTTED = r"[^\pM\pP\pS\pZ\pC\x{130}]|_"
_TRIED_TEXTS = 5000


def _in_re2(pattern: str, lowercase: bool) -> tuple[str, bool] | None:
    """The pattern in RE2's syntax, and whether it may be matched before the text is lowered."""
    if (run := Run.of(pattern)) and run.member == r"\w":
        if not lowercase:
            return f"[{_CLASSES['w']}]{{{run.least},}}", True
        return rf"(?:{_UNDOTTED}){{{run.least - 1},}}(?:{_UNDOTTED}|\x{{130}})", True
    if re.compile(pattern).groups or re.search(r"\\[bB]|\(\?[=!<]|[*+?}]\?", pattern):
        return None

    def translate(piece: re.Match[str]) -> str:
        if piece[0].startswith("["):
            return re.sub(r"\\(.)", lambda escape: _CLASSES.get(escape[1], escape[0]), piece[0])
        members = _CLASSES.get(piece[0][1].lower())
        return piece[0] if members is None else f"[{'^' * piece[0][1].isupper()}{members}]"

    if any(re.search(r"\\[WDS]", members) for members in re.findall(_BRACKETS, pattern)):
        return None
    return re.sub(rf"{_BRACKETS}|\\.", translate, pattern), False


def _matched_short(pattern: str) -> str | None:
    """A text that matches as a whole, and of which Python takes only the start, if one is found."""
    rng, compiled = np.random.default_rng(0), re.compile(pattern)
    alternatives = re.findall(r"[\w ]{2,}", re.sub(rf"{_BRACKETS}|\\.", "|", pattern))
    pieces = sorted({*pattern, *alternatives, *"aA1 "} - set("\\()[]{}|?*+^"))
    for places in rng.integers(len(pieces), size=(_TRIED_TEXTS, 5)) if "|" in pattern else ():
        for text in itertools.accumulate(pieces[place] for place in places):
            if compiled.fullmatch(text) and (first := compiled.match(text)) and first[0] != text:
                return text
    return None


def _lowered(texts: Tensor) -> Tensor:
    # Without a locale ONNX Runtime asks for en_US, which most servers lack.
    return texts.apply("StringNormalizer", case_change_action="LOWER", locale="C.UTF-8")


def _word_ids(model: Any, texts: Tensor, numbers: dict[str, int]) -> Tensor:
    pattern = r"\S+" if model.tokenizer else model.token_pattern.removeprefix("(?u)")
    translated = None if model.strip_accents else _in_re2(pattern, model.lowercase)
    # ONNX Runtime lowers İ to a plain i, so only a pattern that has İ built in may rely on it.
    lowers_first = translated is not None and model.lowercase and not translated[1]
    # It also lowers a final Σ to the sigma that is not final, which a text may have as well.
    has_sigma = model.lowercase and any(word.upper().endswith("Σ") for word in numbers)
    if (translated is None or lowers_first or has_sigma) and (run := Run.of(pattern)):
        return tokens.without_skipped(characters.word_ids(model, run, texts, numbers))
    if translated is None:
        stripping = "strip_accents and " if model.strip_accents else ""
        advice = r"Use the default, or a run of one class of characters such as \b[a-z]{3,}\b."
        raise refuse(model, f"{stripping}the token_pattern {model.token_pattern!r}", advice)
    if (text := _matched_short(pattern)) is not None:
        advice = (
            f"In {text!r} Python takes the first alternative that matches, and ONNX Runtime the "
            "longest. Put the longer alternative first."
        )
        raise refuse(model, f"the token_pattern {model.token_pattern!r}", advice)
    expression, before_lowering = translated
    if model.lowercase and not before_lowering:
        texts = _lowered(texts)
    words = tokens.tokenized(texts, tokenexp=expression)
    if model.lowercase and before_lowering:
        shape = words.apply("Shape", dtype=np.int64)
        words = texts.builder.op("Reshape", _lowered(words.reshape(-1)), shape)
    if model.lowercase:  # Python lowers a final Σ to ς, and the C library does not
        finals = {
            w[:-1] + "\N{GREEK SMALL LETTER SIGMA}": n for w, n in numbers.items() if w[-1:] == "ς"
        }
        numbers = finals | numbers
    ids = tokens.numbered(words, numbers)
    return tokens.without_skipped(ids) if tokens.SKIPPED in numbers.values() else ids


def _word_counts(model: Any, texts: Tensor) -> Tensor:
    shortest, longest = model.ngram_range
    numbers: dict[str, int] = {}
    grams = {}
    for term, column in model.vocabulary_.items():
        parts = term.split(" ") if longest > 1 else [term]
        if shortest <= len(parts) <= longest:
            grams[int(column)] = [numbers.setdefault(part, len(numbers)) for part in parts]
    stop_words = sorted(w for w in model.get_stop_words() or () if longest > 1 or w in numbers)
    numbers |= dict.fromkeys(stop_words, tokens.SKIPPED)
    return tokens.count_grams(_word_ids(model, texts, numbers), grams, len(model.vocabulary_))


def _counts(model: Any, texts: Tensor) -> Tensor:
    # One more text, which has a token: operators fail on a matrix without columns.
    texts = concat([texts, texts.builder.constant([max(model.vocabulary_, key=len)])], axis=0)
    count = _word_counts if model.analyzer == "word" else characters.character_counts
    counts = count(model, texts).slice(0, -1, axis=0)
    return counts.apply("Min", 1) if model.binary else counts


def _sample_texts(model: Any) -> list[str]:
    """Texts of the model's own terms, with capitals, punctuation, stop words and accents."""
    rng, terms = np.random.default_rng(0), sorted(model.vocabulary_)
    accents = str.maketrans("aeioun", "àéîõüñ")
    accented = [t for t in terms if not t.isascii()] or [t.translate(accents) for t in terms[:500]]
    fillers = [*sorted(model.get_stop_words() or ())[:5], "the", "a", "l'été", "42", "x_y", "naïve"]
    texts = ["?"]
    for number in range(200):
        pools = (terms, terms, terms, accented, fillers)
        chosen = [pools[i] for i in rng.integers(len(pools), size=rng.integers(1, 16))]
        words = [pool[rng.integers(len(pool))] for pool in chosen]
        text = (" ", ", ", " ", "! ", "-")[number % 5].join(word.strip() or "a" for word in words)
        texts.append((str, str.capitalize, str.upper)[number % 3](text))
    return texts


def _count_vectorizer(model: Any, table: Table) -> Table:
    for setting in ("analyzer", "preprocessor", "tokenizer", "strip_accents"):
        if callable(function := getattr(model, setting)) and function is not str.split:
            advice = "Python code has no graph. Do that step before the model."
            raise refuse(model, f"a function as its {setting}", advice)
    if model.input != "content" or model.analyzer is str.split:
        raise refuse(model, f"input={model.input!r} and analyzer={model.analyzer!r}")
    if len(table) != 1 or table.columns[0].matrix.dtype != STRING:
        raise UsageError(
            f"{type(model).__name__} takes one column of texts, which is not what the model's "
            "signature gives it.\nLog the model with an example of its real input."
        )
    (column,) = table.columns
    table.translation.takes_texts |= table is table.translation.source
    table.translation.note_choices(column, _sample_texts(model))
    counts = _counts(model, blanks.as_texts(table, column))
    return table.of(counts, len(model.vocabulary_), sparse=True)


def _tfidf_transformer(model: Any, table: Table, dtype: Any = np.float64) -> Table:
    x = table.matrix(dtype)
    if model.sublinear_tf:
        x = (x.apply("Log") + 1).replace(x.equals(0), 0)
    x = x * model.idf_ if model.use_idf else x
    return table.of(x.normalized(model.norm) if model.norm else x, sparse=True)


def _tfidf_vectorizer(model: Any, table: Table) -> Table:
    dtype = np.float32 if model.dtype == np.float32 else np.float64
    return _tfidf_transformer(
        private.tfidf_transformer(model), _count_vectorizer(model, table), dtype
    )


TRANSFORMERS: dict[str, Rule] = {
    "CountVectorizer": _count_vectorizer,
    "TfidfTransformer": _tfidf_transformer,
    "TfidfVectorizer": _tfidf_vectorizer,
}
