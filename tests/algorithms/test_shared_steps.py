"""Numbering, descriptions, matching and assignment, which all routes share."""

import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from service.algorithms import usage
from service.algorithms.catalog import CATALOG
from service.algorithms.model import Model
from service.algorithms.specs import assign
from service.algorithms.steps.admission import Limits, admit
from service.algorithms.steps.running import run
from service.contract.parameters import InlineRows
from service.contract.problem import ProblemError
from service.contract.stored import FORMAT
from service.tables.parsing.inline import inline_table, matrix_table

PEOPLE = [
    {"id": "ann", "age": 60, "pay": 1000, "town": "north"},
    {"id": "bob", "age": 20, "pay": 1200, "town": "south"},
    {"id": "cy", "age": None, "pay": 1100, "town": "south"},
    {"id": "di", "age": 22, "pay": 900, "town": "south"},
    {"id": "ed", "age": 64, "pay": 1100, "town": "north"},
    {"id": "flo", "age": 27, "pay": 1050, "town": "south"},
]


@pytest.fixture
def job(tmp_path):
    """Run a request. Fields that name a job take its model."""

    def job(route, **request):
        sources = {name: model for name, model in request.items() if isinstance(model, Model)}
        spec = CATALOG[route]
        parameters = spec.parameters.model_validate(request | dict.fromkeys(sources, "earlier"))
        return run(
            spec, parameters, inline_table(parameters), sources, tmp_path, Limits(sys.maxsize)
        )

    return job


def groups(*places_and_sizes):
    return [[float(place), step / 10] for place, size in places_and_sizes for step in range(size)]


def test_clusters_are_numbered_by_size_and_then_by_first_row(job):
    model = job("kmeans", data=groups((50, 2), (0, 2), (90, 3)), k=3)
    assert model.array("labels").tolist() == [1, 1, 2, 2, 0, 0, 0]
    assert model.array("centers")[:, 0].tolist() == [90, 50, 0]


def test_a_description_is_in_the_callers_units_rows_and_names(job):
    model = job("kmeans", records=PEOPLE, k=2, columns=["age"], scale="standard", missing="drop")
    assert model.array("labels").tolist() == [1, 0, -1, 0, 1, 0]
    young, old = model.header.members["clusters"]
    ages = np.array([60, 20, 22, 64, 27])
    assert young["typical_rows"] == ["di", "bob", "flo"]
    assert young["spread"] == pytest.approx(np.std([20, 22, 27]) / ages.std(ddof=1))
    assert old["distinguishing_features"] == [
        {
            "feature": "age",
            "mean": pytest.approx(62),
            "overall_mean": pytest.approx(ages.mean()),
            "deviations": pytest.approx((62 - ages.mean()) / ages.std()),
        }
    ]


def test_a_constant_column_sets_no_cluster_apart(job):
    rows = [[place, 0.1] for place in (0.0, 1.0, 2.0, 50.0, 51.0, 52.0, 53.0)]
    for route in ("kmeans", "agglomerative"):
        for cluster in job(route, data=rows, k=2).header.members["clusters"]:
            assert [trait["feature"] for trait in cluster["distinguishing_features"]] == ["x1"]


@pytest.mark.parametrize("route", ["kmeans", "kmedoids", "gaussian-mixture", "divisive"])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_prepared_rows_predict_their_own_labels_together_and_singly(job, route, missing):
    request = {"columns": ["age", "pay", "town"], "scale": "standard", "missing": missing}
    model = job(route, records=PEOPLE, k=2, **request)
    labels = model.array("labels").tolist()
    assert usage.predict(model, InlineRows(records=PEOPLE))["labels"].tolist() == labels
    singly = [usage.predict(model, InlineRows(records=[person]))["labels"][0] for person in PEOPLE]
    assert singly == labels
    assert job("assign", job_id=model, records=PEOPLE).array("labels").tolist() == labels


def test_a_cut_keeps_dropped_rows_in_their_places(job):
    model = job("agglomerative", records=PEOPLE, columns=["age"], missing="drop")
    assert usage.cut(model, k=2, height=None)["labels"].tolist() == [1, 0, -1, 0, 1, 0]
    assert sorted(model.array("leaf_order")) == [0, 1, 3, 4, 5]
    assert "cy" not in b"".join(usage.newick(model)).decode()


def test_a_refit_keeps_the_earlier_numbers_and_says_how_far_each_moved(job):
    earlier = job("kmeans", data=groups((0, 5), (50, 3), (90, 1)), k=3)
    today = groups((0, 5), (52, 3), (87, 1)) + groups((87, 1)) * 8
    model = job("kmeans", data=today, k=3, match_job_id=earlier)
    assert model.array("sizes").tolist() == [5, 3, 9]
    assert model.array("shift") == pytest.approx([0, 2, 3])
    assert usage.predict(model, InlineRows(data=[[88, 0]]))["labels"].tolist() == [2]


def test_a_new_cluster_comes_last_and_a_lost_one_is_reported(job):
    earlier = job("kmeans", data=groups((0, 5), (50, 3), (90, 1)), k=3)
    more = job("kmeans", data=groups((200, 9), (0, 1), (50, 2), (90, 3)), k=4, match_job_id=earlier)
    assert more.array("centers")[:, 0].tolist() == [0, 50, 90, 200]
    assert more.array("matched_labels").tolist() == [0, 1, 2, -1]
    fewer = job("kmeans", data=groups((90, 9), (0, 1)), k=2, match_job_id=earlier)
    assert fewer.array("matched_labels").tolist() == [0, 2]
    assert "fewer_clusters_than_matched" in [warning.code for warning in fewer.warnings]


def test_assign_keeps_numbers_even_of_clusters_that_get_no_row(job):
    model = job("kmeans", data=groups((0, 5), (50, 3), (90, 1)), k=3)
    assigned = job("assign", job_id=model, data=[[49, 0], [52, 0]])
    assert assigned.array("sizes").tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("route", "size"), [("divisive", {"k": 3}), ("hierarchical-kmeans", {"branching": 3})]
)
def test_a_cut_into_the_jobs_own_clusters_keeps_their_matched_numbers(job, route, size):
    earlier = job("kmeans", data=groups((0, 2), (50, 3), (90, 5)), k=3)
    tree = job(route, data=groups((0, 5), (50, 3), (90, 2)), match_job_id=earlier, **size)
    for cut in usage.cut(tree, 3, None), usage.cut(tree, None, 0.0):
        assert cut["labels"].tolist() == [2] * 5 + [1] * 3 + [0] * 2
        assert (cut["k"], cut["sizes"].tolist()) == (3, [2, 3, 5])


@pytest.mark.parametrize(
    ("settings", "offers_mvn"),
    [({"k": 2}, True), ({}, False), ({"k": 2, "metric": "gower"}, False)],
)
def test_mvn_is_offered_for_predicting_only_where_it_can_work(job, settings, offers_mvn):
    tree = job("agglomerative", data=groups((0, 3), (9, 3)), **settings)
    with pytest.raises(ProblemError, match="kmedoids") as refusal:
        usage.predict(tree, InlineRows(data=[[1, 1]]))
    assert ("mvn" in refusal.value.problem.detail) == offers_mvn


def test_what_a_model_cannot_do_is_refused_with_what_can(job):
    tree = job("agglomerative", data=groups((0, 3), (9, 3)), k=2)
    with pytest.raises(ProblemError, match="kmeans"):
        usage.predict(tree, InlineRows(data=[[1, 1]]))
    with pytest.raises(ProblemError, match="has none"):
        job("kmeans", data=groups((0, 3), (9, 3)), k=2, match_job_id=tree)
    with pytest.raises(ProblemError, match="Leave out scale"):
        job("assign", job_id=job("kmeans", data=groups((0, 3)), k=1), data=[[1, 1]], scale="robust")


@pytest.mark.parametrize(
    ("route", "settings", "warned"),
    [
        ("kmeans", {"k": 2}, True),
        ("kmeans", {"k": 2, "scale": "standard"}, False),
        ("kmedoids", {"k": 2, "metric": "mahalanobis"}, False),
        ("mvn", {}, False),
    ],
)
def test_a_dominant_column_is_named_only_where_it_sways_the_fit(job, route, settings, warned):
    model = job(route, data=groups((0, 3), (900, 3)), **settings)
    assert ("dominant_column" in [warning.code for warning in model.warnings]) == warned


def test_the_largest_of_very_many_clusters_are_described_against_all_rows(job):
    x = np.concatenate([np.arange(1500.0), [2000.0, 2000.25, 2000.5]])
    model = job("threshold", data=(x[:, None] + 0.5).tolist(), max_distance=0.3)
    largest, *others = model.header.members["clusters"]
    (trait,) = largest["distinguishing_features"]
    assert (len(others), largest["size"], trait["mean"]) == (999, 3, 2000.75)
    assert largest["spread"] == pytest.approx(x[-3:].std())
    assert trait["deviations"] == pytest.approx((2000.25 - x.mean()) / x.std())


@pytest.fixture(params=["side by side", "in turn"])
def cut_up(request, monkeypatch):
    """Call it, and `assign` works in pieces of a few rows."""
    sizes = {"_PIECE_ROWS": 4, "_LEAST_SHARED_VALUES": 0, "_SECONDS_PER_PIECE": 1e-12}
    sizes["_QUICK_SECONDS_PER_VALUE"] = 1 if request.param == "side by side" else 0
    return lambda: [monkeypatch.setattr(assign, *size) for size in sizes.items()]


@pytest.mark.parametrize("route", ["kmeans", "gaussian-mixture", "quantize", "kmedoids"])
def test_a_long_assignment_tells_its_progress_and_gives_the_same(job, route, cut_up, tmp_path):
    rows = groups((0, 33), (9, 40))
    source, parameters = job(route, data=rows, k=2), assign.AssignParameters(job_id="j", data=rows)
    whole, told = job("assign", data=rows, job_id=source), []
    cut_up()
    table, limits, spec = inline_table(parameters), Limits(sys.maxsize), CATALOG["assign"]
    pieces = run(spec, parameters, table, {"job_id": source}, tmp_path, limits, told.append)
    assert len(told) > 10
    assert told == sorted(told)
    assert pieces.array("labels").tolist() == source.array("labels").tolist()
    for name in whole.header.arrays:
        np.testing.assert_allclose(pieces.array(name), whole.array(name), atol=1e-12)
    means = [c["distinguishing_features"][0]["mean"] for c in pieces.header.members["clusters"]]
    assert means == [9, 0]


def test_a_long_assignment_names_the_rows_that_it_cannot_place(job, cut_up):
    source = job("kmeans", data=groups((1, 5), (9, 5)), k=2, metric="cosine")
    cut_up()
    with pytest.raises(ProblemError, match=r"rows 7\D+17"):
        job("assign", data=groups((1, 7), (0, 1), (9, 9), (0, 1)), job_id=source)


def test_assign_settles_only_distances_that_are_final(job, cut_up, tmp_path):
    rows = groups((0, 33), (9, 40))
    sources = {"job_id": job("kmeans", data=rows, k=2)}
    parameters, settled = assign.AssignParameters(job_id="j", data=rows), []
    cut_up()
    table, limits = inline_table(parameters), Limits(sys.maxsize)
    model = run(
        CATALOG["assign"],
        parameters,
        table,
        sources,
        tmp_path,
        limits,
        settled=lambda part: settled.append(part.copy()),
    )
    assert len(settled) > 10
    for part in settled:
        np.testing.assert_array_equal(part, model.array("distances")[: len(part)])


def test_assign_keeps_the_names_of_clusters_that_were_renumbered(job):
    source = job("kmeans", records=PEOPLE, initial_label_column="town", missing="drop")
    placed = job("assign", records=PEOPLE, job_id=source)
    assert placed.header.members["cluster_names"] == source.header.members["cluster_names"]
    assert placed.header.members["clusters"] == source.header.members["clusters"]


def test_assign_answers_even_if_every_row_is_dropped(job):
    source = job("kmeans", records=PEOPLE, k=2, missing="drop")
    placed = job("assign", records=PEOPLE[2:3], job_id=source)
    assert (placed.array("labels").tolist(), placed.array("sizes").tolist()) == ([-1], [0, 0])


@pytest.mark.parametrize("k", [127, 128, 129])
def test_labels_are_served_as_int32_however_they_are_stored(job, k):
    model = job("threshold", data=[[float(row)] for row in [0, *range(k)]], max_distance=0.5)
    for labels in (model.array("labels"), model.array_page("labels")["values"]):
        assert (labels.dtype, labels.tolist()) == (np.int32, [0, *range(k)])


@pytest.mark.parametrize(
    ("settings", "limit", "is_held"),
    [
        ({"scale": "standard"}, 2**30, True),
        ({"scale": "standard"}, 2**26, False),
        ({}, 2**30, False),
    ],
)
def test_features_are_held_in_memory_only_within_their_share(settings, limit, is_held):
    x, spec = np.arange(2.2e6).reshape(-1, 16), CATALOG["mvn"]
    parameters = spec.parameters(dataset_id="rows", **settings)
    admission = admit(spec, parameters, matrix_table(x).summary, {}, Limits(limit))
    assert admission.holds_features == is_held
    assert is_held * x.nbytes <= admission.memory_bytes <= limit


def test_a_model_in_a_newer_format_is_refused(tmp_path):
    save_file({}, tmp_path / "model", {"format": str(FORMAT + 1)})
    with pytest.raises(ProblemError) as refusal:
        Model.open(tmp_path / "model")
    assert (refusal.value.problem.code, refusal.value.problem.status) == ("newer_format", 409)
