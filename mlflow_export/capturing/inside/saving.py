"""What the frameworks share when a captured model is written as an MLflow model."""

from __future__ import annotations

import importlib.metadata
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from mlflow_export.capturing.inside.feeds import MAX_ROWS, Calls, Place, to_numpy

Arrays = dict[str, np.ndarray]

_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


@dataclass(frozen=True)
class Written:
    """What is known of a model that has been written."""

    flavor: str
    has_input: bool
    samples: Any = None
    """Real rows, which may be private: the check uses them, and the model never stores them."""
    predicts: bool = True
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inputs:
    """A network's inputs, which it has been seen to accept."""

    shapes: dict[str, tuple[int, ...]]
    arrays: Arrays
    are_real: bool
    answer: Any

    @property
    def samples(self) -> Any:
        if not self.are_real:
            return None
        return self.arrays if len(self.arrays) > 1 else next(iter(self.arrays.values()))

    @property
    def is_batched(self) -> bool:
        return all(shape[:1] == (-1,) for shape in self.shapes.values())

    def signature(self) -> ModelSignature:
        named = len(self.shapes) > 1
        inputs = [
            TensorSpec(_plain_dtype(self.arrays[name]), shape, name if named else None)
            for name, shape in self.shapes.items()
        ]
        # Other sizes may follow the input's, so only a plain answer is described.
        is_plain = all(shape.count(-1) == 1 for shape in self.shapes.values())
        if not is_plain or len(getattr(self.answer, "shape", ())) == 0:
            return ModelSignature(Schema(inputs))
        answer = to_numpy(self.answer)
        output = TensorSpec(_plain_dtype(answer), (-1, *answer.shape[1:]))
        return ModelSignature(Schema(inputs), Schema([output]))


def try_calls(
    calls: Calls, names: Mapping[Place, str], run: Callable[[Arrays], Any]
) -> Inputs | None:
    """The inputs in `calls`, if `run` accepts them. The batch is dynamic if another size works."""
    shapes = {name: calls.shapes[place] for place, name in names.items()}
    kept = [{name: call[place] for place, name in names.items()} for call in calls.kept]
    if not kept:
        dtypes = {name: calls.dtypes[place] for place, name in names.items()}
        return try_shapes({name: (-1, *s[1:]) for name, s in shapes.items()}, dtypes, run)
    if len({array.shape[:1] for array in kept[0].values()}) == 1 and all(shapes.values()):
        alike = [c for c in kept if all(c[n].shape[1:] == kept[0][n].shape[1:] for n in c)]
        joined = {name: np.concatenate([c[name] for c in alike])[:MAX_ROWS] for name in shapes}
        other = 3 if len(next(iter(kept[0].values()))) == 2 else 2
        few = {name: np.resize(a, (other, *a.shape[1:])) for name, a in joined.items()}
        if (answer := _answer(run, few)) is not None:
            return Inputs({name: (-1, *s[1:]) for name, s in shapes.items()}, joined, True, answer)
    answer = _answer(run, kept[0])
    return None if answer is None else Inputs(shapes, kept[0], True, answer)


def try_shapes(
    shapes: Mapping[str, Sequence[int]], dtypes: Mapping[str, str], run: Callable[[Arrays], Any]
) -> Inputs | None:
    """The inputs that a model's own attributes suggest, if `run` accepts zeros of that kind."""
    arrays = {
        name: np.zeros([2, *(32 if size == -1 else size for size in shape[1:])], dtypes[name])
        for name, shape in shapes.items()
    }
    if (answer := _answer(run, arrays)) is None:
        return None
    return Inputs({name: tuple(shape) for name, shape in shapes.items()}, arrays, False, answer)


def requirements(*modules: str) -> list[str]:
    """Pins for those of `modules` that are imported. MLflow's own inference takes many seconds."""
    pins = []
    for module in ("mlflow", "numpy", "pandas", "cloudpickle", *modules):
        if module in sys.modules:
            name = _DISTRIBUTIONS.get(module, module)
            version = getattr(sys.modules[module], "__version__", None)
            pins.append(f"{name}=={str(version or importlib.metadata.version(name)).split('+')[0]}")
    return pins


def left_out(others: Mapping[Any, Any]) -> tuple[str, ...]:
    if not others:
        return ()
    return (
        f"The script also passed {dict(others)}, which are not tensors. The export has their "
        "defaults built in.",
    )


def _answer(run: Callable[[Arrays], Any], arrays: Arrays) -> Any:
    try:
        return run(arrays)
    except Exception as error:
        shapes = {name: array.shape for name, array in arrays.items()}
        print(f"The model rejects {shapes}: {type(error).__name__}: {error}")
        return None


def _plain_dtype(array: np.ndarray) -> np.dtype[Any]:
    return np.dtype(str) if array.dtype.kind in "OUS" else array.dtype
