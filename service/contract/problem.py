"""Errors, as RFC 9457 problems."""

from collections.abc import Sequence
from http import HTTPStatus

from pydantic import Field

from service.contract.base import Answer


class Problem(Answer):
    """Why a request was refused or a job failed (RFC 9457)."""

    type: str = "about:blank"
    """Always `about:blank`; programs should branch on `code`."""
    title: str
    """The name of the HTTP status."""
    status: int
    """The HTTP status."""
    code: str = Field(examples=["unknown_column"])
    """A stable name for the kind of problem."""
    detail: str
    """Names the field, row or column at fault, and says what to do."""


class ProblemError(Exception):
    """Raised by any layer to refuse a request or fail a job. `detail` is shown to the caller."""

    def __init__(self, code: str, detail: str, status: int = 422) -> None:
        super().__init__(code, detail, status)
        self.problem = Problem(
            title=HTTPStatus(status).phrase, status=status, code=code, detail=detail
        )


def listing(names: Sequence[object], most: int = 5) -> str:
    """Join the first few names for a message: `1, 2, 3, 4, 5 and 12 more`."""
    shown = ", ".join(str(name) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
