"""Writes a job's model, beginning while the job still computes."""

from service.algorithms.model import Model
from service.algorithms.model_file import place_first
from service.core.arrays import Floats
from service.store.new_file import NewFile
from service.store.storage import Storage

_LEAST_AHEAD_BYTES = 1 << 20  # Less is not worth a sync of its own.


class Saver:
    def __init__(self, storage: Storage, file: NewFile) -> None:
        self._storage = storage
        self._file = file
        self._ahead: Floats | None = None

    def write_ahead(self, settled: Floats) -> None:
        """Take the beginning of an array, and later more of it. Only one array goes ahead."""
        is_long = settled.nbytes >= _LEAST_AHEAD_BYTES and settled.flags.c_contiguous
        if is_long and (self._ahead is None or _begins_with(settled, self._ahead)):
            self._storage.require_room(settled.nbytes, promised=True)
            self._ahead = settled
            self._file.write_ahead(*place_first(settled))

    def save(self, model: Model) -> None:
        arrays = sorted(model.tensors.values(), key=lambda array: -array.nbytes)
        if (ahead := self._ahead) is not None:
            if begun := [array for array in arrays if _begins_with(array, ahead)]:
                arrays = begun
            else:  # It has since been put in other units or rows.
                self._ahead = None
                self._file.discard()
        if arrays:
            self.write_ahead(arrays[0])
        content = model.file_content(self._ahead)
        self._storage.require_room(sum(map(len, content)), promised=True)
        self._file.complete(content)


def _begins_with(array: Floats, part: Floats) -> bool:
    is_in_place = array.ctypes.data == part.ctypes.data and array.flags.c_contiguous
    return is_in_place and array.nbytes >= part.nbytes
