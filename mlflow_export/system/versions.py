"""Which versions of packages are installed, found without importing them."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the version of each of `packages` that is installed, also as a `-cpu` build."""
    versions = {}
    for package in packages:
        for name in (package, f"{package}-cpu"):
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
                break
    return versions


def if_taken(function: Callable[..., Any], **keywords: Any) -> dict[str, Any]:
    """Those of `keywords` that `function` has in the installed version of its package."""
    taken = inspect.signature(function).parameters
    return {name: value for name, value in keywords.items() if name in taken}


def package_of(line: str) -> str | None:
    """The name in a requirement; None for an option or a path."""
    try:
        return canonicalize_name(Requirement(line.partition(" --hash")[0]).name)
    except InvalidRequirement:
        return None
