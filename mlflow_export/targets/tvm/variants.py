"""Which variants a library gets, and how the check makes it run each of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlflow_export.compiler import Cpu

# As compiler/driver/driver.c reads them from `create`'s argument.
_CHECK_MARK = 0xA5C3 << 16
_MUST_BE_CHOSEN = 0x8000


@dataclass(frozen=True)
class Variant:
    """One of a library's sets of kernels, as `details.variants` lists it."""

    number: int
    name: str
    needs: frozenset[str]
    """As /proc/cpuinfo spells it. The first variant needs no more than its platform promises."""

    def request(self, threads: int, must_be_chosen: bool = False) -> int:
        """Return the argument with which `create` takes this variant, or else returns NULL.

        With `must_be_chosen` it also returns NULL if an app would get another.
        """
        return _CHECK_MARK | must_be_chosen * _MUST_BE_CHOSEN | self.number << 8 | threads


def described(cpus: Sequence[Cpu]) -> list[dict[str, Any]]:
    return [
        {"name": cpu.name, "needs": [own for own in cpu.needs if own not in cpus[0].needs]}
        for cpu in cpus
    ]


def choices(manifest: Mapping[str, Any], system: str) -> list[Variant]:
    """Return the variants for an ABI or a platform, the best last. Empty if there is only one."""
    listed = manifest["details"].get("variants", {}).get(system, ())
    found = [Variant(n, own["name"], frozenset(own["needs"])) for n, own in enumerate(listed)]
    return found if len(found) > 1 else []
