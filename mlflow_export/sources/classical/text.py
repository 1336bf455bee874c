"""Bags of words and TF-IDF, on ONNX Runtime's tokenizer."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from mlflow_export.errors import UsageError
from mlflow_export.rewrites.builder import ML_DOMAIN, STRING, Tensor, concat
from mlflow_export.sources.classical.table import Rule, Table, refuse

# In RE2, which ONNX Runtime uses, \w, \d, \s and \b know only ASCII; in Python, all of Unicode.
_CLASSES = {"w": r"\pL\pN_", "d": r"\p{Nd}", "s": r"\t-\r\x1c-\x20\x{85}\pZ"}
_WORD_RUN = re.compile(r"(?:\\b)?((?:\\w)+)(?:\+|\{(\d+),\})(?:\\b)?")
# Python lowers İ to i and a combining dot, which ends the word. This is \w without İ.
_UNDOTTED = r"[^\pM\pP\pS\pZ\pC\x{130}]|_"
_PADDING = "\x01"
_UNKNOWN, _SKIPPED = -1, -2


def _token_pattern(model: Any) -> tuple[str, bool]:
    """The pattern in RE2's syntax, and whether it may be matched before the text is lowered."""
    pattern = model.token_pattern.removeprefix("(?u)")
    if run := _WORD_RUN.fullmatch(pattern):
        least = len(run[1]) // 2 - 1 + int(run[2] or 1)
        if not model.lowercase:
            return f"[{_CLASSES['w']}]{{{least},}}", True
        return rf"(?:{_UNDOTTED}){{{least - 1},}}(?:{_UNDOTTED}|\x{{130}})", True
    if re.compile(pattern).groups or re.search(r"\\[bB]|\(\?[=!<]|[*+?}]\?", pattern):
        advice = r"Use one without groups, \b, look-arounds or lazy repeats, or the default."
        raise refuse(model, f"the token_pattern {model.token_pattern!r}", advice)

    def translate(piece: re.Match[str]) -> str:
        if piece[0].startswith("["):
            return re.sub(r"\\(.)", lambda escape: _CLASSES.get(escape[1], escape[0]), piece[0])
        members = _CLASSES.get(piece[0][1].lower())
        return piece[0] if members is None else f"[{'^' * piece[0][1].isupper()}{members}]"

    return re.sub(r"\[\^?\]?(?:\\.|[^\]])*\]|\\.", translate, pattern), False


def _lowered(texts: Tensor) -> Tensor:
    # Without a locale ONNX Runtime asks for en_US, which most servers lack.
    return texts.apply("StringNormalizer", case_change_action="LOWER", locale="C.UTF-8")


def _tokens(model: Any, texts: Tensor) -> Tensor:
    pattern, before_lowering = _token_pattern(model)
    builder = texts.builder
    builder.graph.opset_imports["com.microsoft"] = 1
    # One more text, which has a token: later operators fail on a matrix without columns.
    texts = concat([texts, builder.constant([max(model.vocabulary_, key=len)])], axis=0)
    if model.lowercase and not before_lowering:
        texts = _lowered(texts)
    settings = {"mark": 0, "mincharnum": 1, "pad_value": _PADDING, "tokenexp": pattern}
    (tokens,) = builder.node("Tokenizer", [texts], [STRING], "com.microsoft", **settings)
    if model.lowercase and before_lowering:
        shape = tokens.apply("Shape", dtype=np.int64)
        tokens = builder.op("Reshape", _lowered(tokens.reshape(-1)), shape)
    return builder.op("Slice", tokens, *(builder.constant([n], np.int64) for n in (0, -1, 0)))


def _without_skipped(ids: Tensor) -> Tensor:
    """Move stop words to the end of each row: an n-gram joins the words on both sides of one."""
    length = ids.apply("Shape", dtype=np.int64).take([1], axis=0)
    _, order = (~ids.equals(_SKIPPED)).cast(np.float32).apply("Neg").smallest(length)
    return ids.take_along(order)


def _counts(model: Any, texts: Tensor) -> Tensor:
    shortest, longest = model.ngram_range
    numbers: dict[str, int] = {}
    by_length: list[list[tuple[list[int], int]]] = [[] for _ in range(longest)]
    for term, column in model.vocabulary_.items():
        parts = term.split(" ") if longest > 1 else [term]
        if shortest <= len(parts) <= longest:
            ids = [numbers.setdefault(part, len(numbers)) for part in parts]
            by_length[len(parts) - 1].append((ids, int(column)))
    if model.lowercase:  # Python lowers a final Σ to ς, and the C library does not
        finals = {
            w[:-1] + "\N{GREEK SMALL LETTER SIGMA}": n for w, n in numbers.items() if w[-1] == "ς"
        }
        numbers = finals | numbers
    stop_words = sorted(model.get_stop_words() or ()) if longest > 1 else ()
    numbers |= dict.fromkeys(stop_words, _SKIPPED)
    table = {"keys_strings": list(numbers), "values_int64s": list(numbers.values())}
    (found,) = texts.builder.node(
        "LabelEncoder",
        [_tokens(model, texts)],
        [np.int64],
        ML_DOMAIN,
        default_int64=_UNKNOWN,
        **table,
    )
    sizes = [len(grams) * (length + 1) for length, grams in enumerate(by_length)]
    columns = [column for grams in by_length for _, column in grams]
    counts = (_without_skipped(found) if stop_words else found).apply(
        "TfIdfVectorizer",
        dtype=np.float32,
        mode="TF",
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=0,
        ngram_counts=np.cumsum([0, *sizes[:-1]]).tolist(),
        ngram_indexes=columns,
        pool_int64s=[number for grams in by_length for ids, _ in grams for number in ids],
    )
    if unreachable := len(model.vocabulary_) - 1 - max(columns):
        counts = concat([counts, counts.take([0] * unreachable) * 0])
    return counts.apply("Min", 1) if model.binary else counts


def _sample_texts(model: Any) -> list[str]:
    """Texts of the model's own terms, with capitals, punctuation, stop words and accents."""
    rng, terms = np.random.default_rng(0), sorted(model.vocabulary_)
    accented = [term for term in terms if not term.isascii()] or ["déjà"]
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
    for setting in ("preprocessor", "tokenizer", "strip_accents"):
        if getattr(model, setting) is not None:
            raise refuse(model, setting, "Do that step before the model, and train without it.")
    if model.analyzer != "word" or model.input != "content":
        raise refuse(
            model, f"analyzer={model.analyzer!r} and input={model.input!r}", "Use words of texts."
        )
    if len(table) != 1 or table.columns[0].matrix.dtype != STRING:
        raise UsageError(
            f"{type(model).__name__} takes one column of texts, which is not what the model's "
            "signature gives it.\nLog the model with an example of its real input."
        )
    (column,) = table.columns
    table.translation.takes_texts |= table is table.translation.source
    table.translation.note_choices(column, _sample_texts(model))
    if column.origin is not None:
        table.translation.missing.setdefault(column.origin, "")
    return table.of(
        _counts(model, column.tensor().reshape(-1)), len(model.vocabulary_), sparse=True
    )


def _tfidf_transformer(model: Any, table: Table, dtype: Any = np.float64) -> Table:
    x = table.matrix(dtype)
    if model.sublinear_tf:
        x = (x.apply("Log") + 1).replace(x.equals(0), 0)
    x = x * model.idf_ if model.use_idf else x
    return table.of(x.normalized(model.norm) if model.norm else x, sparse=True)


def _tfidf_vectorizer(model: Any, table: Table) -> Table:
    dtype = np.float32 if model.dtype == np.float32 else np.float64
    return _tfidf_transformer(model._tfidf, _count_vectorizer(model, table), dtype)


TRANSFORMERS: dict[str, Rule] = {
    "CountVectorizer": _count_vectorizer,
    "TfidfTransformer": _tfidf_transformer,
    "TfidfVectorizer": _tfidf_vectorizer,
}
