"""Long dead times, and dead times that vary with a flow, as in a pipeline or on a conveyor."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Array
from pipeline.data.cleaning import CleanRows
from pipeline.durations import format_duration
from pipeline.features.inputs import View
from pipeline.serialization import Serializable

# Heuristics, as shares of the dead time: a narrow window, a wide one for mixing, and two for a time constant after it.
WINDOWS = np.array([[0.97, 1.03], [0.88, 1.12], [1.0, 1.15], [1.0, 1.5]])
MAX_SLOWDOWN = 3  # a dead time counts as at most this many times that at the usual flow


@dataclass
class TransportDelay(Serializable):
    """`seconds` is the dead time when the tag at `flow_index`, if there is one, reads `usual_flow`."""

    tag_index: int
    seconds: float
    flow_index: int | None = None
    usual_flow: float = 1.0

    @property
    def lookback(self) -> float:
        return self.seconds * WINDOWS.max() * (1 if self.flow_index is None else MAX_SLOWDOWN)

    def compute_means(self, clean: CleanRows, indices: Array, windows: Array) -> Array:
        """Return the tag's mean over each of `windows`, given as shares of the dead time."""
        travel = clean.time - clean.time[0]
        if self.flow_index is not None:
            speeds = np.maximum(clean.values[:, self.flow_index] / self.usual_flow, 1 / MAX_SLOWDOWN)
            travel = np.cumsum(speeds * np.diff(travel, prepend=0))
        values = clean.values[:, self.tag_index]
        integral = np.cumsum((values - values[0]) * np.diff(travel, prepend=0))
        # Before the start of a segment, the tag counts as standing at its first reading.
        start = clean.segment_start[indices, None, None]
        edges = travel[indices, None, None] - self.seconds * windows
        integrals = np.interp(np.maximum(edges, travel[start]), travel, integral)
        integrals += np.minimum(edges - travel[start], 0) * (values[start] - values[0])
        return values[0] + (integrals[..., 0] - integrals[..., 1]) / (self.seconds * np.diff(windows)[:, 0])

    def scale_copy(self, factor: float) -> TransportDelay:
        return replace(self, seconds=self.seconds * factor)


class TransportView(View):
    """The `WINDOWS` of each delay. `tags` are the columns of the cleaned rows."""

    def __init__(self, tags: list[str], delays: list[TransportDelay], step: float) -> None:
        self.delays, self.names = delays, []
        for delay in delays:
            flow = "" if delay.flow_index is None else f" at the usual {tags[delay.flow_index]}"
            ages = ([format_duration(round(delay.seconds * edge)) for edge in window] for window in WINDOWS)
            self.names += [f"{tags[delay.tag_index]}, mean from {old} to {new} ago{flow}" for new, old in ages]
        self.lookback = max(delay.lookback for delay in delays) + step
        self.warmup = max(delay.seconds for delay in delays)

    def transform(self, clean: CleanRows, indices: Array) -> Array:
        return np.hstack([delay.compute_means(clean, indices, WINDOWS) for delay in self.delays])

    def get_column_groups(self) -> list[Array]:
        tags = np.repeat([delay.tag_index for delay in self.delays], len(WINDOWS))
        return [tags, np.arange(len(tags)) % len(WINDOWS)]

    def get_tag_indices(self) -> Array | None:
        """A flow moves the window, so a column may rise or fall with it."""
        return self.get_column_groups()[0] if all(delay.flow_index is None for delay in self.delays) else None
