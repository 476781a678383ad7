"""What a plot or a report is about."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from service.algorithms.model import Model
from service.contract.problem import ProblemError
from service.reports.profiles import Profile, profile_of
from service.reports.rows import Rows
from service.reports.silhouettes import Silhouettes, measure_silhouettes, stored_silhouettes
from service.reports.wording import shorten
from service.tables.table import Table


@dataclass(frozen=True, eq=False)
class Subject:
    """A job that has succeeded. It keeps what both the words and the plots of a report need."""

    model: Model
    table: Table | ProblemError  # or the answer to give, once the rows have been deleted
    cut_height: float | None = None  # if the request named one

    @property
    def members(self) -> dict[str, Any]:
        return self.model.header.members

    @property
    def has_rows(self) -> bool:
        return isinstance(self.table, Table)

    @cached_property
    def rows(self) -> Rows:
        if isinstance(self.table, ProblemError):
            raise self.table
        return Rows(self.model, self.table)

    @cached_property
    def profile(self) -> Profile:
        return profile_of(self.rows)

    @cached_property
    def silhouettes(self) -> Silhouettes:
        return stored_silhouettes(self.model) or measure_silhouettes(self.rows)

    def cluster_name(self, label: int) -> str:
        """`Cluster 2`, or `2: setosa` where the caller named it."""
        if label < 0:
            return "No cluster"
        names = self.members.get("cluster_names")
        return f"{label}: {shorten(names[label], 40)}" if names else f"Cluster {label}"
