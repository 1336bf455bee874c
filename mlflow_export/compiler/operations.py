"""The few kinds of work that every ONNX operator is lowered to. Each becomes one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

from mlflow_export.compiler.dots import GROUP, Dot
from mlflow_export.compiler.expressions import Expr
from mlflow_export.compiler.views import View, merge_axes, merged


@dataclass(frozen=True, eq=False)
class Operation:
    """Writes `out`, and reads its other views."""

    out: View

    def reads(self) -> list[View]:
        values = [getattr(self, item.name) for item in fields(self) if item.name != "out"]
        return [value for value in values if isinstance(value, View)]

    def writes(self) -> list[View]:
        return [self.out]

    @property
    def flops(self) -> int:
        return self.out.size

    @property
    def label(self) -> str:
        """For profiles."""
        return f"{type(self).__name__} {list(self.out.shape)}"


@dataclass(frozen=True, eq=False)
class Formula(Operation):
    """Stores `expr` at each index of `out`. The views in `expr` have the shape of `out`."""

    expr: Expr

    def operands(self) -> list[View]:
        return [node.view for node in self.expr.nodes() if node.view is not None]

    def reads(self) -> list[View]:
        return super().reads() + self.operands()

    def with_views(self, change: Callable[[View], View]) -> Self:
        """Change the axes of `out` and `expr` together."""
        return replace(self, out=change(self.out), expr=self.expr.with_views(change))

    def runs(self, axes: Sequence[int]) -> list[list[int]]:
        return merge_axes([self.out, *self.operands()], axes)

    def with_runs(self, runs: Sequence[Sequence[int]]) -> Self:
        return self.with_views(lambda view: merged(view, runs))


@dataclass(frozen=True, eq=False)
class Loops(Formula):
    """Elementwise work, copies, gathers, reductions and normalizations."""

    reduced: int = 0
    """So many last axes are those that the "reduce" nodes of `expr` run over."""
    vector_bits: int = 0
    """If given, it is used on every processor, so that all add in the same order."""

    @property
    def kept(self) -> int:
        return self.out.rank - self.reduced

    @property
    def flops(self) -> int:
        return self.out.size * len(self.expr.nodes())

    def simplified(self) -> Loops:
        """Put the axes in memory order, and merge those that can be walked as one."""
        widest = max([self.out, *self.operands()], key=spanned)
        kept = self.runs([axis for axis in self.out.order if axis < self.kept])
        reduced = self.runs([axis for axis in widest.order if axis >= self.kept])
        if self.reduced and not reduced:
            reduced = [[]]
        return replace(self.with_runs(kept + reduced), reduced=len(reduced))


@dataclass(frozen=True, eq=False)
class Producer(Formula):
    """Computes a matrix, and stores `expr` of it while it is still in registers.

    The last axis of `out` is the matrix's columns; the others, flattened, are its rows.
    """

    @property
    def columns(self) -> int:
        return self.out.shape[-1]

    def simplified(self) -> Self:
        last = self.out.rank - 1
        return self.with_runs([*self.runs(range(last)), [last]])


@dataclass(frozen=True)
class Tile:
    """The block of a matrix product that is held in registers."""

    rows: int
    vectors: int
    line: int
    """Rows come in lines of this length, and no tile crosses the end of one."""


@dataclass(frozen=True, eq=False)
class Product(Producer):
    """Matrix products and convolutions."""

    a: View
    """Axes: batch..., rows..., depth..."""
    b: View
    """Axes: batch..., depth..., panel, column in the panel. A tile may span several panels."""
    batch_axes: int
    row_axes: int
    tile: Tile
    packed: bool
    """Whether `b` is weights, whose last panel is padded to whole vectors."""

    @property
    def flops(self) -> int:
        return 2 * self.a.size * self.columns

    @property
    def label(self) -> str:
        depth = list(self.a.shape[self.batch_axes + self.row_axes :])
        return f"{super().label} depth {depth} tile {self.tile.rows}x{self.tile.vectors}"


@dataclass(frozen=True, eq=False)
class IntegerProduct(Product):
    """`a` has 8-bit codes, and its last axis steps over words of four. `b` has such words."""

    dot: Dot
    tail: int
    """The codes in the last word of that axis, unless it is full."""
    start: View
    """What the sums start from. Axes: batch..., column."""

    @property
    def flops(self) -> int:
        return GROUP * super().flops

    @property
    def label(self) -> str:
        return f"{super().label} {self.dot.name}"


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    taps: int
    stride: int
    dilation: int
    before: int
    """The padding before the first element."""
    count: int
    """The number of positions."""

    @property
    def reach(self) -> int:
        """The length that the windows cover, with padding."""
        return (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True, eq=False)
class Window(Producer):
    """Depthwise convolution and pooling. Padding is skipped, not stored."""

    x: View
    """Axes: image, y, x, channel."""
    weights: View | None
    """Axes: y, x, channel."""
    combine: str
    down: Slide
    across: Slide

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.down.taps * self.across.taps


@dataclass(frozen=True, eq=False)
class IntegerWindow(Window):
    """Sums 8-bit codes, less `zero`. `weights` has words of four rows, and whole vectors."""

    dot: Dot
    zero: int
    start: View
    """What each channel's sums start from."""

    @property
    def label(self) -> str:
        window = f"{self.down.taps}x{self.across.taps} stride {self.down.stride}"
        return f"{super().label} {window} {self.dot.name}"


@dataclass(frozen=True)
class Patches:
    """How Winograd's method cuts the result of a 3x3 convolution into squares."""

    size: int
    images: int
    down: Slide
    across: Slide
    block: int
    """So many squares are transformed and multiplied together."""

    @property
    def span(self) -> int:
        """The side of the input square that an output square needs."""
        return self.size + 2

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.images, -(-self.down.count // self.size), -(-self.across.count // self.size)

    @property
    def count(self) -> int:
        return math.prod(self.grid)


@dataclass(frozen=True, eq=False)
class WinogradInput(Operation):
    """Transforms `x` into `out`, whose axes are point, square, channel."""

    x: View
    patches: Patches


@dataclass(frozen=True, eq=False)
class Winograd(Producer):
    x: View
    """The image (image, y, x, channel), or what `WinogradInput` made of it."""
    weights: View
    """Axes: panel, point, channel, column in the panel."""
    patches: Patches
    tile: Tile

    @property
    def flops(self) -> int:
        return 2 * 9 * self.out.size * self.x.shape[-1]

    @property
    def label(self) -> str:
        squares = f"F({self.patches.size}, 3) block {self.patches.block}"
        return f"{super().label} {squares} tile {self.tile.rows}x{self.tile.vectors}"


@dataclass(frozen=True, eq=False)
class TopK(Operation):
    """Along the last axis."""

    positions: View
    x: View
    largest: bool

    def reads(self) -> list[View]:
        return [self.x]

    def writes(self) -> list[View]:
        return [self.out, self.positions]


@dataclass(frozen=True, eq=False)
class RunningSum(Operation):
    """Along the last axis."""

    x: View
    exclusive: bool


@dataclass(frozen=True, eq=False)
class Scatter(Operation):
    """Updates `out` in place and in order; each element's place is moved by `offsets`."""

    offsets: View
    updates: View
    combine: str | None
    wanted: View | None = None
    """The updates where this is false are left out."""


@dataclass(frozen=True, eq=False)
class Selection(Operation):
    """A call of a kernel of driver/selection.c."""

    kernel: str
    inputs: tuple[View, ...]
    count: View | None = None
    """A second output."""
    tasks: int = 1
    scratch_bytes: int = 0

    def reads(self) -> list[View]:
        return list(self.inputs)

    def writes(self) -> list[View]:
        return [self.out, self.count] if self.count else [self.out]

    @property
    def label(self) -> str:
        return f"{super().label} {self.kernel}"


@dataclass(frozen=True, eq=False)
class Requirement(Selection):
    """It can end the run, so it is needed though nothing reads its result."""


@dataclass(frozen=True, eq=False)
class Forest(Operation):
    """Sums trees, by a kernel of driver/forest.c. `out` and `x` are dense matrices."""

    x: View
    tables: tuple[View, ...]
    kernel: str
    tasks: int
    scratch_bytes: int
    steps: int
    """About the number of tests that one row takes."""

    @property
    def flops(self) -> int:
        return self.steps * self.x.shape[0]

    @property
    def label(self) -> str:
        return f"{super().label} {self.kernel}"


def spanned(view: View) -> int:
    """Return the number of elements of a view, without its repeats."""
    return math.prod(n for n, stride in zip(view.shape, view.strides, strict=True) if stride)
