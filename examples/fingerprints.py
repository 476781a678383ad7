"""A dendrogram from fingerprints: Tanimoto distances, a cut, and Newick for a tree viewer."""

import os
from pathlib import Path

import httpx
import numpy as np

service = httpx.Client(base_url=os.getenv("CLUSTERING_URL", "http://localhost:8000"), timeout=330)

# Three families of 256-bit fingerprints. Each member differs from its scaffold in a few bits.
random = np.random.default_rng(0)
records = [
    {"id": f"{family}-{member}", "bits": np.packbits(scaffold ^ flips).tobytes().hex()}
    for family, scaffold in zip("ABC", random.random((3, 256)) < 0.2, strict=True)
    for member, flips in enumerate(random.random((8, 256)) < 0.03)
]

request = {"records": records, "metric": "tanimoto", "linkage": "average"}
job = service.post("/v1/agglomerative?wait=300", json=request).raise_for_status().json()

# The tree is stored, so it can be cut at any level without fitting again.
families = service.get(job["links"]["cut"], params={"height": 0.6}).json()
print("families:", families["sizes"])

Path("fingerprints.nwk").write_text(service.get(job["links"]["newick"]).text)
Path("fingerprints.svg").write_text(service.get(job["links"]["job"] + "/plots/dendrogram.svg").text)
