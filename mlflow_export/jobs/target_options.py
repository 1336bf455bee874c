"""The options of each target. The caller validates them, so they import no converter."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from mlflow_export.jobs.library_name import check_name
from mlflow_export.records.manifest import Name, Precision
from mlflow_export.records.options import CommaList, Scope, Shapes, split_commas

Abi = Literal["arm64-v8a", "armeabi-v7a", "x86_64"]
LinuxPlatform = Literal["host", "linux-x86_64", "linux-aarch64"]
Embedded = Literal["preprocess", "postprocess"]


class TargetOptions(Scope):
    """The options that every target has. The pipeline also acts on those of the next classes."""

    variant: Name | None = Field(None, pattern=r"^[a-z0-9_]+$", max_length=64)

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
    resize: Literal["fast", "training"] = "fast"
    """`training` is the training transform's own filter and rounding."""

    @property
    def resizing(self) -> str:
        """How images are resized; see `GraphRequest.resize`."""
        return self.resize

    @model_validator(mode="after")
    def _resizes_where_embedded(self) -> Self:
        if self.resize != "fast" and "preprocess" not in self.embed:
            raise ValueError("resize=training is a part of preprocessing, so add embed=preprocess")
        return self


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
    frames: CommaList[Literal["rgba", "yuv"]] = ()
    """The formats of camera frame that the library takes. They imply `embed=preprocess`."""

    @property
    def resizing(self) -> str:
        return "frames" if self.frames else self.resize

    @model_validator(mode="before")
    @classmethod
    def _embeds_for_frames(cls, given: dict[str, Any]) -> dict[str, Any]:
        if not split_commas(given.get("frames")):
            return given
        if given.get("runtime") == "relax":
            raise ValueError("frames need the C and Java interfaces, which runtime=relax lacks")
        embed = split_commas(given.get("embed", ()))
        adds = isinstance(embed, list | tuple) and "preprocess" not in embed
        return given | {"embed": ("preprocess", *embed)} if adds else given

    @field_validator("frames")
    @classmethod
    def _in_order(cls, formats: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(formats)))

    @field_validator("abis")
    @classmethod
    def _as_set(cls, abis: tuple[Abi, ...]) -> tuple[Abi, ...]:
        """Neither order nor repeats make a different export."""
        if not abis:
            raise ValueError("name at least one of arm64-v8a, armeabi-v7a and x86_64")
        return tuple(sorted(set(abis)))
