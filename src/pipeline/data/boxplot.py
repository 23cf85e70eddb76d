"""The pellet paper's box-plot cleaning. It uses later rows, so it is for training rows only."""

from dataclasses import replace

import numpy as np

from pipeline.data.dataset import ProcessRows

IQR_FACTOR = 1.5  # Tukey's fences, as in a standard box plot


def interpolate_outliers(rows: ProcessRows, until: float, exempt_tag: str | None = None) -> ProcessRows:
    """Replace readings beyond the box-plot fences by linear interpolation between their neighbours.

    Parameters:
        until: The time of the last row to use or change.
        exempt_tag: A tag to leave unchanged.
    """
    values = np.ascontiguousarray(rows.matrix)
    time = rows.time[rows.time <= until]
    for tag, column in zip(rows.tags, values[: len(time)].T, strict=True):
        if tag != exempt_tag and np.isfinite(column).any():
            lower, upper = np.nanquantile(column, [0.25, 0.75])
            margin = IQR_FACTOR * (upper - lower)
            is_outlier = (column < lower - margin) | (column > upper + margin)
            is_valid = np.isfinite(column) & ~is_outlier
            column[is_outlier] = np.interp(time[is_outlier], time[is_valid], column[is_valid])
    return replace(rows, values=values)
