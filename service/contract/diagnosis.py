"""What `diagnose` answers."""

from typing import Any

from service.contract.base import Answer


class Suggestion(Answer):
    """A request to try."""

    algorithm: str
    """Post it to `/v1/` followed by this."""
    body: dict[str, Any]
    """The request's fields. Add `data` or `records` if the rows were sent inline."""


class Diagnosis(Answer):
    """Whether distances between the rows can reveal clusters. Distances are in the scaled space,
    and the figures that rest on them are `null` with fewer than three distinct rows."""

    rows: int
    """The number of rows used."""
    sample_size: int
    """The number of distinct rows among which distances were taken."""
    nearest_distance: float | None = None
    """The median distance from a row to its nearest neighbour in the sample."""
    typical_distance: float | None = None
    """The median, over rows, of the mean distance to all others."""
    distance_contrast: float | None = None
    """`typical_distance` over `nearest_distance`. Near 1, all rows are about equally far apart."""
    intrinsic_dimension: float | None = None
    """How many dimensions the rows fill around each one."""
    hopkins: float | None = None
    """The Hopkins statistic: 0.5 for uniform data, and towards 1 for anything more concentrated."""
    clumped: bool | None = None
    """Whether the rows lie clearly closer together than both uniform data and one normal would."""
    dominant_columns: list[str]
    """The few features, if any, that hold nine tenths of the variance."""
    constant_columns: list[str]
    """Features with one value."""
    redundant_columns: list[str] | None = None
    """Features that follow from others, or correlate 0.99 with an earlier one. `null` with over
    2,000 features, or no more distinct rows than features."""
    duplicate_rows: int
    """How many rows repeat an earlier one."""
    shell_share: float
    """The share of rows in the outer `epsilon` of the bounding box."""
    uniform_shell_share: float
    """That share for uniform data, 1 − (1 − ε)^d, where d counts the features that vary."""
    bins: int
    """The number of histogram cells along each feature that varies."""
    occupied_cells: int
    """How many cells of that histogram hold a row."""
    occupied_share: float
    """Their share of all cells."""
    advice: list[str]
    """What the figures mean and what to do, in plain sentences."""
    suggested_request: Suggestion | None = None
    """A request that follows the advice."""
