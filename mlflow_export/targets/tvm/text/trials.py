"""The texts on which the check compares a library's tokenizer with `tokenizers`."""

from __future__ import annotations

import random
from collections.abc import Iterator

from tokenizers import Tokenizer

from mlflow_export.records.reading import Reading

Trial = tuple[str, str | None]
"""A text, and the second of a pair."""

TEXTS = (
    "A good film, and not a minute too long.",
    "",
    " \t\r\n\u00a0\u2028\u3000",
    "It's $3.50 (i.e. 7%)... e-mail me@example.org #1 ##ing",
    "Déjà vu at the CAFÉ: naïve Ångström, straße, ǅ ﬁn",
    "cafe\u0301 a\u0323\u0308 a\u0308\u0323 \u0301alone e\u0301\U0001d16d\U0001d165\u0334",
    "İstanbul ΟΔΥΣΣΕΥΣ Привет Tiếng Việt",
    "東京タワーは高い。ﾊﾟﾝ 한국어 값 \uf900\U00020000",
    "مَرْحَبًا، שָׁלוֹם नमस्ते दुनिया। สวัสดี",
    "ok\U0001f642 \U0001f44d\U0001f3fd \U0001f469\u200d\U0001f4bb \u2764\ufe0f\U0001f1ef\U0001f1f5",
    "nul\0in\u00adside\u200b \ufeffmark \ufffd \x7f\x85 \ue000 \U0010ffff",
    f"{'a' * 100} {'a' * 101} {'é' * 100}",
)
_RANDOM_TEXTS = 60
_MOST_ADDED = 50
_PLANES = (0x250, 0x3400, 0x10000, 0x20000, 0x110000)


def trials_for(tokenizer: Tokenizer, reading: Reading, max_tokens: int) -> list[Trial]:
    """Plain texts come first, at and around each length at which the library decides something."""
    rng = random.Random(0)
    pieces = sorted(tokenizer.get_vocab(with_added_tokens=False))
    trials: list[Trial] = []
    for count in (1, 2):
        specials = tokenizer.num_special_tokens_to_add(count == 2) * reading.special_tokens
        lengths = {max_tokens // 2, max_tokens, reading.cut_at or max_tokens}
        for length in sorted({own + more for own in lengths for more in (0, 1, own)}):
            words = length - specials
            shares = [words] if count == 1 else [2, words // 2, words // 2 + 1, words - 1]
            trials += [
                (_letters(own, rng), _letters(words - own, rng) if count == 2 else None)
                for own in shares
            ]
    texts = [*TEXTS, *_with_added_tokens(tokenizer, rng)]
    for _ in range(_RANDOM_TEXTS):
        texts.append(" ".join(rng.choices(pieces, k=8)).replace(" ##", ""))
        points = (rng.randrange(rng.choice(_PLANES)) for _ in range(8))
        texts.append("".join(f"a{chr(p)} " for p in points if not 0xD800 <= p < 0xE000))
    if reading.pairs != "always":
        trials += [(text, None) for text in texts]
    if reading.pairs != "never":
        trials += zip(texts, [*texts[1:], texts[0]], strict=True)
    return trials


def _letters(count: int, rng: random.Random) -> str:
    return " ".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=max(count, 0)))


def _with_added_tokens(tokenizer: Tokenizer, rng: random.Random) -> Iterator[str]:
    added = sorted(own.content for own in tokenizer.get_added_tokens_decoder().values())
    for own in rng.sample(added, min(len(added), _MOST_ADDED)):
        yield f"{own}a  {own}  a{own}{own}, {own.swapcase()} {own[:-1]}"
