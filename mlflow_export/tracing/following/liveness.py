"""Which of a function's variables can still matter."""

from __future__ import annotations

import dis
import functools
import types

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


@functools.cache
def still_read(code: types.CodeType, offset: int) -> frozenset[str]:
    """The variables that the code may read from there on, before it assigns them."""
    listing = dis.Bytecode(code)
    steps = list(listing)
    places = {step.offset: place for place, step in enumerate(steps)}
    handlers = [entry.target for entry in listing.exception_entries]  # type: ignore[attr-defined]
    starts = [places[own] for own in (max(at for at in places if at <= offset), *handlers)]

    def is_read(name: str) -> bool:
        left, seen = list(starts), set()
        while left:
            if (place := left.pop()) in seen:
                continue
            seen.add(place)
            step = steps[place]
            if "FAST" in step.opname and name == step.argval:
                if step.opname != "STORE_FAST":
                    return True
                continue
            left += [places[step.argval]] if step.opcode in dis.hasjrel else []
            left += [] if step.opname in (*_ENDS, *_JUMPS) else [place + 1]
        return False

    shared = (*code.co_cellvars, *code.co_freevars, *code.co_varnames[:1])  # super() reads `self`
    return frozenset({*shared, *filter(is_read, code.co_varnames)})
