"""The stand-in for a framework's tensor, and the recording of calls on it."""

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mlflow_export.errors import summarize
from mlflow_export.sources.networks.steps import ROWS, Framework, Step, mapped
from mlflow_export.sources.networks.writing import as_formulas
from mlflow_export.sources.tabular.rules.stand_ins import FOLLOWING
from mlflow_export.tracing.blockers import Blocked, OtherRows, here
from mlflow_export.tracing.following.batch_values import Count, Position
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.values import (
    Array,
    RowList,
    Rows,
    Scalar,
    Traced,
    Unknown,
    blocked,
    blockers_in,
)
from mlflow_export.tracing.library.broadcasting import as_array
from mlflow_export.tracing.symbols.expressions import Expr, key_of, unknown

_SHARED = Blocked(
    "This is read after a tensor or an array that shares its memory was changed in place",
    "Assign the result instead, as in x = x / 255.",
)


@dataclass(eq=False)
class Storage:
    """The memory that a tensor shares with its views, and with the arrays that it wraps."""

    arrays: list[tuple[Array, np.ndarray]] = field(default_factory=list)
    """Each with the formulas that it had then."""
    version: int = 0

    def share(self, array: Array) -> None:
        if array.exprs.flags.writeable:
            self.arrays.append((array, array.exprs.copy()))

    def change(self) -> int:
        for array, _ in self.arrays:
            array.exprs[...] = unknown(blocked(_SHARED), array.dtype)
        self.arrays, self.version = [], self.version + 1
        return self.version


@dataclass(eq=False, repr=False)
class Tensor(Traced):
    step: Step
    rows: Rows = field(default_factory=Rows)
    storage: Storage = field(default_factory=Storage)
    version: int = 0

    @property
    def stands_for(self) -> type:  # type: ignore[override]
        return self.step.framework.tensor_type

    def parts(self) -> Iterable[Expr]:
        return (self.rows.mask,)

    def read(self) -> Step:
        arrays = self.storage.arrays
        is_same = all(all(map(operator.is_, a.exprs.flat, then.flat)) for a, then in arrays)
        if self.version != self.storage.version or not is_same:
            raise Blocked(_SHARED.what, _SHARED.advice)
        return self.step

    def array(self) -> Array:
        return as_formulas(self.read(), self.rows, _known())

    def overwrite(self, other: Tensor) -> Tensor:
        self.step, self.version = other.step, self.storage.change()
        return self


def _known() -> dict[Any, Any]:
    """Code is run once for each way through it, and must find the same steps each time."""
    known: dict[Any, Any] = FOLLOWING[-1].builder.graph.meta.setdefault("tracing.steps", {})
    return known


def tensor_of(framework: Framework, data: Any, dtype: Any = None, shares: bool = False) -> Tensor:
    if blockers_in(data):
        raise Blocked("The data")
    array = as_array(data)
    if dtype is None and array.dtype == float and _has_python_floats(data):
        dtype = np.float32
    if dtype is not None and array.dtype != dtype:
        array = as_array(call(np.asarray, array, dtype))
    if array.dtype.kind not in "biuf" or array.is_sparse:
        what = "a sparse matrix" if array.is_sparse else "strings or other objects"
        raise Blocked(f"A tensor is made of {what}", "Make a dense array of numbers first.")
    if array.axis not in (0, None):
        raise Blocked("A tensor is made of an array whose first axis is not the rows")
    exprs = array.exprs.copy() if array.axis is None else array.exprs[0, ...].copy()
    new = Step(framework, here(""), by_row=array.axis is None, exprs=exprs)
    step = _known().setdefault((framework, new.by_row, exprs.shape, *exprs.flat), new)
    tensor = Tensor(step, array.rows)
    if shares and array is data:
        tensor.storage.share(array)
    return tensor


def _has_python_floats(data: Any) -> bool:
    """Both frameworks make float32 of those, and keep the float64 of NumPy's."""
    if isinstance(data, RowList | list | tuple):
        items = [data.item] if isinstance(data, RowList) else data
        return all(map(_has_python_floats, items))
    kind = data.cell.dtype if isinstance(data, Scalar) else type(data)
    return any(kind is own for own in (float, int, bool))


def recorded(
    framework: Framework, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Stand-ins for the tensors that `function` gives, in the containers that it gives them in."""
    tensors: list[Tensor] = []

    def held(value: Any) -> Any:
        if isinstance(value, Count) and value.rows:
            tensors.append(tensor_of(framework, call(np.zeros, value, np.float32)))
            return ROWS
        if isinstance(value, RowList) and isinstance(value.item, Position):
            raise Blocked("A tensor is indexed by the rows' numbers", "Use gather along axis 1.")
        if isinstance(value, Traced):
            tensors.append(value if isinstance(value, Tensor) else tensor_of(framework, value))
            return tensors[-1].read()
        if isinstance(value, np.ndarray | pd.Series) and function in vars(operator).values():
            return framework.tensor(np.asarray(value))
        return value

    args, kwargs = mapped(held, (tuple(args), dict(kwargs)))
    inputs = tuple(dict.fromkeys(tensor.step for tensor in tensors))
    if len({(step.by_row, step.framework) for step in inputs}) > 1:
        raise Blocked(
            "A tensor of all rows meets a single value that is not constant",
            "Do this step in NumPy, after .numpy().",
        )
    network = framework.network_in(function)
    new = Step(framework, here(""), network or function, args, kwargs, inputs, inputs[0].by_row)
    new.is_network = network is not None
    rows = tensors[0].rows
    for tensor in tensors[1:]:
        rows = rows.shared_with(tensor.rows)
    return _stand_ins(_interned(new), rows, tensors)


def _interned(step: Step) -> Step:
    def plain(value: Any) -> Any:
        if step.framework.is_tensor(value):
            return "tensor", step.framework.array(value)
        return repr(value) if isinstance(value, np.dtype) else value

    slices = _without_slices(mapped(plain, (step.args, step.kwargs)))
    found: Step = _known().setdefault((key_of(step.function), key_of(slices), step.inputs), step)
    return found


def _without_slices(value: Any) -> Any:
    if isinstance(value, slice):
        return "slice", value.start, value.stop, value.step
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, *map(_without_slices, items)
    return value


def _stand_ins(step: Step, rows: Rows, given: Sequence[Tensor]) -> Any:
    def part(function: Any, key: Any) -> Any:
        new = replace(step, function=function, args=(step, key), kwargs={}, inputs=(step,))
        new.is_network, new.is_part, new.samples = False, True, {}
        return _stand_ins(_interned(new), rows, given)

    try:
        sample, other = step.results()
    except Blocked:
        raise
    except Exception as error:
        advice = "Check that the model's own pyfunc answers any number of rows."
        raise Blocked(f"The call raises {summarize(error, 200)}", advice) from error
    if step.framework.is_tensor(sample):
        if len(sample.shape) != len(other.shape):
            raise OtherRows("The rank of this tensor")
        viewed = (own for own in given if _is_view(step, own.step))
        return replace(next(viewed, Tensor(step)), step=step, rows=rows)
    if dataclasses.is_dataclass(sample):
        names = [own.name for own in dataclasses.fields(sample)]
        return _Fields((n, part(getattr, n)) for n in names if getattr(sample, n) is not None)
    if isinstance(sample, Mapping):
        return {key: part(operator.getitem, key) for key in sample}
    if isinstance(sample, list | tuple):
        if len(sample) != len(other):
            raise OtherRows("The number of these tensors", "Keep the rows in one tensor.")
        items = [part(operator.getitem, place) for place in range(len(sample))]
        if fields := getattr(sample, "__match_args__", None):
            return collections.namedtuple("Result", fields)(*items)
        return items if isinstance(sample, list) else tuple(items)
    if sample is None:
        return None
    return Unknown(blocked(Blocked("A plain value is taken out of a tensor", "Keep the tensor.")))


class _Fields(dict[str, Any]):
    """For a dataclass. Those of the transformers library also take a name or a position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def _is_view(step: Step, of: Step) -> bool:
    first, second = (step.framework.array(own.results()[0]) for own in (step, of))
    return np.may_share_memory(first, second)


def for_one_value(value: Any, tensor: Tensor) -> Any:
    """A param beside a tensor of all rows: a column that broadcasts as the number would."""
    if not isinstance(value, Scalar):
        return value
    step, expr = tensor.step, value.cell.expr
    own = step.framework.array(step.results()[0])
    dtype = own.dtype if np.can_cast(expr.dtype, own.dtype, "same_kind") else np.float32
    if step.by_row:
        return tensor_of(step.framework, value, dtype)
    if expr.varies or step.axis_of_rows() != 0:
        raise OtherRows("Combining one value with a whole tensor", "Use whole columns only.")
    column = Array(np.full([1] * own.ndim, expr, object), expr.dtype, 0, tensor.rows)
    return tensor_of(step.framework, column, dtype)
