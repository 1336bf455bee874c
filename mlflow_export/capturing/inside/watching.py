"""Watches what the script feeds its models, from the moment that it imports their framework."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import operator
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from mlflow_export.capturing.inside import saved
from mlflow_export.capturing.inside.paths import is_local

_FITTING = ("fit", "partial_fit", "fit_transform", "fit_predict")
_USING = ("predict", "predict_proba", "decision_function", "transform", "score")
_KERAS_FEEDS = ("fit", "evaluate", "predict", "train_on_batch", "predict_on_batch")
_DUMPERS = ("joblib", "cloudpickle", "skops.io")
TF_METHODS = ("__call__", "predict", "serve", "forward", "call")

_stopped = threading.Event()
_listeners: list[Callable[[], None]] = []


def install(home: Path, on_feed: Callable[[], None]) -> None:
    _listeners.append(on_feed)
    saved.watch(pickle, "dump")
    sys.meta_path.insert(0, _AfterImport(home))


def stop() -> None:
    _stopped.set()


def _note(how: str, *arguments: Any) -> Any:
    """Call a function of `feeds`. Whatever goes wrong there must not reach the script."""
    if not _stopped.is_set():
        with contextlib.suppress(Exception):
            from mlflow_export.capturing.inside import feeds

            for listener in _listeners:
                listener()
            return getattr(feeds, how)(*arguments)
    return None


vars(_note)["autograph_info__"] = None  # or TensorFlow would rewrite it as graph code


class _OwnMethod:
    """Watches a method of the script's own class, which may be pickled by value, and then without
    this. The class itself gives the plain function, so that no other wrapper takes this one in."""

    def __init__(self, method: Any, watched: Any) -> None:
        functools.update_wrapper(self, method)
        self._method, self._watched = method, watched

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self._method if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._watched(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._method], 0)


def _watch_sklearn(home: Path, base: ModuleType) -> None:
    def watched(method: Any, fits: bool) -> Any:
        @functools.wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            # Before the call, which may change the rows in place; kept only if it succeeds.
            rows = _note("rows_for_estimator", self, fits, arguments, keywords)
            answer = method(self, *arguments, **keywords)
            if rows is not None:
                _note("keep_rows", self, rows)
            return answer

        return call

    def watch(kind: type) -> None:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        is_own = kind.__module__ == "__main__" or is_local(file, home)
        for name in (*_FITTING, *_USING):
            member = vars(kind).get(name)
            if inspect.isfunction(member):
                call = watched(member, name in _FITTING)
                setattr(kind, name, _OwnMethod(member, call) if is_own else call)
            elif not is_own and inspect.isfunction(getattr(member, "fn", None)):  # `available_if`
                vars(member)["fn"] = watched(vars(member)["fn"], name in _FITTING)

    _for_each_subclass(base.BaseEstimator, watch)


def _watch_booster(library: Any) -> None:
    for name in ("DMatrix", "QuantileDMatrix", "Dataset"):
        if kind := getattr(library, name, None):
            kind.__init__ = _noting(kind.__init__, "keep_table")

    @functools.wraps(original := library.train)
    def train(*arguments: Any, **keywords: Any) -> Any:
        booster = original(*arguments, **keywords)
        _note("pass_rows", booster, arguments, keywords)
        return booster

    library.train = train
    for name in ("Booster", "XGBModel"):
        if kind := getattr(library, name, None):
            saved.watch(kind, "save_model")


def _watch_catboost(library: Any) -> None:
    library.Pool.__init__ = _noting(library.Pool.__init__, "keep_table")
    for kind in (library.CatBoost, *library.CatBoost.__subclasses__()):
        kind.fit = _noting(kind.fit, "keep_training_rows")
    saved.watch(library.CatBoost, "save_model")


def _watch_torch(torch: ModuleType) -> None:
    state = threading.local()

    def enter(module: Any, arguments: Any) -> None:
        if not torch.compiler.is_compiling():
            state.depth = getattr(state, "depth", 0) + 1

    def leave(module: Any, arguments: Any, *keywords_and_answer: Any) -> None:
        if not torch.compiler.is_compiling():
            state.depth = max(0, getattr(state, "depth", 0) - 1)
            succeeded = len(keywords_and_answer) == 2
            if succeeded and state.depth == 0 and not torch.jit.is_tracing():
                _note("keep_call", module, arguments, keywords_and_answer[0])

    hooks = torch.nn.modules.module
    hooks.register_module_forward_pre_hook(enter)
    hooks.register_module_forward_hook(leave, with_kwargs=True, always_call=True)
    warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global")


def _watch_keras(keras: ModuleType) -> None:
    for name in _KERAS_FEEDS:
        setattr(keras.Model, name, _noting(getattr(keras.Model, name), "keep_keras_data"))
    keras.Model.__call__ = _noting(keras.Model.__call__, "keep_keras_data")
    saved.watch(keras.Model, "save")


def _watch_tensorflow(tf: ModuleType) -> None:
    def watch(kind: type) -> None:
        if kind.__module__.partition(".")[0] not in ("tensorflow", "keras", "tf_keras"):
            for name in TF_METHODS:
                if inspect.isfunction(method := vars(kind).get(name)):
                    setattr(kind, name, _noting(method, "keep_method_call", name))

    _for_each_subclass(tf.Module, watch)
    function: Any = type(tf.function(lambda: None))
    function.__call__ = _noting(function.__call__, "keep_call")


def _noting(method: Any, how: str, *details: Any) -> Any:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        answer = method(self, *arguments, **keywords)
        _note(how, self, arguments, keywords, *details)
        return answer

    return call


def _for_each_subclass(base: Any, watch: Callable[[type], None]) -> None:
    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, /, **keywords: Any) -> None:
        inherited = own.__get__(None, kind) if own else super(base, kind).__init_subclass__
        inherited(**keywords)
        watch(kind)

    base.__init_subclass__ = classmethod(init_subclass)


class _AfterImport:
    """An import finder that finds nothing itself, and acts once a framework's module has run."""

    def __init__(self, home: Path) -> None:
        self._searching: set[str] = set()
        self._watchers: dict[str, Callable[[Any], None]] = {
            "sklearn.base": functools.partial(_watch_sklearn, home),
            "xgboost": _watch_booster,
            "lightgbm": _watch_booster,
            "catboost": _watch_catboost,
            "torch": _watch_torch,
            "keras": _watch_keras,
            "tensorflow": _watch_tensorflow,
            **dict.fromkeys(_DUMPERS, functools.partial(saved.watch, name="dump")),
        }

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name not in self._watchers or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def run_and_watch(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name and (watch := self._watchers.pop(name, None)):
                    with contextlib.suppress(
                        Exception
                    ):  # inputs are then inferred from the models' attributes
                        watch(sys.modules[name])

            spec.loader.exec_module = run_and_watch
        return spec
