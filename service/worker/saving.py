"""Writes a job's model, beginning while the job still computes."""

from service.algorithms.model import Model
from service.algorithms.model_file import place_first
from service.core.arrays import Floats
from service.store.new_file import NewFile
from service.store.storage import Storage

_LEAST_STEP_BYTES = 512 << 10  # Less is not worth a sync of its own.


class Saver:
    def __init__(self, storage: Storage, file: NewFile) -> None:
        self._storage = storage
        self._file = file
        self._ahead: Floats | None = None

    def write_ahead(self, settled: Floats) -> None:
        """Take the beginning of an array, and later more of it. Only one array goes ahead."""
        known = 0 if self._ahead is None else self._ahead.nbytes
        if settled.nbytes - known >= _LEAST_STEP_BYTES and self._can_lead(settled):
            self._lead_with(settled)

    def save(self, model: Model, carried_table: bytes = b"") -> None:
        arrays = sorted(model.tensors.values(), key=lambda array: -array.nbytes)
        if self._ahead is None:
            for longest in arrays[:1]:
                self.write_ahead(longest)
        elif (whole := next(filter(self._can_lead, arrays), None)) is not None:
            self._lead_with(whole)
        else:  # It has since been put in other units or rows.
            self._ahead = None
            self._file.discard()
        content = model.file_content(self._ahead, carried_table)
        self._require_room(sum(map(len, content)))
        self._file.complete(content)

    def _require_room(self, size: int) -> None:
        """For the file to grow to this size."""
        self._storage.require_room(size - self._file.bytes_written, promised=True)

    def _can_lead(self, array: Floats) -> bool:
        """Whether it begins with all that has been written ahead."""
        ahead = self._ahead
        return array.flags.c_contiguous and (
            ahead is None
            or (array.ctypes.data == ahead.ctypes.data and array.nbytes >= ahead.nbytes)
        )

    def _lead_with(self, array: Floats) -> None:
        self._require_room(array.nbytes)
        self._ahead = array
        self._file.write_ahead(*place_first(array))
