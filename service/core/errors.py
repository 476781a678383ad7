"""The one way in which the core refuses data."""

from collections.abc import Sequence


class UnusableDataError(ValueError):
    """The data has no answer under the method asked for.

    `message` says why and what to do. `rows` are positions in the matrix that the core was
    given; the caller turns them into the user's own row names.
    """

    def __init__(self, code: str, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.code = code
        self.rows = rows
