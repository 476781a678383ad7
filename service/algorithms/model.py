"""A finished job's model: its result, and what it needs to place new rows. One file on disk."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from service.algorithms.model_file import ModelFile, file_content
from service.algorithms.roles import ROLES
from service.contract.base import Notice
from service.contract.problem import ProblemError, listing
from service.core.arrays import Floats, Ints
from service.core.gaussian.covariances import as_matrices
from service.tables.features.preparation import Preparation

PAGE_VALUES = 2**21
"""The most values on one page of an array, unless one entry alone holds more."""

_STATE = "state."


@dataclass(frozen=True)
class Header:
    """Everything in a model but its arrays. Plain JSON."""

    algorithm: str
    parameters: dict[str, Any]  # the job's scalar and column settings, `columns` resolved
    row_count: int
    kind: str | None
    abilities: list[str]
    tree_of_clusters: bool
    preparation: dict[str, Any]
    members: dict[str, Any]
    arrays: dict[str, dict[str, Any]]  # name to shape and dtype
    warnings: list[dict[str, str]]


@dataclass(frozen=True, eq=False)
class Model:
    """A header and named arrays.

    Besides the result's arrays, `tensors` may hold `numbering` (the caller's number for each of
    the fit's clusters), `dropped_rows`, `leaf_names` (JSON, as bytes) and the kind's `state.*`.
    Covariances and labels are held compactly, and written out when asked for.
    """

    header: Header
    tensors: Mapping[str, Floats]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read the header now, and each array when it is asked for."""
        return cls.read(ModelFile(path))

    @classmethod
    def read(cls, file: ModelFile) -> Self:
        return cls(Header(**file.header()), file)

    def file_content(
        self, first: Floats | None = None, table: bytes = b""
    ) -> list[bytes | memoryview]:
        """As `model_file.py` lays it out."""
        return file_content(vars(self.header), self.tensors, first, table)

    @staticmethod
    def state_tensors(state: Mapping[str, Floats]) -> dict[str, Floats]:
        """Name a kind's arrays as `tensors` holds them."""
        return {_STATE + name: np.asarray(array) for name, array in state.items()}

    @property
    def abilities(self) -> list[str]:
        """What can be asked of it: some of `predict`, `decode`, `cut` and `rows`."""
        return self.header.abilities

    @property
    def warnings(self) -> list[Notice]:
        return [Notice(**warning) for warning in self.header.warnings]

    @cached_property
    def preparation(self) -> Preparation:
        return Preparation.from_json(self.header.preparation)

    @cached_property
    def state(self) -> dict[str, Floats]:
        names = (name for name in self.tensors if name.startswith(_STATE))
        return {name.removeprefix(_STATE): self.tensors[name] for name in names}

    @cached_property
    def numbering(self) -> Ints | None:
        return self.tensors.get("numbering")

    @cached_property
    def dropped_rows(self) -> Ints:
        """The rows that the fit never saw, for missing values. Noise is not among them."""
        return self.tensors.get("dropped_rows", np.empty(0, np.intp))

    def has(self, name: str) -> bool:
        """Whether the result has an array of this name."""
        return name in self.header.arrays

    def layout(self, name: str) -> dict[str, Any]:
        """The `shape` and `dtype` of one of the result's arrays; a problem if there is none."""
        if not self.has(name):
            known = listing(list(self.header.arrays), most=20) or "none"
            raise ProblemError(
                "unknown_array", f"This result has no array '{name}'. It has: {known}.", status=404
            )
        return self.header.arrays[name]

    def array(self, name: str) -> Floats:
        """One of the result's arrays, whole."""
        self.layout(name)
        return self._served(name, self.tensors[name])

    def array_page(self, name: str, offset: int = 0, limit: int | None = None) -> dict[str, Any]:
        """An `ArrayPage` of up to `limit` entries along the first axis."""
        shape = self.layout(name)["shape"]
        most = max(1, PAGE_VALUES // max(1, math.prod(shape[1:])))
        stop = min(shape[0], offset + min(most, limit or most))
        values = self._entries(name, offset, stop) if offset < stop else np.empty(0)
        return {
            "name": name,
            "shape": shape,
            "offset": offset,
            "values": values.ravel(),
            "next_offset": stop if stop < shape[0] else None,
        }

    def count_values(self) -> int:
        """In all the result's arrays as they are served, which can be far more than are stored."""
        return sum(math.prod(layout["shape"]) for layout in self.header.arrays.values())

    def result(self, job_url: str, arrays: bool = True) -> dict[str, Any]:
        """The `Result`, with its arrays as NumPy's, which orjson writes directly."""
        result = dict(self.header.members)
        if arrays:
            result |= {name: self.array(name) for name in self.header.arrays if ROLES[name].inline}
            if traces := [name for name in result if name.startswith("history_")]:
                fields = [name.removeprefix("history_") for name in traces]
                steps = zip(*map(result.pop, traces), strict=True)
                result["history"] = [dict(zip(fields, step, strict=True)) for step in steps]
        result["arrays"] = [
            {"name": name, **layout, "url": f"{job_url}/arrays/{name}"}
            for name, layout in self.header.arrays.items()
        ]
        return result

    def _entries(self, name: str, start: int, stop: int) -> Floats:
        role = ROLES[name]
        if role.is_compact and role.cluster_axis is None:
            return as_matrices(self.tensors[name], slice(start, stop))
        if isinstance(self.tensors, ModelFile):
            stored = self.tensors.entries(name, start, stop)
        else:
            stored = self.tensors[name][start:stop]
        return self._served(name, stored)

    def _served(self, name: str, stored: Floats) -> Floats:
        if ROLES[name].is_compact:
            return as_matrices(stored)
        return stored.astype(self.header.arrays[name]["dtype"], copy=False)
