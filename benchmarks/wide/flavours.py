"""Kinds of input that no algorithm was tuned on. Each takes a generator, rows and columns."""

import numpy as np


def blobs(random, rows, width, shares=None):
    count = 8 if shares is None else len(shares)
    chosen = random.choice(count, rows, p=shares)
    return random.normal(0, 3, (count, width))[chosen] + random.normal(size=(rows, width))


def _bytes(random, rows, width):
    return np.clip(blobs(random, rows, width) * 12 + 128, 0, 255).astype(np.uint8)


def _duplicates(random, rows, width):
    return blobs(random, max(20, rows // 100), width)[
        random.integers(max(20, rows // 100), size=rows)
    ]


def _sorted(random, rows, width):
    x = blobs(random, rows, width)
    return x[np.argsort(x[:, 0])]


_UNEQUAL = 4.0 ** -np.arange(6)

FLAVOURS = {
    "float32": lambda *shape: blobs(*shape).astype(np.float32),
    "bytes": _bytes,
    "noise": lambda random, rows, width: random.random((rows, width)),
    "heavy tails": lambda random, *shape: blobs(random, *shape) + random.standard_t(1.5, shape),
    "unequal": lambda *shape: blobs(*shape, shares=_UNEQUAL / _UNEQUAL.sum()),
    "duplicates": _duplicates,
    "sorted": _sorted,
    "one column": lambda random, rows, _: blobs(random, rows, 1),
    "5,000 columns": lambda random, rows, _: blobs(random, min(rows, 1000), 5000),
}
