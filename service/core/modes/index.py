"""What mean shift asks of a set of rows, and which index answers it sooner."""

from collections.abc import Mapping
from typing import Protocol

from service.core.arrays import Floats, Ints
from service.core.modes.sizes import suits_tree
from service.core.modes.tiled_index import TiledIndex
from service.core.modes.tree_index import TreeIndex


class Index(Protocol):
    """Rows that can be searched. Every radius is inclusive."""

    size: int  # rows times columns

    def __init__(self, rows: Floats) -> None: ...

    def pull(self, points: Floats, radius: float) -> tuple[Ints, Floats]:
        """For each float64 point: the rows within `radius`, and the sum of the offsets to them."""

    def nearest(self, x: Floats) -> tuple[Ints, Floats]:
        """The row nearest to each row of `x`, and the squared distance to it."""

    def claims(self, radius: float) -> Ints:
        """Each row's owner. In turn, each unclaimed row claims the unclaimed within `radius`."""

    def arrays(self) -> dict[str, Floats]:
        """What `restore` takes."""


def index_type(width: int, seeds: int) -> type[Index]:
    """The quicker index for rows of that width, which it takes so many seeds to cover."""
    return TreeIndex if suits_tree(width, seeds) else TiledIndex


def restore(arrays: Mapping[str, Floats]) -> Index:
    """An index that was stored."""
    return TiledIndex(arrays["seeds"]) if "seeds" in arrays else TreeIndex.of_arrays(arrays)
