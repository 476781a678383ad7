"""Names for the arrays that the core works on.

Callers pass arrays that are C-contiguous and writable (a copy-on-write map will do), because
Numba compiles a kernel again for any other layout. No function changes its inputs unless its
docstring says so.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The element types are left open: one kernel serves float32 and float64, and NumPy's stubs
# cannot follow scalars through Numba's arithmetic.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]

# Kernels convert an index to one width, so that their helpers compile once.
Index: TypeAlias = int | np.integer[Any]
