"""What the plots show, checked against SciPy, scikit-learn and the rows themselves."""

import io
import itertools
from dataclasses import asdict

import numpy as np
import pytest
from matplotlib.colors import to_hex, to_rgb
from PIL import Image
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from scipy.stats import chi2, norm
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples, silhouette_score

from service.contract.dataset import ReadOptions
from service.contract.problem import ProblemError
from service.reports import folding
from service.reports.catalog import plots_of
from service.reports.folding import fold
from service.reports.palette import COLORS, NO_CLUSTER, color_of
from service.reports.plots.charts import CHARTS, draw_plot
from service.reports.views import view_of
from service.reports.wording import number, percent, shorten
from service.tables.parsing.ingest import ingest_file
from service.tables.table import Table
from tests.reports.subjects import blobs, drawn_rows, fitted, svg_texts, tip_names


def test_each_row_is_drawn_in_its_own_units_and_its_clusters_colour():
    x = blobs(40, 2) * [1000, 0.01]
    x[7, 1] = np.nan
    subject = fitted("kmeans", x, k=3, scale="standard", missing="drop")
    labels, drawn = subject.model.array("labels"), drawn_rows(CHARTS["clusters"](subject))
    assert drawn.keys() == set(COLORS[:3])
    for label in range(3):
        expected = sorted(map(tuple, x[labels == label]))
        np.testing.assert_allclose(sorted(drawn[color_of(label)]), expected)


def test_noise_is_grey_and_a_dropped_row_is_not_noise():
    x = np.vstack([blobs(60, 2, 2), [[20, 20], [np.nan, 0]]])
    subject = fitted("hdbscan", x, min_cluster_size=10, missing="drop")
    *noise, dropped = np.flatnonzero(subject.model.array("labels") < 0)
    assert (noise[-1], dropped) == (60, 61)
    grey = drawn_rows(CHARTS["clusters"](subject))[NO_CLUSTER]
    assert sorted(grey) == sorted(map(tuple, x[noise]))


@pytest.mark.parametrize("k", [2, 7])
def test_a_voronoi_cell_holds_the_points_nearest_its_centre_after_scaling(k):
    x = blobs(200, 2, 7) * [1e4, 1] + [1.7e9, 0]
    subject = fitted("kmeans", x, k=k, scale="standard")
    cells = CHARTS["clusters"](subject).figure.axes[0].collections[0].get_paths()
    probes = np.random.default_rng(1).uniform(x.min(axis=0), x.max(axis=0), (500, 2))
    gaps = (probes[:, None] - subject.model.array("centers")) / x.std(axis=0)
    nearest = np.square(gaps).sum(axis=2).argmin(axis=1)
    for label, cell in enumerate(cells):
        np.testing.assert_array_equal(cell.contains_points(probes), nearest == label)


@pytest.mark.parametrize("width", [2, 5])
def test_an_ellipse_lies_where_its_normal_leaves_five_percent_outside(width):
    subject = fitted("mvn", blobs(300, width) * 10.0 ** np.arange(width), scale="standard")
    outline = CHARTS["clusters"](subject).figure.axes[0].collections[0].get_segments()[0]
    points = view_of(subject.rows, []).points
    gaps = outline - points.mean(axis=0)
    squares = (gaps @ np.linalg.inv(np.cov(points.T, bias=True)) * gaps).sum(axis=1)
    np.testing.assert_allclose(squares, chi2.ppf(0.95, 2))


@pytest.mark.parametrize("covariance_type", ["full", "diagonal"])
def test_a_compactly_stored_covariance_is_drawn_as_its_matrix(covariance_type):
    subject = fitted("mvn", blobs(12, 90), covariance_type=covariance_type)
    expected = subject.model.array("covariance")[np.ix_([4, 1], [4, 1])]
    np.testing.assert_allclose(view_of(subject.rows, ["x5", "x2"]).covariances, [expected])


@pytest.mark.parametrize("padding", [0, 15])
def test_one_dimension_is_a_histogram_under_its_density(padding):
    x = blobs(500, 1, 1)
    axes = CHARTS["clusters"](fitted("mvn", np.pad(x, [(0, 0), (0, padding)]))).figure.axes[0]
    heights, edges, _ = axes.patches[-1].get_data()
    assert heights.sum() == 500
    grid, curve = axes.lines[-1].get_data()
    expected = 500 * (edges[1] - edges[0]) * norm.pdf(grid, x.mean(), x.std())
    np.testing.assert_allclose(curve, expected, atol=1e-9)


@pytest.mark.parametrize("width", [4, 300])
def test_principal_components_and_their_shares_equal_scikit_learns(width):
    x = blobs(200, width, 4)
    view, oracle = view_of(fitted("kmeans", x, k=4).rows, []), PCA(2, svd_solver="full").fit(x)
    np.testing.assert_allclose(np.abs(view.points), np.abs(oracle.transform(x)), atol=1e-6)
    for name, share in zip(view.axis_names, oracle.explained_variance_ratio_, strict=True):
        assert f"{share:.0%} of the variance" in name


@pytest.mark.parametrize("rows", [3, 700])
def test_principal_coordinates_restore_distances_that_came_from_a_plane(rows, tmp_path):
    distances = pdist(blobs(rows, 2))
    np.save(tmp_path / "upload.npy", distances)
    (folder := tmp_path / "table").mkdir()
    options = ReadOptions(kind="distances")
    ingest_file(tmp_path / "upload.npy", options, folder, max_bytes=2**30, max_columns=2**16)
    subject = fitted("agglomerative", Table.open(folder), k=2)
    np.testing.assert_allclose(pdist(view_of(subject.rows, []).points), distances, atol=1e-8)
    assert plots_of(subject.model) == ["clusters", "dendrogram", "silhouette"]


def test_named_columns_and_known_classes_replace_the_defaults():
    records = [
        {"a": row % 5, "b": row, "c": row % 7, "age": 20 + row, "kind": "xy"[row % 2] * (row > 0)}
        for row in range(30)
    ]
    subject = fitted("kmeans", records, k=2, columns=["a", "b", "c"])
    chart = CHARTS["clusters"](subject, x="age", y="b", color="kind")
    drawn = drawn_rows(chart)
    assert sorted(drawn[COLORS[1]]) == [(20 + row, row) for row in range(1, 30, 2)]
    assert drawn[NO_CLUSTER] == [(20, 0)]
    assert [text.get_text() for text in chart.figure.texts] == ["x", "y", "Missing"]
    banded = CHARTS["clusters"](subject, color="age").figure.texts
    assert "20 to 24" in [text.get_text() for text in banded]
    with pytest.raises(ProblemError, match="an axis needs numbers"):
        CHARTS["clusters"](subject, x="kind")


def test_a_sample_is_stated_keeps_a_tiny_cluster_and_gives_a_small_file():
    x = np.vstack([blobs(200_000, 2, 1), [[60, 60], [61, 60], [60, 61]]])
    subject = fitted("kmeans", x, initial_centers=[[0.0, 0.0], [60.0, 60.0]])
    assert len(drawn_rows(CHARTS["clusters"](subject))[color_of(1)]) == 3
    for name in ("clusters", "silhouette"):
        svg = draw_plot(subject, name, "svg")
        assert "of the 200,003 rows" in " ".join(svg_texts(svg))
        assert len(svg) < 400_000
    oracle = silhouette_score(x[-3000:], subject.model.array("labels")[-3000:])
    assert subject.silhouettes.mean == pytest.approx(oracle, abs=0.005)


@pytest.mark.parametrize("width", [1, 2, 6])
def test_a_far_cluster_is_named_and_does_not_flatten_the_others(width):
    near = blobs(300, width, 3, seed=3)
    subject = fitted("kmeans", np.vstack([near, 1e5 + np.eye(4, width)]), k=4)
    chart = CHARTS["clusters"](subject)
    axes = chart.figure.axes[0]
    assert "4 rows, among them all of cluster 3" in " ".join(chart.notes)
    along = PCA(1).fit_transform(near)[:, 0] if width > 2 else near[:, 0]
    low, high = axes.get_xlim()
    assert np.ptp(along) < high - low < 1.3 * np.ptp(along)
    assert all(low < number.xy[0] < high for number in axes.texts) and len(axes.texts) == 4


@pytest.mark.parametrize("name", ["clusters", "dendrogram", "silhouette", "profile", "curve"])
def test_nothing_reaches_the_edge_of_a_picture(name):
    records = [
        {"id": f"{'W' * 40}{row}", "M" * 60: a * 1e9, "b": b * 1e-7}
        for row, (a, b) in enumerate(blobs(20, 2).tolist())
    ]
    request = {"k_max": 4} if name == "curve" else {"k": 3}
    subject = fitted("choose-k" if name == "curve" else "agglomerative", records, **request)
    pixels = np.asarray(Image.open(io.BytesIO(draw_plot(subject, name, "png"))))
    assert (pixels[[0, -1]] == 255).all() and (pixels[:, [0, -1]] == 255).all()


@pytest.mark.parametrize("linkage", ["ward", "centroid", "single"])
@pytest.mark.parametrize("request_", [{}, {"k": 5}, {"k": 70}, {"height": 1.0}])
def test_a_tree_folds_the_same_from_its_last_merges_alone(linkage, request_, monkeypatch):
    model = fitted("agglomerative", blobs(150, 2), linkage=linkage, **request_).model
    quick = asdict(folding.fold(model))
    monkeypatch.setattr(folding, "_MOST_WALKED_MERGES", -1)
    np.testing.assert_equal(quick, asdict(folding.fold(model)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
def test_silhouettes_follow_the_jobs_metric(metric):
    x = (blobs(90, 20) > 0) * 1.0 if metric == "hamming" else blobs(90, 3)
    subject = fitted("agglomerative", x, k=4, metric=metric)
    oracle = silhouette_samples(x, subject.model.array("labels"), metric=metric)
    np.testing.assert_allclose(subject.silhouettes.values, oracle, atol=1e-9)


def test_a_profile_has_each_clusters_means_and_the_shares_of_categories():
    records = [
        {"size": None if row == 3 else row + 100.0 * (row >= 12), "shape": "ab"[row >= 10]}
        for row in range(20)
    ]
    profile = fitted("agglomerative", records, k=2, metric="gower").profile
    means = dict(zip(profile.features, profile.means[0], strict=True))
    assert means == pytest.approx({"size": 42 / 9, "shape=a": 1, "shape=b": 0})
    assert profile.shares == {"shape=a", "shape=b"}


def test_a_small_tree_is_drawn_as_scipy_draws_it_with_its_ids_and_cut():
    x = blobs(20, 2)
    records = [{"id": f"n{row}", "a": a, "b": b} for row, (a, b) in enumerate(x.tolist())]
    subject = fitted("agglomerative", records, k=3)
    chart, tree = CHARTS["dendrogram"](subject), hierarchy.linkage(x, "ward")
    oracle, axes = hierarchy.dendrogram(tree, no_plot=True), chart.figure.axes[0]
    assert tip_names(chart) == [f"n{leaf}" for leaf in oracle["leaves"]]
    bars = sorted(tuple(bar.ravel()) for bar in axes.collections[0].get_segments()[2::3])
    links = zip(oracle["dcoord"], oracle["icoord"], strict=True)
    expected = sorted((d[1], (i[1] - 5) / 10, d[2], (i[2] - 5) / 10) for d, i in links)
    np.testing.assert_allclose(bars, expected)
    assert tree[-3, 2] < axes.lines[0].get_xdata()[0] < tree[-2, 2]
    labels = subject.model.array("labels")[oracle["leaves"]]
    assert [*map(to_hex, axes.collections[1].get_facecolors())] == [*map(color_of, labels)]


def test_a_large_tree_folds_as_scipys_does():
    x = blobs(500, 2)
    folded, tree = fold(fitted("agglomerative", x).model), hierarchy.linkage(x, "ward")
    tips = hierarchy.dendrogram(tree, len(folded.sizes), "lastp", no_plot=True)["leaves"]
    assert folded.sizes.tolist() == [1 if tip < 500 else tree[tip - 500, 3] for tip in tips]
    np.testing.assert_allclose(folded.heights, tree[-len(folded.heights) :, 2])


def test_a_chain_thousands_of_merges_deep_is_drawn():
    subject = fitted("agglomerative", np.arange(3000.0)[:, None] ** 2, linkage="single", k=2)
    texts = svg_texts(draw_plot(subject, "dendrogram", "svg"))
    assert {"row 2999", "2,969 rows"} <= set(texts)


def test_a_folded_tree_shows_every_dense_cluster_and_no_noise():
    scattered = np.random.default_rng(0).uniform(-60, 60, (150, 2))
    model = fitted("hdbscan", np.vstack([blobs(900, 2, 4), scattered]), min_cluster_size=30).model
    folded = fold(model)
    assert np.bincount(folded.labels, folded.sizes).tolist() == model.array("sizes").tolist()
    assert folded.hidden_noise == np.count_nonzero(model.array("labels") < 0) > 0
    assert folded.cut is None


def test_the_curve_has_a_panel_for_each_criterion_with_the_choice_marked():
    subject = fitted("choose-k", blobs(90, 2), k_max=6)
    chart, curve = CHARTS["curve"](subject), subject.members["curve"]
    assert "k = 3 is chosen" in chart.title
    panels = {axes.get_title("left").partition(" (")[0]: axes for axes in chart.figure.axes}
    for title, member in (("Cost", "cost"), ("Silhouette", "silhouette")):
        line, *_, choice = panels[title].lines
        expected = np.array([(point["k"], point[member]) for point in curve], float)
        np.testing.assert_array_equal(line.get_xydata(), expected)
        np.testing.assert_array_equal(choice.get_xydata(), expected[2:3])


@pytest.mark.filterwarnings("ignore:Glyph")
def test_callers_text_stays_text():
    names = ["<script>alert(1)</script>", "$x$", "$\\frac{$", "收入 \x01" + "ü" * 300]
    records = [
        {
            "id": f"=1+{row}",
            "kind": "_$a$" if row % 2 else "&b;",
            **dict(zip(names, x, strict=True)),
        }
        for row, x in enumerate(blobs(12, 4).tolist())
    ]
    subject = fitted("agglomerative", records, k=2)
    assert set(names[:3]) <= set(svg_texts(draw_plot(subject, "profile", "svg")))
    assert "=1+1" in svg_texts(draw_plot(subject, "dendrogram", "svg"))
    columns = {"x": names[0], "y": names[1], "color": "kind"}
    texts = svg_texts(draw_plot(subject, "clusters", "svg", **columns))
    assert {*names[:2], "_$a$", "&b;"} <= set(texts)
    assert draw_plot(subject, "profile", "png").startswith(b"\x89PNG")


def test_a_plot_is_the_same_file_every_time():
    first, second = (fitted("kmeans", blobs(700, 3), k=3) for _ in range(2))
    assert draw_plot(first, "clusters", "svg") == draw_plot(second, "clusters", "svg")


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "usual": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("vision", VISIONS)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    to_xyz = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])

    def lab(color):
        seen = np.clip(np.array(VISIONS[vision]) @ np.array(to_rgb(color)) ** 2.2, 0, 1)
        x, y, z = np.cbrt(to_xyz @ seen)
        return np.array([116 * y, 500 * (x - y), 200 * (y - z)])

    for one, other in itertools.combinations([*COLORS, NO_CLUSTER], 2):
        assert np.linalg.norm(lab(one) - lab(other)) > 12, (one, other)


def test_numbers_and_names_are_written_for_people():
    values = [0.0, -0.03125, 5.0, 1234567.8, 2e200, 7]
    assert [*map(number, values)] == ["0", "−0.0312", "5", "1,234,568", "2e+200", "7"]
    assert number(1.7e9 + 0.25, spread=0.5) == "1,700,000,000.250"
    assert number(-1e-17, spread=2.0) == "0.00"
    assert [*map(percent, [0, 1e-6, 0.004, 0.5, 0.9999])] == [
        "0%",
        "<0.1%",
        "0.4%",
        "50%",
        ">99.9%",
    ]
    assert shorten("measurement_of_the_left_wing_2024", 20) == "measurement_o…g_2024"
    assert shorten("收" * 30, 10) == "收收收…收"
