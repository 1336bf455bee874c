"""The options of each target. The caller validates them, so they import no converter."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from mlflow_export.jobs.library_name import check_name
from mlflow_export.records.manifest import Precision
from mlflow_export.records.options import CommaList, Scope, Shapes

Abi = Literal["arm64-v8a", "armeabi-v7a", "x86_64"]
LinuxPlatform = Literal["host", "linux-x86_64", "linux-aarch64"]
Embedded = Literal["preprocess", "postprocess"]


class TargetOptions(Scope):
    """The options that every target has. The pipeline also acts on those of the next classes."""

    variant: str | None = Field(None, pattern=r"^[a-z0-9_]+$", max_length=64)

    @property
    def label_parts(self) -> tuple[str, ...]:
        """What follows the target's name in the label, unless `variant` is given."""
        return ()


class PrecisionOptions(TargetOptions):
    """For targets with smaller forms. The precision decides the label and the comparison."""

    precision: Precision = "fp32"

    @property
    def label_parts(self) -> tuple[str, ...]:
        return () if self.precision == "fp32" else (self.precision,)


class EmbedOptions(TargetOptions):
    """For targets that start from the ONNX graph, which can have normalization built in."""

    embed: CommaList[Embedded] = ()


class PackingOptions(TargetOptions):
    """For targets that can take a table as one matrix for each type."""

    inputs: Literal["columns", "packed"] = "columns"


class FixedShapeOptions(TargetOptions):
    """For targets that compile for one shape."""

    batch: int = Field(1, ge=1)
    shapes: Shapes = {}
    """Whole shapes by input name. The job's inputs arrive with them applied."""


class OnnxOptions(PrecisionOptions, EmbedOptions, PackingOptions):
    opset: int | None = Field(None, ge=13, le=30)


class OpenVinoOptions(PrecisionOptions, EmbedOptions, PackingOptions):
    pass


class TvmOptions(PrecisionOptions, EmbedOptions, PackingOptions, FixedShapeOptions):
    """What `tvm` and `android` share."""

    name: Annotated[str, AfterValidator(check_name)] | None = None
    """Names the library and prefixes its functions. By default it is made from the model's name."""
    winograd: bool = True
    """False keeps 3x3 convolutions direct: a smaller, slower library that rounds less."""
    bound: PositiveInt | None = None
    """The most elements that a mask, NonZero or suppression may select; by default, all."""


class LinuxOptions(TvmOptions):
    platform: LinuxPlatform = "host"

    @property
    def label_parts(self) -> tuple[str, ...]:
        own = () if self.platform == "host" else (self.platform.replace("-", "_"),)
        return (*own, *super().label_parts)


class AndroidOptions(TvmOptions):
    abis: CommaList[Abi] = ("arm64-v8a",)
    runtime: Literal["standalone", "relax"] = "standalone"
    """`relax` gives TVM's usual module, for apps that embed the TVM runtime."""

    @field_validator("abis")
    @classmethod
    def _as_set(cls, abis: tuple[Abi, ...]) -> tuple[Abi, ...]:
        """Neither order nor repeats make a different export."""
        if not abis:
            raise ValueError("name at least one of arm64-v8a, armeabi-v7a and x86_64")
        return tuple(sorted(set(abis)))
