"""How often k-means reaches published optima: `python -m benchmarks.optima FOLDER`.

The folder holds `published.json`, whose `kmeans` entries each give a CSV `file`, `k` and `cost`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.client import Client
from service.cli.launcher import temporary_service

_REACHED = 1e-4  # Published costs are rounded.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    entries = json.loads((options.folder / "published.json").read_text())["kmeans"]
    files = {entry["file"] for entry in entries}
    data = {name: np.loadtxt(options.folder / name, delimiter=",", skiprows=1) for name in files}

    with temporary_service() as service:
        client = Client(service.url)
        uploads = {name: client.upload(x) for name, x in data.items()}

        def ours(effort):
            given = {"effort": effort, "seed": options.seed}
            return lambda name, k: client.run(
                "kmeans", {"dataset_id": uploads[name], "k": k, **given}
            ).result["cost"]

        def theirs(starts):
            given = {"n_init": starts, "random_state": options.seed}
            return lambda name, k: KMeans(k, **given).fit(data[name]).inertia_

        print("| method | reached | mean gap | median time |\n|---|--:|--:|--:|")
        for effort in ("fast", "balanced", "thorough"):
            print(_row(f"`{effort}`", ours(effort), entries), flush=True)
        print(_row("scikit-learn", theirs(1), entries))
        print(_row("scikit-learn, ten starts", theirs(10), entries))


def _row(method, cost_of, entries) -> str:
    gaps, times = [], []
    for entry in entries:
        began = time.perf_counter()
        gaps.append(max(0, cost_of(entry["file"], entry["k"]) / entry["cost"] - 1))
        times.append(time.perf_counter() - began)
    reached = f"{sum(gap <= _REACHED for gap in gaps)} of {len(gaps)}"
    return f"| {method} | {reached} | {np.mean(gaps):.3%} | {np.median(times) * 1000:.3g} ms |"


if __name__ == "__main__":
    main()
