"""A library's name, which is at once a file name, a C prefix and a Java package."""

from __future__ import annotations

import hashlib
import re
import unicodedata

RELAX_LIBRARY = "deploy_lib_cpu.so"

_MAX_LENGTH = 64

_ANDROID_LIBRARIES = """
    aaudio amidi android binder_ndk c camera2ndk dl EGL GLESv1_CM GLESv2 GLESv3 icu jnigraphics log
    m mediandk nativehelper nativewindow neuralnetworks OpenMAXAL OpenSLES sync vulkan z
"""
_LIBC_PREFIXES = """
    epoll memfd pthread pthread_attr pthread_cond pthread_key pthread_mutex sem timer timerfd
"""
_JAVA_KEYWORDS = """
    abstract assert boolean break byte case catch char class const continue default do double else
    enum extends false final finally float for goto if implements import instanceof int interface
    long native new null package private protected public return short static strictfp super switch
    synchronized this throw throws transient true try void volatile while
"""
_CLASHES = {
    **dict.fromkeys(_ANDROID_LIBRARIES.split(), "Android has a system library of that name"),
    **dict.fromkeys(_LIBC_PREFIXES.split(), "the C library has functions with that prefix"),
    **dict.fromkeys(_JAVA_KEYWORDS.split(), "it is a Java keyword, and cannot name a package"),
}
# These work, but `include/<name>.h` would hide a system header, or Kotlin would need backticks.
_AWKWARD = """
    as complex error errno features fun in is jni limits math memory object sched search signal
    stddef stdint stdio stdlib string strings time val var when
"""


def check_name(name: str) -> str:
    """Return `name` if it can name a library, and raise ValueError if not."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _MAX_LENGTH:
        raise ValueError(
            f"write a C identifier that starts with a letter and has at most {_MAX_LENGTH} "
            "letters, digits and underscores, such as my_model"
        )
    if name in _CLASHES:
        raise ValueError(f"{_CLASHES[name]}; choose another, such as {name}_model")
    return name


def default_name(source_name: str) -> str:
    """Return a library name that resembles a model's name, which may be any text."""
    letters = unicodedata.normalize("NFKD", source_name).lower()
    letters = "".join(letter for letter in letters if not unicodedata.combining(letter))
    name = "_".join(re.findall(r"[a-z0-9]+", letters))
    if not name[:1].isalpha():
        name = f"model_{name}".rstrip("_")
    if name in _CLASHES or name in _AWKWARD.split():
        name += "_model"
    # Two models must not get one name because what told them apart was dropped.
    if len(name) > _MAX_LENGTH or any(c.isalnum() and not c.isascii() for c in letters):
        digest = hashlib.sha256(source_name.encode("utf-8", "replace")).hexdigest()[:8]
        name = f"{name[: _MAX_LENGTH - 9]}_{digest}"
    return name


def android_library(name: str, abi: str, runtime: str) -> str:
    """Return the path of an ABI's library within an `android` export."""
    return f"relax/{abi}/{RELAX_LIBRARY}" if runtime == "relax" else f"jni/{abi}/lib{name}.so"
