"""`quantize`: replace each row by its nearest entries in a codebook."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from service.algorithms.kind import ModelKind, State
from service.algorithms.spec import Estimate, Fit, Inputs, Shape, Spec, Trial, no_centers
from service.contract.base import Notice
from service.contract.parameters import JobParameters
from service.contract.problem import ProblemError
from service.core.arrays import Floats, Ints
from service.core.kmeans import budgets
from service.core.progress import Progress
from service.tables.features.preparation import Features
from service.tables.messages import quoted

if TYPE_CHECKING:
    from service.core.quantization import Encoded

_MOST_HISTOGRAM_CELLS = 2**26
_SMALL_WORK = 1e6


class QuantizeParameters(JobParameters):
    """Fit a codebook, and encode the rows with it."""

    k: int = Field(ge=1)
    """The entries of each codebook. Up to 256 make a code one byte."""
    subspaces: int = Field(1, ge=1)
    """Cut the features into this many consecutive blocks, each with its own codebook (product
    quantisation). Where they do not divide evenly, the first blocks are one feature wider."""
    effort: budgets.Effort | None = None
    """How hard k-means searches. The default is `fast`, or `balanced` for one small codebook."""
    group_column: str | None = None
    """Also count the codes of each group of rows, such as the frames of one recording."""


def check(shape: Shape, parameters: QuantizeParameters) -> QuantizeParameters:
    if parameters.subspaces > shape.width:
        raise ProblemError(
            "invalid_request",
            f"subspaces is {parameters.subspaces:,}, but there are only {shape.width:,} features. "
            f"Give at most {shape.width:,}.",
        )
    if parameters.subspaces > 1 and parameters.match_job_id is not None:
        raise no_centers("several subspaces give none", "set subspaces to 1")
    if groups := _counted_groups(shape, parameters):
        _check_histograms(groups, parameters)
    is_small = budgets.pass_work(shape.rows, shape.width, parameters.k) < _SMALL_WORK
    usual = "balanced" if is_small and parameters.subspaces == 1 else "fast"
    return parameters.model_copy(update={"effort": parameters.effort or usual})


def _counted_groups(shape: Shape, parameters: QuantizeParameters) -> int | None:
    """The number of groups, where the dataset's summary has it."""
    name = parameters.group_column
    return None if name is None else shape.column(name).distinct


def _check_histograms(groups: int, parameters: QuantizeParameters) -> None:
    bins = parameters.k * parameters.subspaces
    if groups * bins > _MOST_HISTOGRAM_CELLS:
        raise ProblemError(
            "histograms_too_large",
            f"group_column {quoted(parameters.group_column or '')} has {groups:,} groups, and at "
            f"most {_MOST_HISTOGRAM_CELLS // bins:,} histograms of {bins:,} bins fit in a result. "
            "Use fewer groups, a smaller k or fewer subspaces.",
        )


def estimate(shape: Shape, parameters: QuantizeParameters) -> Estimate:
    n, k, subspaces = shape.rows, parameters.k, parameters.subspaces
    width, effort = -(-shape.width // subspaces), parameters.effort or "fast"
    each = budgets.memory_bytes(n, width, shape.itemsize, k, effort)
    if subspaces > 1:
        each += n * width * shape.itemsize
    memory = each * min(subspaces, budgets.fits_at_once(n, width)) + 24 * k * shape.width
    memory += n * (8 + 2 * subspaces * np.min_scalar_type(k - 1).itemsize)
    if parameters.group_column is not None:
        cells = (_counted_groups(shape, parameters) or n) * k * subspaces
        memory += 24 * n + 16 * min(cells, _MOST_HISTOGRAM_CELLS)
    seconds = subspaces * budgets.seconds(n, width, k, effort)
    return Estimate(memory, seconds, "use a smaller k, or fit on fewer rows and then use assign")


def fit(inputs: Inputs, parameters: QuantizeParameters, progress: Progress) -> Fit:
    from service.core.quantization import histograms, train

    x, column = inputs.x, parameters.group_column
    groups, names = inputs.levels(column) if column is not None else (np.empty(0), [])
    _check_histograms(len(names), parameters)
    effort = parameters.effort or "fast"
    book, encoded = train(x, parameters.k, parameters.subspaces, effort, parameters.seed, progress)

    k, cost = len(book.entries), float(encoded.squared_errors.sum())
    members: dict[str, Any] = _placed(encoded) | {
        "k": k,
        "codebook": book.entries,
        "subspace_widths": book.widths,
        "codebook_sizes": book.sizes,
        "cost": cost,
        "distortion": cost / len(x),
        "compression_ratio": x.nbytes / encoded.codes.nbytes,
    }
    if parameters.subspaces == 1:
        members["centers"] = book.entries
    warnings = _short_codebooks(book.sizes, parameters.k)
    if column is not None:
        members |= {"groups": names, "histograms": histograms(encoded.codes, k, groups, len(names))}
        if ungrouped := np.count_nonzero(groups < 0):
            message = f"{ungrouped:,} rows have no {quoted(column)}, so no histogram counts them."
            warnings.append(Notice(code="ungrouped_rows", message=message))
    return Fit(members, CODEBOOK, asdict(book), warnings, means=encoded.means)


def _short_codebooks(sizes: Ints, k: int) -> list[Notice]:
    if sizes.min() == k:
        return []
    where = f"{np.count_nonzero(sizes < k):,} subspaces have" if len(sizes) > 1 else "The data has"
    message = (
        f"{where} too few distinct vectors for {k:,} entries, as few as {sizes.min():,}. "
        "Those are encoded without loss; see codebook_sizes."
    )
    return [Notice(code="fewer_clusters", message=message)]


def _placed(encoded: "Encoded") -> dict[str, Floats]:
    """With one subspace, the entries are clusters too. Overwrites the squared errors."""
    distances = np.sqrt(encoded.squared_errors, out=encoded.squared_errors)
    placed = {"codes": encoded.codes, "distances": distances}
    if encoded.codes.shape[1] == 1:
        placed["labels"] = encoded.codes[:, 0].astype(np.int32)
    return placed


def _encode(state: State, features: Features) -> dict[str, Floats]:
    from service.core.quantization import Codebook, encode

    return _placed(encode(features.x, Codebook(**state)))


def _decode(state: State, codes: Ints) -> Floats:
    from service.core.quantization import Codebook, decode

    sizes = state["sizes"]
    if codes.shape[1] != len(sizes):
        raise ProblemError(
            "invalid_codes",
            f"Each row of codes has {codes.shape[1]:,} values, but the codebook has "
            f"{len(sizes):,} subspaces. Give one code for each.",
        )
    if len(unknown := np.argwhere(codes >= sizes)):
        row, subspace = unknown[0]
        raise ProblemError(
            "invalid_codes",
            f"codes[{row}][{subspace}] is {codes[row, subspace]}, which is not in the codebook. "
            f"Give a code from 0 to {sizes[subspace] - 1}.",
        )
    return decode(codes, Codebook(**state))


CODEBOOK = ModelKind("codebook", _encode, _decode)
"""A row is encoded by the nearest entry in each subspace."""

_FRAMES = [("a", 0.1, 5.0), ("a", 0.2, 5.2), ("a", 3.0, 1.0), ("b", 3.1, 0.9), ("b", 2.9, 1.2)]

SPEC = Spec(
    name="quantize",
    summary="Compress rows to codes from a codebook",
    description=(
        "Fits a codebook of k vectors by k-means, or one for each of `subspaces` blocks of "
        "features, and returns each row's `codes`, the distortion and the compression ratio. "
        "`predict` encodes and `decode` reconstructs. Choose it to compress embeddings, or, with "
        "`group_column`, to turn signals of any length into histograms of one length."
    ),
    parameters=QuantizeParameters,
    examples={
        "two_subspaces": {
            "data": [[0, 0, 9, 9], [0, 1, 1, 0], [8, 8, 9, 8], [8, 9, 0, 0], [1, 0, 8, 9]],
            "k": 2,
            "subspaces": 2,
        },
        "histogram_per_recording": {
            "records": [{"clip": clip, "low": low, "high": high} for clip, low, high in _FRAMES],
            "k": 2,
            "group_column": "clip",
        },
    },
    trials=(
        Trial({"k": 8}),
        Trial({"k": 64, "subspaces": 4}, rows=2000, width=32),
        Trial({"k": 4, "subspaces": 3, "group_column": "x5"}, cells="labelled"),
    ),
    check=check,
    estimate=estimate,
    fit=fit,
    kinds=(CODEBOOK,),
    has_centers=True,
)
