"""Uploads of kind `distances`."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from tests.samples import npy

CONDENSED = pdist(np.random.default_rng(0).normal(size=(5, 2)))
SQUARE = squareform(CONDENSED)
NAMES = ["a", "b b", "c", "d", "e"]
ROWS = SQUARE.tolist()
LOWER = [row[: index + 1] for index, row in enumerate(ROWS)]
STRICT = [row[:-1] for row in LOWER]


def text(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def beside(names, rows):
    return [[name, *row] for name, row in zip(names, rows, strict=True)]


NUMBERED = list("01234")
LAYOUTS = {
    "square": (text(ROWS), None),
    "square with spaces": (text(ROWS, " "), None),
    "decimal commas": (text(ROWS, ";").replace(".", ","), None),
    "names above": (text([NAMES, *ROWS]), NAMES),
    "names beside": (text(beside(NAMES, ROWS)), NAMES),
    "names on both sides": (text([["", *NAMES], *beside(NAMES, ROWS)]), NAMES),
    "a word in the corner": (text([["town", *NAMES], *beside(NAMES, ROWS)]), NAMES),
    "no corner": (text([NAMES, *beside(NAMES, ROWS)]), NAMES),
    "numbers as names": (text([["", *NUMBERED], *beside(NUMBERED, ROWS)]), NUMBERED),
    "numbers as names above": (text([NUMBERED, *ROWS]), NUMBERED),
    "title": ("Distances\n\n" + text([NAMES, *ROWS]), NAMES),
    "triangle": (text(LOWER), None),
    "triangle with spaces": (text(LOWER, " "), None),
    "triangle with empty cells": (text([*row, *[""] * (5 - len(row))] for row in LOWER), None),
    "triangle with zeros": (text(np.tril(SQUARE).tolist()), None),
    "triangle without diagonal": (text(STRICT[1:]), None),
    "named triangle": (text(beside(NAMES, LOWER)), NAMES),
    "named triangle without diagonal": (text(beside(NAMES, STRICT)), NAMES),
    "triangle as R prints it": (text([["", *NAMES[:-1]], *beside(NAMES, STRICT)[1:]]), NAMES),
    "count above a triangle": ("5\n" + text(beside(list("abcde"), STRICT), " "), list("abcde")),
    "upper triangle": (text([""] * index + row[index:] for index, row in enumerate(ROWS)), None),
    "json": (json.dumps(ROWS), None),
    "json triangle": (json.dumps(STRICT), None),
    "npy": (npy(SQUARE), None),
    "npy triangle": (npy(np.tril(SQUARE)), None),
    "condensed": (npy(CONDENSED), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_condensed_form(upload, fit, layout):
    content, names = LAYOUTS[layout]
    table = upload(content, kind="distances")
    np.testing.assert_array_equal(fit(table, "distances").x, CONDENSED)
    assert table.row_names(None) == (names or NUMBERED)


def test_a_matrix_of_many_blocks(upload):
    condensed = pdist(np.random.default_rng(1).normal(size=(1100, 2)))
    table = upload(npy(squareform(condensed)), kind="distances")
    np.testing.assert_array_equal(table.matrix, condensed)


def test_rounding_is_accepted(upload):
    square = SQUARE + np.tril(np.full((5, 5), 1e-15))
    np.testing.assert_array_equal(upload(npy(square), kind="distances").matrix, CONDENSED)


@pytest.mark.parametrize(
    ("cells", "value", "code", "place"),
    [
        ([(1, 3)], 9.0, "asymmetric_distances", "row 1, column 3 (counted from 0; 'b b' to 'd')"),
        ([(2, 2)], 1.0, "invalid_distances", "row 2, column 2 "),
        ([(1, 3), (3, 1)], -1.0, "invalid_distances", "row 1, column 3 "),
        ([(1, 3), (3, 1)], "NA", "invalid_distances", "row 1, column 3 "),
        ([(3, 1)], "far", "invalid_distances", "row 3, column 1 "),
    ],
)
def test_a_bad_cell_is_named(upload, refusal, cells, value, code, place):
    rows = SQUARE.tolist()
    for row, column in cells:
        rows[row][column] = value
    assert place in refusal(code, upload, text([NAMES, *rows]), kind="distances")


@pytest.mark.parametrize(
    "content",
    [
        npy(np.ones(4)),
        npy(np.ones((3, 2))),
        npy(np.array([1, np.inf, 1])),
        text(ROWS[:4]),
        text([["", *reversed(NAMES)], *beside(NAMES, ROWS)]),
    ],
    ids=range(5),
)
def test_other_shapes_are_refused(upload, refusal, content):
    refusal("invalid_distances", upload, content, kind="distances")


@pytest.mark.parametrize("layout", ["square", "names on both sides", "npy"])
def test_distances_uploaded_as_a_table_are_noticed(upload, plan, layout):
    notices = plan(upload(LAYOUTS[layout][0])).warnings
    assert any("kind=distances" in notice.message for notice in notices)


def test_a_guessed_encoding_is_reported(upload):
    table = upload("Köln,0,1\nZürich,1,0\n".encode("cp1252"), kind="distances")
    assert table.row_names(None) == ["Köln", "Zürich"]
    assert [notice.code for notice in table.summary.warnings] == ["encoding_guessed"]


def test_distances_have_no_coordinates(upload, plan, refusal):
    table = upload(npy(CONDENSED), kind="distances")
    assert "kmedoids" in refusal("needs_coordinates", plan, table)
    refusal("invalid_columns", plan, table, "distances", columns=["a"])
