"""The path, query and header arguments that several routes take."""

from typing import Annotated, TypeAlias

from fastapi import Path, Query

JobId: TypeAlias = Annotated[str, Path(description="The job's `id`.")]
Wait: TypeAlias = Annotated[
    float,
    Query(
        ge=0,
        le=300,
        allow_inf_nan=False,
        description="Hold the answer until the job has ended, for at most this many seconds.",
    ),
]
Arrays: TypeAlias = Annotated[
    bool,
    Query(
        description="`false` leaves the arrays out of the result. `result.arrays` has their URLs."
    ),
]
Limit: TypeAlias = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Cursor: TypeAlias = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,15}$", description="The last page's `next_cursor`.")
]
