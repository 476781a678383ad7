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
        """Take the beginning of one of the model's arrays, and later more of the same one."""
        assert self._ahead is None or self._ahead.ctypes.data == settled.ctypes.data
        if settled.nbytes >= _LEAST_AHEAD_BYTES and settled.flags.c_contiguous:
            self._storage.require_room(settled.nbytes, promised=True)
            self._ahead = settled
            self._file.write_ahead(*place_first(settled))

    def save(self, model: Model) -> None:
        if self._ahead is not None:
            self.write_ahead(model.tensors["distances"])
        elif model.tensors:
            self.write_ahead(max(model.tensors.values(), key=lambda array: array.nbytes))
        content = model.file_content(self._ahead)
        self._storage.require_room(sum(map(len, content)), promised=True)
        self._file.complete(content)
