"""Dynamics as means of tags over windows of past time."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.durations import format_duration
from pipeline.features.inputs import View

Window = tuple[float, float]  # the rows' minimum age (inclusive) and maximum age (exclusive), in seconds


class WindowMeans(View):
    """Means of tags over windows of past time. A window before the start of a batch or a gap uses the first row after.

    Parameters:
        tags: The columns of the cleaned rows.
        columns: A (tag, window) pair for each feature.
        step: The row interval, in seconds.

    Example:
        >>> WindowMeans(["flow"], [("flow", (0, 60)), ("flow", (0, 600))], step=60).names
        ['flow, now', 'flow, mean of the last 10min']
    """

    def __init__(self, tags: list[str], columns: Sequence[tuple[str, Window]], step: float) -> None:
        self.tag_indices = np.array([tags.index(tag) for tag, _ in columns])
        self.windows, self.window_indices = np.unique([window for _, window in columns], axis=0, return_inverse=True)
        self.step = step
        self.names = [f"{tag}, {_format_window(window, step)}" for tag, window in columns]
        self.lookback = float(self.windows.max())
        self.warmup = min(self.lookback / 4, self.lookback - step)

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        # Edges lie between rows, so that clock jitter does not move rows across them.
        columns = self.windows - self.step / 2, self.window_indices, self.tag_indices
        return _compute_means(clean.time, np.ascontiguousarray(clean.values), clean.segment_start, indices, columns)

    def get_column_groups(self) -> list[Array]:
        return [self.tag_indices, self.window_indices]

    def get_tag_indices(self) -> Array:
        return self.tag_indices


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_means(
    time: Array, values: Array, segment_start: Array, indices: Array, columns: tuple[Array, Array, Array]
) -> Array:
    ages, window_indices, tag_indices = columns
    sums = np.zeros((len(time) + 1, values.shape[1]))
    for row in range(len(time)):
        for tag in range(values.shape[1]):
            sums[row + 1, tag] = sums[row, tag] + (values[row, tag] - values[0, tag])
    means, edges = np.empty((len(indices), len(tag_indices)), np.float32), np.zeros(ages.shape, np.int64)
    window_means = np.empty((len(ages), values.shape[1]))
    for number in range(len(indices)):
        row = indices[number]
        for window in range(len(ages)):
            for side in range(2):  # Each edge moves on from where it was for the row before.
                edge, limit = edges[window, side], time[row] - ages[window, side]
                while edge < len(time) and time[edge] <= limit:
                    edge += 1
                while edge > 0 and time[edge - 1] > limit:
                    edge -= 1
                edges[window, side] = edge
            end = min(max(edges[window, 0], segment_start[row] + 1), row + 1)
            begin = min(max(edges[window, 1], segment_start[row]), end - 1)
            for tag in range(values.shape[1]):
                window_means[window, tag] = (sums[end, tag] - sums[begin, tag]) / (end - begin) + values[0, tag]
        for column in range(len(tag_indices)):
            means[number, column] = window_means[np.uintp(window_indices[column]), np.uintp(tag_indices[column])]
    return means


def _format_window(window: Window, step: float) -> str:
    min_age, max_age = window
    if max_age - min_age <= step:
        return f"{format_duration(min_age)} ago" if min_age else "now"
    if min_age:
        return f"mean from {format_duration(max_age)} to {format_duration(min_age)} ago"
    return f"mean of the last {format_duration(max_age)}"
