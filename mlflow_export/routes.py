"""The one table of sources and targets. A row holds all that other code may know of one.

Steps are named by strings, so this imports none.
"""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from mlflow_export.errors import ExportError, UnsupportedError, UsageError, suggest
from mlflow_export.runtime import openvino_config

_SOURCES = "mlflow_export.sources"
_TARGETS = "mlflow_export.targets"
_OPTIONS = "mlflow_export.jobs.target_options"
_PYFUNC_USAGE = """\
model = mlflow.pyfunc.load_model("$uri")
model.predict(data)  # takes and returns what the source does"""
_OPENVINO_USAGE = f"""\
{_PYFUNC_USAGE}

# Or with OpenVINO alone. Without this configuration some CPUs round, and give other answers.
config = {json.dumps(openvino_config.CONFIG)}
folder = mlflow.artifacts.download_artifacts("$uri")
compiled = openvino.Core().compile_model(folder + "/model.xml", "CPU", config)"""
_ANDROID_USAGE = """\
mlflow artifacts download -u $uri -d $label
cp $label/*.aar app/libs/    # build.gradle.kts: implementation(fileTree("libs"))"""

Form = Literal["onnx", "saved_model"]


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
class Framework:
    """A package whose version decides how a saved model is read."""

    package: str
    stable_parts: int
    """How many leading parts of the version must agree for a model to be read the same way."""
    noted_as: str | None = None
    """The key under which MLmodel notes its version, whatever the requirements were set to."""


@dataclass(frozen=True)
class SourceRoute:
    flavor: str
    adapter: str
    needs: Needs
    packages: tuple[str, ...]
    """The distributions whose versions decide what converts, and that the manifest records."""
    frameworks: tuple[Framework, ...] = ()
    companions: tuple[str, ...] = ()
    """What else the adapter imports, for a model that is loaded in an environment of its own."""
    forms: tuple[Form, ...] = ("onnx",)
    keeps_signature: bool = True
    """False where the adapter may take other inputs than the logged signature has."""
    suffix: str | None = None
    """The extension of the flavor's bare files."""
    wrap: str | None = None
    """The step that lays such a file out as an MLflow model."""


@dataclass(frozen=True)
class TargetRoute:
    name: str
    convert: str
    runner: str | None
    """A class in `runtime`, for targets that load as a pyfunc."""
    options: str = f"{_OPTIONS}:TargetOptions"
    needs: Needs = Needs()
    packages: tuple[str, ...] = ()
    """The distributions whose versions the manifest records."""
    runtime_packages: tuple[str, ...] = ()
    """What the runner imports."""
    runners: str | None = None
    """For a target that may have several builds: a function that lists those to check."""
    form: Form = "onnx"
    """What the converter starts from."""
    probe: str | None = None
    """A `jobs.diagnose.Probe`, which finds the operator at fault after a mismatch."""
    has_float64: bool = True
    runs_on_device: bool = False
    """It is made for a phone, on which `verify --device` runs and times it."""
    deployed: str | None = None
    """A pattern for the files that are shipped, where those are not all of the model's."""
    flavors: Callable[[Mapping[str, str]], dict[str, Any]] | None = None
    """More flavors for the export's MLmodel file, given the versions of `packages`."""
    usage: str = _PYFUNC_USAGE
    """The report's snippet, with `$uri` and `$label`."""
    snippets: tuple[str, ...] = ()
    """The templates in `report/snippets/` that run its files on the golden rows."""


def _onnx_flavor(versions: Mapping[str, str]) -> dict[str, Any]:
    return {"onnx": {"data": "model.onnx", "onnx_version": versions.get("onnx"), "code": None}}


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
            packages=("xgboost",),
            frameworks=(Framework("xgboost", 1, "xgb_version"),),
            companions=("scikit-learn",),
        ),
        SourceRoute(
            "lightgbm",
            f"{_SOURCES}.tabular.boosters:LightGbmAdapter",
            Needs("boosters", ("lightgbm",)),
            packages=("lightgbm",),
            frameworks=(Framework("lightgbm", 1, "lgb_version"),),
            companions=("scikit-learn",),
        ),
        SourceRoute(
            "catboost",
            f"{_SOURCES}.tabular.boosters:CatBoostAdapter",
            Needs("boosters", ("catboost",)),
            packages=("catboost",),
            frameworks=(Framework("catboost", 1, "catboost_version"),),
            companions=("scikit-learn",),
        ),
        SourceRoute(
            "sklearn",
            f"{_SOURCES}.tabular.adapter:SklearnAdapter",
            Needs("sklearn", ("sklearn", "skl2onnx")),
            packages=("scikit-learn", "skl2onnx"),
            frameworks=(Framework("scikit-learn", 2, "sklearn_version"),),
        ),
        SourceRoute(
            "transformers",
            f"{_SOURCES}.transformers:open_pipeline",
            Needs("transformers", ("transformers", "torch")),
            packages=("transformers", "torch", "onnxscript"),
            frameworks=(Framework("transformers", 1, "transformers_version"),),
        ),
        SourceRoute(
            "sentence_transformers",
            f"{_SOURCES}.transformers.sentences:open_model",
            Needs("sentence-transformers", ("sentence_transformers", "torch")),
            packages=("sentence-transformers", "transformers", "torch", "onnxscript"),
            frameworks=(Framework("sentence-transformers", 1, "sentence_transformers_version"),),
            keeps_signature=False,
        ),
        SourceRoute(
            "pytorch",
            f"{_SOURCES}.torch:TorchAdapter",
            Needs("torch", ("torch",)),
            packages=("torch", "onnxscript"),
            frameworks=(Framework("torch", 2, "pytorch_version"),),
        ),
        *(
            SourceRoute(
                flavor,
                f"{_SOURCES}.tensorflow:TensorFlowAdapter",
                _TENSORFLOW,
                packages=("tensorflow", "keras", "tf2onnx"),
                frameworks=(Framework("tensorflow", 2), Framework("keras", 1)),
                forms=("onnx", "saved_model"),
            )
            for flavor in ("tensorflow", "keras")
        ),
        SourceRoute(
            "tflite",
            f"{_SOURCES}.tflite:TfLiteAdapter",
            _TFLITE,
            packages=("ai-edge-litert", "tf2onnx"),
            suffix=".tflite",
            wrap=f"{_SOURCES}.tflite:wrap",
        ),
        SourceRoute(
            "onnx",
            f"{_SOURCES}.onnx:OnnxAdapter",
            Needs(),
            packages=("onnx", "onnxruntime"),
            suffix=".onnx",
            wrap=f"{_SOURCES}.onnx:wrap",
        ),
        SourceRoute(
            "python_function",
            f"{_SOURCES}.custom.adapter:PyfuncAdapter",
            Needs(),
            packages=("pandas", "numpy"),
            frameworks=(Framework("pandas", 1), Framework("scikit-learn", 2)),
            companions=("scipy",),
        ),
    )
}

TARGETS = {
    route.name: route
    for route in (
        TargetRoute(
            "onnx",
            f"{_TARGETS}.onnx.convert:convert",
            "onnx_runner:OnnxRunner",
            options=f"{_OPTIONS}:OnnxOptions",
            packages=("onnx", "onnxruntime"),
            runtime_packages=("onnxruntime",),
            probe=f"{_TARGETS}.onnx.probe:first_divergence",
            flavors=_onnx_flavor,
            snippets=("onnx.mjs", "onnx.c", "onnx.py"),
        ),
        TargetRoute(
            "openvino",
            f"{_TARGETS}.openvino.convert:convert",
            "openvino_runner:OpenVinoRunner",
            options=f"{_OPTIONS}:OpenVinoOptions",
            needs=Needs("openvino", ("openvino",)),
            packages=("openvino", "nncf"),
            runtime_packages=("openvino",),
            probe=f"{_TARGETS}.openvino.probe:first_divergence",
            has_float64=False,
            usage=_OPENVINO_USAGE,
            snippets=("openvino.c", "openvino.py"),
        ),
        TargetRoute(
            "android",
            f"{_TARGETS}.tvm.convert:convert_android",
            None,
            options=f"{_OPTIONS}:AndroidOptions",
            needs=_TVM,
            packages=("apache-tvm", "ziglang"),
            runners=f"{_TARGETS}.tvm.android.runners:android_runners",
            probe=f"{_TARGETS}.tvm.probe:first_divergence",
            runs_on_device=True,
            deployed="*.aar",
            usage=_ANDROID_USAGE,
            snippets=("android.java",),
        ),
        TargetRoute(
            "tvm",
            f"{_TARGETS}.tvm.convert:convert_host",
            "tvm_runner:TvmRunner",
            options=f"{_OPTIONS}:LinuxOptions",
            needs=_TVM,
            packages=("apache-tvm", "ziglang"),
            runners=f"{_TARGETS}.tvm.runners:linux_runners",
            snippets=("library.c",),
            probe=f"{_TARGETS}.tvm.probe:first_divergence",
        ),
        TargetRoute(
            "tflite",
            f"{_TARGETS}.tflite.convert:convert",
            "tflite_runner:TfLiteRunner",
            options=f"{_OPTIONS}:PrecisionOptions",
            needs=_TFLITE,
            packages=("tensorflow", "ai-edge-litert"),
            runtime_packages=("ai-edge-litert",),
            snippets=("tflite.py",),
            form="saved_model",
        ),
        TargetRoute(
            "tf_frozen",
            f"{_TARGETS}.tf_frozen.convert:convert",
            "tf_frozen_runner:TfFrozenRunner",
            needs=_TENSORFLOW,
            packages=("tensorflow",),
            runtime_packages=("tensorflow",),
            snippets=("tf_frozen.py",),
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
    present = [flavor for flavor in flavors if flavor != "python_function"]
    known = (flavor for flavor in SOURCES if flavor in present)
    return next(known, None) or next(iter(present), "python_function")


def source_route(flavor: str) -> SourceRoute:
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
        others = ", ".join(name for name, other in TARGETS.items() if other.form in source.forms)
        raise UnsupportedError(
            f"This target starts from a TensorFlow graph, and the model's flavor is "
            f"{source.flavor}.\nUse --to with one of: {others}."
        )
    target.needs.require(f"The {target.name} target")
