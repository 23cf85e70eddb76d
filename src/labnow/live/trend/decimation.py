"""Select the rows that a line chart needs, after M4 (Jugel et al., 2014): each bucket's ends and extremes."""

import numpy as np

from pipeline.arrays import Array


def select_extremes(time: Array, columns: list[Array], bucket_seconds: float) -> Array:
    """Return a mask of each time bucket's first and last row, and of its minimum and maximum in each of `columns`.

    Buckets start at multiples of `bucket_seconds`, so a moving period selects the same rows. NaN is never an extreme.

    Parameters:
        time: In ascending order.

    Example:
        >>> values = np.array([1.0, 2, 9, 3, 0, 2, 1])
        >>> values[select_extremes(np.arange(7.0), [values], 10)].tolist()
        [1.0, 9.0, 0.0, 1.0]
    """
    is_selected = np.zeros(len(time), bool)
    if not len(time):
        return is_selected
    is_first = find_changes(time // bucket_seconds)
    starts, bucket_index = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    is_selected[starts] = is_selected[starts - 1] = True
    for column in columns:
        for reduction in (np.fmin, np.fmax):
            matches = np.flatnonzero(column == reduction.reduceat(column, starts)[bucket_index])
            is_selected[matches[find_changes(bucket_index[matches])]] = True
    return is_selected


def find_changes(values: Array) -> Array:
    """Return a mask of the first element of each run of equal `values`."""
    is_changed = np.ones(len(values), bool)
    is_changed[1:] = values[1:] != values[:-1]
    return is_changed
