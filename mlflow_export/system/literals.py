"""Any text as a string literal in generated C."""

from __future__ import annotations

from collections.abc import Iterable


def c_string(text: str) -> str:
    return c_bytes(text.encode("utf-8", "replace"))


def c_bytes(content: Iterable[int]) -> str:
    """Question marks are escaped because of trigraphs."""
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in content
    )
    return f'"{"".join(characters)}"'
