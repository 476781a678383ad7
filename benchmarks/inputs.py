"""The data that cases run on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


class MissingDataError(Exception):
    """A case needs a public data set that is not at hand."""


@dataclass(frozen=True)
class Inputs:
    """Makes data. Variation 0 has the stated shapes; any other has its own seed and row counts."""

    variation: int = 0
    public_folder: Path | None = None

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.variation)

    def rows(self, usual: int) -> int:
        """`usual`, or in a variation up to a quarter more or fewer."""
        return int(usual * self.random().uniform(0.75, 1.25)) if self.variation else usual

    def blobs(self, rows, width, count, dtype=np.float64, separation=3.0) -> np.ndarray:
        """`count` unit normal blobs, whose centres are normal with deviation `separation`."""
        random, rows = self.random(), self.rows(rows)
        centers = random.normal(0, separation, (count, width)).astype(dtype)
        return centers[random.integers(count, size=rows)] + random.standard_normal(
            (rows, width), dtype
        )

    def public(self, name: str, dtype=np.float64) -> np.ndarray:
        """A public data set, by file name: `.npz` with an array `x`, or CSV with a header."""
        path = next(self.public_folder.rglob(name), None) if self.public_folder else None
        if path is None:
            raise MissingDataError(f"needs {name} under --data")
        if path.suffix == ".npz":
            return np.load(path)["x"].astype(dtype)
        return np.loadtxt(path, dtype, delimiter=",", skiprows=1, ndmin=2)
