"""The array types that appear throughout."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]


def end_to_end(parts: Iterable[Any], dtype: DTypeLike = np.float32) -> Array:
    """Contiguous arrays of one type, as one flat array.

    NumPy gives up the interpreter lock for each part. With many streams, winning that back takes
    far longer than the copy.
    """
    return np.frombuffer(bytearray().join(parts), dtype)
