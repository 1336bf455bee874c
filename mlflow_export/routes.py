"""The one table of sources and targets. Steps are named by strings, so this imports none."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from mlflow_export.errors import ExportError, UnsupportedError, UsageError, suggest

_SOURCES = "mlflow_export.sources"
_TARGETS = "mlflow_export.targets"
_OPTIONS = "mlflow_export.jobs.target_options"


@dataclass(frozen=True)
class Needs:
    """An extra, and the modules that show that it is installed."""

    extra: str | None = None
    modules: tuple[str, ...] = ()

    @property
    def install_command(self) -> str:
        return f"pip install 'mlflow-export[{self.extra}]'"

    def missing(self) -> list[str]:
        return [module for module in self.modules if importlib.util.find_spec(module) is None]

    def require(self, purpose: str) -> None:
        if missing := self.missing():
            raise ExportError(
                f"{purpose} needs the '{self.extra}' extra ({', '.join(missing)} not found).\n"
                f"Install it with: {self.install_command}"
            )


@dataclass(frozen=True)
class SourceRoute:
    flavor: str
    adapter: str
    needs: Needs
    packages: tuple[str, ...]
    """The distributions whose versions decide what converts."""
    forms: tuple[str, ...] = ("onnx",)


@dataclass(frozen=True)
class TargetRoute:
    name: str
    options: str
    convert: str
    needs: Needs
    packages: tuple[str, ...]
    """The distributions whose versions the manifest records."""
    runner: str | None
    """A class in `runtime`, for targets that load as a pyfunc."""
    runtime_packages: tuple[str, ...] = ()
    """What that class imports."""
    runners: str | None = None
    """For the others: a function that lists the builds to check."""
    form: Literal["onnx", "saved_model"] = "onnx"
    """What the converter starts from."""


_TENSORFLOW = Needs("tensorflow", ("tensorflow", "keras", "tf2onnx"))
_TFLITE = Needs("tflite", ("tensorflow", "tf2onnx", "ai_edge_litert"))
_TVM = Needs("tvm", ("tvm", "ziglang", "elftools"))

# In order of precedence, for a model that is logged with several flavors.
SOURCES = {
    route.flavor: route
    for route in (
        SourceRoute(
            "xgboost",
            f"{_SOURCES}.tabular.boosters:XGBoostAdapter",
            Needs("boosters", ("xgboost",)),
            ("xgboost",),
        ),
        SourceRoute(
            "lightgbm",
            f"{_SOURCES}.tabular.boosters:LightGbmAdapter",
            Needs("boosters", ("lightgbm",)),
            ("lightgbm",),
        ),
        SourceRoute(
            "sklearn",
            f"{_SOURCES}.tabular.adapter:SklearnAdapter",
            Needs("sklearn", ("sklearn", "skl2onnx")),
            ("scikit-learn", "skl2onnx"),
        ),
        SourceRoute(
            "transformers",
            f"{_SOURCES}.transformers:TransformersAdapter",
            Needs("transformers", ("transformers", "torch")),
            ("transformers", "torch", "onnxscript"),
        ),
        SourceRoute(
            "pytorch",
            f"{_SOURCES}.torch:TorchAdapter",
            Needs("torch", ("torch",)),
            ("torch", "onnxscript"),
        ),
        *(
            SourceRoute(
                flavor,
                f"{_SOURCES}.tensorflow:TensorFlowAdapter",
                _TENSORFLOW,
                ("tensorflow", "keras", "tf2onnx"),
                ("onnx", "saved_model"),
            )
            for flavor in ("tensorflow", "keras")
        ),
        SourceRoute(
            "tflite", f"{_SOURCES}.tflite:TfLiteAdapter", _TFLITE, ("ai-edge-litert", "tf2onnx")
        ),
        SourceRoute("onnx", f"{_SOURCES}.onnx:OnnxAdapter", Needs(), ("onnx", "onnxruntime")),
    )
}

TARGETS = {
    route.name: route
    for route in (
        TargetRoute(
            "onnx",
            f"{_OPTIONS}:OnnxOptions",
            f"{_TARGETS}.onnx.convert:convert",
            Needs(),
            ("onnx", "onnxruntime"),
            "onnx_runner:OnnxRunner",
            ("onnxruntime",),
        ),
        TargetRoute(
            "openvino",
            f"{_OPTIONS}:OpenVinoOptions",
            f"{_TARGETS}.openvino.convert:convert",
            Needs("openvino", ("openvino",)),
            ("openvino", "nncf"),
            "openvino_runner:OpenVinoRunner",
            ("openvino",),
        ),
        TargetRoute(
            "android",
            f"{_OPTIONS}:AndroidOptions",
            f"{_TARGETS}.tvm.convert:convert_android",
            _TVM,
            ("apache-tvm", "ziglang"),
            None,
            runners=f"{_TARGETS}.tvm.android.runners:android_runners",
        ),
        TargetRoute(
            "tvm",
            f"{_OPTIONS}:TvmOptions",
            f"{_TARGETS}.tvm.convert:convert_host",
            _TVM,
            ("apache-tvm", "ziglang"),
            "tvm_runner:TvmRunner",
        ),
        TargetRoute(
            "tflite",
            f"{_OPTIONS}:TfLiteOptions",
            f"{_TARGETS}.tflite.convert:convert",
            _TFLITE,
            ("tensorflow", "ai-edge-litert"),
            "tflite_runner:TfLiteRunner",
            ("ai-edge-litert",),
            form="saved_model",
        ),
        TargetRoute(
            "tf_frozen",
            f"{_OPTIONS}:TargetOptions",
            f"{_TARGETS}.tf_frozen.convert:convert",
            _TENSORFLOW,
            ("tensorflow",),
            "tf_frozen_runner:TfFrozenRunner",
            ("tensorflow",),
            form="saved_model",
        ),
    )
}


def target_route(name: str) -> TargetRoute:
    if name not in TARGETS:
        raise UsageError(f"There is no target '{name}'. {suggest(name, TARGETS)}")
    return TARGETS[name]


def flavor_of(flavors: Iterable[str]) -> str:
    """The flavor that a model with these flavors is exported through, or else its own."""
    present = list(flavors)
    known = (flavor for flavor in SOURCES if flavor in present)
    others = (flavor for flavor in present if flavor != "python_function")
    return next(known, None) or next(others, "python_function")


def source_route(flavor: str) -> SourceRoute:
    if flavor == "python_function":
        raise UnsupportedError(
            "The model is a custom pyfunc: Python code, which has no graph to convert.\n"
            "Log the model inside it with its own flavor (mlflow.sklearn, mlflow.pytorch, "
            "mlflow.tensorflow, ...), export that, and keep the custom code around the export."
        )
    if flavor == "mlflow_export":
        raise UnsupportedError(
            "The model is itself an export.\n"
            "Export its source, which its tag mlflow_export_source names."
        )
    if flavor not in SOURCES:
        raise UnsupportedError(
            f"There is no converter for the flavor '{flavor}'.\n"
            f"Log the model as one of: {', '.join(SOURCES)}."
        )
    return SOURCES[flavor]


def require_route(source: SourceRoute, target: TargetRoute) -> None:
    if target.form not in source.forms:
        raise UnsupportedError(
            f"This target starts from a TensorFlow graph, and the model's flavor is "
            f"{source.flavor}.\nUse --to onnx, openvino or android."
        )
    target.needs.require(f"The {target.name} target")
