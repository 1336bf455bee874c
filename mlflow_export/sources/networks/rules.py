"""What followed code can do with a framework's functions, models and tensors."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_export.sources.networks import loaders
from mlflow_export.sources.networks.steps import TRIED_ROWS, Framework, mapped
from mlflow_export.sources.networks.tensors import Tensor, for_one_value, recorded, tensor_of
from mlflow_export.system import dotted
from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following import purity, rules
from mlflow_export.tracing.following.batch_values import Position, row_count
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.memory import memory
from mlflow_export.tracing.following.rules import Method, attribute, method
from mlflow_export.tracing.following.state import really
from mlflow_export.tracing.following.values import Array, RowList, Scalar, scalar, traced_in
from mlflow_export.tracing.library import chunks
from mlflow_export.tracing.library.operators import OPERATORS

_SOURCES = {"torch": "torch", **dict.fromkeys(("tensorflow", "keras", "tf_keras"), "tensorflow")}
_OPERATORS = (*OPERATORS.values(), operator.matmul, abs)
_PREDICTING = ("predict", "predict_on_batch")


def call_framework(model: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """For a call on arrays. A framework's module is imported only once its function is called."""
    function = model if name == "__call__" else getattr(model, name)
    modules = [purity.module_of(function), *(kind.__module__ for kind in type(model).__mro__)]
    packages = (module.partition(".")[0] for module in modules)
    if (extra := next((_SOURCES[own] for own in packages if own in _SOURCES), None)) is None:
        return NotImplemented
    try:
        framework = dotted.load(f"mlflow_export.sources.{extra}.followed:FRAMEWORK")
    except ImportError as error:
        advice = f"Install it with: pip install 'mlflow-export[{extra}]'"
        raise Blocked(f"Converting this call needs {error.name}", advice) from error
    return _called(framework, function, args, kwargs)


def _called(
    framework: Framework, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    name = getattr(function, "__name__", "")
    if name == "TensorDataset":
        return loaders.TensorDataset(args)
    if name == "DataLoader":
        return loaders.data_loader(framework, *args, **kwargs)
    if args and isinstance(args[0], RowList) and isinstance(args[0].item, Tensor):
        return _of_each_row(framework, name, *args, **kwargs)
    if name == "from_tensor_slices":
        raise Blocked(f"{name} cannot be followed", "Call the model once, on all the rows.")
    if name == "convert_to_numpy":
        return mapped(_as_array, args[0])
    if name == "is_tensor":
        return isinstance(args[0], Tensor)
    if "out" in kwargs or kwargs.get("inplace") or name.endswith("_"):
        raise Blocked(f"{name} writes into a tensor", "Assign its result instead.")
    dtype = framework.dtype_for(function, args, kwargs)
    is_data = args and not any(isinstance(own, Tensor) for own in traced_in(args[0]))
    if dtype is not NotImplemented and is_data:
        return tensor_of(framework, args[0], dtype, shares=name in ("from_numpy", "as_tensor"))
    if name not in _PREDICTING:
        return recorded(framework, function, args, kwargs)
    data = args[0] if args else kwargs["x"]
    return mapped(_as_array, recorded(framework, function, [data], {}))


def _of_each_row(framework: Framework, name: str, items: RowList, dim: int = 0) -> Any:
    """For a list that has a tensor for each row."""
    tensor = loaders.stacked(framework, items)
    if name in ("stack", "tensor") and not dim:
        return tensor
    if name in ("cat", "concat") and not dim and _shape(tensor)[1:2] == (1,):
        return _item(tensor, (slice(None), 0))
    raise Blocked(f"{name} is given a tensor for each row", "Stack them along the first axis.")


def _as_array(value: Any) -> Any:
    if isinstance(value, RowList):
        return replace(value, item=mapped(_as_array, value.item))
    if not isinstance(value, Tensor):
        return value
    return value.array()


@method(rules.ARGUMENT, Tensor)
def _given_to(tensor: Tensor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any other library's function takes a tensor as an array."""
    framework, module = tensor.step.framework, purity.module_of(function).partition(".")[0]
    if any(function is own for own in _OPERATORS):
        return recorded(framework, function, [for_one_value(own, tensor) for own in args], {})
    if function is operator.getitem and framework.is_tensor(args[0]):
        return _item(*args)
    if framework.owns(function):
        return _called(framework, function, args, kwargs)
    reads = function in (float, int, bool, operator.truth, operator.getitem, round)
    if module in ("builtins", "_operator", "collections", "itertools", "copy") and not reads:
        return NotImplemented
    args, kwargs = mapped(_as_array, (args, kwargs))
    return call(function, *map(_one_value if reads else lambda own: own, args), **kwargs)


def _one_value(value: Any) -> Any:
    is_one = isinstance(value, Array) and value.axis is None and not value.exprs.ndim
    return scalar(value.flat_cells()[0]) if is_one else value


@dataclass(frozen=True)
class _Named:
    """A tensor's method or attribute. One that works in place is given a copy."""

    name: str
    is_called: bool = True

    def __call__(self, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_called:
            return getattr(tensor, self.name)
        if self.name == "__setitem__":
            (tensor := tensor.clone())[args[0]] = args[1]
            return tensor
        own = tensor.clone() if self.name.endswith("_") else tensor
        return getattr(own, self.name)(*args, **kwargs)


@method(rules.ANY_NAME, Tensor)
def _method(tensor: Tensor, name: str, /, *args: Any, **kwargs: Any) -> Any:
    step = tensor.step
    if name in ("any", "all") and not (args or kwargs or step.by_row):
        return call(Method(tensor.array(), name))
    if name == "split" and len(args) == 1 and type(args[0]) is int and not (kwargs or step.by_row):
        return chunks.in_chunks(loaders.chunk_of(tensor))
    if name in ("gt", "ge", "lt", "le", "add", "sub", "mul", "div"):
        args = tuple(for_one_value(own, tensor) for own in args)
    result = recorded(step.framework, _Named(name), [tensor, *args], kwargs)
    if name.endswith("_"):
        return _become(tensor, result)
    if name in ("to", "type", "float", "double", "long", "int", "cpu") and step.exprs is not None:
        dtype = step.framework.array(result.step.results()[0]).dtype
        return replace(result, step=tensor_of(step.framework, tensor.array(), dtype).step)
    return result


@method("__become__", Tensor)
def _become(tensor: Tensor, other: Tensor) -> Tensor:
    if not hasattr(tensor.stands_for, "to"):  # TensorFlow's never change
        return other
    memory().require_own(tensor)
    dtype = tensor.step.results()[0].dtype
    if other.step.results()[0].dtype != dtype:
        other = _method(other, "to", dtype)
    return tensor.overwrite(other)


@method("__setitem__", Tensor)
def _set_item(tensor: Tensor, key: Any, value: Any) -> None:
    _method(tensor, "__setitem__", key, value)


@method("__getitem__", Tensor)
def _item(tensor: Any, key: Any) -> Any:
    keys = traced_in(key)
    if isinstance(tensor, Tensor) and chunks.is_chunk(key, tensor.rows.mask):
        return loaders.chunk_of(tensor)
    framework = next(own for own in (tensor, *keys) if isinstance(own, Tensor)).step.framework
    if any(isinstance(own, Position | RowList | Scalar) or _is_mask(own) for own in keys):
        found = call(operator.getitem, *mapped(_one_value, mapped(_as_array, (tensor, key))))
        return tensor_of(framework, found, tensor.array().dtype)
    return recorded(framework, operator.getitem, [tensor, key], {})


def _is_mask(key: Any) -> bool:
    if isinstance(key, Tensor):
        return key.step.framework.array(key.step.results()[0]).dtype.kind == "b"
    return getattr(getattr(key, "cell", key), "dtype", None) == np.dtype(bool)


@method("__iter__", Tensor)
def _iterate(tensor: Tensor) -> Any:
    if tensor.step.by_row or tensor.step.axis_of_rows() != 0:
        return [_item(tensor, place) for place in range(_shape(tensor)[0])]
    array = tensor.array()
    row = Array(array.exprs[0, ...], array.dtype, None)
    return RowList(replace(tensor_of(tensor.step.framework, row), rows=tensor.rows), tensor.rows)


@method("numpy", Tensor)
def _numpy(tensor: Tensor, force: bool = False) -> Any:
    array = tensor.array()
    if hasattr(tensor.stands_for, "to"):
        tensor.storage.share(array)
    return _one_value(array)


for _name in ("tolist", "item"):
    method(_name, Tensor)(lambda tensor, _own=_name: call(Method(tensor.array(), _own)))


@attribute("shape", Tensor)
def _shape(tensor: Tensor) -> tuple[Any, ...]:
    def size(few: int, many: int) -> Any:
        if few != many and (few, many) != TRIED_ROWS:
            raise OtherRows("This size", "Write -1 for it.")
        return few if few == many else row_count(tensor.rows)

    return tuple(map(size, *(result.shape for result in tensor.step.results())))


method("size", Tensor)(lambda own, dim=None: _shape(own) if dim is None else _shape(own)[dim])
method("__len__", Tensor)(lambda tensor: _shape(tensor)[0])
for _name in ("dim", "ndimension", "is_floating_point"):
    method(_name, Tensor)(lambda tensor, _own=_name: getattr(tensor.step.results()[0], _own)())


@attribute(rules.ANY_NAME, Tensor)
def _attribute(tensor: Tensor, name: str) -> Any:
    framework = tensor.step.framework
    found = really(getattr, tensor.step.results()[0], name)
    if name == "data":  # which torch's exporters take for a constant
        return _method(tensor, "detach")
    if framework.is_tensor(found):
        return recorded(framework, _Named(name, is_called=False), [tensor], {})
    if name in ("dtype", "ndim", "device", "is_cuda", "is_sparse"):
        return found
    if not callable(found):
        raise Blocked(f"A tensor's {name} cannot be followed")
    return Method(tensor, name)
