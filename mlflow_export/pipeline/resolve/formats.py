"""Tells a model file's format and needs from its bytes. Nothing in it is loaded or run."""

from __future__ import annotations

import bz2
import contextlib
import functools
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mlflow_export.errors import UsageError
from mlflow_export.jobs.loose import Format
from mlflow_export.routes import SOURCES

# A file with such a name is never unpickled: its user may count on it to hold no code.
_NEVER_PICKLES = {
    ".skops": "a skops file",
    ".json": "an XGBoost or CatBoost model",
    ".ubj": "an XGBoost model",
    ".txt": "a LightGBM model",
    ".cbm": "a CatBoost model",
    ".keras": "a Keras model",
    ".h5": "a Keras model",
    ".hdf5": "a Keras model",
    ".safetensors": "a safetensors file",
}
_PICKLES = (".joblib", ".pkl", ".pickle", ".cloudpickle", ".sav")
_BOOSTERS = (".bst", ".model", ".xgb", ".lgb")
TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".pt2", ".torchscript")
_SUFFIXES = (*_NEVER_PICKLES, *_PICKLES, *_BOOSTERS, *TORCH_SUFFIXES)

_HEAD_BYTES = 1 << 16
_PICKLE = re.compile(rb"\x80[\x02-\x05]|ccopy_reg\n|\([dlc][\w.]+\n|[}\]]q\x00")
_LZ4 = b"\x04\x22\x4d\x18"
_STARTS: dict[bytes, Format] = {
    rb'\s*\{\s*"learner"\s*:\s*\{\s*"(attributes|feature_|gradient_booster)': "xgboost_json",
    rb"\{[LlIiU].{1,8}learner\{": "xgboost_ubj",
    rb"tree\r?\nversion=": "lightgbm",
    rb"CBM1": "cbm",
    rb'\s*\{\s*"(ctr_data|features_info)"': "catboost_json",
    rb"\x89HDF\r\n": "h5",
    rb'.{4}\x00{4}\{\s*"': "safetensors",
    rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19": "torch",  # before torch 1.6
}
_MEMBERS: dict[str, Format] = {  # of a zip archive
    r"schema\.json": "skops",
    r"config\.json": "keras",
    r"[^/]+/archive_format": "pt2",
    r"[^/]+/constants\.pkl": "torchscript",
    r"[^/]+/data\.pkl": "torch",
}
_COMPRESSIONS: dict[bytes, Any] = {  # those that joblib writes
    rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]": functools.partial(zlib.decompressobj, 47),
    rb"BZh": bz2.BZ2Decompressor,
    rb"\xfd7zXZ|\x5d\x00": lzma.LZMADecompressor,
}
_LOOKALIKES = {
    rb"version https://git-lfs": "it is a Git LFS pointer.\nFetch the file with `git lfs pull`.",
    rb"(?i)\s*<(!doctype|html)": "it is a web page.\nDownload the file itself.",
    rb'\s*\{\s*"name"\s*:\s*"tree"': "it is LightGBM's `dump_model`, which LightGBM cannot load.\n"
    "Write the model with `save_model`.",
    rb'\s*(\[\s*\{\s*"nodeid"|booster\[0\])': "it is XGBoost's `dump_model`, which XGBoost cannot "
    "load.\nWrite the model with `save_model`.",
}
_PACKAGES = {
    b"xgboost.": "xgboost",
    b"lightgbm.": "lightgbm",
    b"catboost.": "catboost",
    b"category_encoders.": "category-encoders",
    b"feature_engine.": "feature-engine",
    b"imblearn.": "imbalanced-learn",
    b"numpy.core.multiarray": "numpy<2",  # libraries of that time do not import beside NumPy 2
}
_TORCH_PACKAGES = {
    b"ultralytics.": "ultralytics",
    b"torchvision.": "torchvision",
    b"timm.": "timm",
    b"pytorch-lightning_version": "lightning",
    b"omegaconf.": "omegaconf",
}
_SKLEARN_VERSION = re.compile(rb"_sklearn_version.{1,400}?(\d+\.\d+(\.\d+)?)", re.DOTALL)


def format_of(path: Path, suffix: str, shown: str) -> Format:
    """The content decides, since boosters and joblib write their own format under any name."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    found = _by_content(path, head)
    if found in ("pickle", "torch", "torchscript", "pt2") and suffix in _NEVER_PICKLES:
        raise UsageError(
            f"{shown} is a pickle, and its name says that it is {_NEVER_PICKLES[suffix]}.\n"
            "Loading a pickle runs code. If you trust the file, give it a name that ends in .pkl."
        )
    if found is None:
        raise UsageError(f"{shown} is not a model file: {_why_not(head, suffix)}")
    if found == "torch":
        index = _index(path)
        return "ultralytics" if b"ultralytics." in index and b"train_args" in index else found
    return found


def has_known_suffix(name: Path) -> bool:
    """Also before that of a compression, as in model.pkl.gz, and as in model.pth.tar."""
    return name.suffix.lower() in _SUFFIXES or Path(name.stem).suffix.lower() in (*_PICKLES, ".pth")


def may_be_model(name: str) -> bool:
    """By its name alone. Few .json, .txt and .bin files are models."""
    path = Path(name.lower())
    if path.suffix in (".json", ".txt", ".bin"):
        return re.search("model|boost|xgb|lgb|gbm", path.name) is not None
    return has_known_suffix(path) or any(path.suffix == own.suffix for own in SOURCES.values())


def pickled_requirements(path: Path) -> list[str]:
    """What a pickle or a skops file names. Of those packages only scikit-learn notes a version."""
    version, named, before = None, set(), b""
    for block in _unpacked(path):
        text, before = before + block, block[-512:]
        named |= {package for module, package in _PACKAGES.items() if module in text}
        if version is None or len(version) < len("1.0.0"):  # a block may end within the number
            version = found[1].decode() if (found := _SKLEARN_VERSION.search(text)) else version
    return [f"scikit-learn=={version}" if version else "scikit-learn", *sorted(named)]


def torch_requirements(path: Path, code: Iterable[Path]) -> list[str]:
    """What a file of torch's or its code names. It is logged with the versions that loaded it."""
    texts = [_index(path)]
    texts += [re.sub(rb"(?:import|from) (\w+)", rb"\1.", f.read_bytes()) for f in code]
    named = {name for module, name in _TORCH_PACKAGES.items() if any(module in t for t in texts)}
    return ["torch", "safetensors", "cloudpickle", *sorted(named)]


def _index(path: Path) -> bytes:
    """The pickle in a file of torch's, which names classes and keys, and holds no weights."""
    return b"".join(itertools.islice(_unpacked(path), 256))


def _by_content(path: Path, head: bytes) -> Format | None:
    for pattern, found in _STARTS.items():
        if re.match(pattern, head, re.DOTALL):
            return found
    if head.startswith(b"PK"):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            for member, found in _MEMBERS.items():
                if any(re.fullmatch(member, name) for name in names):
                    return found
        return None
    return "pickle" if head.startswith(_LZ4) or _PICKLE.match(next(_unpacked(path), b"")) else None


def _why_not(head: bytes, suffix: str) -> str:
    if not head:
        return "it is empty.\nWrite or download it again, and close it before it is logged."
    for pattern, reason in _LOOKALIKES.items():
        if re.match(pattern, head, re.DOTALL):
            return reason
    if suffix in _BOOSTERS:
        return (
            "it is no pickle, and in no format that XGBoost, LightGBM or CatBoost reads.\nIf it is "
            "in XGBoost's old binary format, load it with XGBoost 3.0 and save it as .ubj."
        )
    if suffix in TORCH_SUFFIXES or re.match(rb"PK.{28}[^/]*/data\.pkl", head, re.DOTALL):
        return "torch did not write it, or it is cut short.\nCheck that it is whole."
    if expected := "a pickle" if suffix in _PICKLES else _NEVER_PICKLES.get(suffix):
        return f"it is not {expected}, or is damaged.\nCheck that it is the right file, and whole."
    return (
        "its format is unknown.\nName a pickle, a skops, torch, Keras, .onnx or .tflite file, a "
        "booster's own file, or the folder of an MLflow model or a SavedModel."
    )


def _unpacked(path: Path) -> Iterator[bytes]:
    """The content in blocks, as far as it can be decompressed; of an archive, its index."""
    damage = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
    with contextlib.ExitStack() as stack, contextlib.suppress(*damage):
        file: Any = stack.enter_context(path.open("rb"))
        head = file.peek(8)
        if head.startswith(b"PK"):
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = [n for n in archive.namelist() if n == "schema.json" or n.endswith("/data.pkl")]
            file = archive.open(names[0]) if names else io.BytesIO()
        unpackers = [make() for start, make in _COMPRESSIONS.items() if re.match(start, head)]
        while block := file.read(_HEAD_BYTES):
            if block := unpackers[0].decompress(block) if unpackers else block:
                yield block
