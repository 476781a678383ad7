"""What callers send to a finished job's model, and what it answers."""

from pydantic import Field

from service.contract.base import Answer, Many, Notice, Request


class Prediction(Answer):
    """Where new rows fall. A model fills the members that it has."""

    labels: list[int] | None = None
    """Each row's cluster; -1 for a row that was dropped."""
    distances: list[float | None] | None = None
    """Each row's distance from its centre in the scaled space; Mahalanobis for a normal."""
    memberships: list[list[float | None]] | None = None
    """Each row's share in every cluster."""
    log_density: list[float | None] | None = None
    """The natural logarithm of the model's density at each row."""
    codes: list[list[int]] | None = None
    """Each row's codebook entry in every subspace."""
    warnings: list[Notice]
    """What was noticed about the rows, such as a category that the fit never saw."""


class DecodeRequest(Request):
    """Codes to turn back into rows."""

    codes: Many[Many[int]] = Field(min_length=1, examples=[[[0], [1]]])
    """For each row, its codebook entry in every subspace."""


class Decoded(Answer):
    """Rows rebuilt from their codes."""

    data: list[list[float]]
    """One row per row of codes, in the upload's units."""


class Cut(Answer):
    """The clusters at one level of a tree."""

    k: int
    """The number of clusters."""
    labels: list[int]
    """Each row's cluster, largest first; -1 for a row that was dropped."""
    sizes: list[int]
    """The number of rows in each cluster."""
