"""Number a fit's clusters after those of an earlier job."""

from dataclasses import dataclass

import numpy as np

from service.algorithms.model import Model
from service.contract.base import Notice
from service.contract.problem import ProblemError, listing
from service.core.arrays import Floats, Ints
from service.tables.features.preparation import Preparation


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    """One entry per cluster, in the fit's own order."""

    numbering: Ints
    earlier_labels: Ints  # -1 for a cluster without a counterpart
    shift: Floats  # NaN for those
    warnings: list[Notice]


def match_clusters(
    centers: Floats | None, preparation: Preparation, usual_numbering: Ints, earlier: Model
) -> Match:
    """Pair the two jobs' centres, in this job's scaled space, on the features that they share.

    Clusters without a counterpart come last, in their usual order.
    """
    from service.core.clusters import pair_centers

    if centers is None:
        raise ProblemError(
            "no_centers", "This fit has no centres to match. Leave out match_job_id."
        )
    ours, theirs, warnings = _shared_features(preparation.features, earlier.preparation.features)
    targets = earlier.array("centers")[:, theirs]
    targets = (targets - preparation.offset[ours]) / preparation.scale[ours]
    earlier_labels, shift = pair_centers(centers[:, ours], targets)

    rank = np.where(earlier_labels >= 0, earlier_labels, len(targets) + usual_numbering)
    numbering = np.argsort(np.argsort(rank)).astype(np.int32)
    if len(centers) < len(targets):
        message = (
            f"This fit has {len(centers):,} clusters and the matched job had {len(targets):,}, so "
            "the numbers close up. matched_labels gives each cluster's earlier number."
        )
        warnings.append(Notice(code="fewer_clusters_than_matched", message=message))
    return Match(numbering, earlier_labels, shift, warnings)


def _shared_features(
    features: list[str], earlier_features: list[str]
) -> tuple[list[int], list[int], list[Notice]]:
    earlier_position = {name: position for position, name in enumerate(earlier_features)}
    ours = [position for position, name in enumerate(features) if name in earlier_position]
    if not ours:
        raise ProblemError(
            "features_differ",
            f"The job in match_job_id used {listing(earlier_features)}, and this one uses "
            f"{listing(features)}. Give both the same columns.",
        )
    warnings = []
    if unshared := sorted(set(features) ^ set(earlier_features)):
        message = f"Only one of the two jobs has {listing(unshared)}, so matching ignored that."
        warnings.append(Notice(code="features_differ", message=message))
    return ours, [earlier_position[features[position]] for position in ours], warnings
