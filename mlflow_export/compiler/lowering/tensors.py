"""What lowering has made of each tensor so far."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mlflow_export.compiler.expressions import Expr, load
from mlflow_export.compiler.graph import Graph, Node, Tensor
from mlflow_export.compiler.lowering.plan import Plan, Rule, computed_as
from mlflow_export.compiler.views import View


@dataclass(frozen=True, eq=False)
class Codes:
    """The numbers `(view - zero) * step`. `view` has 8-bit codes, or a layer's 32-bit sums."""

    view: View
    zero: int
    step: np.ndarray
    """In float64; it broadcasts to the shape of `view`."""

    @property
    def is_plain(self) -> bool:
        """Whether it has 8 bits, and one positive step for all."""
        return self.view.buffer.itemsize == 1 and self.step.size == 1 and self.step.item() > 0

    def times(self, factor: float | np.ndarray) -> Codes:
        return replace(self, step=np.asarray(self.step * factor))

    def formula(self, dtype: str) -> Expr:
        value = load(self.view).cast("int32")
        value = (value - self.zero if self.zero else value).cast(dtype)
        return value if (self.step == 1).all() else value * load(View.of(self.step.astype(dtype)))


class Tensors:
    def __init__(self, plan: Plan, graph: Graph, rules: Mapping[str, Rule]) -> None:
        self.plan, self.rules = plan, rules
        self.made: dict[Tensor, View | Codes] = {}
        self._makers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self._positions: dict[Node | None, int] = {node: n for n, node in enumerate(graph.nodes)}
        self._readers = Counter([*(t for node in graph.nodes for t in node.inputs), *graph.results])

    def view(self, tensor: Tensor) -> View:
        """Return a tensor's own values. Each reader widens them anew, so that it can be fused."""
        dtype = computed_as(tensor.dtype)
        if tensor not in self.made:
            assert tensor.data is not None
            self.made[tensor] = View.of(tensor.data.astype(dtype, copy=False))
        if isinstance(made := self.made[tensor], View):
            return self.plan.cast(made, dtype)
        if made.view.dtype == dtype and not made.zero:
            return made.view
        return self.plan.compute(made.formula(dtype), tensor.shape)

    def codes(self, tensor: Tensor | None) -> Codes | None:
        made = tensor and self.made.get(tensor)
        return made if isinstance(made, Codes) else None

    def plain_codes(self, tensor: Tensor | None) -> Codes | None:
        codes = self.codes(tensor)
        return codes if codes and codes.is_plain else None

    def maker(self, tensor: Tensor) -> Node | None:
        return self._makers.get(tensor)

    def position(self, node: Node | None) -> int:
        return self._positions.get(node, -1)

    def private_maker(self, tensor: Tensor) -> Node | None:
        """Return the node that makes a tensor, if nothing but one reader sees its work."""
        node = self._makers.get(tensor)
        return node if node and len(node.outputs) == self._readers[tensor] == 1 else None

    def apply(self, node: Node, given: Mapping[int, View] | None = None) -> list[View]:
        """Lower a node in the usual way, with the views in `given` for some of its inputs."""
        if node.op not in self.rules:
            raise node.unsupported("there is no kernel for it")
        given = given or {}
        inputs = (given.get(n) or (t and self.view(t)) for n, t in enumerate(node.inputs))
        made = self.rules[node.op](self.plan, node, *inputs)
        return [made] if isinstance(made, View) else list(made)
