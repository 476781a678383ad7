"""The one vocabulary in which every algorithm answers."""

from service.contract.base import Answer
from service.contract.diagnosis import Diagnosis


class ArrayInfo(Answer):
    """Where to fetch one of a result's arrays."""

    name: str
    """The member's name."""
    shape: list[int]
    """The length of each axis."""
    dtype: str
    """NumPy's name for the element type."""
    url: str
    """Serves the array as paged JSON. Add `.npy` for NumPy's binary format."""


class ArrayPage(Answer):
    """Consecutive entries along the first axis of an array."""

    name: str
    """The member's name."""
    shape: list[int]
    """The shape of the whole array."""
    offset: int
    """The position of this page's first entry along the first axis."""
    values: list[float | None]
    """The page's values, flat, in row-major order. `null` where a dropped row has none."""
    next_offset: int | None
    """The `offset` of the next page, or `null` on the last."""


class Trait(Answer):
    """A feature on which a cluster stands out."""

    feature: str
    """The feature's name."""
    mean: float
    """Its mean in the cluster, in the upload's units. For a category, the share of rows."""
    overall_mean: float
    """Its mean over all clustered rows."""
    deviations: float
    """The gap between the two means, in standard deviations of the feature."""


class Cluster(Answer):
    """One cluster, described."""

    label: int
    """The cluster's number."""
    name: str | None = None
    """The caller's own name for it, where the clusters came from a column."""
    size: int
    """How many rows it holds."""
    spread: float | None = None
    """The root mean square distance of its rows from its centre, in the scaled space."""
    distinguishing_features: list[Trait]
    """Up to three features that set it apart, strongest first."""
    typical_rows: list[str]
    """The ids of up to three rows nearest its centre; row numbers from 0 where there are no ids."""
    typical_row_numbers: list[int]
    """Where those rows are in the table, counted from 0."""
    shift: float | None = None
    """With `match_job_id`, how far its centre has moved, in the scaled space."""


class Step(Answer):
    """The state of a fit after one iteration."""

    centers: list[list[float]]
    """The centres, in the upload's units."""
    cost: float | None = None
    """The objective of k-means."""
    log_likelihood: float | None = None
    """The objective of a mixture."""


class CurvePoint(Answer):
    """One k that `choose-k` tried. A criterion is `null` where undefined or not computed."""

    k: int
    """The number of clusters."""
    cost: float | None = None
    """The model's objective, which never rises with k: the sum of squared distances for k-means,
    of distances for k-medoids, and the negative log-likelihood for a mixture."""
    knee: float | None = None
    """How sharply the cost curve bends here. Higher is better."""
    silhouette: float | None = None
    """The mean silhouette, from -1 to 1. Higher is better."""
    calinski_harabasz: float | None = None
    """The variance between clusters over that within them. Higher is better."""
    gap: float | None = None
    """How far the log cost lies below that of data without clusters. Higher is better."""
    gap_error: float | None = None
    """The standard error of `gap`."""
    bic: float | None = None
    """The Bayesian information criterion. Lower is better."""
    degenerate: bool = False
    """Whether a component collapsed onto too few rows. Such a fit is never chosen."""


class Scores(Answer):
    """Criteria that judge a labelling, in the scaled space; `null` where undefined or not computed.

    S_W, S_B and S_T are the scatter within clusters, between them, and in total.
    """

    sse: float | None = None
    """The sum of squared distances from each row to its cluster's mean. Lower is better."""
    min_variance: float | None = None
    """Half the sum over clusters of size times mean squared distance between members, under any
    metric. Under the Euclidean one it equals `sse`."""
    trace_within: float | None = None
    """The trace of S_W, which is `sse`."""
    trace_between: float | None = None
    """The trace of S_B. Higher is better."""
    log_det_within: float | None = None
    """The natural logarithm of the determinant of S_W. Lower is better."""
    invariant_trace: float | None = None
    """The trace of S_W⁻¹ S_B. Higher is better; no invertible linear map changes it."""
    invariant_total: float | None = None
    """The trace of S_T⁻¹ S_W. Lower is better; no invertible linear map changes it."""
    det_ratio: float | None = None
    """The determinant of S_W over that of S_T. Lower is better; no such map changes it."""
    silhouette: float | None = None
    """The mean silhouette, from -1 to 1. Higher is better."""
    calinski_harabasz: float | None = None
    """The variance between clusters over that within them. Higher is better."""
    davies_bouldin: float | None = None
    """The mean of each cluster's worst ratio of spread to separation. Lower is better."""
    adjusted_rand: float | None = None
    """Agreement with the reference on pairs of rows: 1 if complete, about 0 by chance."""
    normalized_mutual_info: float | None = None
    """Information shared with the reference, over the mean of both entropies; from 0 to 1."""


class Result(Answer):
    """What a job found. Each algorithm fills the members that apply to it."""

    features: list[str]
    """The columns used, in the order of `centers`. One-hot columns read `region=north`."""
    arrays: list[ArrayInfo]
    """Every array of this result, whether or not it is also given inline."""

    k: int | None = None
    """The number of clusters."""
    labels: list[int] | None = None
    """Each row's cluster, counted from 0, largest cluster first unless the caller gave an order.
    Dropped rows and noise are -1."""
    sizes: list[int] | None = None
    """The number of rows in each cluster."""
    centers: list[list[float]] | None = None
    """Each cluster's centre, in the upload's units."""
    medoids: list[int] | None = None
    """The row, counted from 0, at the centre of each cluster."""
    cluster_names: list[str] | None = None
    """The caller's own name for each cluster, where the clusters came from a column."""
    clusters: list[Cluster] | None = None
    """A description of each cluster; of the largest 1,000 where there are more."""
    shift: list[float | None] | None = None
    """With `match_job_id`, how far each centre has moved, in the scaled space; `null` for a
    cluster that the earlier job did not have."""
    matched_labels: list[int] | None = None
    """With `match_job_id`, each cluster's number in the earlier job, or -1."""

    cost: float | None = None
    """The objective over all rows, in the scaled space. For k-means, the sum of squared
    distances."""
    iterations: int | None = None
    """How many steps the fit took."""
    converged: bool | None = None
    """Whether the fit stopped by itself rather than at its limit of steps."""
    history: list[Step] | None = None
    """The centres and the objective after each step, when asked for."""

    dendrogram: list[list[float]] | None = None
    """SciPy's linkage matrix: per merge, the two nodes, the height and the number of leaves."""
    leaf_order: list[int] | None = None
    """The tree's leaves from left to right: rows, or clusters where those are the leaves."""
    leaf_rows: list[int] | None = None
    """Where rows were dropped, the row that each leaf of `dendrogram` stands for."""
    coefficient: float | None = None
    """The agglomerative or divisive coefficient; near 1 for a strong structure. `null` where
    heights are not monotone."""

    curve: list[CurvePoint] | None = None
    """For `choose-k`, one entry for each k tried."""
    criterion: str | None = None
    """The member of `curve` by which k was chosen."""
    clear: bool | None = None
    """Whether the data supports the chosen k: false where it shows no clusters, or the best k is
    the largest tried."""

    codebook: list[list[float]] | None = None
    """For `quantize`, k rows in the upload's units. Row c holds entry c of every subspace, side
    by side."""
    subspace_widths: list[int] | None = None
    """How many consecutive `features` each subspace covers."""
    codebook_sizes: list[int] | None = None
    """The entries of each subspace: k, or fewer where it has fewer distinct vectors."""
    distortion: float | None = None
    """The mean squared distance from a row to its decoded form, in the scaled space."""
    compression_ratio: float | None = None
    """The bytes of a row over the bytes of its codes."""
    groups: list[str] | None = None
    """With `group_column`, the group that each row of `histograms` counts."""
    histograms: list[list[int]] | None = None
    """For each group, how many of its rows have each code: k counts for every subspace in turn."""

    scores: Scores | None = None
    """Criteria by name. A warning says why any is `null`."""
    sample_size: int | None = None
    """How many rows the silhouette or the search for medoids compared with one another."""
    within_scatter: list[list[float]] | None = None
    """S_W: the scatter of the rows about their clusters' means, in the scaled space."""
    between_scatter: list[list[float]] | None = None
    """S_B: the scatter of the clusters' means, weighted by size, in the scaled space."""
    total_scatter: list[list[float]] | None = None
    """S_T, the sum of those two."""
    reference_names: list[str] | None = None
    """The classes of the reference, in the order of the columns of `confusion`."""
    confusion: list[list[int]] | None = None
    """How many rows of each cluster belong to each class of the reference."""
    majority_labels: list[str | None] | None = None
    """Each cluster's most frequent class in the reference."""

    mean: list[float] | None = None
    """The mean of one normal, in the upload's units."""
    covariance: list[list[float]] | None = None
    """The covariance of one normal, divided by the number of rows, in the upload's units."""
    weights: list[float] | None = None
    """Each component's share of a mixture."""
    covariances: list[list[list[float]]] | None = None
    """Each component's covariance (k×d×d), in the upload's units."""
    log_likelihood: float | None = None
    """The total over all rows, for the data in the upload's units."""
    bic: float | None = None
    """The Bayesian information criterion. Lower is better."""
    aic: float | None = None
    """Akaike's information criterion. Lower is better."""
    free_parameters: int | None = None
    """The number of fitted parameters that BIC and AIC count."""
    rank: int | None = None
    """The dimension of the subspace on which a normal or a mixture has its density."""
    ranks: list[int] | None = None
    """The rank of each cluster's covariance, from `mvn` with groups."""
    degenerate: bool | None = None
    """Whether some component of a mixture is singular or holds too few rows."""
    softness: float | None = None
    """The σ of soft k-means, in the scaled space."""
    bandwidth: float | None = None
    """The radius of mean shift's window, in the scaled space."""
    diagnosis: Diagnosis | None = None
    """What `diagnose` found."""
