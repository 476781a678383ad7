"""Delimited text as people and programs save it."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

HEADER = ["town", "height", "count"]
ROWS = [["Zürich", "1.5", "10"], ["São Paulo", "-2.25", "20"], ["Oslo", "3.75", "35"]]
ROWS += [["Oslo", "4.5", "41"], ["Köln", "5.5", "57"], ["Lyon", "6.5", "62"]]
VALUES = np.array([row[1:] for row in ROWS], float)


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def names(table):
    return [column.name for column in table.summary.columns]


def warned(table):
    return {notice.code: notice.message for notice in table.summary.warnings}


CLEAN = written([HEADER, *ROWS])
LINES = CLEAN.splitlines(keepends=True)
SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": written([HEADER, *[[c.replace(".", ",") for c in r] for r in ROWS]]),
    "spaces between cells": written([HEADER, *ROWS], delimiter=" "),
    "aligned columns": "".join(
        f"{f'{a!r}':>14}{b:>9}\t{c}\n" for a, b, c in [HEADER, *ROWS]
    ).replace("'", '"'),
    "spaces after commas": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace(",", ", "),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Towns, as surveyed\n\n" + CLEAN,
    "padded title": "Towns,,\n,,\n" + CLEAN,
    "notes": "Source,Survey,\nYear,2020,\n\n" + CLEAN,
    "comments": "# made: today\n# by, a, script\n" + CLEAN,
    "group names": "Where,Values,\n" + CLEAN,
    "units": "".join([LINES[0], "-,m,-\n", *LINES[1:]]),
    "no units": "".join([LINES[0], ",-,-\n", *LINES[1:]]),
    "totals": CLEAN + "Total,19.5,225\n",
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "".join([*LINES[:3], "\n,,\n   \n", *LINES[3:], ",,\n,,\n"]),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "footnote": CLEAN + "Source: the survey\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "typographic minus": CLEAN.replace("-", "−"),
    "negatives in brackets": CLEAN.replace("-2.25", "(2.25)"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_like_the_clean_file(upload, spelling):
    table = upload(SPELLINGS[spelling])
    assert names(table) == HEADER
    assert table.texts("town") == [row[0] for row in ROWS]
    np.testing.assert_array_equal(table.matrix, VALUES)


@pytest.mark.parametrize("spelling", ["title", "notes", "units", "footnote"])
def test_skipped_lines_are_reported(upload, spelling):
    assert "lines_skipped" in warned(upload(SPELLINGS[spelling]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    texts=st.lists(st.text('ab ,;|\t"\n#é', min_size=1, max_size=8), min_size=4, max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    place=st.integers(0, 2),
)
def test_any_text_survives_any_dialect(upload, texts, delimiter, place):
    texts = [f"t{text}t" for text in texts]
    rows = [["a", "b"]] + [[f"{index}.5", str(7 * index)] for index in range(len(texts))]
    for row, text in zip(rows, ["text", *texts], strict=True):
        row.insert(place, text)
    table = upload(written(rows, delimiter=delimiter))
    assert names(table) == rows[0]
    assert table.texts("text") == texts
    assert table.numbers("b").tolist() == [7 * index for index in range(len(texts))]


@pytest.mark.parametrize(
    ("text", "header", "matrix"),
    [
        ("1,2\n3,4\n5,7\n", ["x1", "x2"], [[1, 2], [3, 4], [5, 7]]),
        ("1,5;2,5\n3,5;4,5\n", ["x1", "x2"], [[1.5, 2.5], [3.5, 4.5]]),
        ("1,5 2,5\n3,5 4,5\n", ["x1", "x2"], [[1.5, 2.5], [3.5, 4.5]]),
        ("1, 5\n3, 4\n", ["x1", "x2"], [[1, 5], [3, 4]]),
        ("  a   b\r\n  1 \t 2 \r\n\r\n 30  40\r\n", ["a", "b"], [[1, 2], [30, 40]]),
        ("5 min,No\n1.5,2\n3.5,4\n", ["5 min", "No"], [[1.5, 2], [3.5, 4]]),
        ("who\tx\nLee, A\t1,5\nKim, B\t2,5\n", ["who", "x"], [[1.5], [2.5]]),
        ("tags,x\na;b;c,1\nd;e;f,2\n", ["tags", "x"], [[1], [2]]),
        ("a|b,1,5\nc|d,2,7\n", ["x1", "x2", "x3"], [[1, 5], [2, 7]]),
        ('1 "a b"\n2 "c d"\n', ["x1", "x2"], [[1], [2]]),
        ("t,x\nA,n/a?\nB,1\nC,2\nD,4\n", ["t", "x"], [[np.inf], [1], [2], [4]]),
        ("Sales, final\n\nwho;x\nLee, A;1\nKim, B;2\n", ["who", "x"], [[1], [2]]),
        ("n x\nA 1\nB NA\nC 7\n", ["n", "x"], [[1], [np.nan], [7]]),
        ("5\n7\n9\n", ["x1"], [[5], [7], [9]]),
        ("1.5,2", ["x1", "x2"], [[1.5, 2]]),
        ("size\n1,5\n2,5\n3\n", ["size"], [[1.5], [2.5], [3]]),
        ("net size\n1,5\n2,25\n3\n", ["net size"], [[1.5], [2.25], [3]]),
        ("weight\n1 kg\n2 kg\n3 kg\n", ["weight"], [[1], [2], [3]]),
        ("# a b\n1e0 2e0\n3e0 4e0\n", ["a", "b"], [[1, 2], [3, 4]]),
        ("# a,b\n1,2\n3,4\n", ["a", "b"], [[1, 2], [3, 4]]),
        ("#,a\n1,2\n2,4\n", ["#", "a"], [[2], [4]]),
        ('"a" "b"\n"1" 1.5 2\n"2" 3.5 4\n', ["x1", "a", "b"], [[1.5, 2], [3.5, 4]]),
        (",a\n0,1.5\n1,2.5\n", ["x1", "a"], [[1.5], [2.5]]),
        (",0,1\n0,5,6\n1,7,9\n", ["x1", "0", "1"], [[5, 6], [7, 9]]),
        ("0,1\n0.5,1.5\n2.5,0.25\n", ["0", "1"], [[0.5, 1.5], [2.5, 0.25]]),
        ("0,1\n1,1\n0,0\n", ["x1", "x2"], [[0, 1], [1, 1], [0, 0]]),
        ("land,2019,2020\nA,1,2\nB,3,5\n", ["land", "2019", "2020"], [[1, 2], [3, 5]]),
        ("a,a,a_2,\n1,2,3,4\n5,6,7,9\n", ["a", "a_3", "a_2", "x4"], [[1, 2, 3, 4], [5, 6, 7, 9]]),
        ("a,b\n", None, None),
        ("a,b\n1,2\n", ["a", "b"], [[1, 2]]),
        ("Title\n\n1,2\n3,4\n", ["x1", "x2"], [[1, 2], [3, 4]]),
        ("n,a,b,c\nA,,,\nB,1,2,3\nC,4,5,7\n", list("nabc"), [[np.nan] * 3, [1, 2, 3], [4, 5, 7]]),
        ('t,a\n"say \\"hi\\", ok",1\n"b",2\n', ["t", "a"], [[1], [2]]),
        ('t,a\nC:\\x,1\n"D:\\",2\n', ["t", "a"], [[1], [2]]),
    ],
)
def test_headers_and_small_layouts(upload, refusal, text, header, matrix):
    if header is None:
        assert "no rows" in refusal("empty_table", upload, text)
    else:
        table = upload(text)
        assert names(table) == header
        np.testing.assert_array_equal(table.matrix, matrix)


def test_a_doubtful_header_is_reported_and_can_be_overridden(upload):
    text = "1,2,oops\n3,4,5\n6,7,9\n8,1,2\n"
    assert "header=false" in warned(upload(text))["header_guessed"]
    assert upload(text, header=False).summary.rows == 4
    assert "'oops' in row 0 " in warned(upload("1.5," + text[2:]))["unreadable_cell"]
    assert names(upload("1,2\n3,4\n", header=True)) == ["1", "2"]


def test_overrides_settle_delimiter_and_encoding(upload, refusal):
    table = upload("a:b\nŁódź:1\nKraków:2\n".encode("cp1250"), delimiter=":", encoding="cp1250")
    assert table.texts("a") == ["Łódź", "Kraków"]
    assert "`encoding`" in refusal("invalid_option", upload, CLEAN, encoding="zlib")
    assert "`delimiter`" in refusal("invalid_option", upload, CLEAN, delimiter="ab")
    refusal("unreadable_file", upload, CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", ["Москва", "Казань", "Владимир", "Омск", "Тверь"]),
        ("cp1253", ["Αθήνα", "Πάτρα", "Λάρισα"]),
        ("cp932", ["東京", "おおさか", "名古屋"]),
        ("gbk", ["北京", "上海", "广州", "深圳"]),
        ("cp1252", ["Größe", "Conceição", "Besançon"]),
    ],
)
def test_a_code_page_is_never_guessed_in_silence_and_can_be_named(upload, encoding, towns):
    content = written([["town", "a"], *([town, 1.5] for town in towns * 5)]).encode(encoding)
    guessed = upload(content)
    assert guessed.numbers("a").tolist() == [1.5] * len(towns) * 5
    assert "encoding_guessed" in warned(guessed)
    assert upload(content, encoding=encoding).texts("town") == towns * 5


def test_an_encoding_shows_even_far_into_the_file(upload):
    table = upload(("t,a\n" + "plain,1\n" * 200_000 + "Café crème,2\n").encode("cp1252"))
    assert table.texts("t", np.array([200_000])) == ["Café crème"]
    assert "encoding_guessed" in warned(table)


@pytest.mark.parametrize("row", ["5", "5,6,7", "some words"])
def test_a_ragged_row_is_named(upload, refusal, row):
    assert "row 2 " in refusal("ragged_row", upload, f"a,b\n1,2\n3,4\n{row}\n7,8\n9,1\n")


def test_an_open_quote_does_not_swallow_rows(upload, refusal):
    assert "row 1 " in refusal("unreadable_file", upload, 'a,t\n1,x\n2,"y\n3,z\n4,w\n')


def test_a_blank_row_among_the_data_is_reported(upload):
    assert "blank_rows_skipped" in warned(upload("a\n1\n\n2\n"))
    assert not warned(upload("a,b\n1,2\n3,5\n,\n,\n"))


def test_a_row_of_totals_is_skipped_only_if_both_label_and_sums_say_so(upload):
    table = upload("id,a\n1,1.504\n2,2.5\n3,7\nGrand total,11.00\n")
    assert "'Grand total'" in warned(table)["totals_skipped"]
    assert table.column("id").type == "number" and table.texts("id") == ["1", "2", "3"]
    assert "row 6 " in warned(upload(CLEAN + "All,19.5,225\n"))["totals_row"]
    assert upload(CLEAN + "Total,2.5,30\n").summary.rows == 7


def test_a_long_file_keeps_every_value_in_order(upload):
    x = np.random.default_rng(0).normal(size=(60_000, 4))
    text = written([["id", *"abcd"], *([f"r{i}", *row] for i, row in enumerate(x.tolist()))])
    table = upload(text)
    np.testing.assert_array_equal(table.matrix, x)
    assert table.row_names("id", np.array([59_999, 0, 31_000])) == ["r59999", "r0", "r31000"]
    assert [column.std for column in table.summary.columns[1:]] == pytest.approx(x.std(0, ddof=1))


def test_a_file_of_mixed_encodings_still_gives_its_numbers(upload):
    table = upload("a,note\n1,“so”\n".encode() + b"2,\xa0no\n")
    assert table.numbers("a").tolist() == [1, 2] and "encoding_guessed" in warned(table)


@pytest.mark.parametrize("width", [1000, 17_000])
def test_a_wide_file(upload, width):
    x = np.random.default_rng(0).integers(0, 1000, size=(4, width))
    np.testing.assert_array_equal(upload(written(x.tolist())).matrix, x)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("sign", "€°½±")
def test_signs_among_digits_do_not_mislead_the_encoding(upload, encoding, sign):
    table = upload(f"name,size\na{sign}0,0.5\na{sign}1,1.5\n".encode(encoding))
    assert table.texts("name") == [f"a{sign}0", f"a{sign}1"]


def test_a_line_break_in_a_cell_survives_wherever_it_falls_in_a_long_file(upload):
    # Each row has 16 bytes, and the first makes every multiple of 16 fall between CR and LF.
    table = upload(b"a,b,c\r\n1,xxxxx,\r\n" + b'1,"ab\r\ncde",20\r\n' * 140_000)
    assert table.column("b").distinct == 2
