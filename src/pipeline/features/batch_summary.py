"""What a batch has been through so far."""

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.features.inputs import View

KINDS = ("starting {}", "sum of {}", "lowest {}", "highest {}")


class BatchSummary(View):
    """Each tag's first value, integral, minimum and maximum over the batch so far, and then the elapsed time.

    Parameters:
        tags: The columns of the cleaned rows.
        inputs: The tags to summarise.
        longest: The duration of the longest training batch. The view looks back at most three times as far.
    """

    def __init__(self, tags: list[str], inputs: list[str], longest: float) -> None:
        self.columns, self.lookback = np.array([tags.index(tag) for tag in inputs]), 3 * longest
        self.names = [*(kind.format(tag) for kind in KINDS for tag in inputs), "time in the batch"]

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        time, features = clean.time, np.empty((len(indices), len(self.names)))
        firsts = np.maximum(clean.batch_start[indices], np.searchsorted(time, time[indices] - self.lookback))
        order = np.argsort(firsts, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(firsts[order])) + 1) if len(indices) else []:
            first, offsets = firsts[rows[0]], indices[rows] - firsts[rows[0]]
            span = slice(first, first + offsets.max() + 1)
            values, intervals = clean.values[span, self.columns], np.diff(time[span], prepend=time[first])
            running = (
                np.cumsum(values * intervals[:, None], axis=0),
                *(f.accumulate(values) for f in (np.minimum, np.maximum)),
            )
            blocks = [values[0 * offsets], *(each[offsets] for each in running), time[first + offsets] - time[first]]
            features[rows] = np.column_stack(blocks)
        return features

    def get_column_groups(self) -> list[Array]:
        tags = np.append(np.tile(self.columns, len(KINDS)), self.columns.max() + 1)
        return [tags, np.arange(len(self.names)) // len(self.columns)]

    def get_tag_indices(self) -> Array:
        return np.append(np.tile(self.columns, len(KINDS)), -1)
