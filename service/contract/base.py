"""The base classes of everything that crosses the wire."""

from typing import Annotated, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Item = TypeVar("Item")
Many: TypeAlias = Annotated[list[Item], Field(fail_fast=True)]
"""A list that may be long: validation stops at its first bad item."""


class Request(BaseModel):
    """What callers send. Nothing is coerced, and unknown fields are refused."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Answer(BaseModel):
    """What callers receive. A field's docstring is its description in the OpenAPI file."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Notice(Answer):
    """A warning: the answer stands, but the caller should know this."""

    code: str = Field(examples=["dominant_column"])
    """A stable name for the kind of warning."""
    message: str
    """What was noticed, and what to do about it."""
