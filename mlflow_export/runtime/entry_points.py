"""A compiled library's functions as runners of their own, so that the check can try each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .batching import count_rows, take_rows
from .runner import Runner, Tensors

Run = Callable[[Tensors], Tensors]


class EntryPoint(Runner):
    """One function of the library that `owner` has open. `run` takes any number of rows."""

    chunks_itself = True
    computes_features = True

    def __init__(self, owner: Runner, title: str, run: Run, row_limit: int | None = None) -> None:
        self.input_names, self.output_names = owner.input_names, owner.output_names
        self.executed_on, self.title, self.row_limit = owner.executed_on, title, row_limit
        self._run = run

    def run(self, inputs: Tensors) -> Tensors:
        return self._run(inputs)


def through_blocks(run_batch: Run, block: int) -> Run:
    """Repeat the rows until the library answers them with its kernels for `block` rows.

    They fill whole blocks and one padded block. The answers come in turn from a row's first copy
    and from its last, so that both are seen.
    """

    def run(inputs: Tensors) -> Tensors:
        own = np.arange(rows := count_rows(inputs))
        total = -(-rows // block) * block + block // 2 + 1
        outputs = run_batch(take_rows(inputs, np.arange(total) % rows))
        return take_rows(outputs, own + own % 2 * ((total - 1 - own) // rows * rows))

    return run if block else run_batch
