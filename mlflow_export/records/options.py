"""The base of every group of options, and value types that are also written as text."""

from __future__ import annotations

import os
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

_Item = TypeVar("_Item")


class Scope(BaseModel):
    """The options of one scope. Values come typed from Python, or as text from `--set`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
    )


def split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, os.PathLike) else value


def _parse_shapes(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    shapes = {}
    for item in split_commas(value):
        name, colon, sizes = str(item).rpartition(":")
        if not colon:
            raise ValueError("write NAME:SIZExSIZE for each input, such as image:1x3x224x224")
        shapes[name] = sizes.lower().split("x")
    return shapes


CommaList = Annotated[tuple[_Item, ...], BeforeValidator(split_commas)]
Shapes = Annotated[dict[str, tuple[PositiveInt, ...]], BeforeValidator(_parse_shapes)]
