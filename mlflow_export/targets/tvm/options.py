"""The options of the `tvm` and `android` targets."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator, field_validator

from mlflow_export.scopes import CommaList
from mlflow_export.targets.contract import EmbedOptions, FixedShapeOptions
from mlflow_export.targets.tvm.names import check_name

Abi = Literal["arm64-v8a", "armeabi-v7a", "x86_64"]


class TvmOptions(EmbedOptions, FixedShapeOptions):
    name: Annotated[str, AfterValidator(check_name)] | None = None
    """Names the library and prefixes its functions. By default it is made from the model's name."""
    winograd: bool = True
    """False keeps 3x3 convolutions direct: a smaller, slower library that rounds less."""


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
