"""How often k-means reaches published optima."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.client import Client

_REACHED = 1e-4  # Published costs are rounded.


def optima_table(client: Client, published: Path, seed: int) -> Iterator[str]:
    """The `kmeans` entries of `published` each give a CSV `file` beside it, `k` and `cost`."""
    entries = json.loads(published.read_text())["kmeans"]
    files = {entry["file"] for entry in entries}
    data = {name: np.loadtxt(published.parent / name, delimiter=",", skiprows=1) for name in files}
    uploads = {name: client.upload(x) for name, x in data.items()}

    def ours(effort):
        given = {"effort": effort, "seed": seed}
        return lambda name, k: client.run(
            "kmeans", {"dataset_id": uploads[name], "k": k, **given}
        ).result["cost"]

    def theirs(starts):
        return lambda name, k: KMeans(k, n_init=starts, random_state=seed).fit(data[name]).inertia_

    yield "| method | optima reached | mean gap | median time |\n|---|--:|--:|--:|"
    for effort in ("fast", "balanced", "thorough"):
        yield _row(f"`{effort}`", ours(effort), entries)
    yield _row("scikit-learn", theirs(1), entries)
    yield _row("scikit-learn, ten starts", theirs(10), entries)


def _row(method, cost_of, entries) -> str:
    gaps, times = [], []
    for entry in entries:
        began = time.perf_counter()
        gaps.append(max(0, cost_of(entry["file"], entry["k"]) / entry["cost"] - 1))
        times.append(time.perf_counter() - began)
    reached = f"{sum(gap <= _REACHED for gap in gaps)} of {len(gaps)}"
    return f"| {method} | {reached} | {np.mean(gaps):.3%} | {np.median(times) * 1000:.3g} ms |"
