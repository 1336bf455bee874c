"""Tells whether a process that left its id in the store is known to have ended."""

from __future__ import annotations

import hashlib
import os
import socket
from pathlib import Path

import psutil


def this_place() -> str | None:
    """The same for processes that can see each other."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = Path("/proc/self/ns/pid").readlink()
    except OSError:
        return None
    place = f"{socket.gethostname()} {boot} {namespace} {os.getuid()}"
    return hashlib.sha256(place.encode()).hexdigest()[:16]


def has_ended(place: str | None, pid: int) -> bool:
    """False for a process that cannot be seen from here."""
    if place is None or place != this_place():
        return False
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
