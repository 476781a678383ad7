"""Kinds of table that no algorithm was tuned on. Each takes a generator and a number of rows."""

import numpy as np

from benchmarks.wide.embeddings import embeddings

WIDTH = 16
SIDE_COLUMN = f"x{WIDTH + 1}"  # of the tables that have weights, labels or categories
_UNEQUAL = 4.0 ** -np.arange(6)


def blobs(random, rows, width=WIDTH, shares=None):
    count = 8 if shares is None else len(shares)
    chosen = random.choice(count, rows, p=shares)
    return random.normal(0, 3, (count, width))[chosen] + random.normal(size=(rows, width))


def _duplicates(random, rows):
    distinct = max(20, rows // 100)
    return blobs(random, distinct)[random.integers(distinct, size=rows)]


def _sorted(random, rows):
    x = blobs(random, rows)
    return x[np.argsort(x[:, 0])]


def _gaps(random, rows):
    return np.where(random.random((rows, WIDTH)) < 0.01, np.nan, blobs(random, rows))


FLAVOURS = {
    "blobs": blobs,
    "float32": lambda *given: blobs(*given).astype(np.float32),
    "bytes": lambda *given: np.clip(blobs(*given) * 12 + 128, 0, 255).astype(np.uint8),
    "noise": lambda random, rows: random.random((rows, WIDTH)),
    "heavy tails": lambda random, rows: blobs(random, rows) + random.standard_t(1.5, (rows, WIDTH)),
    "unequal": lambda *given: blobs(*given, shares=_UNEQUAL / _UNEQUAL.sum()),
    "duplicates": _duplicates,
    "sorted": _sorted,
    "one column": lambda *given: blobs(*given, width=1),
    "5,000 columns": lambda *given: blobs(*given, width=5000),
    "embeddings": lambda random, rows: random.permutation(embeddings())[:rows],
}
"""Every route's usual request runs on each of these."""

TABLES = FLAVOURS | {
    "bits": lambda *given: (blobs(*given, width=256) > 3).astype(np.uint8),
    "gaps": _gaps,
    "side column": lambda random, rows: np.column_stack(
        [blobs(random, rows), random.integers(1, 6, size=rows)]
    ),
}
