"""JSON, NumPy, Parquet, Arrow and Excel files, and the limits on all uploads."""

import gzip
import io
import json
import pickle
import shutil
import sys
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from service.contract.problem import ProblemError
from service.contract.stored import FORMAT
from service.tables.blocks import SHARE
from service.tables.export import rows_csv
from service.tables.table import Table
from tests.samples import npy

RECORDS = [
    {"id": "007", "size": 1.5, "count": 3, "ok": True},
    {"id": "008", "size": None, "count": 4, "ok": False},
    {"id": "009", "size": -2.0, "count": 8, "ok": True},
]
KEYS = list(RECORDS[0])
LISTS = [list(record.values()) for record in RECORDS]
MATRIX = [[1.5, 3, 1], [np.nan, 4, 0], [-2, 8, 1]]


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def as_parquet(table, **options):
    return saved(lambda file: parquet.write_table(table, file, **options))


def as_arrow(table, new=pa.ipc.new_file, compression=None):
    def write(file):
        with new(
            file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
        ) as out:
            out.write_table(table)

    return saved(write)


def as_xlsx(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(workbook.save)


ARROW = pa.Table.from_pylist(RECORDS)
FILES = {
    "records": json.dumps(RECORDS, indent=2).encode(),
    "UTF-16 records": json.dumps(RECORDS).encode("utf-16"),
    "records with NaN": json.dumps(RECORDS).replace("null", "NaN").encode(),
    "lines": "\n".join(map(json.dumps, RECORDS)).encode(),
    "lists": json.dumps([KEYS, *LISTS]).encode(),
    "wrapped": json.dumps({"total": 3, "records": RECORDS}).encode(),
    "split": json.dumps({"columns": KEYS, "index": [0, 1, 2], "data": LISTS}).encode(),
    "by column": json.dumps(ARROW.to_pydict()).encode(),
    "parquet": as_parquet(ARROW),
    "arrow file": as_arrow(ARROW, compression="zstd"),
    "arrow stream": as_arrow(ARROW, pa.ipc.new_stream),
    "xlsx": as_xlsx(Notes=[["About"]], Data=[[], [None, *KEYS], *([None, *r] for r in LISTS)]),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_table(upload, name, pack):
    table = upload(pack(FILES[name]))
    assert [(column.name, column.type) for column in table.summary.columns[1:]] == [
        ("size", "number"),
        ("count", "number"),
        ("ok", "boolean"),
    ]
    assert table.row_names(table.id_column(None)) == ["007", "008", "009"]
    np.testing.assert_array_equal(table.matrix, MATRIX)


@pytest.mark.parametrize("text", ["[[1,2],[3,4]]", "[1,2]\n[3,4]\n", '{"data": [[1,2],[3,4]]}'])
def test_json_rows_have_no_names(upload, text):
    table = upload(text)
    assert not table.named and table.matrix.tolist() == [[1, 2], [3, 4]]


def test_json_keys_and_types_may_change_far_into_the_file(upload):
    records = [{"a": index, "b": index % 5} for index in range(140_000)]
    records += [{"a": 0.5, "b": "many", "c": {"d": 7}}]
    table = upload(json.dumps(records))
    assert table.numbers("a")[-2:].tolist() == [139_999, 0.5]
    assert "'many' in row 140000 " in table.column("b").unreadable
    assert table.column("c.d").missing == 140_000


@pytest.mark.parametrize(
    ("text", "code", "place"),
    [
        ("[[1,2],[3]]", "ragged_row", "row 1 "),
        ('[{"a":1},2]', "ragged_row", "row 1 "),
        ('{"a":1}\n{"a":2}\n{"a" 3}', "unreadable_file", "line 3"),
        ('[{"a":1},{"a":2}', "unreadable_file", "never closed"),
        ("[" * 5000, "unreadable_file", "deeply"),
        ("[]", "empty_table", "no rows"),
        ("[{}]", "empty_table", "no rows"),
        ("", "empty_table", "no rows"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json_is_named(upload, refusal, text, code, place):
    assert place in refusal(code, upload, text)


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        ("f4", "f4"),
        (">f4", "f4"),
        ("f2", "f4"),
        ("u1", "f4"),
        ("?", "f4"),
        ("i4", "f8"),
        ("f8", "f8"),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_npy_keeps_single_precision_where_it_is_exact(upload, dtype, stored, order):
    x = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    table = upload(npy(x))
    assert table.matrix.dtype == stored and table.matrix.flags.c_contiguous
    np.testing.assert_array_equal(table.matrix, x)


def test_npy_of_one_dimension_strings_or_records(upload):
    assert upload(npy(np.arange(3.0))).matrix.shape == (3, 1)
    assert upload(npy(np.array(["0101", "0111"]))).column("x1").fingerprint == "binary"
    records = np.array([(1, 2.5), (3, 4.5)], [("a", "i4"), ("b", "f8")])
    assert upload(npy(records)).numbers("b").tolist() == [2.5, 4.5]


def test_nothing_is_unpickled(upload, refusal, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    refusal("unreadable_file", upload, npy(np.array([Trap()], object)))
    refusal("unreadable_file", upload, pickle.dumps(Trap()))
    refusal("unreadable_file", upload, pickle.dumps(Trap()), format="npy")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
def test_arrow_types(upload, write):
    columns = {
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "view": pa.array(["a long enough string", None], pa.string_view()),
        "price": [Decimal("1.250"), Decimal("2.500")],
        "day": [date(1970, 1, 2), None],
        "bits": [b"\x0f\xa0", b"\xff\x00"],
        "nothing": pa.nulls(2),
    }
    table = upload(write(pa.table(columns)))
    types = [column.type for column in table.summary.columns]
    assert types == ["vector", "text", "text", "number", "datetime", "text", "number"]
    assert table.matrix.tolist() == [[1, 2, 1.25], [3, 4, 2.5]]
    assert table.numbers("day")[0] == 86400
    assert table.column("bits").size == 16


def test_embeddings_stay_float32_and_are_mapped(upload, fit):
    x = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    vectors = pa.array(list(x))
    table = upload(as_parquet(pa.table({"id": range(50), "embedding": vectors})))
    features = fit(table)
    assert features.x is table.matrix and features.preparation.features[1] == "embedding[1]"
    np.testing.assert_array_equal(features.x, x, strict=True)
    table = upload(as_parquet(pa.table({"year": range(50), "embedding": vectors})))
    np.testing.assert_array_equal(fit(table, columns=["embedding"]).x, x, strict=True)


@pytest.mark.parametrize(
    "document",
    [
        {"a": {"7": 1.5, "3": 2.5}, "b": {"7": 3, "3": 4}},
        {"7": {"a": 1.5, "b": 3}, "3": {"a": 2.5, "b": 4}},
    ],
)
def test_in_an_object_of_objects_the_numbered_keys_name_rows(upload, refusal, document):
    table = upload(json.dumps(document))
    assert table.matrix.tolist() == [[1.5, 3], [2.5, 4]]
    assert table.row_names(table.id_column(None)) == ["7", "3"]
    assert "rows or columns" in refusal("unreadable_file", upload, '{"a": {"x": 1}, "b": {"x": 2}}')


def test_several_sheets_with_data_name_the_override(upload, refusal):
    content = as_xlsx(First=[["a"], [1], [2]], Second=[["b"], [3], [4]])
    assert "'First', 'Second'" in refusal("ambiguous_sheet", upload, content)
    assert upload(content, sheet="Second").numbers("b").tolist() == [3, 4]
    assert "'First'" in refusal("unknown_sheet", upload, content, sheet="Third")


def test_a_spreadsheet_error_is_not_taken_for_a_gap(upload):
    table = upload(as_xlsx(Data=[["a"], [1], [2], ["#DIV/0!"], [4]]))
    assert "'#DIV/0!' in row 2 " in table.column("a").unreadable


def test_a_number_in_a_workbook_is_never_taken_for_thousands(upload):
    table = upload(as_xlsx(Data=[["a", "b"], [1.234, "1,5"], [2.345, "2,5"]]))
    assert table.matrix.tolist() == [[1.234, 1.5], [2.345, 2.5]]


def test_text_in_a_workbook_follows_its_decimal_commas(upload):
    table = upload(as_xlsx(Data=[["a", "b"], ["1.234", "1,5"], [345, "2,5"]]))
    assert table.matrix.tolist() == [[1234, 1.5], [345, 2.5]]


def zipped(content):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/worksheets/sheet1.xml", content)

    return saved(write)


ZEROS = pa.table({"a": np.zeros(500_000)})
REPEATED = pa.table({"a": pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 5000])})
BOMBS = {
    "gzip": lambda: gzip.compress(b"0\n" * 1_000_000),
    "parquet": lambda: as_parquet(ZEROS),
    "parquet dictionary": lambda: as_parquet(REPEATED, store_schema=False),
    "arrow": lambda: as_arrow(ZEROS, compression="zstd"),
    "arrow dictionary": lambda: as_arrow(REPEATED),
    "xlsx": lambda: zipped(" " * 2_000_000),
    "json": lambda: json.dumps([{str(key): 1} for key in range(2000)]).encode(),
}


@pytest.mark.parametrize("name", BOMBS)
def test_the_size_limit_counts_unpacked_bytes(upload, refusal, name):
    content = BOMBS[name]()
    assert len(content) < 100_000
    refusal("upload_too_large", upload, content, max_bytes=1_000_000)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the reader's memory limit")
def test_a_stray_cell_in_the_far_corner_of_a_sheet_is_refused(upload, refusal):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    assert "stray cell" in refusal("upload_too_large", upload, saved(workbook.save))


def test_the_column_limit_counts_vector_elements(upload, refusal):
    for content in ["1,2,3,4\n", npy(np.zeros((2, 4))), '[{"v": [1, 2, 3, 4]}]', FILES["parquet"]]:
        refusal("too_many_columns", upload, content, max_columns=3)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    content=st.sampled_from(
        [FILES[name] for name in ("records", "lines", "parquet", "arrow file", "arrow stream")]
        + [
            npy(np.eye(3)),
            gzip.compress(b"a,b\n1,2\n", mtime=0),
            b'a;b\n"x";1,5\ny;2\n',
            b"0\n1 0\n",
        ]
    ),
    edits=st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3)), min_size=1, max_size=3),
    kind=st.sampled_from(["table", "distances"]),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(upload, content, edits, kind):
    for share, replacement in edits:
        place = int(share * len(content))
        content = content[:place] + replacement + content[place + max(1, len(replacement)) :]
    try:
        assert upload(content, kind=kind).summary.rows > 0
    except ProblemError as error:
        assert error.problem.status in (413, 422)


def test_a_newer_stored_format_is_refused(upload, tmp_path):
    upload("a\n1\n2\n").save(tmp_path)
    assert Table.open(tmp_path).texts("a") == ["1", "2"]
    path = tmp_path / "table.bin"
    current, newer = (b'{"version":%d' % version for version in (FORMAT, FORMAT + 1))
    path.write_bytes(path.read_bytes().replace(current, newer))
    with pytest.raises(ProblemError, match="Upgrade the service"):
        Table.open(tmp_path)


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "u1"])
def test_columns_of_one_type_are_stored_once_and_read_like_any_others(upload, write, dtype):
    values = np.random.default_rng(0).uniform(0, 200, (3, 50)).astype(dtype)
    columns = {
        name: pa.array(column, mask=column < 20) for name, column in zip("abc", values, strict=True)
    }
    alone = upload(write(pa.table(columns)))
    beside_text = upload(write(pa.table(columns | {"note": ["same"] * 50})))
    assert alone.named and not alone.has_cells
    assert alone.summary.columns == beside_text.summary.columns[:3]
    np.testing.assert_array_equal(alone.matrix, beside_text.matrix, strict=True)
    exports = [b"".join(rows_csv(table, {}, ["a", "b", "c"])) for table in (alone, beside_text)]
    assert exports[0] == exports[1]


def test_a_workbook_is_read_after_one_that_ended_its_reader(upload, refusal):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    for number in (1, 2):
        assert upload(as_xlsx(Data=[["a"], [number], [5]])).matrix.tolist() == [[number], [5]]
        refusal("upload_too_large", upload, saved(workbook.save))


def test_an_upload_that_grows_when_stored_stops_at_the_disks_reserve(upload, monkeypatch, tmp_path):
    monkeypatch.setattr(SHARE, "disk_reserve_bytes", shutil.disk_usage(tmp_path).total)
    with pytest.raises(OSError, match="No space"):
        upload(npy(np.ones((100_000, 16), np.uint8)))
