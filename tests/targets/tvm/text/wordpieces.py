"""Small WordPiece tokenizers, and the library's C as a program under the sanitizers."""

import string
import struct
import subprocess

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from mlflow_export.targets.tvm.text.reference import FIELDS, c_text, expected_tokens
from mlflow_export.targets.tvm.text.tables import write_tables
from mlflow_export.targets.tvm.toolchain import NATIVE
from tests.targets.tvm.exports import FIXTURES

SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
LETTERS = string.ascii_lowercase + "AE\xe9\u03c3東\u1112\u1161\u11ab한\U0001f642.,#"
MARKS = "\u0301\u0323\u0334\u0345\u034f\u0f73\u1b44\u302e\U0001d165\U0001d16d"
BERT = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))


def wordpiece(letters=LETTERS + MARKS, added=(), prefix="##", longest=100, **parts):
    words = [*letters, "ab", "abc", "abab", "good", "film", "\xe9e"]
    words = [*SPECIAL, *words, *(prefix + word for word in words if word != "b"), prefix]
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(words))}
    model = models.WordPiece(
        vocabulary,
        unk_token="[UNK]",
        continuing_subword_prefix=prefix,
        max_input_chars_per_word=longest,
    )
    tokenizer = Tokenizer(model)
    usual = {
        "normalizer": normalizers.BertNormalizer(),
        "pre_tokenizer": pre_tokenizers.BertPreTokenizer(),
        "post_processor": BERT,
    }
    for name, part in (usual | parts).items():
        setattr(tokenizer, name, part)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(list(added))
    return tokenizer


class Sanitized:
    def __init__(self, folder):
        command = ["gcc", "-O1", "-g", "-Wall", "-Wextra", "-Werror", f"-I{NATIVE / 'text'}"]
        command += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        command += ["-Wl,--wrap=malloc", FIXTURES / "tokenizing.c", *NATIVE.glob("text/*.c")]
        subprocess.run([*command, "-o", folder / "tokenizing"], check=True, timeout=300)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([folder / "tokenizing"], **pipes)

    def use(self, tokenizer, reading):
        self.tokenizer, self.reading = tokenizer, reading
        self.tables = write_tables(tokenizer, reading)

    def call(self, text, pair=None, failing=0):
        strings = (b"" if own is None else own + b"\0" for own in (text, pair))
        for content in (self.tables, *strings):
            self.process.stdin.write(struct.pack("I", len(content)) + content)
        self.process.stdin.write(struct.pack("I", failing))
        self.process.stdin.flush()
        self.tables = b""
        status, count = struct.unpack("2i", self.process.stdout.read(8))
        content = self.process.stdout.read(4 * len(FIELDS) * count)
        return status, np.frombuffer(content, np.int32).reshape(-1, len(FIELDS))

    def assert_agrees(self, text, pair=None):
        want = expected_tokens(self.tokenizer, self.reading, text, pair)
        status, got = self.call(c_text(text), None if pair is None else c_text(pair))
        assert status == (3 if want is None else 0), ascii((text, pair))
        if want is not None and not np.array_equal(got, want):
            np.testing.assert_array_equal(got, want, ascii((text[:300], pair)))

    def close(self):
        """LeakSanitizer reports at the exit."""
        self.process.communicate(timeout=300)
        assert self.process.returncode == 0
