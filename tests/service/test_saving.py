"""Files that are begun before their content is all known."""

import mmap

import numpy as np
import pytest

from benchmarks.deployment import eventually
from service.algorithms.catalog import CATALOG
from service.algorithms.model import Model
from service.algorithms.steps.admission import Limits
from service.algorithms.steps.running import run
from service.algorithms.warmup import run_on_matrix
from service.contract.problem import ProblemError
from service.store.new_file import new_file
from service.store.storage import StorageSettings, open_storage
from service.tables.parsing.inline import matrix_table
from service.tables.table import Table
from service.worker.saving import Saver


@pytest.mark.parametrize("misalignment", [0, 24])
@pytest.mark.parametrize("stops", [[], [10], [5_000, 300_000, 200_000], [9_000_000]])
def test_a_file_is_the_same_however_much_was_written_ahead(stops, misalignment, tmp_path):
    long = np.frombuffer(np.random.default_rng(0).bytes(9_000_000), np.uint8)
    head = b"h" * (long.ctypes.data % mmap.PAGESIZE + misalignment)
    pieces = [head, long.data, b"short", long[:300_000].data, b"end"]
    with new_file(tmp_path / "file") as file:
        for stop in stops:
            file.write_ahead(len(head), long[:stop].data)
        file.complete(pieces)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)


def test_a_failure_leaves_nothing_of_what_was_written_ahead(tmp_path):
    def fail_midway():
        with new_file(tmp_path / "file") as file:
            file.write_ahead(0, memoryview(bytes(1 << 20)))
            raise MemoryError

    with pytest.raises(MemoryError):
        fail_midway()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("gaps", [0, 3])
def test_a_long_model_reads_back_as_it_was_computed(gaps, tmp_path):
    x = np.random.default_rng(0).random((300_000, 2))
    x[:gaps, 0] = np.nan
    table, sources = matrix_table(x), {}
    storage = open_storage(StorageSettings(str(tmp_path), "", 0))
    storage.adopt_identity("test")
    for route, request in (
        ("kmeans", {"k": 3, "effort": "fast", "missing": "drop"}),
        ("assign", {"job_id": "kmeans"}),
    ):
        spec, key = CATALOG[route], f"t/models/{route}"
        parameters = spec.parameters(dataset_id="rows", **request)
        with storage.writing(key) as file:
            saver = Saver(storage, file)
            if route == "kmeans":
                saver.write_ahead(x)  # The model turns out not to hold it.
            setting = (table, sources, tmp_path, Limits(1 << 32))
            saver.save(model := run(spec, parameters, *setting, settled=saver.write_ahead))
        stored = sources["job_id"] = Model.open(storage.fetch(key))
        assert stored.header.members["clusters"] == model.header.members["clusters"]
        for name in model.header.arrays:
            np.testing.assert_array_equal(stored.array(name), model.array(name), strict=True)
    storage.close()


def test_what_went_ahead_needs_no_room_again(tmp_path, monkeypatch):
    model = run_on_matrix(CATALOG["mvn"], {}, np.random.default_rng(0).random((9, 2)))
    long, key = np.arange(1e6), "t/models/long"
    storage = open_storage(StorageSettings(str(tmp_path), "", 0))
    storage.adopt_identity("test")
    with storage.writing(key) as file:
        saver = Saver(storage, file)
        saver.write_ahead(long)
        eventually(lambda: file.bytes_written)
        monkeypatch.setattr(storage, "room", lambda: long.nbytes // 10)
        saver.save(Model(model.header, {"long": long}))
    np.testing.assert_array_equal(Model.open(storage.fetch(key)).tensors["long"], long)
    storage.close()


def test_arrays_that_fit_only_singly_are_refused(tmp_path, monkeypatch):
    model = run_on_matrix(CATALOG["mvn"], {}, np.random.default_rng(0).random((9, 2)))
    storage = open_storage(StorageSettings(str(tmp_path), "", 0))
    storage.adopt_identity("test")

    def room():
        return 10_000_000 - sum(path.stat().st_size for path in tmp_path.glob("t/models/*"))

    monkeypatch.setattr(storage, "room", room)
    with pytest.raises(ProblemError, match="full"), storage.writing("t/models/two") as file:
        Saver(storage, file).save(Model(model.header, {"a": np.ones(10**6), "b": np.arange(9e5)}))
    storage.close()


@pytest.mark.parametrize("k", [1, 2, 3, 300])
def test_a_model_that_holds_its_rows_opens_as_either(k, tmp_path):
    x = np.random.default_rng(0).random((301, 3))
    model = run_on_matrix(CATALOG["kmeans"], {"k": k, "effort": "fast"}, x)
    content = model.file_content(table=b"".join(matrix_table(x).file_content()))
    (tmp_path / "model").write_bytes(b"".join(content))
    assert set(Model.open(tmp_path / "model").tensors) == set(model.tensors)
    table = Table.open(tmp_path / "model")
    np.testing.assert_array_equal(table.matrix, x)
    assert table.matrix.flags.behaved


def test_equal_arrays_are_stored_once_and_nearly_equal_ones_each(tmp_path):
    model = run_on_matrix(CATALOG["mvn"], {}, np.random.default_rng(0).random((9, 2)))
    zeros, signed = np.zeros((100, 100)), np.zeros((100, 100))
    signed[-1, -1] = -0.0
    tensors = {"zeros": zeros, "same": zeros, "copy": zeros.copy(), "signed": signed}
    (tmp_path / "model").write_bytes(b"".join(Model(model.header, tensors).file_content()))
    assert (tmp_path / "model").stat().st_size < 2.1 * zeros.nbytes
    stored = Model.open(tmp_path / "model").tensors
    assert {n: a.tobytes() for n, a in stored.items()} == {
        n: a.tobytes() for n, a in tensors.items()
    }
