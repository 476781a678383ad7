"""From columns to features, and the same again for new rows."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler, RobustScaler

from service.contract.parameters import InlineRows
from service.tables.features.fitting import prepare
from service.tables.features.preparation import Preparation
from service.tables.parsing.inline import inline_table, matrix_table
from service.tables.table import Table

PEOPLE = """id,age,region,size,member,zone,note
007,20,north,S,yes,1,
008,30,south,L,no,2,
009,,north,M,yes,1,
010,60,,S,no,3,
011,40,east,L,yes,1,
"""
SIZES = {"size": ["S", "M", "L"]}


def records(rows):
    return inline_table(InlineRows(records=rows))


def data(rows):
    return inline_table(InlineRows(data=rows))


def messages(holder):
    return {notice.code: notice.message for notice in holder.warnings}


def test_default_columns_leave_out_and_name_the_rest(upload, plan):
    table = upload(PEOPLE)
    made = plan(table, missing="drop", ordinals=SIZES, reserved={"weight_column": "zone"})
    assert (made.columns, made.id_column) == (["age", "size", "member"], "id")
    left_out = messages(made)["columns_left_out"]
    assert all(part in left_out for part in ("'id' (identifier)", "'region' (text)", "(empty)"))


def test_text_codes_ordinals_and_booleans_are_encoded(upload, plan, fit):
    table = upload(PEOPLE)
    request = {"columns": ["zone", "size", "region", "member"], "categories": ["zone"]}
    request |= {"ordinals": SIZES, "missing": "drop"}
    features = fit(table, **request)
    assert features.preparation.features == [
        *["zone=1", "zone=2", "zone=3", "size"],
        *["region=east", "region=north", "region=south", "member"],
    ]
    assert plan(table, **request).width == 8
    assert features.rows.tolist() == [0, 1, 2, 4]
    assert features.x[:2].tolist() == [[1, 0, 0, 0, 0, 1, 0, 1], [0, 1, 0, 2, 0, 0, 1, 0]]
    assert "row 3 (counted from 0; id '010')" in messages(features)["rows_dropped"]


@pytest.mark.parametrize(
    ("code", "request_", "words"),
    [
        ("missing_values", {}, "column 'age' in row 2 "),
        ("unknown_column", {"columns": ["Age"]}, "Did you mean 'age'?"),
        ("unknown_column", {"reserved": {"weight_column": "w"}}, "`weight_column`"),
        ("invalid_columns", {"columns": ["zone", "zone"]}, "'zone'"),
        ("invalid_columns", {"ordinals": {"size": ["S", "S"]}}, "'size'"),
        ("empty_column", {"columns": ["note"]}, "'note'"),
        ("not_binary", {"encoding": "bits"}, "`gower`"),
    ],
)
def test_the_summary_alone_refuses(upload, plan, refusal, code, request_, words):
    assert words in refusal(code, plan, upload(PEOPLE), **request_)


def test_a_level_that_ordinals_omit_is_named(upload, fit, refusal):
    request = {"columns": ["size"], "ordinals": {"size": ["S", "L"]}}
    assert "'M' in row 2 " in refusal("unknown_level", fit, upload(PEOPLE), **request)


def test_the_column_limit_counts_one_hot_features(plan, refusal):
    table = matrix_table(np.arange(70_000.0)[:, None])
    assert "'x1'" in refusal("too_many_columns", plan, table, categories=["x1"])


@pytest.mark.parametrize("missing", ["mean", "median"])
@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_filling_and_scaling_agree_with_scikit_learn(fit, scale, missing):
    generator = np.random.default_rng(0)
    x = generator.lognormal(size=(3001, 4)) * [1, 1e3, 1e-3, 5] + [0, 0, 0, 1e6]
    x[generator.integers(0, len(x), 200), generator.integers(0, 2, 200)] = np.nan
    filled = SimpleImputer(strategy=missing).fit_transform(x)
    expected = {
        "standard": (filled - filled.mean(axis=0)) / filled.std(axis=0, ddof=1),
        "minmax": MinMaxScaler().fit_transform(filled),
        "robust": RobustScaler().fit_transform(filled),
    }[scale]
    features = fit(matrix_table(x), scale=scale, missing=missing)
    np.testing.assert_allclose(features.x, expected, atol=1e-8)
    np.testing.assert_allclose(features.preparation.restore(features.x), filled, rtol=1e-11)


@pytest.mark.parametrize("missing", ["mean", "median"])
@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_a_weight_counts_as_copies_of_its_row(fit, scale, missing):
    generator = np.random.default_rng(1)
    x, weights = generator.normal(size=(40, 3)), generator.integers(0, 4, 40)
    x[::7, 0] = np.nan
    table = matrix_table(np.column_stack([x, weights]))
    weighted = fit(table, reserved={"weight_column": "x4"}, scale=scale, missing=missing)
    copied = fit(matrix_table(x.repeat(weights, axis=0)), scale=scale, missing=missing)
    np.testing.assert_allclose(weighted.x.repeat(weights, axis=0), copied.x, atol=1e-12)


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_a_constant_column_scales_to_zero(fit, scale):
    x = fit(data([[0.1, 0], [0.1, 0], [0.1, 0], [0.1, 0], [0.1, 8]]), scale=scale).x
    assert not x[:, 0].any() and 0 < np.ptp(x[:, 1]) < 3


def test_a_mostly_empty_row_is_never_filled_in(fit):
    features = fit(data([[1, 2, 3], [None, None, 9], [None, 4, 5], [3, 6, 7]]), missing="mean")
    assert features.rows.tolist() == [0, 2, 3]
    assert features.x[1].tolist() == [2, 4, 5]
    assert "row 1 " in messages(features)["rows_dropped"]


def test_a_missing_category_takes_the_shares_or_the_commonest_level(upload, fit):
    for missing, expected in [("mean", [0.25, 0.5, 0.25]), ("median", [0, 1, 0])]:
        x = fit(upload(PEOPLE), columns=["region", "zone"], missing=missing).x
        assert x[3, :3].tolist() == expected


def test_a_dominant_column_is_named_unless_scaled(plan):
    x = np.random.default_rng(0).normal(size=(100, 3))
    assert not plan(matrix_table(x)).warnings
    table = matrix_table(x * [1, 50, 1])
    assert "'x2'" in messages(plan(table))["dominant_column"]
    assert not plan(table, scale="standard").warnings


@pytest.mark.parametrize("unit", [1e200, 1e-200])
@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_extreme_magnitudes_are_refused_unless_scaled(fit, refusal, unit, scale):
    x = np.array([[0, 1], [0, 2], [0, 8], [0, 9.0]])
    assert "'x2'" in refusal("out_of_range", fit, matrix_table(x * unit))
    np.testing.assert_allclose(
        fit(matrix_table(x * unit), scale=scale).x, fit(matrix_table(x), scale=scale).x
    )


@pytest.mark.parametrize(("unit", "dtype"), [(1, "f4"), (1e20, "f8"), (1e-25, "f8")])
def test_float32_is_kept_only_while_its_squares_are_safe(fit, unit, dtype):
    assert fit(matrix_table(np.float32([[1], [2]]) * np.float32(unit))).x.dtype == dtype


@pytest.mark.parametrize(("unit", "dtype"), [(1e-33, "f4"), (1e20, "f8")])
def test_embeddings_with_a_dead_unit_stay_in_float32(fit, unit, dtype):
    x = np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32)
    x[:, 7] *= np.float32(unit)
    assert fit(matrix_table(x)).x.dtype == dtype
    assert fit(matrix_table(x), scale="standard").x.dtype == "f8"


def test_a_default_job_maps_the_stored_matrix_and_cannot_change_it(fit, tmp_path):
    data([[1, 2], [3, 4]]).save(tmp_path)
    table = Table.open(tmp_path)
    assert fit(table, scale="standard").x is not table.matrix
    x = fit(table).x
    assert x is table.matrix and type(x) is np.ndarray
    x[:] = 0
    assert Table.open(tmp_path).matrix.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("request_", [{"scale": "robust"}, {"categories": ["x1"]}, {}])
@pytest.mark.parametrize("on_disk", [True, False])
def test_large_features_stay_within_the_memory_estimate(plan, tmp_path, request_, on_disk):
    x = np.random.default_rng(0).integers(0, 5, size=(400_000, 8)).astype(float)
    x[::1000, 3] = np.nan
    table = matrix_table(x)
    made = plan(table, missing="drop", **request_)
    tracemalloc.start()
    features = prepare(table, made, tmp_path if on_disk else None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= made.memory_bytes + made.passing_bytes + made.copy_bytes * (not on_disk)
    assert features.x.shape == (399_600, made.width) and features.x.flags.writeable
    np.testing.assert_allclose(
        features.preparation.restore(features.x)[:, -1], x[features.rows, -1]
    )


CELLS = {
    "number": st.none() | st.floats(-1e6, 1e6).map(lambda value: round(value, 3)),
    "text": st.sampled_from(
        [None, "yes", "007", "7", "a b", "1.0", "x", "y", "2024-01-01", "1,234"]
    ),
    "code": st.sampled_from([None, 1, 2, 2.5]),
    "grade": st.sampled_from([None, "no", "yes"]),
    "flag": st.none() | st.booleans(),
    "vector": st.none() | st.lists(st.integers(-9, 9), min_size=2, max_size=2),
}
FULL = {"number": 1.0, "text": "x", "code": 1, "grade": "no", "flag": True, "vector": [0, 1]}


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    rows=st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=6),
    scale=st.sampled_from(["none", "standard", "minmax", "robust"]),
    missing=st.sampled_from(["drop", "mean", "median"]),
    encoding=st.sampled_from(["numeric", "mixed"]),
)
def test_the_fitted_rows_give_the_same_bits_together_and_singly(
    fit, rows, scale, missing, encoding
):
    rows = [FULL, FULL | {"text": "a b"}, *rows]
    request = {"columns": list(CELLS), "categories": ["code"], "ordinals": {"grade": ["no", "yes"]}}
    fitted = fit(records(rows), encoding, scale=scale, missing=missing, **request)
    stored = Preparation.from_json(json.loads(json.dumps(fitted.preparation.to_json())))
    assert stored.apply(records(rows)).x.tobytes() == fitted.x.tobytes()
    singly = [stored.apply(records([dict(reversed(row.items()))])).x for row in rows]
    assert np.concatenate(singly).tobytes() == fitted.x.tobytes()


@pytest.mark.parametrize("encoding", ["numeric", "mixed"])
@pytest.mark.parametrize("missing", ["drop", "mean", "median"])
def test_records_that_omit_keys_are_prepared_alike_singly(fit, refusal, encoding, missing):
    rows = [FULL, FULL | {"number": 4.0, "text": "y"}]
    rows += [{key: value for key, value in FULL.items() if key != absent} for absent in FULL]
    fitted = fit(records(rows), encoding, missing=missing, columns=list(FULL), scale="standard")
    apply = Preparation.from_json(fitted.preparation.to_json()).apply
    np.testing.assert_array_equal(np.concatenate([apply(records([r])).x for r in rows]), fitted.x)
    assert "'number'" in refusal("unknown_column", apply, records([rows[2] | {"Number": 2}]))


def test_a_sample_of_rows_is_prepared_like_all_of_them(upload, fit):
    table = upload(PEOPLE)
    fitted = fit(table, columns=["age", "region", "zone"], missing="mean", scale="standard")
    rows = np.array([1, 3])
    np.testing.assert_array_equal(fitted.preparation.sample(table, rows), fitted.x[rows])


def test_a_float32_model_rounds_new_rows_as_its_own_were(fit):
    x = np.random.default_rng(0).normal(size=(20, 3)).round(2)
    fitted = fit(matrix_table(x.astype(np.float32)), scale="standard")
    np.testing.assert_array_equal(
        fitted.preparation.apply(data(x.tolist())).x, fitted.x, strict=True
    )


def test_new_rows_without_names_match_by_position(fit, refusal):
    apply = fit(data([[1, 2, 3], [4, 5, 6]]), columns=["x3", "x1"]).preparation.apply
    assert apply(data([[1, 2, 3]])).x.tolist() == apply(data([[3, 1]])).x.tolist() == [[3, 1]]
    assert "needs 2" in refusal("wrong_width", apply, data([[1]]))
    apply = fit(records([{"v": [1, 2], "a": 3}])).preparation.apply
    assert apply(data([[7, 8, 9]])).x.tolist() == [[7, 8, 9]]
    apply = fit(records([{"id": 1, "a": 2, "b": 3}])).preparation.apply
    assert apply(data([[7, 8, 9]])).x.tolist() == apply(data([[8, 9]])).x.tolist() == [[8, 9]]


@pytest.mark.parametrize(
    ("code", "row", "words"),
    [
        ("unknown_column", {"a": 1}, "'v'"),
        ("missing_values", {"a": None, "v": [1, 2]}, "column 'a', in row 0 "),
        ("unreadable_cell", {"a": "soon", "v": [1, 2]}, "'soon' in row 0 "),
        ("unreadable_cell", {"a": "12 kg", "v": [1, 2]}, "'12 kg' in row 0 "),
        ("wrong_width", {"a": 1, "v": [1, 2, 3]}, "'v'"),
        ("out_of_range", {"a": 1e200, "v": [1, 2]}, "'a'"),
    ],
)
def test_bad_new_rows_are_named(fit, refusal, code, row, words):
    apply = fit(records([{"a": 1, "v": [1, 2]}, {"a": 2, "v": [3, 4]}])).preparation.apply
    assert words in refusal(code, apply, records([row]))


def test_new_rows_are_spelled_as_the_fitted_file_was(upload, fit):
    table = upload("a;b\n1,5;5 kg\n1,234;6 kg\n-200;7 kg\n", missing_values=["-200"])
    fitted = fit(table, missing="mean")
    rows = [{"a": "1,5", "b": "5 kg"}, {"a": "1,234", "b": 6}, {"a": -200, "b": "7 kg"}]
    singly = [fitted.preparation.apply(records([row])).x[0].tolist() for row in rows]
    assert singly == fitted.x.tolist()


def test_an_unseen_category_differs_from_every_known_one(fit):
    table, new = records([{"c": "a"}, {"c": "b"}, {"c": "b"}]), records([{"c": "z"}])
    features = fit(table, columns=["c"]).preparation.apply(new)
    assert features.x.tolist() == [[0, 0]] and "'z'" in messages(features)["unseen_category"]
    assert fit(table, "mixed").preparation.apply(new).x.tolist() == [[2]]


def test_gower_keeps_gaps_and_codes(upload, fit):
    features = fit(upload(PEOPLE), "mixed", ordinals=SIZES)
    assert features.preparation.features == ["age", "region", "size", "member", "zone"]
    assert features.preparation.categorical.tolist() == [False, True, False, True, False]
    np.testing.assert_array_equal(features.x[2:4], [[np.nan, 1, 1, 1, 1], [60, np.nan, 0, 0, 3]])


@pytest.mark.parametrize("length", [4, 12, 2048])
@pytest.mark.parametrize("spelling", ["binary", "hex", "columns"])
def test_fingerprints_are_packed_whatever_their_spelling(upload, fit, length, spelling):
    bits = np.random.default_rng(length).integers(0, 2, size=(6, length + 4 * (length == 4)))
    bits[0], bits[1], bits[2, :4] = 0, 1, [1, 1, 1, 0]
    texts = ["".join(map(str, row)) for row in bits]
    if spelling == "hex":
        texts = [f"{int(text, 2):0{bits.shape[1] // 4}x}" for text in texts]
    lines = [f"A{index},{index * 1.5},{text}" for index, text in enumerate(texts)]
    table = (
        matrix_table(bits) if spelling == "columns" else upload("\n".join(["id,mass,fp", *lines]))
    )
    features = fit(table, "bits")
    assert features.x.dtype == np.uint64 and features.preparation.bit_count == bits.shape[1]
    assert np.bitwise_count(features.x).sum(axis=1).tolist() == bits.sum(axis=1).tolist()
    np.testing.assert_array_equal(features.preparation.restore(features.x), bits)
    for row, text in enumerate(texts):
        new = data([bits[row].tolist()]) if spelling == "columns" else records([{"fp": text}])
        np.testing.assert_array_equal(features.preparation.apply(new).x[0], features.x[row])


def test_fingerprints_that_are_ambiguous_or_misspelled_are_named(upload, fit, refusal):
    table = upload("a,b\n0101,0011\n1100,0110\n")
    assert "'a', 'b'" in refusal("ambiguous_fingerprints", fit, table, "bits")
    apply = fit(table, "bits", columns=["a"]).preparation.apply
    assert "4 binary digits" in refusal("invalid_fingerprint", apply, records([{"a": "0f01"}]))


@pytest.mark.parametrize(
    ("rows", "place"), [([[1, 2], [3]], "`data[1]`"), ([[]], "`data[0]`"), ([], "`data`")]
)
def test_ragged_or_empty_data_is_named(refusal, rows, place):
    assert place in refusal("invalid_rows", data, rows)


def test_names_that_a_model_could_not_hold_are_refused(upload, fit, refusal):
    table = upload("note,size\n" + "".join(f"{'word ' * 20_000}{n},{n}\n" for n in range(130)))
    assert "free text" in refusal("features_too_large", fit, table, columns=["note"])


@pytest.mark.parametrize("codes", [[3, -1, 3, 0, 2, -1], [3, -1, 3, 0, 900, -1], [3, 0.5, 3, 1]])
def test_numeric_codes_become_sorted_levels_however_dense_they_are(codes):
    found, names = inline_table(InlineRows(data=[[code] for code in codes])).levels("x1")
    distinct, expected = np.unique(codes, return_inverse=True)
    assert (found.tolist(), [*map(float, names)]) == (expected.tolist(), distinct.tolist())
