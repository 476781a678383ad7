"""A codebook for embeddings: product quantisation stores each vector in eight bytes."""

import io
import os

import httpx
import numpy as np

service = httpx.Client(base_url=os.getenv("CLUSTERING_URL", "http://localhost:8000"), timeout=330)

random = np.random.default_rng(0)
topics = random.normal(size=(40, 64))
embeddings = topics[random.integers(40, size=5000)] + random.normal(0, 0.1, (5000, 64))
np.save(file := io.BytesIO(), embeddings.astype(np.float32))
dataset = service.post("/v1/datasets", content=file.getvalue()).raise_for_status().json()

request = {"dataset_id": dataset["id"], "k": 256, "subspaces": 8}
job = service.post("/v1/quantize?wait=300&arrays=false", json=request).raise_for_status().json()
codes = np.load(io.BytesIO(service.get(job["links"]["job"] + "/arrays/codes.npy").content))
print("codes:", codes.shape, codes.dtype)

# predict encodes new vectors, and decode rebuilds them.
new = topics[:3] + random.normal(0, 0.1, (3, 64))
encoded = service.post(job["links"]["predict"], json={"data": new.tolist()}).json()
rebuilt = service.post(job["links"]["decode"], json={"codes": encoded["codes"]}).json()["data"]
print(f"relative error: {np.linalg.norm(rebuilt - new) / np.linalg.norm(new):.2f}")
