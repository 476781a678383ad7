"""Outliers by a normal fit: learn what is usual, then flag readings that break the pattern."""

import os

import httpx
import numpy as np
from scipy.stats import chi2

service = httpx.Client(base_url=os.getenv("CLUSTERING_URL", "http://localhost:8000"), timeout=330)

# A machine's temperature follows its load.
random = np.random.default_rng(0)
load = random.normal(60, 15, 1000)
temperature = 30 + 0.5 * load + random.normal(0, 1, 1000)
usual = [{"load": x, "temperature": y} for x, y in zip(load, temperature, strict=True)]
job = service.post("/v1/mvn?wait=300", json={"records": usual}).raise_for_status().json()

# The second reading is ordinary in each column alone, but far too hot for its load.
readings = [{"load": 90, "temperature": 75}, {"load": 45, "temperature": 66}]
distances = service.post(job["links"]["predict"], json={"records": readings}).json()["distances"]

# A squared Mahalanobis distance follows the chi-squared law, with a degree of freedom per column.
limit = np.sqrt(chi2.ppf(0.999, df=2))
for reading, distance in zip(readings, distances, strict=True):
    print(reading, "outlier" if distance > limit else "usual")
