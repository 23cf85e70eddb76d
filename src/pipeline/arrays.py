"""Type aliases for arrays, and the conversion of their missing values."""

import math
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Splits = list[tuple[Array, Array]]  # pairs of training indices and test indices


def to_optional(value: float) -> float | None:
    """For JSON, which has no NaN."""
    return None if math.isnan(value) else float(value)
