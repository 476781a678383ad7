"""`choose-k`: fit a whole range of k, and return the best."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from service.algorithms.common.groups import Groups
from service.algorithms.common.medoids import MEDOIDS, matrix_rows_for, search_estimate
from service.algorithms.common.metrics import (
    MetricParameters,
    check_metric,
    measure_of,
    metric_encoding,
    pair_seconds,
    space_bytes,
)
from service.algorithms.common.normals import MIXTURE
from service.algorithms.common.scoring import MOST_SCATTER_COLUMNS, Scorecard
from service.algorithms.kind import CENTERS
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial
from service.algorithms.specs import gaussian_mixture, kmeans
from service.algorithms.specs.choose_k_curve import Curve, reference_rows
from service.algorithms.specs.choose_k_sweeps import (
    Candidate,
    KMeansSweep,
    MedoidSweep,
    MixtureSweep,
    Sweep,
)
from service.contract.base import Notice
from service.contract.problem import ProblemError
from service.core.choosing.criteria import KNEE_REACH
from service.core.gaussian.covariances import CovarianceType
from service.core.kmeans.budgets import pass_work
from service.core.progress import Progress, stage, unwatched
from service.core.scores.outcome import ALL_ALONE, ONE_CLUSTER
from service.core.scores.sampling import MOST_SUMS

if TYPE_CHECKING:
    from service.core.distance.measure import Measure
    from service.core.span import Span

_USUAL_K_MAX = 12
_LARGEST_K = 1000
_MOST_SPANNED_ROWS = 2000
_METRICS = {"kmeans": ("euclidean", "cosine"), "gaussian-mixture": ("euclidean",)}


class ChooseKParameters(MetricParameters):
    """Fit every k in a range, and keep the best."""

    k_min: int = Field(1, ge=1, le=_LARGEST_K)
    """The fewest clusters to try."""
    k_max: int | None = Field(None, ge=1, le=_LARGEST_K)
    """The most clusters to try. The default is 12, or half the rows if that is fewer."""
    model: Literal["kmeans", "gaussian-mixture", "kmedoids"] | None = None
    """What to fit. The default is `kmeans` under the Euclidean metric, and else `kmedoids`."""
    criterion: Literal["auto", "knee", "silhouette", "calinski_harabasz", "gap", "bic"] = "auto"
    """How to choose. `auto` is `bic` for a mixture. Otherwise it takes the middle of three choices:
    by `knee`, by `gap`, and by `calinski_harabasz` (Euclidean k-means) or `silhouette`."""
    covariance_type: CovarianceType | None = None
    """The covariances of `gaussian-mixture`; `full` by default."""
    effort: Literal["balanced", "fast", "thorough"] = "balanced"
    """How hard to search at the chosen k. `thorough` also searches harder at every other."""
    sample_size: int = Field(10_000, ge=2)
    """Silhouettes are exact up to this many rows, and beyond that are those of a sample."""
    matrix_rows: int | None = Field(None, ge=1)
    """For `kmedoids`, how many rows the search holds a matrix of: that route's `sample_size`."""


def check(shape: Shape, parameters: ChooseKParameters) -> ChooseKParameters:
    check_metric(shape, parameters)
    is_plain = shape.encoding == "numeric" and parameters.metric == "euclidean"
    model = parameters.model or ("kmeans" if is_plain else "kmedoids")
    k_min = parameters.k_min
    usual = min(_LARGEST_K, _USUAL_K_MAX + (k_min - 1 if k_min >= _USUAL_K_MAX else 0))
    k_max = parameters.k_max or max(k_min, min(usual, max(2, shape.rows // 2), shape.rows))
    if k_max > shape.rows:
        raise ProblemError(
            "too_many_clusters",
            f"The range reaches k = {k_max:,}, but there are only {shape.rows:,} rows to cluster. "
            f"Give a k_min and k_max of at most {shape.rows:,}.",
        )
    filled = parameters.model_copy(update={"model": model, "k_max": k_max})
    if fault := _fault(shape, filled):
        raise ProblemError("invalid_request", fault)
    if model == "gaussian-mixture":
        return filled.model_copy(update={"covariance_type": parameters.covariance_type or "full"})
    if model == "kmedoids":
        last = _counts(filled, shape.rows)[-1]
        asked = parameters.matrix_rows or matrix_rows_for(shape, last)
        return filled.model_copy(update={"matrix_rows": min(shape.rows, max(asked, last))})
    return filled


def _fault(shape: Shape, parameters: ChooseKParameters) -> str | None:
    """What is wrong with this mix of parameters, if anything."""
    model, criterion = parameters.model, parameters.criterion
    if parameters.k_min > (parameters.k_max or 0):
        return f"k_min is {parameters.k_min:,}, which is above k_max. Raise k_max."
    if model in _METRICS and (
        shape.encoding != "numeric" or parameters.metric not in _METRICS[model]
    ):
        metrics = " or ".join(_METRICS[model])
        return f'{model} averages rows, so it needs them and the {metrics} metric. Use "kmedoids".'
    for name, its_model in ("covariance_type", "gaussian-mixture"), ("matrix_rows", "kmedoids"):
        if getattr(parameters, name) is not None and model != its_model:
            return (
                f'{name} has no meaning for {model}. Leave it out, or set model to "{its_model}".'
            )
    if criterion == "bic" and model == "kmedoids":
        return "bic needs a likelihood, which kmedoids lacks. Use silhouette, knee, gap or auto."
    if criterion == "calinski_harabasz" and shape.encoding != "numeric":
        return "calinski_harabasz needs means, which this data lacks. Use silhouette or auto."
    return None


def _counts(parameters: ChooseKParameters, rows: int) -> range:
    """The k to fit: the range asked for, and its neighbours, which its knees need."""
    beyond = KNEE_REACH if parameters.model == "kmeans" else 1
    return range(max(1, parameters.k_min - 1), min(rows, (parameters.k_max or 0) + beyond) + 1)


def _suits_span(size: tuple[int, ...], parameters: ChooseKParameters) -> bool:
    """Whether k-means, for candidates or their starts, and the scores use the rows' span."""
    by_means = parameters.model != "kmedoids" and parameters.metric == "euclidean"
    return by_means and size[0] < min(size[1] / 1.5, _MOST_SPANNED_ROWS)


def estimate(shape: Shape, parameters: ChooseKParameters) -> Estimate:
    counts = _counts(parameters, shape.rows)
    n, d, k = shape.rows, shape.width, counts[-1]
    one = _model_estimate(shape, parameters, k)
    sampled, compared = min(n, max(parameters.sample_size, 2 * k)), reference_rows(n, k)
    silhouettes = 8 * min(MOST_SUMS, sampled * sum(counts)) + 56 * sampled * len(counts)
    silhouettes += space_bytes(sample := replace(shape, rows=sampled), parameters, copies=3)
    gaps = compared * (20 * d + 8000 if shape.encoding == "numeric" else 20_000)
    scatter = 80 * d * d if shape.encoding == "numeric" and d <= MOST_SCATTER_COLUMNS else 0
    judging, kept = max(silhouettes, gaps, scatter), space_bytes(sample, parameters, copies=1)
    # Medoids keep their matrix while the candidates are judged; other models, only a result.
    held = one.memory_bytes if parameters.model == "kmedoids" else 20 * n
    memory = max(one.memory_bytes + kept, held + judging)
    memory += n * (12 + len(counts) * (1 if k < 256 else 2)) + 8 * d * sum(counts)
    memory += 48 * n * n if _suits_span((n, d), parameters) else 0
    if parameters.covariance_type in ("full", "tied"):
        memory += 24 * (d + 16) ** 2 * sum(counts)
    seconds = one.seconds * (1 + len(counts) / 4) + sampled**2 * pair_seconds(shape, parameters)
    seconds += 2e-8 * k * pass_work(compared, min(d, 32), k)
    return Estimate(memory, seconds, "use a smaller k_max, or fewer rows")


def _model_estimate(shape: Shape, parameters: ChooseKParameters, k: int) -> Estimate:
    if parameters.model == "kmedoids":
        return search_estimate(shape, parameters, k, parameters.matrix_rows or 0, parameters.effort)
    if parameters.model == "kmeans":
        return kmeans.estimate(shape, KMeansSweep.request(parameters, k))
    return gaussian_mixture.estimate(shape, MixtureSweep.request(parameters, k))


def fit(inputs: Inputs, parameters: ChooseKParameters, progress: Progress) -> Fit:
    measure, span = measure_of(inputs, parameters), _span(inputs, parameters)
    x = span.rows if span else inputs.x
    rows = inputs.table.summary.rows if measure.metric == "given" else len(x)
    sweep = _sweep(inputs, parameters, measure, span, stage(progress, 0, 0.1))
    candidates = sweep.candidates(_counts(parameters, rows), stage(progress, 0.1, 0.55))
    curve = Curve(inputs, parameters, measure, x, candidates)

    earlier, later = stage(progress, 0.55, 0.75), stage(progress, 0.75, 0.95)
    if "silhouette" in curve.voters:
        curve.add_silhouettes(earlier)
        place, criterion, chosen = _choose(curve, sweep, later)
    else:
        place, criterion, chosen = _choose(curve, sweep, earlier)
        curve.add_silhouettes(later)

    points = curve.points()
    doubts = _doubts(parameters, curve.candidate(place), curve.has_clusters(place))
    scores, notes = _scores(inputs, parameters, chosen, points[place]["silhouette"])
    if len(curve.sample.rows) < rows:
        notes.append(_sampled(len(curve.sample.rows), rows))
    if (larger := points[place + 1 :]) and all(point["degenerate"] for point in larger):
        notes.insert(0, _no_sound_fit_above(points[place]["k"]))
    members = {"curve": points, "criterion": criterion, "clear": not doubts, "scores": scores}
    return replace(
        chosen, members=chosen.members | members, warnings=[*doubts, *chosen.warnings, *notes]
    )


def _span(inputs: Inputs, parameters: ChooseKParameters) -> "Span | None":
    from service.core.span import row_span

    return row_span(inputs.x) if _suits_span(inputs.x.shape, parameters) else None


def _sweep(
    inputs: Inputs, parameters: ChooseKParameters, measure: "Measure", span: "Span | None",
    progress: Progress,
) -> Sweep:  # fmt: skip
    if parameters.model == "kmedoids":
        return MedoidSweep(inputs, parameters, measure, progress)
    return (KMeansSweep if parameters.model == "kmeans" else MixtureSweep)(inputs, parameters, span)


def _choose(curve: Curve, sweep: Sweep, progress: Progress) -> tuple[int, str, Fit]:
    """The place of the best k, the criterion that says so, and the full fit there.

    A full search changes a candidate's criteria a little, which may change the choice.
    """
    finished: dict[int, Fit] = {}
    place, criterion = curve.choose()
    while place not in finished:
        watch = unwatched if finished else progress
        better, finished[place] = sweep.finish(curve.candidate(place), watch)
        if curve.improve(place, better):
            place, criterion = curve.choose()
    return place, criterion, finished[place]


def _doubts(parameters: ChooseKParameters, chosen: Candidate, has_clusters: bool) -> list[Notice]:
    """Why the choice is not clear, if it is not."""
    doubts, k = {}, chosen.k
    if not has_clusters:
        found = f"The {k:,} clusters returned are no more distinct than those of data without any"
        doubts["no_clusters"] = (
            f"{found if k > 1 else 'One cluster fits best'}. The data may have no clusters, many "
            "more than k_max, or ones that need scale or another model to show."
        )
    if k == parameters.k_max and not chosen.is_exact:
        doubts["widen_range"] = f"The best k is the largest tried, {k:,}. Raise k_max."
    if k < parameters.k_min:
        doubts["fewer_clusters"] = f"The data has only {k:,} distinct rows. Lower k_min."
    return [Notice(code=code, message=message) for code, message in doubts.items()]


def _scores(
    inputs: Inputs, parameters: ChooseKParameters, chosen: Fit, silhouette: float | None
) -> tuple[dict[str, float | None], list[Notice]]:
    # A mixture's component may hold no row.
    card = Scorecard(inputs, Groups.without_gaps(chosen.members["labels"], None))
    card.add_scatter()
    if parameters.metric == "euclidean" and inputs.features.preparation.encoding == "numeric":
        card.scores["min_variance"] = card.scores["sse"]
    undefined = ONE_CLUSTER if card.groups.count == 1 else ALL_ALONE
    card.scores["silhouette"] = undefined if silhouette is None else silhouette
    return card.summary()


def _no_sound_fit_above(k: int) -> Notice:
    message = (
        f"No k above {k:,} could be chosen: each had a component that is singular or holds too few "
        "rows, as happens with yes/no columns, categories and repeated rows. If you expect more "
        'clusters, leave such columns out, or set model to "kmeans".'
    )
    return Notice(code="degenerate_fits", message=message)


def _sampled(size: int, rows: int) -> Notice:
    message = (
        f"Silhouettes are those of {size:,} of the {rows:,} rows, stratified by the clusters of "
        "the largest k. Raise sample_size to use more."
    )
    return Notice(code="sampled", message=message)


_POINTS = [
    [x + dx, y + dy]
    for x, y in ((0.0, 0.0), (9.0, 1.0), (4.0, 8.0))
    for dx, dy in ((0.0, 0.1), (0.6, 0.2), (-0.5, 0.4), (0.1, -0.7), (-0.2, -0.3))
]

SPEC = Spec(
    name="choose-k",
    summary="Find the number of clusters",
    description=(
        "Fits every k from `k_min` to `k_max` in one job, and returns the best model as its own "
        "route would, ready for `predict` and `rows.csv`. `curve` holds the cost and every "
        "criterion at each k. `clear` is false when the data shows no clusters, or when the best k "
        "is `k_max`. Choose it when k is not known."
    ),
    parameters=ChooseKParameters,
    examples={
        "three_groups": {"data": _POINTS},
        "medoids_by_silhouette": {
            "data": _POINTS,
            "metric": "manhattan",
            "criterion": "silhouette",
        },
    },
    trials=(
        Trial({"k_max": 6}),
        Trial({"k_max": 5, "model": "gaussian-mixture"}),
        Trial({"k_max": 5, "metric": "tanimoto"}, width=64, cells="bits"),
        Trial({"k_max": 5, "model": "kmeans", "metric": "cosine", "sample_size": 100}, width=60),
        Trial({"k_max": 5, "criterion": "gap"}, width=1),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    encoding=metric_encoding,
    kinds=(CENTERS, kmeans.DIRECTIONS, MIXTURE, MEDOIDS),
    has_centers=True,
)
