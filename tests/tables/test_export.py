"""The uploaded rows, with the clusters beside them."""

import csv
import io

import numpy as np
import pytest

from service.contract.parameters import InlineRows
from service.tables.export import rows_csv
from service.tables.parsing.inline import inline_table, matrix_table


def exported(table, columns=None, **added):
    added = added or {"cluster": np.zeros(table.summary.rows, np.int32)}
    text = b"".join(rows_csv(table, added, columns)).decode()
    return list(csv.reader(io.StringIO(text, newline="")))


def test_cells_come_back_as_they_were_written(upload):
    table = upload('id;price;note\n007;1,50;"a; ""b""\nc"\n008;NA;\n009;-2,0;d\n')
    added = {"cluster": np.array([1, -1, 0]), "distance": np.array([0.5, np.nan, 2])}
    assert exported(table, **added) == [
        ["id", "price", "note", "cluster", "distance"],
        ["007", "1,50", 'a; "b"\nc', "1", "0.5"],
        ["008", "NA", "", "-1", ""],
        ["009", "-2,0", "d", "0", "2.0"],
    ]


@pytest.mark.parametrize("cell", ["=1+1", "+cmd", "-1+2", "@SUM(A1)", " =1", "\tx"])
def test_what_a_spreadsheet_would_run_stays_text(cell):
    rows = [{"=a": cell, "<b>": "-1.5", "n": -2}, {"=a": "-3", "<b>": cell, "n": -4}]
    rows += [{"=a": "x", "<b>": "-2e3", "n": 1}]
    assert exported(inline_table(InlineRows(records=rows)), name=["a", cell, "c"]) == [
        ["'=a", "<b>", "n", "name"],
        ["'" + cell, "-1.5", "-2", "a"],
        ["-3", "'" + cell, "-4", "'" + cell],
        ["x", "-2e3", "1", "c"],
    ]


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_a_matrix_of_many_blocks_reads_back_exactly(dtype):
    x = (np.random.default_rng(0).random((3000, 200)) * 100).astype(dtype)
    header, *rows = exported(matrix_table(x), cluster=np.arange(len(x)))
    assert header[-2:] == ["x200", "cluster"]
    np.testing.assert_array_equal(np.array(rows, float)[:, :-1].astype(dtype), x)
    assert [row[-1] for row in rows] == list(map(str, range(len(x))))


def test_typed_numbers_keep_their_values():
    rows = [{"a": 2**60 + 1, "b": 3, "c": 0.1, "d": 10}, {"a": 1, "b": None, "c": 2.0, "d": -1}]
    assert exported(inline_table(InlineRows(records=rows)))[1:] == [
        [str(2**60 + 1), "3", "0.1", "10", "0"],
        ["1", "", "2.0", "-1", "0"],
    ]


def test_vectors_and_booleans_are_written_as_json():
    table = inline_table(
        InlineRows(records=[{"v": [1.5, -2], "b": True}, {"v": [0, 1], "b": None}])
    )
    assert exported(table)[1:] == [["[1.5,-2.0]", "true", "0"], ["[0.0,1.0]", "", "0"]]


def test_columns_are_chosen_and_checked_before_streaming(upload, refusal):
    table = upload("a,cluster,b\n1,2,3\n4,5,7\n")
    assert exported(table)[0] == ["a", "cluster_uploaded", "b", "cluster"]
    assert exported(table, ["b", "a"])[:2] == [["b", "a", "cluster"], ["3", "1", "0"]]
    assert "'c'" in refusal("unknown_column", rows_csv, table, {"cluster": np.zeros(2)}, ["c"])


def test_a_distance_matrix_exports_its_names_or_row_numbers(upload):
    assert exported(upload("a,b\n0,1\n1,0\n", kind="distances"))[2] == ["b", "0"]
    assert exported(upload("0,1\n1,0\n", kind="distances"))[2] == ["1", "0"]
