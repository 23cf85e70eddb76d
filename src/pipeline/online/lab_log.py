"""What recent lab results say about the predictions.

A z-score here is a result's error over the RMSE in the version's test. The limits are heuristics.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.arrays import Array
from pipeline.data.conditions import Condition
from pipeline.data.dataset import ArrayTable

MAX_Z_SCORE = 4.0  # so that one mistyped result alone raises no flag
# The lab disagrees once the mean squared z-score of the latest SHORT_COUNT or LONG_COUNT results exceeds its limit,
# and until the latter is under CLEAR_LIMIT again.
SHORT_COUNT, SHORT_LIMIT, LONG_COUNT, LONG_LIMIT, CLEAR_LIMIT = 3, 12.0, 12, 4.5, 2.5
WINDOW = 3 * LONG_COUNT  # results that can affect a status
CONFIRMING_COUNT, MAX_CONFIRMING_Z_SCORE = 3, 2.5  # results in a row, and how far each may miss
OUTDONE_RATIO = 1.5
MAX_NOVELTY_RATIO = 2.0  # by which a row may be more unfamiliar than the results that confirm it


@dataclass
class LabLog(ArrayTable):
    """The latest results on rows with valid tags. `time` is when each was reported."""

    value: Array
    z_score: Array
    accepted: Array
    novelty: Array
    causes: Array

    @classmethod
    def create_empty(cls) -> LabLog:
        return cls(np.empty(0), np.empty(0), np.empty(0), np.empty(0, bool), np.empty(0), np.empty(0, np.int64))

    def assess_agreement(self, time: Array) -> Array:
        """Return `LAB_JUMP`, `LAB_MISSES` or `NORMAL` for each time, from the results reported by then."""
        return self._agreements[self.time.searchsorted(time, "right")]

    @cached_property
    def _agreements(self) -> Array:
        """The condition after each number of results, from none to all."""
        counts = np.arange(len(self) + 1)[:, None]
        squares = np.minimum(np.concatenate([np.zeros(WINDOW), self.z_score]) ** 2, MAX_Z_SCORE**2)
        squares = squares[counts + np.arange(WINDOW)]
        means = np.lib.stride_tricks.sliding_window_view(squares, LONG_COUNT, axis=1).mean(axis=2)[:, ::-1]
        is_unbroken = np.logical_and.accumulate(means > CLEAR_LIMIT, axis=1)
        misses = (is_unbroken & (means > LONG_LIMIT)).any(axis=1) | (
            squares[:, -SHORT_COUNT:].mean(axis=1) > SHORT_LIMIT
        )
        # The filter accepts an ordinary step at its third result at the latest.
        jumped = ~np.append([True] * CONFIRMING_COUNT, self.accepted)[counts + np.arange(CONFIRMING_COUNT)].any(axis=1)
        return np.select([jumped, misses], [Condition.LAB_JUMP, Condition.LAB_MISSES], Condition.NORMAL)

    def confirms_inputs(self, time: Array, novelty: Array, causes: Array) -> Array:
        """Whether the latest results were on rows unfamiliar in the same way, and agree with the predictions."""
        their_causes = self._get_latest(self.causes, time, CONFIRMING_COUNT, 0)
        is_alike = np.sum(their_causes & causes[:, None] != 0, axis=1) >= CONFIRMING_COUNT - 1
        is_covered = causes & ~np.bitwise_or.reduce(their_causes, axis=1) == 0
        their_novelty = self._get_latest(self.novelty, time, CONFIRMING_COUNT, 0.0).max(axis=1)
        return (
            self._is_accurate(time)
            & is_alike
            & is_covered
            & (novelty <= MAX_NOVELTY_RATIO * np.maximum(their_novelty, 1))
        )

    def confirms_values(self, time: Array, predictions: Array, margin: float) -> Array:
        """Whether the latest results agree with their predictions, and lie within `margin` of these."""
        values = self._get_latest(self.value, time, CONFIRMING_COUNT, np.nan)
        return self._is_accurate(time) & (np.abs(values - predictions[:, None]) <= margin).any(axis=1)

    def is_outdone(self, other: LabLog, time: Array) -> Array:
        """Whether the latest result is accepted and in both logs, and was missed here but far less in `other`."""
        own_time, other_time = (log._get_latest(log.time, time, 1, np.nan)[:, 0] for log in (self, other))
        own, others = (np.abs(log._get_latest(log.z_score, time, 1, np.nan)[:, 0]) for log in (self, other))
        is_accepted = self._get_latest(self.accepted, time, 1, False)[:, 0]
        return is_accepted & (own_time == other_time) & (own > MAX_Z_SCORE) & (own > OUTDONE_RATIO * others)

    def _is_accurate(self, time: Array) -> Array:
        return (np.abs(self._get_latest(self.z_score, time, CONFIRMING_COUNT, np.inf)) < MAX_CONFIRMING_Z_SCORE).all(1)

    def _get_latest(self, column: Array, time: Array, count: int, padding: float) -> Array:
        """Return a row for each time with the last `count` entries of `column` that were reported by then."""
        padded = np.concatenate([np.full(count, padding, column.dtype), column])
        return padded[np.searchsorted(self.time, time, "right")[:, None] + np.arange(count)]
