"""What type a column gets, and what is said when its cells disagree."""

import numpy as np
import pytest


def one_column(upload, cells, name="v", **options):
    lines = [f"{name}\tother"] + [f"{cell}\t{index % 7}" for index, cell in enumerate(cells)]
    return upload("\n".join(lines), delimiter="tab", header=True, **options)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "12"], [1234.5, 12]),
        (["1\xa0234,5", "1,25"], [1234.5, 1.25]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["$1,200.50", "-$3.00"], [1200.5, -3]),
        (["12%", "7.5 %"], [12, 7.5]),
        ([" 1e3 ", "+2", "3-"], [1000, 2, -3]),
        (["1", "", "NA", "n/a", "NaN", "null", "-", "?", "None", "#N/A"], [1] + [np.nan] * 9),
        (["Yes", "no", ""], [1, 0, np.nan]),
        (["TRUE", "false"], [1, 0]),
        (["1970-01-02", "1970-01-01T00:00:05Z"], [86400, 5]),
    ],
)
@pytest.mark.parametrize("copies", [1, 400])
def test_spellings_of_values(upload, cells, values, copies):
    table = one_column(upload, cells * copies)
    np.testing.assert_array_equal(table.numbers("v"), values * copies)
    assert table.column("v").missing == np.isnan(values).sum() * copies


def test_an_ambiguous_mark_names_its_override(upload, refusal):
    cells = ["1,234", "12", "5,678"]
    detail = refusal("ambiguous_number", one_column, upload, cells)
    assert "'1,234'" in detail and "decimal=" in detail
    assert one_column(upload, cells, decimal=",").numbers("v")[0] == 1.234
    assert one_column(upload, cells, decimal=".").numbers("v")[0] == 1234


def test_other_columns_settle_a_mark(upload):
    assert upload("a;b\n1,234;1,5\n2,345;2,5\n").numbers("a")[0] == 1.234
    table = upload("a;b\n1.234;1,5\n2.345;2,5\n")
    assert table.numbers("a")[0] == 1234
    assert [notice.code for notice in table.summary.warnings] == ["decimal_mark_guessed"]


@pytest.mark.parametrize("odd", ["n/a?", "12 kg", "inf", "1e999", "#DIV/0!", "1,5"])
@pytest.mark.parametrize(("rows", "row"), [(500, 317), (500, 0), (30_000, 29_001)])
def test_one_odd_cell_among_numbers_is_named(upload, plan, refusal, odd, rows, row):
    cells = [f"{index}.5" for index in range(rows)]
    cells[row] = odd
    table = one_column(upload, cells)
    assert table.column("v").type == "number"
    detail = refusal("unreadable_cell", plan, table, missing="drop")
    assert f"Column 'v' holds '{odd}' in row {row} " in detail
    assert [notice.message for notice in table.summary.warnings] == [detail]
    assert plan(table, columns=["other"]).columns == ["other"]


def test_a_column_that_is_half_text_says_why_it_is_left_out(upload, plan):
    table = one_column(upload, ["1", "2", "3+", "4", "few", "6"])
    assert table.column("v").type == "text"
    assert any("'3+' in row 2 " in notice.message for notice in plan(table).warnings)


def test_a_sparse_column_is_not_taken_for_empty(upload):
    cells = [""] * 20_000
    cells[12_345] = "7"
    assert one_column(upload, cells).column("v").mean == 7


@pytest.mark.parametrize(
    ("name", "cells", "identifier"),
    [
        *[
            (name, [3, 1, 1], True)
            for name in ["id", "CustomerID", "user_id", "Unnamed: 0", "index"]
        ],
        *[(name, [1, 2, 3], False) for name in ["acid", "PAID", "price index", "n", "width"]],
        ("id", [1.5, 2.5, 3.5], False),
        ("id", ["a", "a", "b"], True),
        ("id", [1, 2, 3, "x4"], True),
        ("name", ["a", "b", "c"], True),
        ("name", ["a", "b", "b"], False),
        ("name", ["a", "b", ""], False),
        ("name", [f"n{index}" for index in range(70_000)], True),
        ("name", [f"n{index % 69_999}" for index in range(70_000)], False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_identifiers(upload, name, cells, identifier):
    assert one_column(upload, cells, name).column(name).identifier == identifier


def test_text_keeps_words_that_only_look_missing(upload):
    assert one_column(upload, ["None", "Low", "NA", " Low"]).levels("v")[1] == ["Low", "None"]
    assert one_column(upload, ["EU", "NA", "APAC"]).column("v").missing == 0


def test_a_frequent_far_value_is_named_as_a_likely_marker(upload, plan):
    cells = np.random.default_rng(0).normal(20, 5, 300).round(1)
    assert not one_column(upload, cells).summary.warnings
    cells[::25] = -999
    table = one_column(upload, cells)
    (notice,) = table.summary.warnings
    assert "missing_values=-999" in notice.message and "'v'" in notice.message
    assert notice in plan(table).warnings
    assert notice not in plan(table, columns=["other"]).warnings
    cured = one_column(upload, cells, missing_values=["-999,unknown"])
    assert cured.column("v").missing == 12 and not cured.summary.warnings


@pytest.mark.parametrize("cells", [["[1, 2.5]", "[3,4]", ""], ["[1.  2.5]", "[ 3. 4.]", "NA"]])
def test_lists_in_text_are_vectors(upload, cells):
    table = one_column(upload, cells)
    column = table.column("v")
    assert (column.type, column.size, column.missing) == ("vector", 2, 1)
    np.testing.assert_array_equal(table.matrix[:, :2], [[1, 2.5], [3, 4], [np.nan] * 2])


def test_lists_of_unequal_length_are_named(upload, plan):
    table = one_column(upload, ["[1, 2]", "[3, 4]", "[5]"])
    assert any("row 2 " in notice.message for notice in plan(table).warnings)


@pytest.mark.parametrize(
    ("name", "cells", "is_date"),
    [
        ("Date", ["45292", "45293.5", "45300"], True),
        ("orderDate", ["20240131", "20231201", "19991231"], True),
        ("created_at", ["1700000000", "1700000500", "1600000000"], True),
        ("date of birth", ["25000", "", "31000"], True),
        ("salary", ["45292", "45293", "45300"], False),
        ("sales to date", ["45292", "45293", "45300"], False),
        ("candidates", ["45292", "45293", "45300"], False),
        ("date", ["1", "15", "31"], False),
        ("date", ["1999", "2005", "2024"], False),
    ],
)
def test_numbers_under_the_header_of_a_date_are_left_out_like_dates(
    upload, fit, name, cells, is_date
):
    table = upload(f"{name},size\n" + "".join(f"{cell},{n}.5\n" for n, cell in enumerate(cells)))
    assert [w.code for w in table.summary.warnings] == ["numbers_read_as_dates"] * is_date
    assert (name in fit(table, missing="drop").preparation.features) != is_date
    named = fit(table, columns=[name], missing="drop")
    assert named.x[:, 0].tolist() == [float(cell) for cell in cells if cell]
