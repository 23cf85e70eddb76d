"""Recent lab results as inputs of a model, each used only from the time that it was reported."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pipeline.arrays import Array
from pipeline.learners.base import Learner
from pipeline.online.feedback_log import count_pending
from pipeline.serialization import Serializable

# Heuristics: the latest results one by one, then exponential averages with these weights of the newest.
LATEST_COUNT, AVERAGE_WEIGHTS = 3, np.array([0.3, 0.07])
SUMMARY_WIDTH = LATEST_COUNT + len(AVERAGE_WEIGHTS)


@dataclass
class LabHistory(Serializable):
    """A summary of the results after each recent one. It starts at zero, the mean on the transformed scale."""

    summaries: Array = field(default_factory=lambda: np.zeros((1, SUMMARY_WIDTH)))
    reported: Array = field(default_factory=lambda: np.array([-np.inf]))
    newest_sampled: float = -np.inf

    def append_results(self, values: Array, time: Array, reported: Array) -> LabHistory:
        """A result that is overtaken by that of a later sample changes nothing."""
        newest = np.maximum.accumulate(np.append(self.newest_sampled, time))
        summaries = np.concatenate([self.summaries, np.empty((len(time), SUMMARY_WIDTH))])
        for index, value, is_newest in zip(range(-len(time), 0), values, time >= newest[1:], strict=True):
            summaries[index] = previous = summaries[index - 1]
            if is_newest:
                summaries[index, :LATEST_COUNT] = value, *previous[: LATEST_COUNT - 1]
                summaries[index, LATEST_COUNT:] += AVERAGE_WEIGHTS * (value - previous[LATEST_COUNT:])
        return LabHistory(summaries, np.maximum.accumulate(np.append(self.reported, reported)), float(newest[-1]))

    def count_pending(self, time: Array) -> Array:
        return count_pending(self.reported, time)

    def append_summaries(self, x: Array, pending_counts: Array) -> Array:
        """Return `x` with the summary that leaves out each row's `pending_counts` latest results."""
        summaries = self.summaries[np.maximum(len(self.summaries) - 1 - pending_counts, 0)]
        return np.hstack([x, summaries], dtype=x.dtype)

    def keep_last(self, count: int) -> LabHistory:
        return LabHistory(self.summaries[-count:], self.reported[-count:], self.newest_sampled)


class LastResult(Learner):
    """The newest result of the summary with which the inputs end, plus `trend` times its change from the one before.

    Example:
        >>> LastResult(trend=1.0).predict(np.array([[3.0, 2.0, 0.0, 0.0, 0.0]]))
        array([4.])
    """

    trend: float = 0.0

    def constrain_copy(self, signs: Array) -> Self:
        return self

    @property
    def can_constrain(self) -> bool:
        return True

    def fit(self, x: Array, y: Array) -> Self:
        return self

    def predict(self, x: Array) -> Array:
        newest, previous = x[:, -SUMMARY_WIDTH:].T[:2].astype(float)
        return newest + self.trend * (newest - previous)
