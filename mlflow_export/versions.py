"""Which versions of packages are installed, found without importing them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from importlib import metadata


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """Return the version of each of `packages` that is installed, also as a `-cpu` build."""
    versions = {}
    for package in packages:
        for name in (package, f"{package}-cpu"):
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
                break
    return versions
