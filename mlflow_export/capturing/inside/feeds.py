"""Records a few of the rows that each model receives, for as long as the model exists."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_ROWS = 256
_MAX_BYTES = 16 << 20
_MAX_CALLS = 16
_MAX_FORMS = 8

Place = tuple[int | str, ...]
"""An argument's position or keyword, and the position or key of a tensor within it."""


@dataclass
class Calls:
    """The calls of a network that had tensors of the same types and ranks in the same places."""

    dtypes: dict[Place, str]
    shapes: dict[Place, tuple[int, ...]]
    """-1 marks a size that has varied, or was open."""
    others: dict[int | str, Any]
    """The arguments that were not tensors."""
    count: int = 0
    kept: list[dict[Place, np.ndarray]] = field(default_factory=list)


@dataclass
class Feed:
    rows: Any = None
    """For an estimator: a DataFrame or an array."""
    forms: dict[Any, Calls] = field(default_factory=dict)
    dataset: Any = None
    """For Keras: a source of batches, which is not touched until the script has ended."""
    methods: dict[str, Feed] = field(default_factory=dict)

    def calls(self) -> list[Calls]:
        """Those with real values first, and then the most frequent."""
        return sorted(self.forms.values(), key=lambda calls: (not calls.kept, -calls.count))


_feeds: dict[int, Feed] = {}
_last_array: list[Any] = [lambda: None, None]


def feed_of(model: Any) -> Feed:
    """Kept outside the model, so that the script's own copies and pickles do not hold its rows."""
    if id(model) not in _feeds:
        weakref.finalize(model, _feeds.pop, id(model), None).atexit = False
        _feeds[id(model)] = Feed()
    return _feeds[id(model)]


def rows_for_estimator(
    model: Any, fits: bool, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    if not fits and feed_of(model).rows is not None:
        return None
    data = arguments[0] if arguments else keywords.get("X", keywords.get("raw_documents"))
    if not isinstance(data, np.ndarray):
        return _some_rows(data)
    source, rows = _last_array  # an ensemble gives one array to hundreds of members
    if source() is not data:
        rows = _some_rows(data)
        _last_array[:] = weakref.ref(data), rows
    return rows


def keep_rows(model: Any, rows: Any) -> None:
    feed_of(model).rows = rows


def keep_table(dataset: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Keep the rows of a `DMatrix` or `Dataset`, until `pass_rows` gives them to a model."""
    feed_of(dataset).rows = _some_rows(arguments[0] if arguments else keywords["data"])


def pass_rows(booster: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    dataset = arguments[1] if arguments[1:] else keywords.get("dtrain", keywords.get("train_set"))
    feed_of(booster).rows = feed_of(dataset).rows


def keep_training_rows(model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """CatBoost's `fit` takes a table, or a `Pool` whose rows `keep_table` has kept."""
    data = arguments[0] if arguments else keywords["X"]
    is_pool = isinstance(data, sys.modules["catboost"].Pool)
    feed_of(model).rows = feed_of(data).rows if is_pool else _some_rows(data)


def keep_call(model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    _add_call(feed_of(model), arguments, keywords)


def keep_method_call(
    model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], method: str
) -> None:
    _add_call(feed_of(model).methods.setdefault(method, Feed()), arguments, keywords)


def keep_keras_data(model: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    data = arguments[0] if arguments else keywords.get("x", keywords.get("inputs"))
    if hasattr(data, "element_spec") or hasattr(data, "on_epoch_end"):
        feed_of(model).dataset = data
    else:
        keep_call(model, [data], {})


def to_numpy(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        tensor = tensor.float() if "bfloat" in str(tensor.dtype) else tensor
    return np.array(tensor.numpy() if hasattr(tensor, "numpy") else tensor)


def _some_rows(data: Any) -> Any:
    """A copy of rows from all over `data`, which is often sorted by class."""
    if hasattr(data, "to_pandas") and not hasattr(data, "iloc"):
        data = data.head(MAX_ROWS).to_pandas()
    shape = data.shape if hasattr(data, "shape") else (len(data), np.size(data[0]))
    chosen = _spread(shape[0], 8 * math.prod(shape[1:]))
    if hasattr(data, "iloc"):
        return data.iloc[chosen].copy()
    if hasattr(data, "tocsr"):
        return data.tocsr()[chosen].toarray()
    if hasattr(data, "shape"):
        return to_numpy(data[chosen])
    rows = np.array([data[index] for index in chosen], dtype=object)
    has_text = any(isinstance(item, str | dict) for item in rows.flat)
    return rows if has_text else np.array(rows.tolist())


def _spread(rows: int, row_bytes: int) -> np.ndarray:
    count = min(rows, MAX_ROWS, max(2, _MAX_BYTES // max(row_bytes, 1)))
    return np.linspace(0, rows - 1, count).round().astype(int)


def _add_call(feed: Feed, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    tensors: dict[Place, Any] = {}
    others: dict[int | str, Any] = {}
    given: list[tuple[int | str, Any]] = [*enumerate(arguments), *keywords.items()]
    for key, value in given:
        if found := _tensors_in(value, (key,)):
            tensors |= found
        elif value is not None:
            others[key] = value if isinstance(value, bool | int | float | str) else type(value)
    dtypes = {place: _dtype_of(tensor) for place, tensor in tensors.items()}
    shapes = {p: tuple(-1 if n is None else int(n) for n in t.shape) for p, t in tensors.items()}
    form = tuple((place, dtypes[place], len(shapes[place])) for place in tensors)
    if not tensors or (form not in feed.forms and len(feed.forms) >= _MAX_FORMS):
        return
    calls = feed.forms.setdefault(form, Calls(dtypes, shapes, others))
    calls.count += 1
    calls.others = others
    calls.shapes = {
        place: tuple(a if a == b else -1 for a, b in zip(shape, calls.shapes[place], strict=True))
        for place, shape in shapes.items()
    }
    kept = [array for call in calls.kept for array in call.values()]
    is_full = len(calls.kept) >= _MAX_CALLS or sum(array.nbytes for array in kept) >= _MAX_BYTES
    if not is_full and not any(map(_is_symbolic, tensors.values())):
        firsts = {shape[:1] for shape in shapes.values()}
        if len(firsts) == 1 and any(len(shape) > 1 for shape in shapes.values()):
            row_bytes = 4 * sum(math.prod(shape[1:]) for shape in shapes.values())
            rows = next(iter(firsts))[0]
            step = math.ceil(rows / len(_spread(rows, row_bytes)))
            tensors = {place: tensor[::step] for place, tensor in tensors.items()}
        calls.kept.append({place: to_numpy(tensor) for place, tensor in tensors.items()})


def _tensors_in(value: Any, place: Place) -> dict[Place, Any]:
    if hasattr(value, "iloc"):
        value = value.iloc[_spread(len(value), 8)].to_numpy()
        if value.dtype == object and not any(isinstance(cell, str) for cell in value.flat):
            value = value.astype(np.float32)  # flags beside numbers, as `get_dummies` leaves them
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return {place: value}
    if len(place) > 1 or not isinstance(value, Mapping | list | tuple) or len(value) > 1000:
        return {}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {p: t for key, item in items for p, t in _tensors_in(item, (*place, key)).items()}


def _dtype_of(tensor: Any) -> str:
    name = str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")
    return "str" if name.startswith(("str", "object", "bytes")) else name


def _is_symbolic(tensor: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    if tf is not None and tf.is_tensor(tensor):
        return not tf.executing_eagerly() or not hasattr(tensor, "numpy")
    return type(tensor).__name__ in ("KerasTensor", "FakeTensor")
