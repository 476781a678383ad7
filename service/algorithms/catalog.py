"""Every algorithm that the service offers, in the order of the docs."""

from importlib import import_module
from typing import Any

from service.algorithms.spec import Spec
from service.algorithms.specs import assign

_MODULES = [
    "kmeans",
    "agglomerative",
    "mvn",
    "gaussian_mixture",
    "soft_kmeans",
    "hierarchical_kmeans",
    "kmedoids",
    "divisive",
    "threshold",
    "mean_shift",
    "quantize",
    "choose_k",
    "evaluate",
    "hdbscan",
    "diagnose",
]

_SPECS: list[Spec[Any]] = [import_module(f"{__package__}.specs.{name}").SPEC for name in _MODULES]

KINDS = {kind.name: kind for spec in _SPECS for kind in spec.kinds}
CATALOG = {spec.name: spec for spec in [*_SPECS, assign.spec_for(KINDS)]}
